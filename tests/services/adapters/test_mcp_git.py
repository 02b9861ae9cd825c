"""The manual's configuration against the real `mcp-server-git`."""

import json
import re
import signal
import subprocess

from tests.support.engine import spec
from tests.support.servers import ROOT

REST_OF_SETTINGS = """
workers: {lease: 1s}
policy: [{name: git, allow: ["git.*"]}]
"""
STEPS = """
- id: commit
  effect: git.git_commit
  with: {repo_path: repository, message: "Add notes (${run.id})"}
  key: "notes:${run.id}"
  rollback: none
  timeout: 5s
- end: "${commit}"
"""


def test_a_commit_whose_worker_is_killed_is_found_in_the_log_and_not_made_again(shell):
    repository = shell.folder / "repository"
    repository.mkdir()

    def git(*arguments):
        return subprocess.run(["git", *arguments], cwd=repository, check=True, capture_output=True, text=True).stdout

    def stage(name):
        (repository / name).write_text(name)
        git("add", name)

    git("init")
    git("config", "user.name", "Trial")
    git("config", "user.email", "trial@example.com")
    stage("first")
    git("commit", "--no-gpg-sign", "-m", "Start")
    stage("notes")
    tools = re.search(r"```yaml\n(.*?)```", (ROOT / "docs/how-to/remote-tools.md").read_text(), re.DOTALL)[1]
    (shell.folder / "interlock.yaml").write_text(tools + REST_OF_SETTINGS)
    (shell.folder / "spec.json").write_text(json.dumps(spec(STEPS)))

    run = ("run", "spec.json", "--id", "r")
    shell(*run, env={"INTERLOCK_CRASH_AT": "after_provider"}, status=-signal.SIGKILL)
    made = git("rev-parse", "HEAD").strip()
    # With nothing staged, git itself would refuse a second commit and hide the repeat.
    stage("more")
    finished = shell.json(*run)

    assert git("log", "--format=%s").splitlines() == ["Add notes (r)", "Start"]
    assert (finished["status"], finished["output"]) == ("succeeded", f"Changes committed successfully with hash {made}")
