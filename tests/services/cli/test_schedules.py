"""Schedules that real processes fire, by the real clock."""

import json
from datetime import UTC, datetime

from tests.support.engine import ALLOW_ALL, PRINCIPALS, spec
from tests.support.servers import wait_for

TOOLS = """
from pathlib import Path

from interlock.contracts import Toolbox

tools = Toolbox()


@tools.effect("log.add")
def add(run: str) -> str:
    with Path(__file__).with_name("log.txt").open("a") as log:
        print(run, file=log)
    return run
"""
STEPS = """
    - {id: add, effect: log.add, with: {run: "${run.id}"}, key: "${run.id}", rollback: none, labels: {book: main}}
    - end: done
"""


def project(shell):
    """Writes a project with a tick each second. Returns a function that lists the runs which the tool has seen."""
    every_second = {"workflow": "trial", "cron": "* * * * * *", "as": "bot", "overlap": "allow"}
    schedules = {"often": every_second, "typo": {"workflow": "trail", "cron": "0 0 29 2 *"}}
    settings = {"principals": PRINCIPALS, "policy": [ALLOW_ALL], "tools": [{"python": "log.py"}]}
    (shell.folder / "interlock.yaml").write_text(
        json.dumps(settings | {"workflows": ["flows"], "schedules": schedules})
    )
    (shell.folder / "flows").mkdir()
    (shell.folder / "flows/trial.json").write_text(json.dumps(spec(STEPS)))
    (shell.folder / "log.py").write_text(TOOLS)
    (log := shell.folder / "log.txt").touch()
    return lambda: log.read_text().split()


def test_each_tick_has_one_run_though_both_gateways_are_killed(shell, nats):
    logged = project(shell)
    shell.env["INTERLOCK_JOURNAL"] = nats.url
    shell.start("serve", "check", "plan", "execute", "verify", "commit")
    gateways = [shell.start("serve", "parse") for _ in range(2)]
    wait_for(lambda: len(logged()) >= 2, "two ticks")
    for gateway in gateways:
        gateway.kill()
    shell.start("serve", "parse")
    restarted = f"often--{datetime.now(UTC):%Y%m%dT%H%M%SZ}"
    wait_for(lambda: max(logged()) > restarted, "a tick after the restart")
    assert "paused by bot" in shell("schedules", "pause", "often").out

    def settled():
        runs = shell.json("runs", "--label", "schedule=often", "--since", "1h", "--limit", 1000)["runs"]
        return sorted(run["run"] for run in runs) == sorted(logged()) and sorted(logged())

    ticks = [datetime.fromisoformat(run.removeprefix("often--")).timestamp() for run in wait_for(settled, "the runs")]
    assert ticks == [ticks[0] + n for n in range(len(ticks))]


def test_the_console_fires_on_an_embedded_journal(shell):
    logged = project(shell)
    listing = shell("schedules").out
    assert "typo cannot start runs: there is no workflow 'trail'; did you mean 'trial'?" in listing
    assert "nothing is firing often" in listing
    shell.start("console", "--port", "0")
    [first, *_] = wait_for(logged, "a tick")
    by_hand = shell.json("schedules", "run", "often")
    assert (by_hand["labels"], logged().count(by_hand["run"])) == ({"schedule": "often", "book": "main"}, 1)
    assert first in shell("runs", "--label", "book=main", "--limit", 1000).out
