"""What a user is told about a throttle that is written wrongly."""

import pytest

from interlock.contracts.errors import InterlockError
from interlock.contracts.throttles import parse_rate
from interlock.services.cli.examples import copy_example
from interlock.services.project import Project


@pytest.mark.parametrize(
    ("text", "rate"), [("5/s", (5, 1)), ("600 / min", (600, 60)), ("1/500ms", (1, 0.5)), ("100/15m", (100, 900))]
)
def test_rates(text, rate):
    assert parse_rate(text) == rate


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ("capability: pay", "give it a rate or a concurrency"),
        ("capability: pay, rate: 5", "such as 5/s"),
        ("capability: pay, rate: 0.5/s", "1/2s"),
        ("capability: pay, rate: 5/fortnight", "'fortnight' is not a period"),
        ("capability: pay, rate: 0/s", "deny the capability"),
        ("capability: pay, concurrency: 0", "concurrency"),
        ("capability: pay, concurency: 1", "concurrency"),
        ("capability: 'pay, refund', rate: 5/s", "write one name"),
        ("capability: pay, rate: 5/s, per: vendor", "write args.vendor"),
        ("capability: pay, rate: 5/s, per: '${args.vendor}'", "without ${...}"),
        ("capability: pay, rate: 5/s, per: 'args.'", "Syntax error"),
        ("capability: pay, rate: 5/s, per: '1'", "the same for every call"),
    ],
)
def test_a_bad_throttle_is_refused_with_its_line(tmp_path, entry, words):
    (tmp_path / "interlock.yaml").write_text(f"throttle:\n  - {{capability: ok, rate: 1/s}}\n  - {{{entry}}}\n")
    with pytest.raises(InterlockError) as raised:
        Project.load(tmp_path / "interlock.yaml")
    [found] = raised.value.diagnostics
    assert (found.code, found.line) == ("invalid_settings", 3)
    assert words in f"{found.message} {found.hint}"


def test_doctor_finds_a_misspelt_capability_or_argument(shell):
    copy_example("starter", shell.folder)
    with (shell.folder / "interlock.yaml").open("a") as settings:
        settings.write(
            "throttle:\n"
            "  - {capability: stock.got, rate: 5/s}\n"
            "  - {capability: stock.get, concurrency: 1, per: args.itme}\n"
            "  - {capability: stock.get, concurrency: 1, per: args.item}\n"
        )
    unmatched, missing = (each for each in shell.json("doctor")["checks"] if each["status"] != "ok")
    assert "stock.got matches no capability" in unmatched["message"]
    assert "stock.get" in unmatched["fix"]
    assert "stock.get takes no itme" in missing["message"]
