import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from interlock.contracts import documents
from interlock.contracts.durations import seconds
from interlock.contracts.errors import InterlockError
from interlock.contracts.positions import Finding

CLEAN = "name: Café 😀\nnote: |\n  one\n  two\nitems: [é, 2]\n"
VALUE = {"name": "Café 😀", "note": "one\ntwo\n", "items": ["é", 2]}
SAVED = {
    **{name: CLEAN.encode(name) for name in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")},
    "CRLF": CLEAN.replace("\n", "\r\n").encode(),
    "CR": CLEAN.replace("\n", "\r").encode(),
    "Notepad": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "no last newline": CLEAN.rstrip().encode(),
}


def load(text):
    return documents.load(text, "invalid_spec")


def refusal(text):
    with pytest.raises(InterlockError) as caught:
        load(text)
    [found] = caught.value.diagnostics
    return found


@pytest.mark.parametrize("how", SAVED)
def test_the_value_and_its_positions_do_not_depend_on_how_it_was_saved(how):
    document = load(documents.decode(SAVED[how], "spec.yaml", "invalid_spec"))
    found = document.locate(Finding("invalid_spec", "here", ("items", 1)))
    assert document.value == VALUE
    assert (found.line, found.column, found.excerpt) == (5, 12, "items: [é, 2]")


def test_a_legacy_encoding_is_named_as_the_cause():
    with pytest.raises(InterlockError, match=r"spec.yaml is not UTF-8 text \(see line 2\)"):
        documents.decode("a: 1\nb: Café\n".encode("cp1252"), "spec.yaml", "invalid_spec")


@pytest.mark.parametrize("text", [f"---\n{CLEAN}", f"# é\n%YAML 1.2\n---\n{CLEAN}...\n", CLEAN.replace("]", "] # x")])
def test_markers_and_comments_change_nothing(text):
    assert load(text).value == VALUE


def test_anchors_and_merges():
    text = "a: &base {x: 1, y: 2}\nb: *base\nc: {y: 3, <<: *base}\n"
    assert load(text).value == {"a": {"x": 1, "y": 2}, "b": {"x": 1, "y": 2}, "c": {"x": 1, "y": 3}}


@pytest.mark.parametrize("word", ["off", "on", "no", "Yes", "n", "2026-01-01", "12:30:00", "1_000", "1.2.3", "NaN"])
def test_what_yaml_1_1_would_retype_stays_text(word):
    assert load(f"{word}: {word}").value == {word: word}


def test_plain_scalars():
    assert repr(load("[~, true, 010, 0x1f, 1e3, -.5, '1']").value) == "[None, True, 10, 31, 1000.0, -0.5, '1']"


TEXT = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"))
JSON = st.recursive(
    st.none() | st.booleans() | st.integers(1 - 2**53, 2**53 - 1) | st.floats(-1e300, 1e300) | TEXT,
    lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner),
    max_leaves=10,
)


@given(JSON, st.sampled_from([None, 2, "\t"]), st.booleans())
def test_json_reads_as_json(value, indent, escaped):
    assert load(json.dumps(value, indent=indent, ensure_ascii=escaped)).value == value


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a: 9007199254740992", "a is an integer of 2^53 or more"),
        ("a: " + "9" * 5000, "a is an integer of 2^53 or more"),
        ("a: 1e999", "a is not a finite number"),
        ('{"a": NaN}', "a is not a finite number"),
        ('a: "\\0"', "a holds a NUL"),
        ('{"a": "\\ud800"}', "lone surrogate"),
        ("a: \x01", "control character"),
        ('{"a": 1, "a": 2}', "'a' is repeated"),
        ("a: &a [*a]", "no finished anchor"),
        ("[" * 66 + "]" * 66, "nested more than 64 deep"),
        ("[" * 100_000, "nested more than 64 deep"),
        ("a: &a " + "[" * 40 + "]" * 40 + "\nb: " + "[" * 40 + "*a" + "]" * 40, "nested more than 64 deep"),
        ("a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12)), "aliases expand"),
        (f"a: &a {'x' * 1_000_000}\nb: [{'*a,' * 5000}]", "aliases expand"),
    ],
    ids=lambda each: ascii(each[:20]),
)
def test_a_refusal_names_its_cause(text, cause):
    found = refusal(text)
    assert cause in found.message
    assert found.hint


def test_depth_64_is_allowed():
    text = "[" * 64 + "1" + "]" * 64
    assert load(text).value == json.loads(text)


@pytest.mark.parametrize(
    ("text", "expected"), [("90s", 90), ("1h30m", 5400), ("1h 30m", 5400), ("1.5d", 129_600), ("500ms", 0.5)]
)
def test_durations(text, expected):
    assert seconds(text) == expected


@pytest.mark.parametrize("text", [30, "30", "", "-1s", "1M", "1y", "1h30", "9999w"])
def test_a_duration_is_never_guessed(text):
    with pytest.raises(ValueError, match=r"not a duration|longer than 100 years"):
        seconds(text)


@pytest.mark.parametrize("fence", ["```yaml\n{}```", "\n```\n{}```\n\n", "~~~ yaml\n{}~~~\n"])
def test_a_markdown_fence_around_a_document_is_passed_over(fence):
    assert load(fence.format(CLEAN)).value == load(fence.format(json.dumps(VALUE) + "\n")).value == VALUE


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("Here it is:\n```yaml\na: 1\n```\n", 2, "Markdown fence"),
        ("Here it is\n\n```yaml\na: 1\n```\n", 3, "Markdown fence"),
        ("```yaml\na: 1\n```\nEnjoy!", 1, "Markdown fence"),
        ('// Saved on Monday\n{"a": 1}', 1, "a comment cannot start with //"),
        ('{\n  // why\n  "a": 1}', 2, "a comment cannot start with //"),
        ("a:\xa01\nb: 2\n", 1, "no-break space"),
        ("a: 1\nb:\xa02\nc: 3\n", 2, "no-break space"),
        ("a: 1\nb:\xa02\n", 2, "no-break space"),
        ("a: 1\nb:\xa0\n  c: 2\n", 2, "no-break space"),
        ("a:\n  b:\xa02\n", 2, "no-break space"),
        ("a:\n  - b:\xa02\n    c: 3\n", 2, "no-break space"),
        ("a:\n  -\xa0b\n", 2, "no-break space"),
        ("a:\n\xa0\xa0b: 2\n", 2, "no-break space"),
        ("a\xa0: 1\n", 1, "no-break space"),
        ("a: {b:\xa02}\n", 1, "no-break space"),
        ("a: 5\xa0\n", 1, "no-break space"),
        ('{"a":\xa0"b"}', 1, "no-break space"),
        ('{"a": 1,\xa0"b": 2}', 1, "no-break space"),
        ("\u200ba: 1\n", 1, "zero width space"),
    ],
)
def test_what_pasting_leaves_behind_is_named(text, line, words):
    with pytest.raises(InterlockError, match=words) as refusal:
        load(text)
    assert [each.line for each in refusal.value.diagnostics] == [line]


def test_a_no_break_space_or_a_fence_inside_text_is_kept():
    text = 'a: 5\xa0kg\nb: "\xa0"\nc: note:\xa0x\nd: |\n  ```\n  x:\xa01\n  ```\n'
    assert load(text).value == {"a": "5\xa0kg", "b": "\xa0", "c": "note:\xa0x", "d": "```\nx:\xa01\n```\n"}
