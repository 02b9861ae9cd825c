"""Sends a tool call as one HTTP request, and turns the response into a result or a `RemoteFailure`."""

import json
import ssl
from collections.abc import Iterator
from functools import cache
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

import httpx2
import msgspec

from interlock.contracts.errors import FieldPath
from interlock.contracts.tool_settings import PLACEHOLDER, HttpSource
from interlock.contracts.tools import Context
from interlock.contracts.values import Json
from interlock.services.adapters.adapter import Arguments
from interlock.services.adapters.remote.credentials import Secrets, read_headers
from interlock.services.adapters.remote.endpoint import (
    RemoteFailure,
    provider_at,
    status_failure,
    time_to_connect_s,
    unsent,
)
from interlock.services.adapters.remote.outcomes import MAX_DETAIL_LENGTH, failure_of

_MAX_ERROR_BYTES = 64 * 1024


@cache
def _tls() -> ssl.SSLContext:
    return httpx2.create_ssl_context()


def fresh_client(headers: dict[str, str], connect_s: float) -> httpx2.AsyncClient:
    """Returns a new HTTP client that never repeats a request. Each call uses a client of its own.

    Connections are not pooled. If a new connection fails, the effect is known to be not applied. If a pooled connection
    turned out to be dead, the effect's outcome would be unknown.
    """
    return httpx2.AsyncClient(
        headers=headers,
        timeout=httpx2.Timeout(None, connect=connect_s),
        verify=_tls(),
        follow_redirects=False,
        # The MCP client ignores `follow_redirects` and would repeat a POST after a 307, but it obeys this limit.
        max_redirects=0,
        # Proxy settings in the environment are ignored, because a proxy may repeat a request by itself.
        trust_env=False,
    )


