"""`doctor` and the probes, on deployments with something wrong."""

import json

import nats as nats_client

from interlock.services.cli.examples import copy_example
from tests.ops.composed import fetch, free_port
from tests.support.servers import NatsServer, wait_for


def complaints(shell, status):
    checks = [each for each in shell.json("doctor", status=status)["checks"] if each["status"] != "ok"]
    assert all(each["fix"] for each in checks)
    return "\n".join(f"{each['status']} {each['check']}: {each['message']}" for each in checks)


def test_an_embedded_project(shell):
    copy_example("starter", shell.folder)
    assert complaints(shell, 0) == ""
    assert not (shell.folder / ".interlock").exists()
    shell("key")
    (shell.folder / ".interlock/signing-key.pem").chmod(0o644)
    for name, old, new in [("tools.py", "@place_order.reconcile\n", ""), ("interlock.yaml", "[purchasing]", "[]")]:
        (shell.folder / name).write_text((shell.folder / name).read_text().replace(old, new))
    found = complaints(shell, 0)
    assert all(words in found for words in ("nobody can approve", "will always need a person", "open to other users"))
    (shell.folder / "tools.py").write_text("import missing_module")
    assert "error tools: cannot import tools.py, line 1" in complaints(shell, 1)


async def test_a_nats_deployment(shell, tmp_path):
    copy_example("starter", shell.folder)
    monitor = f"127.0.0.1:{free_port()}"
    server = NatsServer(
        tmp_path / "nats", f"http: {monitor}\njetstream {{store_dir: {json.dumps(str(tmp_path / 'lazy'))}}}\n"
    )
    server.start()
    try:
        with (shell.folder / "interlock.yaml").open("a") as settings:
            settings.write(f"journal: {server.url}\nnats: {{monitor: '{monitor}'}}\n")
        assert "does not exist" in complaints(shell, 1)
        everything = shell.start("serve", "all")
        worker = shell.start("serve", "parse", "check", "plan", "verify", "commit", "--http", "0")
        everything.terminate()
        everything.wait(60)
        client = await nats_client.connect(server.url)
        await client.jetstream().delete_consumer("INTERLOCK_JOURNAL_0", "execute~stock~get")
        await client.jetstream().add_consumer(
            "INTERLOCK_JOURNAL_0", durable_name="execute~stock~get", filter_subject="interlock.journal.0.x"
        )
        await client.close()
        shell.env["INTERLOCK_REPLICAS"] = "3"
        found = complaints(shell, 1)
        for words in (
            "a power cut",
            "act as anyone",
            "the settings say 3",
            "filter_subject is",
            "no worker is live for execute stock.get",
        ):
            assert words in found
        assert found.count("no worker") == 1
        assert fetch(f"{worker.ready['http']}/readyz")
    finally:
        server.kill()
    wait_for(lambda: not fetch(f"{worker.ready['http']}/readyz"), "readiness to fall")
    assert fetch(f"{worker.ready['http']}/healthz")
    assert "cannot reach NATS" in complaints(shell, 1)
