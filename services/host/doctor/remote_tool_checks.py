"""Finds settings of HTTP and MCP tools that are valid, but probably do not do what was meant."""

from collections.abc import Iterator

from interlock.contracts.settings import Settings
from interlock.contracts.tool_settings import HttpSource, McpSource
from interlock.services.adapters.remote.credentials import read_proxy
from interlock.services.adapters.remote.endpoint import RemoteFailure


def remote_tool_warnings(settings: Settings) -> Iterator[tuple[str, str]]:
    """Yields each warning with its fix."""
    for source in settings.tools:
        if source.http:
            yield from _request_warnings(source.http)
            yield from _proxy_warnings(source.http, source.http.kind == "effect")
        elif source.mcp:
            yield from _proxy_warnings(source.mcp, bool(source.mcp.effects))


def _request_warnings(tool: HttpSource) -> Iterator[tuple[str, str]]:
    content_type = next((value for name, value in tool.headers.items() if name.lower() == "content-type"), "")
    if "x-www-form-urlencoded" in content_type.lower() and tool.encoding != "form" and not tool.uses_query:
        yield f"{tool.name} says that its body is a form, and sends JSON", "give it `encoding: form`"
    if tool.kind == "effect" and not (tool.has_key_header or tool.key_field):
        fix = "give it a key_header or a key_field"
        if tool.idempotent_for:
            yield f"{tool.name} has idempotent_for and sends no key, so a resend may be applied twice", fix
        if tool.reconcile and tool.reconcile.reads_key:
            yield f"{tool.name} is looked up by a key that it does not send, so it may be applied twice", fix


def _proxy_warnings(source: HttpSource | McpSource, mutates: bool) -> Iterator[tuple[str, str]]:
    try:
        read_proxy(source)
    except RemoteFailure as failure:
        yield f"{source.name} has no proxy here: {failure}", f"set {source.proxy_env} where the tool is called"
    if mutates and source.has_proxy and (source.url or "").lower().startswith("http:"):
        message = f"the proxy of {source.name} can read its requests, and could repeat an effect"
        yield message, "use an https:// url, or turn the proxy's retries off"
