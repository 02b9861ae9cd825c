"""What the manual names exists, and its examples run."""

import json
import re
import subprocess
import sys
import textwrap

import pytest
import typer

from interlock.contracts import documents
from interlock.contracts.settings import Settings
from interlock.services.cli.main import application
from tests.support.servers import ROOT

PAGES = [ROOT / "README.md", ROOT / "examples/README.md", *sorted((ROOT / "docs").glob("*.md"))]
COMMANDS = typer.main.get_command(application()).commands


def blocks(page, kind):
    return re.findall(f"```{kind}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def test_every_link_leads_somewhere():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append((page.name, path, anchor))
    assert broken == []


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[2:] if f"docs/{page.name}" not in PAGES[0].read_text()] == []


def test_every_command_and_flag_exists():
    calls = [
        call for page in PAGES for call in re.findall(r"(?:^|[ `])interlock ([a-z-]+)([^`#&>\n]*)", page.read_text())
    ]
    assert len(calls) > 40
    for name, rest in (call for call in calls if not call[0].startswith("-") and call[0] != "import"):
        flags = {flag for option in COMMANDS[name].params for flag in (*option.opts, *option.secondary_opts)}
        assert set(re.findall(r"--[a-z-]+", rest)) <= flags | {"--help"}, name


def test_every_command_and_setting_is_in_the_manual():
    commands, settings = ((ROOT / "docs" / name).read_text() for name in ("interfaces.md", "policy.md"))
    assert [name for name in COMMANDS if f"`{name}" not in commands] == []
    assert [name for name in Settings.model_fields if f"`{name}`" not in settings] == []


@pytest.mark.parametrize(
    ("page", "index"), [("agents", 1), ("operations", 0), ("remote-tools", 0), ("remote-tools", 1)]
)
def test_settings_are_valid(page, index):
    written = documents.load(blocks(f"docs/{page}.md", "yaml")[index], "invalid_settings").value
    assert Settings.model_validate(written).model_fields_set == set(written)


def test_the_readmes_steps_pay_a_refund(refund_project):
    spec = documents.load((refund_project.folder / "refund.yaml").read_text(), "invalid_spec").value
    [text] = blocks("README.md", "yaml")
    given = [{"id": "request", "set": {"order_id": "o-1"}}, next(s for s in spec["steps"] if s.get("id") == "account")]
    steps = [*given, *documents.load(text, "invalid_spec").value["steps"]]
    short = {key: spec[key] for key in ("version", "workflow", "intent", "inputs", "capabilities")}
    (refund_project.folder / "short.json").write_text(
        json.dumps(short | {"steps": steps, "acceptance": {"paid": "has(output.refund)"}})
    )
    output = refund_project.shell.json("run", "short.json", "--input", "small.json")["output"]
    assert [refund["id"] for refund in refund_project.refunds("o-1")] == [output["refund"]]


def test_the_python_client_has_a_refund_approved(refund_project):
    [example] = blocks("docs/interfaces.md", "python")
    ticket = json.loads((refund_project.folder / "large.json").read_text())["ticket"]
    body = textwrap.indent(f"ticket = {ticket!r}\n{example}print(run.status)\n", "    ")
    program = f"import asyncio\nasync def main():\n{body}asyncio.run(main())"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, **refund_project.shell._options(None))
    assert done.stdout == "succeeded\n", done.stderr
    assert len(refund_project.refunds("o-2")) == 1
