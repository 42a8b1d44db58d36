"""A TCP proxy on loopback that fails the way networks do."""

import asyncio
from contextlib import suppress
from urllib.parse import urlsplit

from tests.servers.base import HOST, free_port


class Proxy:
    """Stands before the server at `upstream`, a URL or HOST:PORT. `address` leads there through it."""

    def __init__(self, upstream, port=None):
        self._upstream = urlsplit(upstream if "://" in upstream else f"//{upstream}")
        self.port = port or free_port()
        self.address = upstream.replace(self._upstream.netloc.rpartition("@")[2], f"{HOST}:{self.port}")
        self._passing = asyncio.Event()
        self._passing.set()
        self._links = set()
        self._loss = None

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, HOST, self.port)
        return self

    async def __aexit__(self, *_):
        self._server.close()
        self.cut()
        self.restore()

    def go_silent(self):
        """Keep accepting and holding connections, but pass no more bytes."""
        self._passing.clear()

    def restore(self):
        self._passing.set()

    def cut(self):
        """Break every open connection. New ones work."""
        for link in list(self._links):
            link.cut()

    def lose_reply(self, to):
        """Pass the next request that holds the bytes `to`, or for which `to(bytes)` is true, and cut the
        connection in place of its reply. The returned event is set when that has happened."""
        lost = asyncio.Event()
        self._loss = (to if callable(to) else lambda request: to in request), lost
        return lost

    async def _serve(self, requests, client):
        try:
            replies, server = await asyncio.open_connection(self._upstream.hostname, self._upstream.port)
        except OSError:
            client.transport.abort()
            return
        link = _Link(client, server)
        self._links.add(link)
        await asyncio.gather(
            self._pump(requests, server, lambda data: self._watch(link, data)),
            self._pump(replies, client, lambda _: link.lose_reply_if_doomed()),
        )
        self._links.discard(link)

    async def _pump(self, reader, writer, inspect):
        with suppress(OSError):
            while data := await reader.read(2**16):
                await self._passing.wait()
                inspect(data)
                if writer.is_closing():
                    break
                writer.write(data)
                await writer.drain()
        await self._passing.wait()
        writer.close()

    def _watch(self, link, request):
        if self._loss and self._loss[0](request):
            link.doomed, self._loss = self._loss[1], None


class _Link:
    def __init__(self, *writers):
        self.writers = writers
        self.doomed = None

    def lose_reply_if_doomed(self):
        if self.doomed:
            self.cut()
            self.doomed.set()

    def cut(self):
        for writer in self.writers:
            writer.transport.abort()


def kafka_request(api_key):
    """For `lose_reply`: a Kafka request starts with four bytes of size, then two of its API key."""
    return lambda data: data[4:6] == api_key.to_bytes(2) and int.from_bytes(data[:4]) + 4 >= len(data)
