"""The pools of connections that a worker's HTTP tools share.

A request is written at most once, which rests on three facts about httpcore:

- Its pool moves a request to another connection only on `ConnectionNotAvailable`. HTTP/1.1 raises that before writing
  anything. HTTP/2 also raises it afterwards, so HTTP/2 stays off.
- `ConnectError`, `ConnectTimeout` and `ProxyError` come only from opening a connection or a tunnel. Only they mean
  "not sent". Any other error may have come after the provider read the request, even on a connection that was reused.
- It drops an idle connection that has something to read. `streams` makes that test complete.
"""

import asyncio
import ssl
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import cache

import httpcore2
import httpx2

from interlock.services.adapters.http.streams import SurplusAwareBackend

_MAX_IDLE_CONNECTIONS = 64
# The pools of each event loop that has a worker, by proxy and idle time. A socket belongs to the loop that opened it.
_pools: dict[asyncio.AbstractEventLoop, dict[tuple[str | None, float], httpcore2.AsyncConnectionPool]] = {}


class NotConnected(Exception):
    """No connection could be opened, so no byte of the request was sent."""


@cache
def tls_context() -> ssl.SSLContext:
    return httpx2.create_ssl_context()


async def http_connections() -> AsyncIterator[None]:
    """The lifespan of HTTP tools. Connections are kept while it is entered, and closed when it is left."""
    loop = asyncio.get_running_loop()
    _pools[loop] = {}
    try:
        yield
    finally:
        for pool in _pools.pop(loop).values():
            await pool.aclose()


@asynccontextmanager
async def transport_for(proxy: str | None, keep_alive_s: float) -> AsyncIterator[httpx2.AsyncBaseTransport]:
    """Yields the transport for one call. Outside a worker, or with no `keep_alive_s`, its connection is not kept."""
    pools = _pools.get(asyncio.get_running_loop())
    if pools is None or not keep_alive_s:
        async with _new_pool(proxy, 0) as pool:
            yield _Transport(pool)
        return
    if (proxy, keep_alive_s) not in pools:
        pools[proxy, keep_alive_s] = _new_pool(proxy, keep_alive_s)
    yield _Transport(pools[proxy, keep_alive_s])


def _new_pool(proxy: str | None, keep_alive_s: float) -> httpcore2.AsyncConnectionPool:
    return httpcore2.AsyncConnectionPool(
        ssl_context=tls_context(),
        proxy=_proxy(proxy) if proxy else None,
        # Workers and throttles limit the calls. A call that timed out in the pool's queue would be unknown for nothing.
        max_connections=None,
        max_keepalive_connections=_MAX_IDLE_CONNECTIONS,
        keepalive_expiry=keep_alive_s,
        http2=False,
        retries=0,
        network_backend=SurplusAwareBackend(),
    )


def _proxy(url: str) -> httpcore2.Proxy:
    parsed = httpx2.Proxy(url)
    tls = tls_context() if parsed.url.scheme == "https" else None
    return httpcore2.Proxy(str(parsed.url), auth=parsed.raw_auth, ssl_context=tls)


class _Transport(httpx2.AsyncBaseTransport):
    """Sends a client's requests through a pool. httpx's own transport cannot be given a network backend."""

    def __init__(self, pool: httpcore2.AsyncConnectionPool) -> None:
        self._pool = pool

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        url = request.url
        target = httpcore2.URL(scheme=url.raw_scheme, host=url.raw_host, port=url.port, target=url.raw_path)
        sent = httpcore2.Request(
            request.method, target, headers=request.headers.raw, content=request.stream, extensions=request.extensions
        )
        with _as_httpx_errors():
            try:
                response = await self._pool.handle_async_request(sent)
            except (httpcore2.ConnectError, httpcore2.ConnectTimeout, httpcore2.ProxyError) as error:
                raise NotConnected(str(error) or type(error).__name__) from None
        return httpx2.Response(response.status, headers=response.headers, stream=_Body(response))


class _Body(httpx2.AsyncByteStream):
    def __init__(self, response: httpcore2.Response) -> None:
        self._response = response

    async def __aiter__(self) -> AsyncIterator[bytes]:
        with _as_httpx_errors():
            async for chunk in self._response.aiter_stream():
                yield chunk

    async def aclose(self) -> None:
        await self._response.aclose()


@contextmanager
def _as_httpx_errors() -> Iterator[None]:
    """Replaces an error's message too, since it can quote the request."""
    try:
        yield
    except httpcore2.NetworkError:
        raise httpx2.ReadError("the connection broke") from None
    except httpcore2.TimeoutException:
        raise httpx2.ReadTimeout("the connection timed out") from None
    except httpcore2.ProtocolError:
        raise httpx2.RemoteProtocolError("the connection closed early, or did not speak HTTP") from None
