"""Reads credentials from the environment, and redacts them from text and results before those are stored."""

import os
from base64 import b64encode
from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from interlock.contracts.tool_settings import HEADER_VALUE, HttpSource, McpSource, Proxy, is_proxy_url
from interlock.contracts.values import Json
from interlock.services.adapters.remote.endpoint import unsent

# A secret with fewer characters than this is likely to occur in a result by chance, and redacting it there would
# corrupt the data.
_SHORTEST_HIDDEN_IN_RESULTS = 8


class Secrets:
    """A set of secret strings. The `hide` methods replace each one with `[redacted]`."""

    def __init__(self, values: Iterable[str] = ()) -> None:
        self._values = sorted(filter(None, values), key=len, reverse=True)

    def hide(self, text: str, shortest: int = 1) -> str:
        for value in self._values:
            if len(value) >= shortest:
                text = text.replace(value, "[redacted]")
        return text

    def hide_in_result(self, value: Json) -> Json:
        if not self._values:
            return value
        if isinstance(value, dict):
            return {self.hide_in_result(key): self.hide_in_result(child) for key, child in value.items()}
        if isinstance(value, list):
            return [self.hide_in_result(child) for child in value]
        return self.hide(value, _SHORTEST_HIDDEN_IN_RESULTS) if isinstance(value, str) else value


class Credentials(NamedTuple):
    """A request's headers, the URL of its proxy, and the secrets in both."""

    headers: dict[str, str]
    proxy: str | None
    secrets: Secrets


def read_credentials(source: HttpSource | McpSource) -> Credentials:
    """Returns the credentials for one call. Raises `RemoteFailure` if a variable is not usable.

    The environment is read at each call and not at load, so a worker that never calls the tool does not need the
    variables.
    """
    headers = {name: _header_value(variable) for name, variable in source.headers_env.items()}
    # A header's last word also counts as a secret, because a provider may echo only the "abc" of "Basic abc".
    values = [*headers.values(), *(value.rpartition(" ")[2] for value in headers.values())]
    if source.bearer_env:
        values.append(token := _header_value(source.bearer_env))
        headers["Authorization"] = f"Bearer {token}"
    proxy = read_proxy(source)
    return Credentials(source.headers | headers, proxy, Secrets([*values, *_login_secrets(proxy or "")]))


def read_proxy(source: Proxy) -> str | None:
    """Returns the proxy's URL, if there is one. A variable that is not set never means a direct connection."""
    if source.proxy_env is None:
        return source.proxy
    if not is_proxy_url(url := _header_value(source.proxy_env)):
        raise unsent(f"the environment variable {source.proxy_env} is not the URL of an HTTP proxy")
    return url


def _login_secrets(url: str) -> list[str]:
    """The forms in which a proxy could echo the login in its URL."""
    parts = urlsplit(url)
    if parts.username is None:
        return []
    password = parts.password or ""
    return [password, unquote(password), b64encode(unquote(f"{parts.username}:{password}").encode()).decode()]


def _header_value(variable: str) -> str:
    if not (value := os.environ.get(variable, "").strip()):
        raise unsent(f"the environment variable {variable} is not set")
    if not HEADER_VALUE.fullmatch(value):
        raise unsent(f"the environment variable {variable} is not one line of printable ASCII")
    return value
