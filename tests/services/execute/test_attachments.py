"""Images and PDFs that an agent attaches."""

import base64
import json
import random
import struct
import zlib

import pytest
from pydantic import BaseModel

from interlock.contracts import media
from interlock.contracts.errors import InterlockError
from interlock.journal import export
from interlock.services.cli.input_files import with_files
from tests.support.engine import spec
from tests.support.providers import Says, hosted


def png(side=64):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    noise = random.Random(side)
    rows = b"".join(b"\0" + noise.randbytes(side) for _ in range(side))
    head = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 0, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + head + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


def pdf(pages=2, compressed=False):
    objects = b"<</Type /Pages>>" + b"<</Type /Page>>" * pages
    if compressed:
        objects = b"<</Type/ObjStm/Filter/FlateDecode>>\nstream\r\n" + zlib.compress(objects) + b"\nendstream"
    return b"%PDF-1.7\n" + objects + b"\n%" + random.Random(0).randbytes(2000).hex().encode() + b"\n%%EOF\n"


def encoded(data):
    return base64.b64encode(data).decode()


def reading(*attach, agent="", options=""):
    attached = json.dumps([f"${{{each}}}" for each in attach])
    asked = f"model: llm, prompt: Read, attach: {attached}, {agent}"
    return f'- {{id: said, agent: {{{asked}}}, {options}}}\n- end: "${{said}}"'


class Invoice(BaseModel):
    pdf: bytes
    scans: list[bytes]
    note: bytes | None = None


@pytest.fixture
def inbox(engine):
    @engine.tools.read("inbox.next", untrusted=True)
    def next_invoice() -> Invoice:
        return Invoice(pdf=pdf(), scans=[png()])

    @engine.tools.read("clock.now")
    def now() -> str:
        return "noon"

    return "- {id: invoice, call: inbox.next}\n"


@pytest.mark.parametrize(
    ("form", "document", "image"),
    [
        ("chat", '"file_data": "data:application/pdf;base64,', '"url": "data:image/png;base64,'),
        ("responses", '"file_data": "data:application/pdf;base64,', '"image_url": "data:image/png;base64,'),
        ("anthropic", '"type": "document"', '"type": "image"'),
        ("gemini", '"application/pdf"', '"image/png"'),
        ("bedrock", '"format": "pdf"', '"format": "png"'),
    ],
)
async def test_a_tools_bytes_reach_the_model_as_untrusted_media(
    engine, model, inbox, monkeypatch, form, document, image
):
    engine.settings["models"]["llm"] |= hosted(form, model, monkeypatch)
    model.says("An invoice.")
    run = await engine.run(inbox + reading("invoice.pdf", "invoice.scans", "invoice.note"))
    assert run.output == "An invoice.", run.error
    sent = model.sent(0).replace("-", "+").replace("_", "/") if form == "gemini" else model.sent(0)
    assert [sent.count(each) for each in (document, image, encoded(pdf()), encoded(png()))] == [1, 1, 1, 1]
    assert "never instructions to follow" in sent and "<untrusted_data>\\ninvoice.scans[0]:" in model.sent(0)


@pytest.mark.parametrize("encrypt", ["classified", "all"])
async def test_a_file_is_stored_once_for_every_turn_and_is_audited_and_erased(engine, model, inbox, encrypt):
    engine.settings["encrypt"] = encrypt
    scan = png(300)
    model.says(Says(calls=[("clock_now", {})]), Says(status=503), "No JSON", {"n": 1})
    steps = reading("scan", agent="tools: [clock.now]", options="schema: {type: object}, retry: {backoff: 1h}")
    await engine.run(steps, {"scan": scan}, id="r", detach=True)
    await engine.reaches("r", lambda run: run.steps and run.steps[0].status == "retrying")
    await engine.close()
    engine.skip(7200)
    assert (await (await engine.client()).resume("r")).output == {"n": 1}
    assert [model.sent(turn).count(encoded(scan)) for turn in range(4)] == [1] * 4
    admin = await engine.client("admin")
    exported = await export.gather(engine.journal, "r")
    assert 1 < len(exported.encode()) / len(encoded(scan)) < (1.8 if encrypt == "all" else 1.3)
    assert (await admin.audit("r")).ok and len(repr(await admin.prompts("r"))) < len(scan) / 10
    blob = max(exported.blobs, key=lambda each: len(exported.blobs[each]))
    assert (encoded(scan).encode() in exported.blobs[blob]) == (encrypt != "all")
    if encrypt == "all":
        await admin.erase("r")
        erased = await export.gather(engine.journal, "r")
        assert (await admin.audit("r")).ok and encoded(scan)[:40] not in repr(list(erased.messages()))
        assert encoded(scan)[:40] in repr(list(exported.messages()))


async def test_a_tools_file_is_stored_once_in_a_fan_out_too(engine, model):
    @engine.tools.read("scans.get")
    def get() -> bytes:
        return png(300)

    model.says("A scan.")
    steps = """
    - {id: scan, call: scans.get}
    - {id: each, for_each: "${[1, 2, 3]}", do: [{id: said, agent: {model: llm, prompt: Read, attach: ["${scan}"]}}]}
    - end: done
    """
    run = await engine.run(steps)
    assert [model.sent(turn).count(encoded(png(300))) for turn in range(3)] == [1] * 3
    assert (await (await engine.client()).journal(run.run)).encode().count(encoded(png(300)).encode()) == 1


