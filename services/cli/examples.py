"""Writes new projects, such as copies of the examples that ship with the package."""

from collections.abc import Iterable
from importlib.resources import files
from pathlib import Path

from interlock.contracts.errors import InterlockError
from interlock.services.authoring.prose.guide import GUIDE

_SUFFIXES = (".py", ".yaml", ".json", ".csv")


def copy_example(name: str, folder: Path) -> list[Path]:
    """Copies an example into a folder, and returns the files written. Writes nothing if any file already exists."""
    example = files("interlock.examples").joinpath(name)
    contents = {folder / each.name: each.read_bytes() for each in example.iterdir() if each.name.endswith(_SUFFIXES)}
    require_free(contents)
    return write_project(folder, contents)


def write_guide(folder: Path) -> list[Path]:
    """Writes the guide for coding agents under the first of its names that is free, if one is."""
    free = [path for path in (folder / "AGENTS.md", folder / "INTERLOCK.md") if not path.exists()]
    return write_project(folder, dict.fromkeys(free[:1], GUIDE.encode()))


def require_free(paths: Iterable[Path]) -> None:
    if taken := sorted(str(path) for path in paths if path.exists()):
        raise InterlockError("invalid_request", f"nothing was written, because these exist: {', '.join(taken)}")


def write_project(folder: Path, contents: dict[Path, bytes]) -> list[Path]:
    """Makes the folder, and writes the files. If there are any, it adds a .gitignore unless the folder has one."""
    if contents and not (folder / ".gitignore").exists():
        contents[folder / ".gitignore"] = b"# The journal and the signing key.\n.interlock/\n"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path, data in contents.items():
            path.write_bytes(data)
    except OSError as error:
        raise InterlockError("invalid_request", f"cannot write to {folder}: {error.strerror}") from None
    return sorted(contents)
