"""A TCP proxy on loopback that can cut its connections, or hold back what they carry."""

import asyncio
from contextlib import suppress


class Link:
    """Forwards connections to a port."""

    def __init__(self, target: int) -> None:
        self._target = target
        self._flowing = asyncio.Event()
        self._flowing.set()
        self._ends: set[asyncio.StreamWriter] = set()
        self._forwarding: set[asyncio.Task[None]] = set()
        self._is_cut = False

    async def open(self, port: int = 0) -> int:
        """Starts listening, and returns the port."""
        self._server = await asyncio.start_server(self._accept, "127.0.0.1", port)
        return int(self._server.sockets[0].getsockname()[1])

    def stall(self) -> None:
        """Keeps connections open, and delivers nothing until `mend`. What was sent meanwhile then arrives late."""
        self._flowing.clear()

    def cut(self) -> None:
        """Resets every connection, and each new one until `mend`."""
        self._is_cut = True
        for end in self._ends:
            end.transport.abort()

    def mend(self) -> None:
        self._is_cut = False
        self._flowing.set()

    async def close(self) -> None:
        self._server.close()
        self.cut()
        self._flowing.set()
        await asyncio.gather(*self._forwarding)

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._forwarding.add(task := asyncio.create_task(self._forward(reader, writer)))
        task.add_done_callback(self._forwarding.discard)

    async def _forward(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        ends = [writer]
        try:
            with suppress(OSError):
                far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._target)
                ends.append(far_writer)
                self._ends.update(ends)
                if not self._is_cut:
                    await asyncio.gather(self._copy(reader, far_writer), self._copy(far_reader, writer))
        finally:
            self._ends.difference_update(ends)
            for end in ends:
                end.transport.abort()

    async def _copy(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError):
            while data := await reader.read(256 * 1024):
                await self._flowing.wait()
                if writer.is_closing():
                    break
                writer.write(data)
                await writer.drain()
        await self._flowing.wait()
        writer.close()
