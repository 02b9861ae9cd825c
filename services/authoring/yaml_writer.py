"""Writes YAML that is easy to read, and that loads back as the same value."""

from pathlib import Path

import yaml

from interlock.contracts.errors import InterlockError
from interlock.contracts.values import Json

_LONGEST_INLINE = 60
_WIDTH = 2**20
"""So wide that no text is folded."""


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


# PyYAML writes YAML 1.1, where the text `1e3` needs no quotes. Interlock reads YAML 1.2, where it is a number.
_Dumper.add_representer(
    str,
    lambda dumper, text: dumper.represent_scalar("tag:yaml.org,2002:str", text, None if text[:1].isalpha() else '"'),
)


def _mapping(dumper: _Dumper, value: dict[str, Json]) -> yaml.MappingNode:
    """Writes a mapping with one entry a line, unless all of it is short."""
    node = dumper.represent_dict(value)
    node.flow_style = node.flow_style and len(str(value)) <= _LONGEST_INLINE
    return node


_Dumper.add_representer(dict, _mapping)


def as_yaml(value: Json) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, default_flow_style=None, width=_WIDTH)


def write(file: Path, text: str) -> Path:
    try:
        file.write_text(text, encoding="utf-8")
    except OSError as error:
        raise InterlockError("invalid_request", f"cannot write {file}: {error.strerror}") from None
    return file
