"""Builds the preview of an effect that has no preview function: its arguments, as the tool will receive them."""

from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from interlock.contracts.values import Json, require_storable
from interlock.services.adapters.python import scalars, types
from interlock.services.adapters.python.equality import is_same
from interlock.services.adapters.python.json_paths import ABSENT, find, put
from interlock.services.adapters.python.matching import Part, Reader
from interlock.services.adapters.python.storing import Writer, attributes, store_untyped


def preview(reader: Reader, written: Json) -> Json:
    """Returns the JSON arguments, with the new value of each part that a validator or a model's option changes."""
    part = reader.match(written)
    shown = _show(reader, part, reader.validate_whole(part))
    if shown == written:
        return written
    # Validate twice, and drop any change on which the two results differ. A value such as a fresh timestamp would
    # otherwise invalidate every approval.
    return _stable_parts(shown, _show(reader, part, reader.validate_whole(part)), written)


def _stable_parts(first: Json, second: Json, written: Json) -> Json:
    """Keeps the parts on which two previews agree. Where they differ, uses the part of `written`, if there is one."""
    if first == second:
        return first
    if isinstance(first, dict) and isinstance(second, dict):
        stable = {key: _stable_parts(each, second.get(key), find(written, (key,))) for key, each in first.items()}
        return {key: each for key, each in stable.items() if each is not ABSENT}
    if all(isinstance(each, list) and len(each) == len(first) for each in (first, second, written)):
        return [_stable_parts(*each) for each in zip(first, second, written, strict=True)]
    return written


def _show(reader: Reader, part: Part, received: Any) -> Json:
    """Returns the preview of one part. `received` is the Python value that the tool gets for the part."""
    if type(received) is type(part.written) and not part.children and not part.missing and received == part.written:
        return part.written
    kind, size = part.node["type"], len(part.children)
    fields = received if isinstance(received, dict) and kind == "typed-dict" else attributes(received)
    if fields is not None and kind in ("model", "model-fields", "dataclass-args", "typed-dict"):
        if isinstance(part.written, dict) or kind == "model":
            return _show_fields(reader, part, received, fields)
    elif isinstance(received, Mapping) and kind in types.MAPPINGS and len(received) == size:
        return _show_mapping(reader, part, received)
    elif isinstance(received, list | tuple | deque) and size and len(received) == size:
        return [_show(reader, child.part, each) for child, each in zip(part.children, received, strict=True)]
    elif isinstance(received, set | frozenset) and kind in types.SETS:
        with suppress(Exception):
            members = [reader.validate(each.part.declared, each.part.config, each.part) for each in part.children]
            if set(members) == received:
                return [_show(reader, child.part, each) for child, each in zip(part.children, members, strict=True)]
    changed = _try_store(received, part.config)
    return part.written if changed is ABSENT or _is_spelling_of(reader, part, received, changed) else changed


def _is_spelling_of(reader: Reader, part: Part, received: Any, stored: Json) -> bool:
    """Whether the part's JSON is just another way to write `received`, such as `1h` for a timedelta."""
    if stored == part.written and isinstance(stored, bool) == isinstance(part.written, bool):
        return True
    if part.node["type"] not in ("str", "any", "function-plain") and not part.children:
        with suppress(Exception):
            plain = reader.validate(part.node, part.config, part)
            if is_same(plain, received) or _try_store(plain, part.config) == stored:
                return True
    layers = types.layers(part.declared, reader.definitions)
    if any(types.is_from_pydantic(each.get("serialization", {}).get("function")) for each in layers):
        with suppress(Exception):
            return bool(Writer(reader.standalone(part.declared), True, part.config).store(received) == part.written)
    return False


def _show_fields(reader: Reader, part: Part, received: Any, fields: dict[str, Any]) -> Json:
    shown = part.written
    for place, name, child in part.children:
        if name in fields:
            shown = put(shown, place, _show(reader, child, fields[name]))
    for field in part.missing:
        value, has_factory = fields.get(field.name), "default_factory" in (field.default or ())
        if value is not None and not has_factory and (stored := _try_store(value, part.config)) is not ABSENT:
            shown = put(shown, field.paths[0], stored)
    for key, (name, node) in types.derived_fields(part.node).items():
        if key in shown and hasattr(received, name):
            shown = shown | {key: _show_derived(reader, part, node, shown[key], getattr(received, name))}
    return shown


def _show_derived(reader: Reader, part: Part, node: types.Node, written: Json, value: Any) -> Json:
    try:
        return _show(reader, reader.match_part(node, part.config, written, lenient=True), value)
    except ValueError:
        return written


def _show_mapping(reader: Reader, part: Part, received: Mapping[Any, Any]) -> Json:
    shown = {}
    for ((text,), given, child), (key, value) in zip(part.children, received.items(), strict=True):
        declared = part.node.get("keys_schema", types.ANY)
        if key != given and (stored := _try_store(key, part.config)) is not ABSENT:
            written = reader.match_part(declared, part.config, text, lenient=True)
            text = text if _is_spelling_of(reader, written, key, stored) else scalars.key_text(stored)
        shown[text] = _show(reader, child, value)
    return shown


def _try_store(value: Any, config: types.Config) -> Json:
    """Returns a value as storable JSON, or `ABSENT` if it has no such form."""
    with suppress(Exception):
        require_storable(stored := store_untyped(value, config), "tool_error", "preview")
        return stored
    return ABSENT
