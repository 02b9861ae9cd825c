"""Sends a tool call as one HTTP request, and turns the response into a result or a `RemoteFailure`."""

import json
from collections.abc import Iterator
from urllib.parse import urlsplit

import httpx2

from interlock.contracts.errors import FieldPath
from interlock.contracts.tool_settings import HttpSource
from interlock.contracts.tools import Context
from interlock.contracts.values import Json
from interlock.services.adapters.adapter import Arguments
from interlock.services.adapters.http.connections import NotConnected, http_connections, transport_for
from interlock.services.adapters.http.requests import RequestBuilder, encode_key
from interlock.services.adapters.remote.credentials import Secrets, read_credentials
from interlock.services.adapters.remote.endpoint import (
    RemoteFailure,
    provider_at,
    status_failure,
    time_to_connect_s,
    unsent,
)
from interlock.services.adapters.remote.long_numbers import parse_json
from interlock.services.adapters.remote.outcomes import MAX_DETAIL_LENGTH, failure_of

_MAX_ERROR_BYTES = 64 * 1024
_PROXY_REFUSED_LOGIN = 407


class HttpEndpoint:
    """The `Endpoint` of a tool that is one URL and one method."""

    lifespans = (http_connections,)

    def __init__(self, source: HttpSource) -> None:
        self._source = source
        self._builder = RequestBuilder(source)
        self.provider = provider_at(source.url)

    @property
    def arguments(self) -> Json:
        """The JSON Schema of the arguments. If the settings give none, it requires only the path's placeholders."""
        if self._source.arguments is not None:
            return self._source.arguments
        return {"type": "object", "required": names} if (names := self._source.path_names) else {"type": "object"}

    def argument_problems(self, args: Arguments) -> Iterator[tuple[FieldPath, str]]:
        return self._builder.problems(args)

    def key_as_sent(self, key: str) -> str:
        return encode_key(key)

    async def send(self, args: Arguments, context: Context) -> Json:
        headers, proxy, secrets = read_credentials(self._source)
        timeout = httpx2.Timeout(None, connect=time_to_connect_s(context))
        async with transport_for(proxy, self._source.keep_alive) as transport:
            # A client keeps cookies, so each call has its own. Only the transport's connections are shared.
            client = httpx2.AsyncClient(
                transport=transport, headers=headers, timeout=timeout, follow_redirects=False, trust_env=False
            )
            response = await self._response(client, self._request(client, args, context), secrets)
            try:
                return await self._result(response, secrets)
            finally:
                await response.aclose()

    def _request(self, client: httpx2.AsyncClient, args: Arguments, context: Context) -> httpx2.Request:
        url, headers, body = self._builder.build(args, context.idempotency_key)
        try:
            return client.build_request(self._source.method, url, content=body, headers=headers)
        except httpx2.InvalidURL:
            raise RemoteFailure("its URL is too long or not valid", not_applied=True) from None

    async def _response(self, client: httpx2.AsyncClient, request: httpx2.Request, secrets: Secrets) -> httpx2.Response:
        try:
            return await client.send(request, stream=True)
        except NotConnected as error:
            route = urlsplit(self._source.url).netloc + (" through the proxy" if self._source.has_proxy else "")
            raise unsent(f"cannot connect to {route}: {secrets.hide(str(error))}") from None
        except httpx2.HTTPError as error:
            # Once a request may have been sent, only an error's class is reported, because the error's message can
            # quote the request.
            raise RemoteFailure(f"no answer came ({type(error).__name__})", transient=True) from None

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
            failure.not_applied |= self._source.has_proxy and response.status_code == _PROXY_REFUSED_LOGIN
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
                return parse_json(body)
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
