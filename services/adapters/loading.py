"""Imports the tool sources that settings name."""

import importlib
import importlib.util
import sys
import traceback
import zlib
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType

from interlock.contracts.errors import InterlockError
from interlock.contracts.tool_sources import ToolSource
from interlock.contracts.tools import Toolbox
from interlock.services.adapters.adapter import Adapter, describe
from interlock.services.adapters.python import PythonAdapter


def load_tools(sources: Iterable[ToolSource], folder: Path) -> dict[str, Adapter]:
    adapters: dict[str, Adapter] = {}
    loaded: set[Toolbox] = set()
    for source in sources:
        toolboxes = [value for value in vars(_import(source.python, folder)).values() if isinstance(value, Toolbox)]
        if not toolboxes:
            raise InterlockError("invalid_settings", f"{source.python} holds no Toolbox")
        for toolbox in (each for each in toolboxes if each not in loaded):
            loaded.add(toolbox)
            for name, tool in toolbox.tools.items():
                if name in adapters:
                    raise InterlockError("invalid_settings", f"two toolboxes declare {name}; one is in {source.python}")
                try:
                    adapters[name] = PythonAdapter(tool)
                except Exception as error:
                    reason = describe(error).partition("\n")[0]
                    raise InterlockError("invalid_settings", f"{source.python}: cannot use {name}: {reason}") from None
    return adapters


def _import(source: str, folder: Path) -> ModuleType:
    path = (folder / source).resolve() if source.endswith(".py") else None
    if path and not path.is_file():
        raise InterlockError("invalid_settings", f"the tool file {path} does not exist")
    # So that it can import its neighbours.
    if (neighbourhood := str(path.parent if path else folder)) not in sys.path:
        sys.path.append(neighbourhood)
    try:
        return _run_file(path) if path else importlib.import_module(source)
    except (Exception, SystemExit) as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        where = f"{source}, line {frames[-1].lineno}" if frames else source
        raise InterlockError("invalid_settings", f"cannot import {where}: {describe(error)}") from None


def _run_file(path: Path) -> ModuleType:
    """Under a name of its own, since many projects call the file tools.py."""
    name = f"interlock_tools_{zlib.crc32(bytes(path)):08x}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    # Cached bytecode is judged by size and whole seconds, and so can miss a quick edit.
    exec(compile(path.read_bytes(), str(path), "exec", dont_inherit=True), vars(module))
    return module
