import pytest

from interlock.contracts.errors import InterlockError
from interlock.services.console import forms

SCHEMA = {
    "$defs": {"Tone": {"enum": ["calm", 1, None]}},
    "required": ["count"],
    "properties": {
        "count": {"type": "integer"},
        "tone": {"$ref": "#/$defs/Tone"},
        "sure": {"type": "boolean"},
        "lines": {"type": "array"},
        "note": {"type": "string"},
    },
}


@pytest.mark.parametrize("as_json", [False, True])
def test_an_untouched_form_sends_its_candidate_back(as_json):
    candidate = {"count": 0, "tone": None, "sure": False, "lines": [{"é": 1.5}], "note": "pay \u202e001\x7f\U000e0041"}
    fields = forms.fields(SCHEMA, candidate, "Answer", as_json=as_json)
    assert all(field.initial.replace("\n", "").isprintable() for field in fields)
    assert forms.value_of(fields, {field.name: field.initial for field in fields}) == candidate


@pytest.mark.parametrize("schema", [None, True, {"type": "array"}, {"oneOf": [SCHEMA]}, SCHEMA | {"required": ["x"]}])
def test_other_schemas_are_written_as_json(schema):
    assert [field.kind for field in forms.fields(schema, None, "Answer")] == ["json"]


@pytest.mark.parametrize(
    "typed",
    [{"field-0": text} for text in ("", "1,000", "NaN", "9" * 5000)]
    + [{"field-3": text} for text in ("[1", '{"a": 1, "a": 2}', "[" * 100_000)],
)
def test_what_cannot_be_read_is_refused(typed):
    with pytest.raises(InterlockError):
        forms.value_of(forms.fields(SCHEMA, None, "Answer"), {"field-0": "1"} | typed)
