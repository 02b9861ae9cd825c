"""On NATS with logins: what an e-mail principal's login and the console's own can do."""

import asyncio
import json

import nats
import pytest

from interlock.contracts.errors import InterlockError
from interlock.contracts.names import CONSOLE, principal_token
from interlock.services.client import Client
from interlock.services.host.nats import server
from interlock.services.project import Project
from tests.support.engine import ALLOW_ALL, spec, until
from tests.support.servers import NatsServer

OIDC = {"issuer": "https://login.example.com", "client_id": "c", "secret_env": "S", "roles": {"map": {"g": "finance"}}}
DAVE, PEOPLE = "dave.o'neil@example.com", "interlock.table.people.eve@example~com"
SIGN_ON = {"key": "0" * 64, "lasts_s": 60, "subject": "eve", "groups": ["g", "operator"], "sealed_token": ""}


@pytest.fixture
async def login(shell):
    principals = {DAVE.title(): {"roles": "worker"}, "dave": {}, "admin": {"roles": "operator"}}
    settings = {"principals": principals, "policy": [ALLOW_ALL], "nats": {"logins": "logins"}, "oidc": OIDC}
    (shell.folder / "interlock.yaml").write_text(json.dumps(settings))
    broker, opened = NatsServer(shell.folder / "nats", server.access(Project.load(shell.folder))), []
    broker.start()
    shell.env["INTERLOCK_JOURNAL"] = broker.url

    async def login(name):
        async def note(error):
            client.refusals += str(error)

        async def ask(verb, /, **body):
            subject = f"interlock.api.{principal_token(name)}.{verb}"
            return json.loads((await client.request(subject, json.dumps(body).encode(), 30)).data)

        options = {"user": name, "password": (shell.folder / "logins" / name).read_text().strip(), "error_cb": note}
        opened.append(
            client := await nats.connect(broker.url, inbox_prefix=f"_INBOX.{principal_token(name)}", **options)
        )
        client.refusals, client.ask = "", ask
        return client

    try:
        shell.start("serve", "all")
        yield login
    finally:
        for client in opened:
            await client.close()
        broker.kill()


async def refuses(client, *subjects):
    for subject in subjects:
        await client.publish(subject, b"{}")
        await until(lambda subject=subject: f'"{subject.lower()}"' in client.refusals, 20)


async def test_an_address_has_its_own_subjects_and_only_the_console_states_groups(shell, login):
    dave, console = await login(DAVE), await login(CONSOLE)
    statuses = await dave.subscribe("interlock.status.dave~o'neil@example~com.*")
    async with Client(shell.folder, principal=DAVE.upper(), journal=shell.env["INTERLOCK_JOURNAL"]) as client:
        run = await client.run(spec("- end: done"), id="r")
        assert (run.principal, json.loads((await statuses.next_msg(30)).data)["run"]) == (DAVE, "r")
        assert (await client.audit("r")).ok
        with pytest.raises(InterlockError, match="must be"):
            await client.acting_as("dave.>").tasks()
    await refuses(dave, "interlock.api.dave.tasks", "interlock.api.service~console.sign_on", PEOPLE)
    await refuses(await login("dave"), "interlock.api.dave~o'neil@example~com.tasks", "interlock.submit.dave.x")
    assert "no verb" in (await dave.ask("sign_on", principal=DAVE, **SIGN_ON))["error"]["message"]
    with pytest.raises((nats.errors.NoRespondersError, asyncio.TimeoutError)):
        await (await login("service.execute")).request(PEOPLE, b"{}", 0.5)

    await refuses(console, PEOPLE, "interlock.api.admin.people", "$JS.API.DIRECT.GET.INTERLOCK_TABLES")
    for verb, body in [
        ("sign_on", SIGN_ON | {"principal": "admin"}),
        ("act", {"principal": "admin", "verb": "people", "body": {}}),
        ("submit", {"spec": spec("- end: done")}),
    ]:
        assert (await console.ask(verb, **body))["error"]["code"] == "forbidden"
    assert (await console.ask("sign_on", principal="eve@example.com", **SIGN_ON))["ok"]
    assert (await console.ask("read_session", key=SIGN_ON["key"]))["roles"] == ["finance"]
