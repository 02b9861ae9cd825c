"""Imports a project's tool files, each only once.

One process can load several projects, and their files may have the same names. Each project gets its own modules.
"""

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
"""The folders that have been added to `sys.path`, for all projects."""
_sources: dict[Path, tuple[bytes, ModuleType]] = {}
"""By file path, the source and the module of each file that has been loaded."""


def import_name(name: str, folder: Path) -> ModuleType:
    """Imports a module by its dotted name, with the project's folder on the search path."""
    with _search_first([folder.resolve()]):
        return importlib.import_module(name)


def import_file(path: Path, folder: Path) -> ModuleType:
    """Returns the module that a plain `import` of the file gives. The file is run again only if it has changed."""
    source = path.read_bytes()
    root = _import_root(path, folder.resolve())
    with _search_first([root, path.parent]) as hidden:
        *packages, stem = path.relative_to(root).with_suffix("").parts
        top = packages[0] if packages else stem
        # If a library or another project's package already has this name, the file is imported under a private name.
        if not _resolves_in(top, root) or (packages and top in hidden):
            private = f"interlock_tools_{zlib.crc32(bytes(root / top)):08x}"
            packages, stem = ([private, *packages[1:]], stem) if packages else ([], private)
        if (module := _already_loaded(path, source)) is None:
            _import_packages(packages, root / top)
            # Importing the package ran its __init__.py, which may have imported this file.
            module = _already_loaded(path, source) or _execute(".".join([*packages, stem]), path, source)
        elif module.__name__ == stem and not packages and _resolves_in(stem, root):
            sys.modules.setdefault(stem, module)
    _sources[path] = source, module
    return module


def _import_root(path: Path, project: Path) -> Path:
    """Returns the folder from which the file's dotted name starts."""
    root = path.parent
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        root = root.parent
    if root != path.parent or root == project:
        return root
    if root.is_relative_to(project) and all(map(str.isidentifier, root.relative_to(project).parts)):
        return project
    return root


def _already_loaded(path: Path, source: bytes) -> ModuleType | None:
    """Returns the file's module if it has been imported and its source has not changed since."""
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
    """Imports the packages that contain a tool file. `folder` is the outermost package's folder."""
    if not packages:
        return
    if packages[0] not in sys.modules:
        if (initializer := folder / "__init__.py").is_file():
            _execute(packages[0], initializer, initializer.read_bytes())
        else:
            # A namespace package is limited to this folder. Otherwise it would also include other projects' folders
            # that have the same name.
            spec = ModuleSpec(packages[0], None, is_package=True)
            spec.submodule_search_locations = [str(folder)]
            sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    importlib.import_module(".".join(packages))


def _execute(name: str, path: Path, source: bytes) -> ModuleType:
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        # Cached bytecode is bypassed. Python detects a changed file by its size and its modification time in whole
        # seconds, and so can miss a quick edit.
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
    """Puts these folders ahead of other projects' folders on `sys.path`.

    Other projects' modules whose names clash with files in these folders are removed from `sys.modules`, and yielded.
    """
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
        # Only packages are restored, because their functions may import submodules later. Plain modules stay removed.
        packages = {name for name in taken if hasattr(hidden[name], "__path__")}
        for name in [name for name in sys.modules if name.partition(".")[0] in packages]:
            del sys.modules[name]
        sys.modules.update({name: each for name, each in hidden.items() if name.partition(".")[0] in packages})
