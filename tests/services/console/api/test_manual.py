"""The how-to page's own commands, with curl, against real consoles."""

import os
import re
import subprocess

import httpx2
import pytest

from interlock.services.host.nats import server
from interlock.services.project import Project
from tests.services.console.console_project import signed_in
from tests.support.servers import ROOT, NatsServer, wait_for

PAGE = (ROOT / "docs/how-to/http-api.md").read_text()
TOOLS = """
from pathlib import Path
from interlock.contracts import Toolbox

tools = Toolbox()

@tools.effect("bank.pay")
def pay(cents: int) -> int:
    with Path(__file__).with_name("paid").open("a") as paid:
        print(cents, file=paid)
    return cents
"""


def blocks(kind):
    return re.findall(f"```{kind}\n(.*?)```", PAGE, re.DOTALL)


@pytest.fixture(params=["sqlite", "nats with logins"])
def project(request, shell):
    settings, workflow = blocks("yaml")
    (shell.folder / "flows").mkdir()
    for name, text in {"interlock.yaml": settings, "flows/order.yaml": workflow, "tools.py": TOOLS}.items():
        (shell.folder / name).write_text(text)
    if request.param == "sqlite":
        yield
        return
    (shell.folder / "interlock.yaml").write_text(settings + "nats: {logins: .interlock/logins}\n")
    broker = NatsServer(shell.folder / "nats", server.access(Project.load(shell.folder)))
    broker.start()
    try:
        shell.env["INTERLOCK_JOURNAL"] = broker.url
        shell.start("serve", "all")
        yield
    finally:
        broker.kill()


def test_curl_submits_signals_and_approves_and_a_revocation_reaches_every_console(shell, project):
    urls = [shell.start("console", "--port", "0").ready["url"] for _ in range(2)]
    issuing, submitting, reading, approving = blocks("sh")
    variables = {
        name: shell(*command.split()).out.strip()
        for name, command in re.findall(r"(\w+)=\$\(interlock (.*)\)", issuing)
    }

    def bash(script, url):
        env = {"PATH": os.environ["PATH"], "API": f"{url}/api/v1"} | variables
        done = subprocess.run(["bash", "-eo", "pipefail", "-c", script], env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    with httpx2.Client(trust_env=False, timeout=60) as http:

        def show(name, url=urls[0]):
            headers = {"authorization": f"Bearer {variables[name]}"}
            return http.post(f"{url}/api/v1/show", json={"run": "order-17"}, headers=headers)

        bash(submitting * 2, urls[0])
        wait_for(lambda: show("SHOP").json()["tasks"], "the task")
        assert '"cents": 4800' in bash(reading + approving, urls[1])
        wait_for(lambda: show("DAVE").json()["status"] == "succeeded", "the run")
        assert (shell.folder / "paid").read_text() == "4800\n"

        assert [show("DAVE", url).status_code for url in urls] == [200, 200]
        assert "dave@example.com" in shell("token", "--as", "admin").out
        shell("token", "dave@example.com", "--revoke", "--as", "shop", status=1)
        shell("token", "Dave@Example.com", "--revoke", "--as", "admin")
        assert [show("DAVE", url).status_code for url in urls] == [401, 401]
        page = http.get(f"{urls[0]}/runs", headers={"authorization": f"Bearer {variables['SHOP']}"})
        assert page.headers["location"].startswith("/sign-in")

    with signed_in(urls[0], "admin", (shell.folder / ".interlock/logins/admin").read_text().strip()) as browser:
        assert browser.get("/runs").status_code == 200
        assert browser.post("/api/v1/runs").status_code == 401
