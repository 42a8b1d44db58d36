"""A web server on loopback that notes each request, and answers as a test tells it to."""

import inspect
import json
from contextlib import asynccontextmanager
from typing import NamedTuple

from aiohttp import web
from aiohttp.test_utils import RawTestServer


class Received(NamedTuple):
    path: str
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def key(self):
        return self.headers["Idempotency-Key"]


class Receiver:
    """`answer` takes a Received, and returns a status, a Response or None for 200. It may be async."""

    def __init__(self):
        self.url = None
        self.requests = []
        self.answer = lambda received: None

    async def handle(self, request):
        received = Received(request.raw_path, dict(request.headers), await request.read())
        self.requests.append(received)
        answer = self.answer(received)
        answer = await answer if inspect.isawaitable(answer) else answer
        return answer if isinstance(answer, web.Response) else web.Response(status=answer or 200)


@asynccontextmanager
async def receiving(tls=None):
    receiver = Receiver()
    server = RawTestServer(receiver.handle)
    await server.start_server(ssl=tls)
    try:
        receiver.url = str(server.make_url("")).rstrip("/")
        yield receiver
    finally:
        await server.close()
