# The skill's tools, and model-labelled cases. A case's `tools` replace the first case's, by name.
tools:
  github.open_pull_requests:
    description: Lists open pull requests. `total` counts them all, though only the first 200 are listed.
    takes: {repo: string}
    gives:
      total: integer
      items: [{number: integer, idle_days: integer, draft: boolean, first_time_contributor: boolean, labels: [string]}]
  github.add_label: {effect: undoable, description: Adds a label., takes: {repo: string, number: integer, label: string}, gives: {ok: boolean}}
  github.comment: {effect: final, description: Adds a comment., takes: {repo: string, number: integer, body: string}, gives: {id: string}}
  github.close: {effect: undoable, description: Closes a pull request., takes: {repo: string, number: integer}, gives: {ok: boolean}}
cases:
  - inputs: {repo: acme/shop}
    tools:
      github.open_pull_requests:
        - {total: 1, items: [&quiet {number: 1, idle_days: 30, draft: false, first_time_contributor: false, labels: []}]}
    status: SWEPT
  - {tools: {github.open_pull_requests: [{total: 201, items: [{<<: *quiet, idle_days: 90}]}]}, status: TOO_MANY}
  - tools: {github.open_pull_requests: [{total: 1, items: [{<<: *quiet, idle_days: 31}]}]}
    status: SWEPT
    changes: [{github.add_label: {label: stale}}, github.comment]
  - tools:
      github.open_pull_requests:
        - {total: 2, items: [{<<: *quiet, idle_days: 60, draft: true}, {<<: *quiet, number: 2, idle_days: 61, draft: true}]}
    status: SWEPT
    changes: [{github.add_label: {number: 2}}, github.comment]
  - tools:
      github.open_pull_requests:
        - total: 4
          items:
            - {<<: *quiet, idle_days: 44, labels: [stale]}
            - {<<: *quiet, number: 2, idle_days: 45, labels: [stale]}
            - {<<: *quiet, number: 3, idle_days: 99, labels: [stale], first_time_contributor: true}
            - {<<: *quiet, number: 4, idle_days: 99, labels: [stale, security]}
    status: SWEPT
    changes: [{github.close: {number: 2}}]
