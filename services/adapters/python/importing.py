"""Imports a project's Python files once each, and keeps apart the projects whose files have the same names."""

import importlib
import importlib.util
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

_folders: set[Path] = set()
"""The folders that were put on `sys.path` for a project."""
_sources: dict[Path, tuple[bytes, ModuleType]] = {}
"""Each file that was loaded, with the text that it had then."""


def import_name(name: str, folder: Path) -> ModuleType:
    with _search_first([folder.resolve()]):
        return importlib.import_module(name)


def import_file(path: Path, folder: Path) -> ModuleType:
    """The module that a plain `import` of the file gives. It is run again only if the file has changed."""
    source = path.read_bytes()
    root = _import_root(path, folder.resolve())
    with _search_first([root, path.parent]) as hidden:
        *packages, stem = path.relative_to(root).with_suffix("").parts
        top = packages[0] if packages else stem
        # A name that another project's package or a library has is left to it.
        if not _resolves_in(top, root) or (packages and top in hidden):
            private = f"interlock_tools_{zlib.crc32(bytes(root / top)):08x}"
            packages, stem = ([private, *packages[1:]], stem) if packages else ([], private)
        if (module := _already_loaded(path, source)) is None:
            _import_packages(packages, root / top)
            # A package's __init__.py may have imported it.
            module = _already_loaded(path, source) or _execute(".".join([*packages, stem]), path, source)
        elif module.__name__ == stem and not packages and _resolves_in(stem, root):
            sys.modules.setdefault(stem, module)
    _sources[path] = source, module
    return module


def _import_root(path: Path, project: Path) -> Path:
    """The folder from which the file's dotted name starts."""
    root = path.parent
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        root = root.parent
    if root != path.parent or root == project:
        return root
    if root.is_relative_to(project) and all(map(str.isidentifier, root.relative_to(project).parts)):
        return project
    return root


def _already_loaded(path: Path, source: bytes) -> ModuleType | None:
    known_source, known = _sources.get(path, (source, None))
    imported = [each for each in list(sys.modules.values()) if _file(each).name == path.name]
    imported = [each for each in imported if each is not known and _file(each).resolve() == path]
    if known_source != source:
        return None
    if known is not None and sys.modules.get(known.__name__) is known:
        return known
    return imported[0] if imported else known


def _file(module: object) -> Path:
    return Path(getattr(module, "__dict__", {}).get("__file__") or "")


def _resolves_in(name: str, root: Path) -> bool:
    """Whether importing a top-level name gives the file or folder of that name in `root`."""
    try:
        return name.isidentifier() and _folder_of(importlib.util.find_spec(name)) == root
    except (ImportError, ValueError):
        return False


def _folder_of(spec: ModuleSpec | None) -> Path | None:
    places = list(spec.submodule_search_locations or [spec.origin or ""]) if spec else []
    return Path(places[0]).resolve().parent if places and places[0] else None


def _import_packages(packages: list[str], folder: Path) -> None:
    if not packages:
        return
    if packages[0] not in sys.modules:
        if (initializer := folder / "__init__.py").is_file():
            _execute(packages[0], initializer, initializer.read_bytes())
        else:
            # Tied to this folder, or it would gain the folders of that name in other projects.
            spec = ModuleSpec(packages[0], None, is_package=True)
            spec.submodule_search_locations = [str(folder)]
            sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    importlib.import_module(".".join(packages))


def _execute(name: str, path: Path, source: bytes) -> ModuleType:
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        # Cached bytecode is judged by size and whole seconds, and so can miss a quick edit.
        exec(compile(source, str(path), "exec", dont_inherit=True), vars(module))
    except BaseException:
        sys.modules.pop(name, None)
        raise
    package, _, stem = name.rpartition(".")
    if package and not hasattr(sys.modules[package], stem):
        setattr(sys.modules[package], stem, module)
    return module


@contextmanager
def _search_first(folders: list[Path]) -> Iterator[dict[str, ModuleType]]:
    """Makes imports find these folders before other projects'. Yields the modules of theirs that are set aside."""
    _folders.update(folders)
    others = {str(each) for each in _folders - set(folders)}
    for folder in map(str, dict.fromkeys(folders)):
        first = next((index for index, each in enumerate(sys.path) if each in others), len(sys.path))
        if folder not in sys.path[:first]:
            with suppress(ValueError):
                sys.path.remove(folder)
            sys.path.insert(first, folder)
    importlib.invalidate_caches()
    names = {each.stem for folder in folders for each in folder.iterdir() if each.suffix == ".py" or each.is_dir()}
    specs = {name: getattr(sys.modules[name], "__spec__", None) for name in names & sys.modules.keys()}
    taken = {name for name, spec in specs.items() if str(_folder_of(spec)) in others}
    hidden = {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in taken}
    try:
        yield hidden
    finally:
        # A package gets its name back, since its functions may import from it later. A plain module needs no name.
        packages = {name for name in taken if hasattr(hidden[name], "__path__")}
        for name in [name for name in sys.modules if name.partition(".")[0] in packages]:
            del sys.modules[name]
        sys.modules.update({name: each for name, each in hidden.items() if name.partition(".")[0] in packages})