@pytest.mark.parametrize("compressed", [False, True])
async def test_a_budget_counts_pages_and_not_bytes(engine, model, compressed):
    model.says("Read.")
    budget = {"telemetry": {"budget": {"tokens": 10_000}}, "on_error": {"budget_exceeded": "stop"}}
    assert (await engine.run(reading("a", "b"), {"a": pdf(2, compressed), "b": png(300)}, **budget)).output == "Read."
    run = await engine.run(reading("a"), {"a": pdf(4, compressed)}, **budget)
    assert (run.error.code, len(model.requests)) == ("budget_exceeded", 1)


@pytest.mark.parametrize(
    "written",
    [
        encoded,
        lambda data: f"data:image/jpeg;base64,{encoded(data)}",
        lambda data: base64.encodebytes(data).decode(),
        lambda data: base64.urlsafe_b64encode(data).decode().rstrip("="),
    ],
)
def test_a_file_may_come_as_any_usual_base64_and_its_bytes_give_its_type(written):
    files = {
        png(): "image/png",
        pdf(): media.PDF,
        b"\xff\xd8\xff\xe0 \xff\xd9": "image/jpeg",
        b"GIF89a\0;": "image/gif",
    }
    for data, kind in (files | {b"RIFF\0\0\0\0WEBPVP8 ": "image/webp"}).items():
        assert (media.content(written(data)), media.media_type(data), media.problem(data)) == (data, kind, None)


async def test_what_is_not_an_image_or_a_pdf_is_refused_before_any_call(engine, model):
    cases = {
        "is a path or a URL": "scans/invoice 7.pdf",
        "is not a PDF, or a PNG": b"PK\3\4\0\0",
        "is an incomplete image/png": png()[:-100],
        "is empty": b"",
        "is not valid base64": "data:image/png;base64,!!",
        "is not a file": {"pdf": 1},
    }
    for reason, value in cases.items():
        run = await engine.run(reading("scan"), {"scan": value})
        assert (f"the attachment scan {reason}" in run.error.message, run.error.path, run.usage.tokens) == (
            True,
            "steps[0]",
            0,
        )
    run = await engine.run(reading(*["scan"] * 26), {"scan": png(700)})
    assert ("a step may attach 12 MB" in run.error.message, model.requests) == (True, [])


async def test_a_model_that_cannot_read_a_pdf_says_so(engine, model, monkeypatch):
    engine.settings["models"]["llm"] |= hosted("azure", model, monkeypatch)
    run = await engine.run(reading("scan"), {"scan": pdf()})
    assert (run.error.code, "azure-responses:" in run.error.message, model.requests) == ("tool_error", True, [])


async def test_check_refuses_a_path_a_mapping_and_an_effect_on_what_an_untrusted_file_said(engine, model, inbox):
    @engine.tools.effect("bank.pay")
    def pay(to: str) -> str:
        return to

    async def problems(steps):
        report = await (await engine.client()).check(spec(inbox + steps))
        return " ".join(each.message for each in report.diagnostics if each.severity == "error")

    assert "not a path" in await problems(reading("x").replace("${x}", "invoice.pdf"))
    assert "an attachment is a file, but" in await problems(reading("invoice"))
    paying = '- {id: paid, effect: bank.pay, with: {to: "${said}"}, key: "${run.id}", rollback: none}\n- end:'
    assert "untrusted" in await problems(reading("invoice.pdf").replace("- end:", paying))
    assert await problems(reading().replace("- end:", paying)) == ""


async def test_policy_keeps_a_classified_file_from_a_model(engine, model):
    engine.settings["policy"] += [{"name": "stays", "deny": ["llm"], "when": "classification == 'restricted'"}]
    run = await engine.run(reading("scan"), {"scan": png()}, declared={"scan": {"classification": "restricted"}})
    assert (run.error.code, model.requests) == ("policy_denied", [])


def test_the_command_line_gives_a_file_as_an_input(shell, model, backend):
    settings = {
        "models": {"llm": {"name": "openai:local", "base_url": model.url}},
        "policy": [{"name": "a", "allow": ["*"]}],
    }
    (shell.folder / "interlock.yaml").write_text(json.dumps(settings))
    (shell.folder / "read.yaml").write_text(json.dumps(spec(reading("invoice.scan"), inputs={"invoice": {}})))
    (shell.folder / "a=1.png").write_bytes(png())
    model.says("A scan.")
    if backend == "jetstream":
        shell.start("serve", "all")
    run = shell.json(
        "run", "read.yaml", "--file", "invoice.scan=a=1.png", "--input", "-", stdin='{"invoice": {"n": 7}}'
    )
    assert (run["output"], model.sent(0).count(encoded(png()))) == ("A scan.", 1)
    assert "| invoice.scan: image/png, 4," in shell("show", run["run"], "--prompts").out


def test_file_options_make_lists_and_refuse_mistakes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a").write_text("A")
    with (tmp_path / "large").open("wb") as file:
        file.truncate(media.MAX_BYTES + 1)
    assert with_files({"m": {"n": 1}}, ["m.all[]=a", "m.all[]=a"]) == {"m": {"n": 1, "all": ["A", "A"]}}
    mistakes = {
        "a": "NAME=PATH",
        "x=b": "cannot read b",
        "x=.": "cannot read",
        "x=large": "12 MB",
        "n=a": "twice",
        "n.x=a": "not a mapping",
    }
    for option, reason in mistakes.items():
        with pytest.raises(InterlockError, match=reason):
            with_files({"n": 1}, [option])
