"""What the manual names exists, and its examples run."""

import json
import re
import subprocess
import sys
import textwrap
from typing import get_args

import pytest
import typer

from interlock import contracts
from interlock.contracts import documents
from interlock.contracts.settings import Settings
from interlock.contracts.views import EffectState
from interlock.journal.run.step_states import ACTIVE, TRANSITIONS
from interlock.services.cli.main import application
from interlock.services.client import Client
from tests.support.servers import ROOT

PAGES = [ROOT / "README.md", ROOT / "examples/README.md", *sorted((ROOT / "docs").rglob("*.md"))]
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
    assert [page.name for page in PAGES[2:] if str(page.relative_to(ROOT)) not in PAGES[0].read_text()] == []


def test_every_command_and_flag_exists():
    calls = [
        call for page in PAGES for call in re.findall(r"(?:^|[ `])interlock ([a-z-]+)([^`#&>\n]*)", page.read_text())
    ]
    assert len(calls) > 40
    for name, rest in (call for call in calls if not call[0].startswith("-") and call[0] != "import"):
        flags = {flag for option in COMMANDS[name].params for flag in (*option.opts, *option.secondary_opts)}
        assert set(re.findall(r"--[a-z-]+", rest)) <= flags | {"--help"}, name


def test_every_command_and_setting_is_in_the_manual():
    commands, settings = ((ROOT / "docs/reference" / name).read_text() for name in ("interfaces.md", "policy.md"))
    assert [name for name in COMMANDS if f"`{name}" not in commands] == []
    assert [name for name in Settings.model_fields if f"`{name}`" not in settings] == []


@pytest.mark.parametrize(
    ("page", "index"), [("agents", 1), ("operations", 0), ("remote-tools", 0), ("remote-tools", 1), ("throttles", 0)]
)
def test_settings_are_valid(page, index):
    written = documents.load(blocks(f"docs/how-to/{page}.md", "yaml")[index], "invalid_settings").value
    assert Settings.model_validate(written).model_fields_set == set(written)


def test_every_source_path_that_a_page_names_exists():
    named = {
        path
        for page in PAGES
        for path in re.findall(r"`((?:contracts|journal|services|tests|ops)/[\w/.-]*)", page.read_text())
    }
    assert len(named) > 30
    assert sorted(path for path in named if not (ROOT / path).exists()) == []


def test_the_diagrams_hold_the_codes_states():
    step, effect = (re.findall(r"(\w+) --> (\w+): (.*)", each) for each in blocks("docs/learn/states.md", "mermaid"))
    drawn = {
        (before, event, after)
        for source, after, events in step
        for before in (ACTIVE if source == "active" else [source])
        for event in events.split(", ")
    }
    assert drawn == {(each, kind.__name__, after) for kind, (before, after) in TRANSITIONS.items() for each in before}
    assert {state for arrow in effect for state in arrow[:2]} == set(get_args(EffectState))


def test_the_python_api_lists_every_public_name():
    page = (ROOT / "docs/reference/python-api.md").read_text()
    methods = [name for name in dir(Client) if not name.startswith("_")]
    assert [name for name in (*methods, *contracts.__all__) if f"`{name}" not in page] == []


def test_the_python_client_has_a_refund_approved(refund_project):
    [example] = blocks("docs/reference/python-api.md", "python")
    ticket = json.loads((refund_project.folder / "large.json").read_text())["ticket"]
    body = textwrap.indent(f"ticket = {ticket!r}\n{example}print(run.status)\n", "    ")
    program = f"import asyncio\nasync def main():\n{body}asyncio.run(main())"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, **refund_project.shell._options(None))
    assert done.stdout == "succeeded\n", done.stderr
    assert len(refund_project.refunds("o-2")) == 1
