"""A stretch of network that a test can cut, slow down or stop."""

import asyncio
from contextlib import suppress

from yarnproto.addresses import Address

# Pieces on their way in each direction, so that a reader that stops also stops the sender.
_WINDOW = 64


class Relay:
    def __init__(self, target):
        self._target = Address.parse(target)
        self._transports = set()
        # By which the target's answers are late.
        self.delay_seconds = 0
        self._flowing = asyncio.Event()
        self._flowing.set()

    async def start(self, stack):
        server = await asyncio.start_server(self._relay, "127.0.0.1", 0)
        stack.callback(self.cut)
        stack.callback(server.close)
        return f"127.0.0.1:{server.sockets[0].getsockname()[1]}"

    def cut(self):
        for transport in list(self._transports):
            transport.abort()

    async def pause(self, seconds):
        """Connections are still taken, as by a process that collects its garbage."""
        self._flowing.clear()
        await asyncio.sleep(seconds)
        self._flowing.set()

    async def _pump(self, source, sink, delay):
        now, on_the_way = asyncio.get_running_loop().time, asyncio.Queue(_WINDOW)

        async def take():
            with suppress(OSError):
                while data := await source.read(65536):
                    await on_the_way.put((now() + delay(), data))
            await on_the_way.put(None)

        self._transports.add(sink.transport)
        taking = asyncio.create_task(take())
        try:
            with suppress(OSError, RuntimeError):
                while piece := await on_the_way.get():
                    await asyncio.sleep(piece[0] - now())
                    await self._flowing.wait()
                    sink.write(piece[1])
                    await sink.drain()
        finally:
            taking.cancel()
            self._transports.discard(sink.transport)
            sink.close()

    async def _relay(self, reader, writer):
        try:
            far_reader, far_writer = await asyncio.open_connection(*self._target)
        except OSError:
            writer.transport.abort()
        else:
            with suppress(asyncio.CancelledError):  # At the end of a run, asyncio would log each one.
                await asyncio.gather(
                    self._pump(reader, far_writer, lambda: 0),
                    self._pump(far_reader, writer, lambda: self.delay_seconds),
                )