class HttpEndpoint:
    """The `Endpoint` of a tool that is one URL and one method.

    Each `{placeholder}` in the URL's path is filled by the argument with the same name. The other arguments go in the
    query for GET and DELETE, and in a JSON body for other methods.
    """

    def __init__(self, source: HttpSource) -> None:
        self._source = source
        self.provider = provider_at(source.url)
        self._url = urlsplit(source.url)
        self._in_path: list[str] = list(dict.fromkeys(PLACEHOLDER.findall(self._url.path)))
        self._uses_query = source.method in ("GET", "DELETE")
        self._fixed_query_names = {name for name, _ in parse_qsl(self._url.query, keep_blank_values=True)}

    @property
    def arguments(self) -> Json:
        """The JSON Schema of the arguments. If the settings give none, it requires only the path's placeholders."""
        if self._source.arguments is not None:
            return self._source.arguments
        return {"type": "object", "required": self._in_path} if self._in_path else {"type": "object"}

    def argument_problems(self, args: Arguments) -> Iterator[tuple[FieldPath, str]]:
        for name in self._in_path:
            if type(args.get(name)) not in (str, int):
                yield (name,), "it goes in the URL's path, so it must be text or a whole number"
            elif args[name] in ("", ".", ".."):
                yield (name,), "it goes in the URL's path, so it cannot be empty, '.' or '..'"
        for name, value in self._outside_path(args).items():
            if name in self._fixed_query_names:
                yield (name,), "the tool's URL already sets it"
            elif self._uses_query and any(isinstance(item, dict | list) for item in _items(value)):
                yield (name,), "it goes in the URL's query, so it must be a scalar or a list of them"

    def key_as_sent(self, key: str) -> str:
        return quote(key, safe=":/@=+")

    def _outside_path(self, args: Arguments) -> Arguments:
        return {name: value for name, value in args.items() if name not in self._in_path}

    def _request(self, client: httpx2.AsyncClient, args: Arguments, context: Context) -> httpx2.Request:
        path = PLACEHOLDER.sub(lambda match: quote(str(args[match[1]]), safe=""), self._url.path)
        query, body, rest = self._url.query, None, self._outside_path(args)
        headers = {}
        if self._uses_query:
            pairs = [(name, _text(item)) for name, value in rest.items() for item in _items(value) if item is not None]
            query = "&".join(filter(None, (query, urlencode(pairs, quote_via=quote))))
        else:
            body = msgspec.json.encode(rest)
            headers["Content-Type"] = client.headers.get("Content-Type", "application/json")
        if self._source.kind == "effect":
            headers["Idempotency-Key"] = self.key_as_sent(context.idempotency_key)
        url = self._url._replace(path=path, query=query).geturl()
        try:
            return client.build_request(self._source.method, url, content=body, headers=headers)
        except httpx2.InvalidURL:
            raise RemoteFailure("its URL is too long or not valid", not_applied=True) from None

    async def send(self, args: Arguments, context: Context) -> Json:
        headers, secrets = read_headers(self._source)
        async with fresh_client(headers, time_to_connect_s(context)) as client:
            request = self._request(client, args, context)
            # Once a request may have been sent, only an error's class is reported, because the error's message can
            # quote the request.
            try:
                response = await client.send(request, stream=True)
            except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
                reason = secrets.hide(str(error)) or type(error).__name__
                raise unsent(f"cannot connect to {self._url.netloc}: {reason}") from None
            except httpx2.HTTPError as error:
                raise RemoteFailure(f"no answer came ({type(error).__name__})", transient=True) from None
            try:
                return await self._result(response, secrets)
            finally:
                await response.aclose()

    async def _result(self, response: httpx2.Response, secrets: Secrets) -> Json:
        reply: dict[str, Json] = {"status": response.status_code}
        body, failure = b"", None
        try:
            body = await self._read_body(response)
            reply["body"] = secrets.hide_in_result(self._parse_body(response, body))
        except RemoteFailure as unreadable:
            failure = unreadable
        except RecursionError:
            failure = RemoteFailure("the answer is nested too deeply")
        if not response.is_success:
            failure = _error_status_failure(response, body, secrets)
        if failure := failure_of(self._source.outcomes, reply, failure, secrets):
            raise failure
        return reply["body"]

    async def _read_body(self, response: httpx2.Response) -> bytes:
        limit = self._source.max_response_bytes if response.is_success else _MAX_ERROR_BYTES
        body = bytearray()
        try:
            async for chunk in response.aiter_bytes():
                body += chunk
                if len(body) > limit:
                    raise RemoteFailure(f"the answer is larger than max_response_bytes ({limit})")
        except httpx2.HTTPError as error:
            raise RemoteFailure(f"the answer was cut short ({type(error).__name__})", transient=True) from None
        return bytes(body)

    def _parse_body(self, response: httpx2.Response, body: bytes) -> Json:
        if not body:
            return None
        media_type = response.headers.get("Content-Type", "").partition(";")[0].strip().lower()
        if media_type.endswith(("/json", "+json")):
            try:
                return json.loads(body)
            except (ValueError, RecursionError):
                # Only a read fails on bad JSON. An effect has already happened, so its receipt is kept as text.
                if self._source.kind == "read":
                    raise RemoteFailure("the answer says that it is JSON, and is not") from None
        return body.decode(response.encoding or "utf-8", "replace")


def _error_status_failure(response: httpx2.Response, body: bytes, secrets: Secrets) -> RemoteFailure:
    detail = body.decode(errors="replace")
    try:
        # The JSON is parsed and encoded again, so that an escape sequence cannot hide a secret from redaction.
        detail = json.dumps(secrets.hide_in_result(json.loads(detail)), ensure_ascii=False)
    except (ValueError, RecursionError):
        detail = detail.strip()
    detail = secrets.hide(detail)[:MAX_DETAIL_LENGTH]
    failure = status_failure(response.status_code, response.headers.get("Retry-After"), detail)
    failure.not_found = response.status_code == 404
    return failure


def _items(value: Json) -> list[Json]:
    return value if isinstance(value, list) else [value]


def _text(value: Json) -> str:
    return value if isinstance(value, str) else json.dumps(value)
