"""The generated logins, on a private server with TLS: what a client or a stage can do with its own."""

import asyncio
import datetime
import ipaddress
import json
import ssl

import nats
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.engine import until
from tests.support.servers import nats_binary

SECURED = """
encrypt: classified
nats:
  logins: .interlock/logins
  tls: {ca: cert.pem}
  server_tls: {cert: cert.pem, key: key.pem}
"""


def write_certificate(folder):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=test"), datetime.timedelta(1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    builder = builder.add_extension(
        x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False
    )
    pem = serialization.Encoding.PEM
    (folder / "cert.pem").write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(pem))
    (folder / "key.pem").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )


class Secured:
    """Six services, and a large refund `r` that waits for finance."""

    def __init__(self, refund_project):
        self.refund_project, self.shell, self.opened = refund_project, refund_project.shell, []
        write_certificate(refund_project.folder)
        refund_project.edit(
            "interlock.yaml", "principals:", SECURED + "principals:\n  outsider: {}\n  admin: {roles: [operator]}"
        )
        self.shell.env["INTERLOCK_PRINCIPAL"] = "support-bot"
        self.url = self.shell.start("up", "--port", "0", env={"INTERLOCK_NATS_SERVER": nats_binary()}).ready["journal"]
        self.shell.env["INTERLOCK_JOURNAL"] = self.url
        [self.task] = self.shell.json("run", "refund.yaml", "--input", "large.json", "--id", "r", status=3)["tasks"]
        self.approval = json.dumps({"task": self.task["id"], "hash": self.task["hash"]}).encode()

    def password(self, login):
        return (self.refund_project.folder / ".interlock/logins" / login).read_text().strip()

    async def login(self, name, **options):
        refusals = []

        async def note(error):
            refusals.append(str(error))

        tls = ssl.create_default_context(cafile=self.refund_project.folder / "cert.pem")
        client = await nats.connect(
            self.url, user=name, password=self.password(name), tls=tls, error_cb=note, **options
        )
        client.refusals = refusals
        self.opened.append(client)
        return client

    async def streams(self):
        """How many messages each permanent stream holds."""
        jetstream = (await self.login("service.gateway")).jetstream()
        names = ("JOURNAL_0", "LEDGER", "SECRETS")
        return {name: (await jetstream.stream_info(f"INTERLOCK_{name}")).state.messages for name in names}

    async def refuses(self, client, *subjects, data=b"{}"):
        for subject in subjects:
            await client.publish(subject, data)
            await until(lambda subject=subject: any(f'"{subject.lower()}"' in each for each in client.refusals), 20)

    def still_waits_and_can_be_paid(self):
        assert (self.shell.json("show", "r")["tasks"], self.refund_project.amounts("o-2")) == ([self.task], [])
        assert (
            self.shell.json("approve", self.task["id"], "--hash", self.task["hash"], "--as", "finance-lead")["status"]
            == "succeeded"
        )
        assert self.refund_project.amounts("o-2") == [48000]


@pytest.fixture
async def secured(refund_project):
    stack = Secured(refund_project)
    yield stack
    for client in stack.opened:
        await client.close()


JOURNAL = "interlock.journal.0.r.gateway.plan._"
DESTRUCTIVE = [f"$JS.API.STREAM.{verb}.INTERLOCK_LEDGER" for verb in ("DELETE", "PURGE", "UPDATE", "MSG.DELETE")]


