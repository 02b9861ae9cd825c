"""Appends notes to a spec's expressions, so that lowering copies the notes into the IR.

`contracts/cel/notes.py` explains what a note is.
"""

from interlock.contracts.cel import notes
from interlock.contracts.errors import FieldPath
from interlock.contracts.values import Json
from interlock.services.check.analysis import Analysis

Insertions = dict[FieldPath, dict[int, str]]


def annotated(document: Json, analysis: Analysis) -> dict[FieldPath, Json]:
    """Returns copies of the spec and of those that it calls, with notes appended to their expressions.

    Each is keyed by its call's site, or by `()` for the spec itself. A spec that needs no note is left out.
    """
    family = list(analysis.family())
    keys = {
        each.placed((*facts.path, "key")): facts.shapes["key"]
        for each in family
        for facts in each.with_proposable()
        if "key" in facts.shapes
    }
    in_keys = {path for shape in keys.values() for path in shape.all_taint.texts} - keys.keys()
    noted = {}
    for each in family:
        insertions: Insertions = {}
        for _, reading in each.readings():
            if note := notes.attach("", notes.Note(reading.by_value, each.placed(reading.path) in in_keys)):
                insertions.setdefault(reading.path, {})[reading.start + len(reading.source)] = note
        if insertions:
            noted[each.placed(())] = _inserted(
                each.call.callee.document.value if each.call else document, (), insertions
            )
    return noted


def _inserted(value: Json, path: FieldPath, insertions: Insertions) -> Json:
    if isinstance(value, dict):
        return {key: _inserted(child, (*path, key), insertions) for key, child in value.items()}
    if isinstance(value, list):
        return [_inserted(child, (*path, index), insertions) for index, child in enumerate(value)]
    for offset, note in sorted(insertions.get(path, {}).items(), reverse=True):
        value = value[:offset] + note + value[offset:]
    return value
