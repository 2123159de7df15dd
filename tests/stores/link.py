"""The network between a router and its store."""

import asyncio
from contextlib import suppress

from yarnproto.addresses import Address


class Link:
    """An address that leads to `target`. A new target counts only for new connections, as a change in DNS does."""

    def __init__(self, target, round_trip_seconds=0.0):
        self.target = target
        self.round_trip_seconds = round_trip_seconds
        # How often a server began to answer, which no load on this machine changes much.
        self.round_trips = 0
        self._writers = []

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._relay, "127.0.0.1", 0)
        self.address = f"127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for writer in self._writers:
            writer.transport.abort()

    def to(self, url):
        return url.replace(self.target, self.address)

    async def _relay(self, reader, writer):
        last_sink = None

        async def pump(source, sink):
            on_the_way = asyncio.Queue()

            async def deliver():
                nonlocal last_sink
                while (entry := await on_the_way.get())[1]:
                    await asyncio.sleep(entry[0] - loop.time())
                    self.round_trips += sink is writer and last_sink is not writer
                    last_sink = sink
                    if not sink.is_closing():
                        sink.write(entry[1])
                sink.close()

            delivery = asyncio.create_task(deliver())
            with suppress(OSError):
                while data := await source.read(1 << 20):
                    on_the_way.put_nowait((loop.time() + self.round_trip_seconds / 2, data))
            on_the_way.put_nowait((0, b""))
            await delivery

        loop = asyncio.get_running_loop()
        self._writers.append(writer)
        try:
            await asyncio.sleep(self.round_trip_seconds)  # TCP's handshake
            far_reader, far_writer = await asyncio.open_connection(*Address.parse(self.target))
        except OSError:
            writer.transport.abort()
        else:
            self._writers.append(far_writer)
            await asyncio.gather(pump(reader, far_writer), pump(far_reader, writer))
