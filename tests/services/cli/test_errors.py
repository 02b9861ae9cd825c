"""Mistakes get a typed error and an exit status. `Shell` fails any command that prints a traceback."""

import socket

import pytest

from interlock.services.cli.examples import copy_example

RUN = ("run", "workflow.yaml", "--input", "input.json")


@pytest.fixture
def starter(shell):
    copy_example("starter", shell.folder)
    return shell


@pytest.mark.parametrize(
    ("file", "content", "status", "code", "words"),
    [
        ("workflow.yaml", b"steps: [", 1, "invalid_spec", "not valid YAML"),
        ("workflow.yaml", b"", 1, "invalid_spec", "empty"),
        ("workflow.yaml", b"workflow: caf\xe9", 1, "invalid_spec", "not UTF-8"),
        ("workflow.yaml", None, 2, "invalid_request", "cannot read workflow.yaml"),
        ("input.json", b'{"item": 7}', 1, "invalid_input", "item: the value is not of type"),
        ("input.json", b'{"iten": "bolts"}', 1, "invalid_input", "did you mean 'item'"),
        ("input.json", b"{}", 1, "invalid_input", "'item' is missing"),
        ("input.json", b'{"item": NaN}', 1, "invalid_input", "item is not a finite number"),
        ("input.json", b'{"item": "a", "item": "b"}', 1, "invalid_input", "repeated"),
        ("input.json", b"[1]", 1, "invalid_input", "must be a mapping"),
        ("interlock.yaml", None, 2, "invalid_settings", "interlock init"),
        ("interlock.yaml", b"polcy: []", 2, "invalid_settings", "unknown key 'polcy'"),
        ("interlock.yaml", b"journal: input.json", 2, "invalid_settings", "cannot open the journal"),
        ("tools.py", b"x = 1\nraise KeyError('oops')", 2, "invalid_settings", "tools.py, line 2"),
        ("tools.py", None, 2, "invalid_settings", "does not exist"),
    ],
)
def test_a_bad_file(starter, file, content, status, code, words):
    path = starter.folder / file
    path.unlink() if content is None else path.write_bytes(content)
    error = starter.json(*RUN, status=status)["error"]
    assert error["code"] == code
    assert words in error["message"]
    assert not (starter.folder / "orders.jsonl").exists()


def test_a_misspelt_field_is_shown_in_its_line(starter):
    spec = starter.folder / "workflow.yaml"
    spec.write_text(spec.read_text().replace("stock.count >=", "stock.cuont >="))
    [found] = [
        each for each in starter.json("check", "workflow.yaml", status=1)["diagnostics"] if each["severity"] == "error"
    ]
    assert (found["line"], found["column"], found["path"], found["hint"]) == (
        13,
        15,
        "steps[1].if",
        "did you mean 'count'?",
    )
    for command in (("check", "workflow.yaml"), RUN):
        assert "13 |   - if: stock.cuont >= stock.target\n   |               ^^^^^" in starter(*command, status=1).out


@pytest.mark.parametrize("command", [RUN, ("serve", "plan")])
def test_an_unreachable_server_is_named_without_its_password(starter, command):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        result = starter(*command, "--json", env={"INTERLOCK_JOURNAL": f"nats://me:hunter2@{address}"}, status=2)
    assert result.json["error"]["code"] == "unavailable"
    assert address in result.out
    assert "hunter2" not in result.out + result.err


def test_a_server_with_no_services_says_so(starter, nats):
    assert "no gateway answers" in starter(*RUN, env={"INTERLOCK_JOURNAL": nats.url}, status=2).err


def test_an_old_or_missing_nats_server_is_refused(starter):
    old = starter.folder / "old-server"
    old.write_text("#!/bin/sh\necho 'nats-server: v2.9.10'\n")
    old.chmod(0o755)
    assert "is version 2.9.10" in starter("up", env={"INTERLOCK_NATS_SERVER": str(old)}, status=2).err
    assert "was not found" in starter("demo", "--nats", env={"INTERLOCK_NATS_SERVER": "/none"}, status=2).err


@pytest.mark.parametrize(
    "command", [("rnu",), ("run",), ("show", "r", "--nonsense"), ("serve", "plna"), ("show", "a b")]
)
def test_wrong_usage_is_still_one_json_document(starter, command):
    assert starter("--json", *command, status=2).json["error"]["code"] == "invalid_request"


def test_init_overwrites_nothing(starter):
    (starter.folder / "tools.py").write_text("mine")
    assert "nothing was written" in starter("init", status=2).err
    assert (starter.folder / "tools.py").read_text() == "mine"


def test_what_a_tool_prints_or_a_customer_writes_cannot_disturb_the_output(starter):
    tools = starter.folder / "tools.py"
    noisy = "    print('noise')\n    raise ToolError('\\x1b[2J' + item)\n    if item not in"
    tools.write_text(tools.read_text().replace("    if item not in", noisy))
    result = starter(*RUN, "--json", "--id", "r", status=1)
    assert result.json["error"]["code"] == "tool_error"
    assert "noise" in result.err
    assert "failed: \\x1b[2Jbolts" in starter("show", "r").out


def test_a_comma_inside_braces_is_explained(starter):
    spec = starter.folder / "workflow.yaml"
    spec.write_text(spec.read_text() + "escalation: {role: buyers, if need be.}\n")
    diagnostics = starter.json("check", "workflow.yaml", status=1)["diagnostics"]
    [diagnostic] = [each for each in diagnostics if each["severity"] == "error"]
    assert "put text that has one in quotes" in diagnostic["hint"]


def test_up_warns_that_the_embedded_ledger_stays_behind(starter):
    def said():
        return starter("up", env={"INTERLOCK_NATS_SERVER": "missing"}, status=2).err

    assert "would apply their effects again" not in said()
    starter("run", "workflow.yaml", "--input", "input.json")
    assert "would apply their effects again" in said()
