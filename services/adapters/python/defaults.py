"""Writes a Python tool's defaults into its JSON arguments, so that they are previewed, hashed and stored."""

from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from typing import Any

from pydantic import BaseModel

from interlock.contracts.values import Json, require_storable
from interlock.services.adapters.python.equality import differences, is_same
from interlock.services.adapters.python.json_paths import ABSENT, find, put, put_all
from interlock.services.adapters.python.matching import Part, Reader
from interlock.services.adapters.python.storing import Writer, attributes, store_untyped
from interlock.services.adapters.python.types import Field, Node


def with_defaults(reader: Reader, part: Part, read: Callable[[Json], Any]) -> Json:
    """Returns `part.written` with each default that can be added without changing what the tool receives.

    `read` validates a whole JSON value. If `part.written` itself is invalid, pydantic's exception is passed on.
    """
    filler = _DefaultFiller(reader)
    filled = filler.fill(part)
    if not filler.fields:
        reader.validate_whole(part)
        return filled
    if not reader.has_validators:
        with suppress(Exception):
            read(filled)
            return filled
    # A validator may supply a field that is missing, or refuse a field that is given. So the value is read both with
    # and without the defaults, and the results are compared.
    expected = read(part.written)
    varying = set(differences(expected, read(part.written))) if reader.has_validators else set()

    def is_harmless(candidate: Json) -> bool:
        try:
            value = read(candidate)
        except Exception:
            return False
        return not reader.has_validators or set(differences(expected, value)) <= varying

    if is_harmless(filled):
        return filled
    kept: list[int] = []
    for field in list(filler.fields):
        if is_harmless(filler.fill(part, [*kept, field])):
            kept.append(field)
    return filler.fill(part, kept)


class _DefaultFiller:
    """Adds defaults to a `Part`'s JSON. The defaults are cached, so repeated calls of `fill` give the same values."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self.fields: dict[int, None] = {}
        """An ordered set of the fields whose default has been filled in. Each key is the `id()` of a field's node."""
        self._defaults: dict[tuple[int, int], tuple[Part, Part | None]] = {}

    def fill(self, part: Part, only: Collection[int] | None = None) -> Json:
        """Returns the part's JSON with defaults added. `only`, if given, holds the node ids of the fields to fill."""
        if part.children and not part.children[0].place:
            return self.fill(part.children[0].part, only)
        inner = ((place, self.fill(child, only), child.written) for place, _, child in part.children)
        filled = put_all(part.written, ((place, new) for place, new, old in inner if new is not old))
        for index, field in enumerate(part.missing):
            default = self._default(part, field, filled) if only is None or id(field.node) in only else None
            if default is not None:
                self.fields[id(field.node)] = None
                place = (len(part.written) + index,) if isinstance(filled, list) else field.paths[0]
                filled = put(filled, place, self.fill(default, only))
            elif isinstance(filled, list):
                break
        return filled

    def _default(self, part: Part, field: Field, filled: Json) -> Part | None:
        # A default factory is called once for each part. A fixed default is converted to JSON only once, and is shared
        # by all the parts that omit the field.
        assert field.default is not None
        key = id(field.node), 0 if "default" in field.default else id(part)
        if key not in self._defaults:
            self._defaults[key] = part, None
            with suppress(Exception):
                self._defaults[key] = part, self._as_json(field, field.default, self._evaluate(part, field, filled))
        return self._defaults[key][1]

    def _evaluate(self, part: Part, field: Field, filled: Json) -> Any:
        """Returns a field's default. A factory that takes the other fields' values is run by validating the object."""
        default = field.default
        assert default is not None
        if not default.get("default_factory_takes_data"):
            return default["default"] if "default" in default else default["default_factory"]()
        earlier = self._reader.validate(part.node, part.config, self._reader.match_part(part.node, part.config, filled))
        return (earlier[0] if isinstance(earlier, tuple) else earlier)[field.name]

    def _as_json(self, field: Field, node: Node, value: Any) -> Part | None:
        """Returns the default as a `Part` whose JSON reads back as the same value, or None if there is no such JSON."""
        is_validated = node.get("validate_default", field.config.get("validate_default"))
        for store in self._serializers(field, node):
            with suppress(Exception):
                require_storable(written := store(value), "tool_error", "default")
                part = self._reader.match_part(node, field.config, written)
                if is_validated or self._reads_as(part, field, value):
                    return part
        return None

    def _serializers(self, field: Field, node: Node) -> Iterator[Callable[[Any], Json]]:
        yield lambda value: store_untyped(value, field.config)
        yield Writer(self._reader.standalone(node), checked=True, config=field.config).store

    def _reads_as(self, part: Part, field: Field, value: Any) -> bool:
        try:
            return is_same(self._reader.validate(field.node["schema"], field.config, part), value)
        except ValueError:
            return False
        except Exception:
            # The field's validator needs the rest of its model, so `with_defaults` decides by reading the whole value.
            return self._reader.has_validators


def unset_defaults(part: Part, value: Any, written: Json) -> None:
    """Removes the filled-in fields from each model's `model_fields_set`, so that `exclude_unset` still omits them.

    `part` is the matched JSON with the defaults added, and `value` is the Python value built from `part`. `written` is
    the JSON before the defaults were added.
    """
    fields = attributes(value) or value
    if isinstance(fields, dict) and part.node["type"] not in ("model-fields", "dataclass-args", "typed-dict", "model"):
        fields = dict(zip((each.name for each in part.children), fields.values(), strict=False))
    for place, name, child in part.children:
        inner = find(written, place)
        if inner is ABSENT:
            if isinstance(value, BaseModel):
                value.model_fields_set.discard(name)
        elif child.children and inner != child.written:
            with suppress(LookupError, TypeError):
                unset_defaults(child, fields[name], inner)
