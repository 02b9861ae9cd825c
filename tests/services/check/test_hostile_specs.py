"""Limits, a short run of the fuzzer, and what longer runs have found."""

import gc

import pytest

from ops import fuzz
from ops.bench import check_speed
from tests.services.check.project import check, spec


def messages(text):
    return [each.message for each in check(text).diagnostics]


def test_a_spec_past_five_megabytes_is_refused():
    assert messages(spec("- end: 1") + "#" * 5 * 2**20) == ["the spec is larger than 5 MB"]


def test_steps_are_counted_inside_blocks_too():
    steps = "- if: run.id == ''\n  then:\n" + "  - end: 1\n" * 20_000
    assert messages(spec(steps)) == ["the spec has more than 20,000 steps"]


@pytest.mark.parametrize("text", ["", "# nothing yet\n", "[]", "refund"])
def test_what_is_not_a_spec_says_so(text):
    assert messages(text) == ["the spec is empty or is not a mapping"]


def test_an_output_schema_with_a_list_of_properties_is_reported():
    [found] = check(spec("- end: {a: 1}", output="{properties: [a]}")).diagnostics
    assert (found.code, found.path) == ("invalid_spec", "output.properties")


def test_nested_loops_do_not_multiply_each_others_rounds():
    step = '{id: wrap, writes: x, set: "${[x]}"}'
    for _ in range(25):
        step = f"{{while: x != null, max: 2, do: [{step}]}}"
    assert messages(spec(f"- {{id: x, set: 1}}\n- {step}\n- end: 1")) == []


def test_compiling_never_pauses_the_garbage_collector(monkeypatch):
    monkeypatch.setattr(gc, "disable", pytest.fail)
    check(spec("- end: 1"))
    assert gc.isenabled()


@pytest.mark.parametrize("text", [fuzz.SPEC, fuzz.CALLER], ids=["plain", "composed"])
def test_the_fuzzer_starts_from_a_valid_spec(text):
    assert (
        fuzz.compile_text(text, fuzz.CATALOG, fuzz.SETTINGS, "bot", fuzz.library(text, fuzz.CALLEE)).diagnostics == ()
    )


@pytest.mark.parametrize("first", range(0, 400, 100))
def test_fuzzed_specs_raise_nothing(first):
    for seed in range(first, first + 100):
        print(f"python ops/fuzz.py --replay {seed}")
        fuzz.attempt(seed)


@pytest.mark.parametrize("seed", [1047, 1003838])
def test_seeds_that_once_crashed(seed):
    fuzz.attempt(seed)


def test_the_fuzzer_reports_a_crash_with_its_seed(monkeypatch):
    monkeypatch.setattr(fuzz, "compile_text", lambda *arguments: 1 / 0)
    finding = fuzz.examine(1)
    assert (finding.seed, finding.fault.split()[0]) == (1, "ZeroDivisionError")


def test_the_speed_benchmark_generates_a_valid_spec():
    check_speed.measure(30)
