"""Builds an adapter for each tool in the project's settings."""

import traceback
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType

from interlock.contracts.errors import InterlockError
from interlock.contracts.tool_settings import ToolSource
from interlock.contracts.tools import Toolbox
from interlock.services.adapters.adapter import Adapter, describe
from interlock.services.adapters.python.adapter import PythonAdapter
from interlock.services.adapters.python.importing import import_file, import_name
from interlock.services.adapters.remote.adapter import RemoteAdapter


def load_tools(sources: Iterable[ToolSource], folder: Path) -> dict[str, Adapter]:
    """Returns the adapters by tool name. Paths are relative to `folder`. Raises `invalid_settings`."""
    adapters: dict[str, Adapter] = {}
    loaded: list[Toolbox] = []
    remote: list[RemoteAdapter] = []
    for source in sources:
        if source.python is not None:
            _add_python_tools(source.python, folder, adapters, loaded)
        else:
            remote += _remote_tools(source, folder)
    # A toolbox with no tools can only mean its lifespans for the tools of the other toolboxes.
    shared = [lifespan for toolbox in loaded if not toolbox.tools for lifespan in toolbox.lifespans]
    for tool in adapters.values():
        assert isinstance(tool, PythonAdapter)
        tool.lifespans = (*shared, *tool.lifespans)
    for adapter in remote:
        if adapters.setdefault(adapter.capability.name, adapter) is not adapter:
            raise InterlockError("invalid_settings", f"two tool sources declare {adapter.capability.name}")
    for adapter in remote:
        adapter.link(adapters)
    return adapters


def _remote_tools(source: ToolSource, folder: Path) -> list[RemoteAdapter]:
    # Imported late: the HTTP and MCP libraries each take longer to import than an embedded run takes to finish.
    if source.http:
        from interlock.services.adapters.http.endpoint import HttpEndpoint

        endpoint = HttpEndpoint(source.http)
        return [RemoteAdapter(source.http, source.http.kind, endpoint.arguments, endpoint)]
    assert source.mcp
    try:
        from interlock.services.adapters.mcp.endpoint import load_mcp_tools
    except ImportError as error:
        advice = "install Interlock with [mcp]"
        message = f"the MCP server {source.mcp.name} needs the mcp extra ({error}); {advice}"
        raise InterlockError("invalid_settings", message) from None
    return load_mcp_tools(source.mcp, folder)


def _add_python_tools(source: str, folder: Path, adapters: dict[str, Adapter], loaded: list[Toolbox]) -> None:
    toolboxes = [value for value in vars(_import(source, folder)).values() if isinstance(value, Toolbox)]
    if not toolboxes:
        raise InterlockError("invalid_settings", f"{source} holds no Toolbox")
    for toolbox in (each for each in toolboxes if each not in loaded):
        loaded.append(toolbox)
        for name, tool in toolbox.tools.items():
            if name in adapters:
                raise InterlockError("invalid_settings", f"two toolboxes declare {name}; one is in {source}")
            try:
                adapters[name] = PythonAdapter(tool)
            except Exception as error:
                reason = describe(error).partition("\n")[0]
                raise InterlockError("invalid_settings", f"{source}: cannot use {name}: {reason}") from None


def _import(source: str, folder: Path) -> ModuleType:
    path = (folder / source).resolve() if source.endswith(".py") else None
    if path and not path.is_file():
        raise InterlockError("invalid_settings", f"the tool file {path} does not exist")
    try:
        return import_file(path, folder) if path else import_name(source, folder)
    except (Exception, SystemExit) as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        where = f"{source}, line {frames[-1].lineno}" if frames else source
        raise InterlockError("invalid_settings", f"cannot import {where}: {describe(error)}") from None
