"""Network streams that keep a connection from being reused after the server has sent more than its reply.

Such surplus is a body after a 204, say, or a second reply. The next request would take it for its own answer, and a
stray 400 would report an applied effect as not applied. Before reusing a connection, httpcore asks its stream whether
it `is_readable`, but its own streams look only at the socket. They miss bytes that the HTTP parser or TLS has buffered.
"""

import ssl
from typing import Any

import httpcore2


class SurplusAwareBackend(httpcore2.AsyncNetworkBackend):
    """Opens TCP connections as `_SurplusAwareStream`s."""

    async def connect_tcp(self, *args: Any, **options: Any) -> httpcore2.AsyncNetworkStream:
        return _SurplusAwareStream(await httpcore2.AnyIOBackend().connect_tcp(*args, **options))


class _SurplusAwareStream(httpcore2.AsyncNetworkStream):
    """Holds back the last byte of each read until the parser asks for more.

    The parser asks only while its reply is incomplete. So a byte that is still held after the reply is surplus.
    """

    def __init__(self, stream: httpcore2.AsyncNetworkStream) -> None:
        self._stream = stream
        self._held = b""

    async def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        data = self._held or await self._stream.read(max_bytes, timeout)
        data, self._held = (data[:-1], data[-1:]) if len(data) > 1 else (data, b"")
        return data

    async def write(self, buffer: bytes, timeout: float | None = None) -> None:
        await self._stream.write(buffer, timeout)

    async def aclose(self) -> None:
        await self._stream.aclose()

    async def start_tls(
        self, ssl_context: ssl.SSLContext, server_hostname: str | None = None, timeout: float | None = None
    ) -> httpcore2.AsyncNetworkStream:
        return _SurplusAwareStream(await self._stream.start_tls(ssl_context, server_hostname, timeout))

    def get_extra_info(self, info: str) -> Any:
        if info == "is_readable" and (self._held or self._tls_has_more()):
            return True
        return self._stream.get_extra_info(info)

    def _tls_has_more(self) -> bool:
        """Whether TLS has buffered data, or the server's goodbye. It does no I/O, and keeps any byte that it finds."""
        if (tls := self._stream.get_extra_info("ssl_object")) is None:
            return False
        try:
            self._held = tls.read(1)
        except ssl.SSLError as error:
            return not isinstance(error, ssl.SSLWantReadError)
        return True
