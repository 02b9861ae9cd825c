"""Appends notes to a spec's expressions, so that lowering copies the notes into the IR.

`contracts/cel/notes.py` explains what a note is.
"""

from interlock.contracts.cel import notes
from interlock.contracts.errors import FieldPath
from interlock.contracts.values import Json
from interlock.services.check.analysis import Analysis

Insertions = dict[FieldPath, dict[int, str]]


def annotated(document: Json, analysis: Analysis) -> Json | None:
    """Returns a copy of the spec with notes appended to its expressions, or None if no expression needs a note."""
    keys = {(*facts.path, "key"): facts.shapes["key"] for facts in analysis.facts.values() if "key" in facts.shapes}
    in_keys = {path for shape in keys.values() for path in shape.all_taint.texts} - keys.keys()
    insertions: Insertions = {}
    for _, reading in analysis.readings():
        if note := notes.attach("", notes.Note(reading.by_value, reading.path in in_keys)):
            insertions.setdefault(reading.path, {})[reading.start + len(reading.source)] = note
    return _inserted(document, (), insertions) if insertions else None


def _inserted(value: Json, path: FieldPath, insertions: Insertions) -> Json:
    if isinstance(value, dict):
        return {key: _inserted(child, (*path, key), insertions) for key, child in value.items()}
    if isinstance(value, list):
        return [_inserted(child, (*path, index), insertions) for index, child in enumerate(value)]
    for offset, note in sorted(insertions.get(path, {}).items(), reverse=True):
        value = value[:offset] + note + value[offset:]
    return value
