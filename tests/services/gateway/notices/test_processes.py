"""Notices from real processes, which exit or are killed."""

import json
import urllib.request

import pytest

from interlock.journal.backends.jetstream import accounts, logins
from interlock.services.project import Project
from tests.services.gateway.notices.test_webhooks import ASK
from tests.support import servers
from tests.support.engine import PRINCIPALS, spec
from tests.support.receivers import HANG
from tests.support.servers import wait_for


def write_project(shell, notify, **more):
    settings = {"principals": PRINCIPALS, "workers": {"lease": "1s"}, "notify": notify} | more
    (shell.folder / "interlock.yaml").write_text(json.dumps(settings))
    (shell.folder / "ask.json").write_text(json.dumps(spec(ASK)))


def test_a_command_sends_its_notice_before_it_exits_with_a_link_to_the_console_that_last_ran(shell, hooks):
    write_project(shell, [hooks.entry("/", "task_opened")])
    console = shell.start("console", "--port", "0")
    console.terminate()
    console.wait()
    shell("run", "ask.json", "--id", "r", status=3)
    assert [notice["link"] for notice in hooks.taken("/")] == [f"{console.ready['url']}/tasks/r.1"]


@pytest.fixture(params=["sqlite", "nats with logins"])
def gateway(request, shell, hooks, tmp_path):
    """Returns the stage to serve for a gateway. On NATS it has the gateway's own login, and the rest run apart."""
    notify = [hooks.entry(path, "task_opened") for path in ("/hangs", "/refuses", "/")]
    if request.param == "sqlite":
        write_project(shell, notify)
        yield "all"
        return
    write_project(shell, notify, nats={"logins": "logins"})
    passwords = logins.passwords(shell.folder / "logins", [*accounts.SERVICE_LOGINS, *PRINCIPALS])
    server = servers.NatsServer(
        tmp_path / "nats", accounts.configuration(Project.load(shell.folder).settings, passwords)
    )
    server.start()
    try:
        shell.env["INTERLOCK_JOURNAL"] = server.url
        shell.start("serve", "check", "plan")
        yield "parse"
    finally:
        server.kill()


def test_notices_outlive_a_kill_in_the_middle_of_a_try_and_between_tries(shell, hooks, gateway):
    hooks.answers |= {"/hangs": HANG, "/refuses": 503}
    first = shell.start("serve", gateway, "--http", "0")
    shell("run", "ask.json", "--detach", status=None)
    wait_for(lambda: hooks.tried("/hangs") and hooks.taken("/"), "the first tries")

    def counts():
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            f"{first.ready['http']}/metrics"
        ) as page:
            lines = [line for line in page.read().decode().splitlines() if line.startswith("interlock_notices_total")]
        assert len(lines) == 9 and hooks.url not in "".join(lines)
        return sorted(line.split('"')[3] for line in lines if not line.endswith(" 0.0"))

    wait_for(lambda: counts() == ["failed", "sent"], "the metric")
    first.kill()
    first.wait()
    hooks.answers.clear()
    shell.start("serve", gateway)
    wait_for(lambda: hooks.taken("/hangs") and hooks.taken("/refuses"), "the next tries")
    assert len({notice["id"] for _, _, notice in hooks.requests}) == 1
