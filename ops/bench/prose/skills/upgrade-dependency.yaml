# The skill's tools, and model-labelled cases. A case's `tools` replace the first case's, by name.
tools:
  git.status: {description: Says whether the working tree is clean., gives: {clean: boolean}}
  index.release:
    description: Looks up one release of a package, and compares it with the version that is pinned now.
    takes: {package: string, version: string}
    gives: {yanked: boolean, age_days: integer, fixes_advisory: boolean, change: [major, minor, patch]}
  git.branch: {effect: undoable, description: Creates a branch and switches to it., takes: {name: string}, gives: {name: string}}
  uv.add:
    effect: undoable
    description: Pins a version and refreshes the lock file.
    takes: {package: string, version: string, python: string}
    gives: {locked: boolean}
  tests.run: {description: Runs the test suite once., gives: {passed: boolean, summary: string}}
  github.open_pull_request:
    effect: final
    description: Pushes the branch and opens a pull request.
    takes: {branch: string, title: string, draft: boolean}
    gives: {url: string}
cases:
  - inputs: {package: httpx, version: 0.29.0}
    tools:
      git.status: [{clean: true}]
      index.release: [&release {yanked: false, age_days: 14, fixes_advisory: false, change: minor}]
      tests.run: [&pass {passed: true, summary: 80 passed}]
    status: opened
    changes: [git.branch, uv.add, {github.open_pull_request: {draft: false, branch: deps/httpx-0.29.0}}]
  - {tools: {git.status: [{clean: false}]}, status: dirty}
  - {tools: {index.release: [{<<: *release, yanked: true}]}, status: yanked}
  - {tools: {index.release: [{<<: *release, age_days: 13}]}, status: too new}
  - tools: {index.release: [{<<: *release, age_days: 2, fixes_advisory: true, change: major}]}
    status: opened
    changes: [git.branch, uv.add, {github.open_pull_request: {draft: true}}]
  - tools: {tests.run: [&fail {passed: false, summary: 1 failed}, *fail, *pass]}
    status: opened
    changes: [git.branch, uv.add, github.open_pull_request]
  - tools: {tests.run: [*fail, *fail, *fail, *pass]}
    status: broken
    changes: [git.branch, uv.add, uv.add~undo, git.branch~undo]
