"""Copies the example projects that ship with the package."""

from importlib.resources import files
from pathlib import Path

from interlock.contracts.errors import InterlockError

_SUFFIXES = (".py", ".yaml", ".json", ".csv")


def copy_example(name: str, folder: Path) -> list[Path]:
    """Copies an example into a folder, and returns the files written. Writes nothing if any file already exists."""
    example = files("interlock.examples").joinpath(name)
    contents = {folder / each.name: each.read_bytes() for each in example.iterdir() if each.name.endswith(_SUFFIXES)}
    if taken := sorted(str(path) for path in contents if path.exists()):
        raise InterlockError("invalid_request", f"nothing was written, because these exist: {', '.join(taken)}")
    if not (folder / ".gitignore").exists():
        contents[folder / ".gitignore"] = b"# The journal and the signing key.\n.interlock/\n"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path, data in contents.items():
            path.write_bytes(data)
    except OSError as error:
        raise InterlockError("invalid_request", f"cannot write to {folder}: {error.strerror}") from None
    return sorted(contents)
