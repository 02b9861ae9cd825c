"""The ways to sign in to a server that somebody else has set up."""

import json
from urllib.parse import quote

import pytest

from interlock.contracts.errors import InterlockError
from interlock.journal.backends.jetstream import accounts, addresses
from interlock.journal.subjects import Queue
from interlock.services.host.nats import server
from tests.services.host.test_access import write_certificate
from tests.support.engine import until
from tests.support.nats_keys import Nkey, Operator

PASSWORD = "p@ss/w:o,r#d %é?"
SEED = Nkey().seed


@pytest.mark.parametrize(
    ("address", "servers", "login"),
    [
        ("nats://a:1, nats://b:2,c:3,", ["nats://a:1", "nats://b:2", "c:3"], {}),
        ("tls://u%40x:a%2Fb@a:1,tls://u%40x:a%2Fb@b", ["tls://a:1", "tls://b"], {"user": "u@x", "password": "a/b"}),
        ("nats://u:a/b@c#d,e%@[::1]:1", ["nats://[::1]:1"], {"user": "u", "password": "a/b@c#d,e%"}),
        ("nats://s%3Acret@a:1\n", ["nats://a:1"], {"token": "s:cret"}),
    ],
)
def test_an_address_is_split_into_servers_and_a_login(address, servers, login):
    assert addresses.parse(address) == (servers, login)


async def test_an_escaped_password_signs_in_and_a_wrong_one_is_not_shown(site):
    site.start(f"authorization {{user: bot, password: {json.dumps(PASSWORD, ensure_ascii=False)}}}")
    site.configure(journal=site.server.url.replace("://", f"://bot:{quote(PASSWORD, safe='')}@"))
    await site.pays()
    site.configure(journal=site.server.url.replace("://", "://bot:wrong/secret@"))
    with pytest.raises(InterlockError, match="refused the login bot") as refusal:
        await site.pays()
    assert "secret" not in refusal.value.message


async def test_tls_that_starts_before_the_greeting(site):
    write_certificate(site.folder)
    first = "nats: {tls: {ca: cert.pem, handshake_first: true}, server_tls: {cert: cert.pem, key: key.pem}}"
    site.start()
    site.configure(first)
    assert "needs a server that has handshake_first" in (await site.diagnoses())["journal"]
    site.start(server.access(site.project))
    assert "handshake_first" in site.server.extra
    site.configure(first)
    await site.pays()
    assert (await site.diagnoses())["streams"].startswith("ok")


async def test_one_nkey_for_every_process(site, monkeypatch):
    key = Nkey()
    site.start(f"authorization {{users: [{{nkey: {key.public}}}]}}")
    (site.folder / "user.nk").write_text(f"\ufeff{key.seed}\r\n")
    site.configure("nats: {nkey: user.nk}")
    await site.pays()
    (site.folder / "other.nk").write_text(Nkey().seed)
    monkeypatch.setenv("INTERLOCK_NATS_NKEY", str(site.folder / "other.nk"))
    assert "refused this connection" in (await site.diagnoses())["journal"]


async def test_each_login_may_have_an_nkey_and_keeps_its_permissions(site):
    site.start()
    site.configure(settings := "nats: {logins: logins, max_bytes: 100MB}")
    (site.folder / "logins").mkdir()
    for login in (*accounts.SERVICE_LOGINS, "bot"):
        (site.folder / f"logins/{login}.nk").write_text(Nkey().seed)
    site.start(server.access(site.project))
    site.configure(settings)
    assert [file.name for file in (site.folder / "logins").iterdir() if file.suffix != ".nk"] == ["boss"]
    stages = [(f"service.{stage}", [stage, *["attest"] * (stage == "commit")]) for stage in accounts.WORKERS]
    async with site.serving(("service.gateway", ["gateway", "parse"]), *stages) as client:
        [task] = (await site.pay(client, "large")).tasks
        assert (await client.acting_as("boss").approve(task.id, task.hash)).status == "succeeded"
        assert site.journal.storage.api.timers_have_size
        # A stage sets a timer only after it has looked at the size of their stream.
        [record] = await site.journal.storage.read(site.journal.history("large"), limit=1)
        await site.journal.queues.schedule(Queue("plan"), record, site.journal.now() + 60)
        with pytest.raises(InterlockError):
            await site.journal.tables.put("runs", "x", b"commit may not write this")
    assert site.paid() == ["large"]


@pytest.mark.parametrize("settings", ["nats: {creds: logins/bot.creds}", "nats: {logins: logins}"])
async def test_creds_files_on_an_account_with_tiers_and_sized_streams(site, settings):
    tier = {"disk_storage": 2**28, "max_bytes_required": True, "max_ack_pending": 1000}
    operator = Operator(tiered_limits={"R1": tier})
    site.start(operator.configuration)
    (site.folder / "logins").mkdir()
    for login in ("service.all", "service.gateway", "service.plan", "bot"):
        (site.folder / f"logins/{login}.creds").write_text(operator.creds(), newline="\r\n")
    site.configure(settings)
    async with site.serving(("service.all", None), ("service.plan", ["plan"])) as client:
        assert (await site.pay(client, "a")).status == "succeeded"
        assert (await site.diagnoses())["storage"].startswith("ok")


async def test_a_renewed_creds_file_is_used_at_the_next_connection(site):
    site.start((operator := Operator()).configuration)
    (site.folder / "user.creds").write_text(operator.creds())
    site.configure("nats: {creds: user.creds}")
    storage = (await site.project.open_journal()).storage
    site.start((operator := Operator()).configuration)
    (site.folder / "user.creds").write_text(operator.creds())
    await until(lambda: storage.client.stats["reconnects"] and storage.connected)
    await storage.close()


@pytest.mark.parametrize(
    ("setting", "text", "named"),
    [
        ("creds: file", SEED, "is not a creds file"),
        ("creds: file", "", "is not a creds file"),
        ("nkey: file", Nkey().public, "has no user's seed"),
        ("nkey: file", SEED[:20] + ("A" if SEED[20] != "A" else "B") + SEED[21:], "is damaged"),
        ("nkey: missing", "", "cannot read"),
        ("nkey: file, creds: file", "", "different ways to sign in"),
        ("max_bytes: lots", "", "could not parse value and unit"),
    ],
    ids=range(7),
)
async def test_a_wrong_file_is_named_before_any_connection(site, setting, text, named):
    (site.folder / "file").write_text(text)
    site.configure(f"nats: {{{setting}}}", "nats://127.0.0.1:0")
    with pytest.raises(InterlockError, match=named):
        await site.project.open_journal()