async def test_a_client_is_only_itself_and_never_reaches_a_stream(secured):
    shell, before = secured.shell, await secured.streams()
    outsider = await secured.login("outsider", inbox_prefix="_INBOX.outsider")
    await secured.refuses(outsider, "interlock.api.finance-lead.approve", data=secured.approval)
    await secured.refuses(
        outsider, "interlock.submit.support-bot", JOURNAL, "$JS.API.DIRECT.GET.INTERLOCK_JOURNAL_0", *DESTRUCTIVE
    )
    for subject in (
        ">",
        "_INBOX.>",
        "_INBOX.support-bot.>",
        "interlock.status.support-bot.r",
        "interlock.tasks.finance-lead",
    ):
        await outsider.subscribe(subject)
        await until(lambda subject=subject: any(f'to "{subject.lower()}"' in each for each in outsider.refusals), 20)
    for target in (JOURNAL, "interlock.ledger.x.commit", *DESTRUCTIVE):
        await outsider.publish("interlock.api.outsider.key", b"", reply=target)
        await outsider.publish(
            "interlock.api.outsider.key", b"", headers={"Nats-Trace-Dest": target, "Nats-Rollup": "all"}
        )
    posing = {"principal": "finance-lead", "Nats-Request-Info": '{"user": "finance-lead"}'}
    for verb, body in [
        ("approve", secured.approval),
        *((verb, b'{"run": "r"}') for verb in ("show", "journal", "cancel", "erase")),
    ]:
        reply = await outsider.request(f"interlock.api.outsider.{verb}", body, 30, headers=posing)
        assert json.loads(reply.data)["error"]["code"] == "forbidden"
    assert await secured.streams() == before

    as_outsider = {"INTERLOCK_JOURNAL": secured.url.replace("://", f"://outsider:{secured.password('outsider')}@")}
    assert "may not act as finance-lead" in shell("tasks", "--as", "finance-lead", env=as_outsider, status=1).err
    assert "refused the login" in shell("runs", env={"INTERLOCK_NATS_PASSWORD": "guess"}, status=2).err
    secured.still_waits_and_can_be_paid()
    assert shell.json("erase", "r", "--as", "admin")["erased"]
    assert shell.json("audit", "r")["ok"]

    # `up` gives a new principal a login, and takes a removed one's, while it runs.
    secured.refund_project.edit("interlock.yaml", "outsider: {}", "Eve@example.com: {roles: [auditor]}")
    await until(lambda: shell("runs", "--as", "eve@example.com", status=None).status == 0)
    assert shell.json("audit", "r", "--as", "eve@example.com")["ok"]
    assert "the login outsider" in shell("runs", "--as", "outsider", status=None).err


async def test_execute_cannot_write_an_approval_even_through_the_jetstream_api(secured):
    before, execute = await secured.streams(), await secured.login("service.execute")
    decided = {"type": "task_decided", "principal": "finance-lead", "verdict": "approved"} | json.loads(
        secured.approval
    )
    forged = json.dumps({"v": 1, "run": "r", "at": 1, "writer": "w", "events": [decided]}).encode()
    targets = [(JOURNAL, forged), ("interlock.api.finance-lead.approve", secured.approval), (DESTRUCTIVE[0], b"")]
    for target, body in [*targets, ("interlock.ledger.x.commit", forged)]:
        await execute.publish(target, body)
        # Stored where it may write, and then fetched with the target as the reply subject.
        stored = json.loads(
            (await execute.request("interlock.table.workers.parked", body, 20, headers={"Nats-TTL": "1s"})).data
        )
        mirror = await execute.subscribe(target)
        await execute.publish(
            "interlock.js.DIRECT.GET.INTERLOCK_TABLES", json.dumps({"seq": stored["seq"]}).encode(), reply=target
        )
        assert (await mirror.next_msg(20)).data == body  # It got as far as execute's own account.
    await execute.request("interlock.table.workers.parked", b"", 20)
    for operation in ("STREAM.CREATE.MINE", "CONSUMER.CREATE.INTERLOCK_TABLES.push", "STREAM.PURGE.INTERLOCK_LEDGER"):
        with pytest.raises((nats.errors.NoRespondersError, asyncio.TimeoutError)):
            await execute.request(f"interlock.js.{operation}", b"{}", 1)
    await secured.refuses(execute, "interlock.js.CONSUMER.MSG.NEXT.INTERLOCK_JOURNAL_0.plan~_")
    await secured.refuses(await secured.login("service.gateway"), *DESTRUCTIVE, "interlock.ledger.x.commit")
    assert await secured.streams() == before

    # Nor can plan save a snapshot that the gateway or the attester would believe.
    plan, tables = await secured.login("service.plan"), "interlock.table.snapshots-{}.other"
    assert "seq" in json.loads((await plan.request(tables.format("plan"), b"x", 20)).data)
    for client, table in ((plan, "gateway"), (plan, "all"), (execute, "plan")):
        with pytest.raises((nats.errors.NoRespondersError, asyncio.TimeoutError)):
            await client.request(tables.format(table), b"x", 1)
    await secured.refuses(await secured.login("service.gateway"), tables.format("all"))

    # Under its own token it is stored, and counts for nothing.
    await execute.request("interlock.journal.0.r.execute.plan._", forged, 20)
    secured.still_waits_and_can_be_paid()
