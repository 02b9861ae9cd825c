"""Reads the files that `run --file NAME=PATH` gives as inputs."""

import copy
from pathlib import Path

from interlock.contracts import media
from interlock.contracts.errors import InterlockError
from interlock.contracts.values import Json
from interlock.services.adapters.python.scalars import bytes_text


def with_files(inputs: dict[str, Json], options: list[str]) -> dict[str, Json]:
    """Returns the inputs with each file's bytes at its NAME. A dot leads into a mapping, and `[]` adds to a list."""
    inputs = copy.deepcopy(inputs)
    for option in options:
        name, _, path = option.partition("=")
        *parents, last = name.removesuffix("[]").split(".")
        if not (path and last and all(parents)):
            raise InterlockError("invalid_request", f"--file takes NAME=PATH, such as invoice=scan.pdf, not {option!r}")
        holder = inputs
        for parent in parents:
            if not isinstance(holder := holder.setdefault(parent, {}), dict):
                raise InterlockError("invalid_input", f"--file cannot set {name}, since {parent} is not a mapping")
        if name.endswith("[]") and isinstance(holder.setdefault(last, []), list):
            holder[last].append(_read(path))
        elif last in holder:
            raise InterlockError("invalid_input", f"{name} is given twice; for a list, write each as NAME[]=PATH")
        else:
            holder[last] = _read(path)
    return inputs


def _read(path: str) -> str:
    try:
        with Path(path).expanduser().open("rb") as file:
            data = file.read(media.MAX_BYTES + 1)
    except (OSError, RuntimeError) as error:
        raise InterlockError("invalid_input", f"cannot read {path}: {getattr(error, 'strerror', error)}") from None
    if len(data) > media.MAX_BYTES:
        raise InterlockError(
            "invalid_input",
            f"{path} is larger than {media.MAX_BYTES // 2**20} MB, which is the most that a run can hold",
        )
    return bytes_text(data, {})
