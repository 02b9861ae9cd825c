"""The audit finds and names any edit to an exported run, using only the public key."""

import asyncio
import base64
import json

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from hypothesis import given
from hypothesis import strategies as st

from interlock.journal import attestation
from interlock.journal.audit.verify import audit
from interlock.journal.export import Export
from interlock.services.cli.examples import copy_example
from tests.support.bank import Bank
from tests.support.engine import Engine


@pytest.fixture(scope="module", params=["classified", "all"], ids=["plain", "encrypted"])
def exported(request, tmp_path_factory):
    async def make():
        engine = Engine(tmp_path_factory.mktemp("audit"))
        engine.settings["encrypt"] = request.param
        Bank(engine.tools)
        run = await engine.run("- {id: p, effect: pay, with: {to: a, amount: 1}, key: k, rollback: tool}\n- end: 1")
        client = await engine.client()
        found = (await client.journal(run.run, sealed=True)).encode().decode(), await client.key()
        await engine.close()
        return found

    return asyncio.run(make())


def test_untouched_it_passes_and_another_key_does_not(exported):
    text, pem = exported
    assert audit(Export.decode(text), [pem]).problems == ()
    other = attestation.public_pem(Ed25519PrivateKey.generate().public_key())
    assert not audit(Export.decode(text), [other]).ok
    assert audit(Export.decode(text), [other + pem]).ok


@given(data=st.data(), verb=st.sampled_from(["changed", "removed", "added", "reordered"]), in_ledger=st.booleans())
def test_the_first_edited_record_is_named(exported, data, verb, in_ledger):
    export = Export.decode(exported[0])
    records = next(iter(export.ledgers.values())) if in_ledger else export.records
    covered = len(records) - (not in_ledger)
    at = data.draw(st.integers(0, covered - 1 - (verb == "reordered")))
    record = records[at]
    if verb == "changed":
        byte, flip = data.draw(st.integers(0, len(record.data) - 1)), data.draw(st.integers(1, 255))
        edits = [
            {"data": record.data[:byte] + bytes([record.data[byte] ^ flip]) + record.data[byte + 1 :]},
            {"sequence": 999},
        ]
        records[at] = record._replace(**data.draw(st.sampled_from([*edits, {"subject": record.subject + "x"}])))
    elif verb == "removed":
        del records[at]
    elif verb == "added":
        records.insert(at, data.draw(st.sampled_from(records))._replace(sequence=999))
    else:
        other = data.draw(st.integers(at + 1, covered - 1))
        records[at], records[other] = records[other], record
    [problem] = audit(Export.decode(export.encode().decode()), [exported[1]]).problems
    assert f"record {at + 1} (" in problem
    assert (problem.endswith(verb), problem.startswith("ledger")) == (True, in_ledger)


@given(data=st.data())
def test_an_edited_spec_ir_or_attestation_is_found(exported, data):
    export = Export.decode(exported[0])
    target = data.draw(st.sampled_from([*export.blobs, "attestation", "no attestation"]))
    if target in export.blobs:
        export.blobs[target] += b" "
    elif target == "attestation":
        envelope = json.loads(export.records[-1].data)
        signed = envelope["events"][0]["attestation"]
        signed["payload"] = base64.b64encode(
            base64.b64decode(signed["payload"]).replace(b"succeeded", b"cancelled")
        ).decode()
        export.records[-1] = export.records[-1]._replace(data=json.dumps(envelope).encode())
    else:
        export.records.pop()
    assert not audit(export, [exported[1]]).ok


def test_the_hashes_and_key_shown_in_the_file_must_be_the_real_ones(exported):
    text, pem = exported
    assert (
        "hash shown" in audit(Export.decode(text.replace('"hash":"sha256:', '"hash":"sha256:0', 1)), [pem]).problems[0]
    )
    export = Export.decode(text)
    if name := json.loads(export.records[0].data).get("key"):
        export.keys[name] = bytes(32)
        assert "data key" in audit(export, [pem]).problems[0]


def test_the_signature_is_dsse_over_an_in_toto_statement(exported):
    """This follows the DSSE and in-toto specifications, and uses none of Interlock's code."""
    line = [json.loads(line) for line in exported[0].splitlines() if '"attested"' in line][-1]
    signed = line["envelope"]["events"][0]["attestation"]
    payload = base64.b64decode(signed["payload"])
    message = b"DSSEv1 28 application/vnd.in-toto+json " + str(len(payload)).encode() + b" " + payload
    serialization.load_pem_public_key(exported[1].encode()).verify(
        base64.b64decode(signed["signatures"][0]["sig"]), message
    )
    assert json.loads(payload)["_type"] == "https://in-toto.io/Statement/v1"


def test_a_running_worker_takes_up_a_rotated_key_and_old_runs_still_verify(shell, backend):
    copy_example("starter", shell.folder)
    shell.start("serve", "all")
    run = ("run", "workflow.yaml", "--input", "input.json", "--id")
    shell(*run, "old")
    (shell.folder / "new.pem").write_text(shell("key", "--rotate").out)
    shell(*run, "new")
    (shell.folder / "all.pem").write_text(shell("key", "--all").out)
    old, new = (shell.json("audit", name, "--key", "all.pem") for name in ("old", "new"))
    assert old["key_id"] != new["key_id"]
    shell("audit", "old", "--key", "new.pem", status=1)
