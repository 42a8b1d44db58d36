"""Health, metrics and the status page. Everything here only reads."""

import asyncio
import errno
import logging
import time
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress
from importlib.resources import files
from ipaddress import ip_address

import orjson
from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from streamer.config.model import Address, Config
from streamer.core.errors import StreamerError, UserError
from streamer.core.findings import Finding
from streamer.core.retry import Retry
from streamer.observe.flows import page_data
from streamer.observe.metrics import registry_of
from streamer.ports.log import Log
from streamer.runtime.presence import PREFIX, Presence, decode_presences
from streamer.runtime.supervisor import Supervisor
from streamer.runtime.task import State
from streamer.runtime.waiting import background

logger = logging.getLogger(__name__)

_ASSETS = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; base-uri 'none'; form-action 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_NOT_READY = (State.STARTING, State.RETRYING, State.STOPPED)


class _Site:
    def __init__(self, config: Config, supervisor: Supervisor, log: Log) -> None:
        self._config = config
        self._supervisor = supervisor
        self._log = log
        self._metrics = registry_of(supervisor.reports)
        self._presences: dict[str, Presence] = {}
        self._page_opened = asyncio.Event()

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/healthz", self._health),
            web.get("/readyz", self._readiness),
            web.get("/metrics", self._scrape),
            web.get("/status.json", self._status),
            *(web.get(path, self._asset) for path in _ASSETS),
        ]

    async def follow_other_processes(self) -> None:
        await self._page_opened.wait()
        while True:
            with suppress(StreamerError):  # the tasks' own errors show on the page
                async with aclosing(self._log.watch(PREFIX)) as changes:
                    async for notes in changes:
                        self._presences = decode_presences(notes)
            await asyncio.sleep(Retry.interval)

    async def _health(self, request: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def _readiness(self, request: web.Request) -> web.Response:
        reports = self._supervisor.reports
        faults = [
            f"{each.kind} {each.name} is {each.state}\n" for each in reports if each.state in _NOT_READY
        ]
        return web.Response(text="".join(faults) or "ok\n", status=503 if faults else 200)

    async def _scrape(self, request: web.Request) -> web.Response:
        return web.Response(
            body=generate_latest(self._metrics), headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4}
        )

    async def _status(self, request: web.Request) -> web.Response:
        if self._config.http and _is_loopback(self._config.http.host) and not _is_loopback(request.url.host):
            # Else any web site could read it, by pointing a name of its own at 127.0.0.1.
            raise web.HTTPForbidden(
                text="Open this page as localhost, or let `http` listen on another address.\n"
            )
        self._page_opened.set()
        beacon = self._supervisor.beacon
        presences = self._presences | {beacon.key: beacon.presence()}
        data = page_data(self._config, presences.values(), time.time())
        return web.Response(body=orjson.dumps(data), content_type="application/json")

    async def _asset(self, request: web.Request) -> web.Response:
        name, content_type = _ASSETS[request.path]
        text = files("streamer.observe").joinpath("page", name).read_text(encoding="utf-8")
        return web.Response(text=text, content_type=content_type)


def _is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ip_address(host or "").is_loopback
    except ValueError:
        return False


@web.middleware
async def _add_headers(request: web.Request, handler: Handler) -> web.StreamResponse:
    response = await handler(request)
    response.headers.update(_HEADERS)
    return response


@asynccontextmanager
async def serving(address: Address, config: Config, supervisor: Supervisor, log: Log) -> AsyncIterator[None]:
    site = _Site(config, supervisor, log)
    application = web.Application(middlewares=[_add_headers])
    application.add_routes(site.routes())
    # aiohttp logs a traceback for each malformed request, which is the sender's fault and not ours.
    quiet = logging.Logger("aiohttp.server", logging.CRITICAL)
    runner = web.AppRunner(application, access_log=None, logger=quiet, shutdown_timeout=1)
    await runner.setup()
    try:
        await _listen(runner, address)
        async with background(site.follow_other_processes()):
            yield
    finally:
        await runner.cleanup()


async def _listen(runner: web.AppRunner, address: Address) -> None:
    site = web.TCPSite(runner, address.host, address.port)
    try:
        await site.start()
    except OSError as error:
        raise _cannot_listen(address, error) from None
    logger.info("serving", extra={"url": site.name})


async def check_address(address: Address) -> list[Finding]:
    """A port in use is only a warning, since the service that is being checked may be running."""
    try:
        (await asyncio.get_running_loop().create_server(asyncio.Protocol, *address)).close()
    except OSError as error:
        is_taken = error.errno == errno.EADDRINUSE
        return [Finding("warning" if is_taken else "error", str(_cannot_listen(address, error)))]
    return [Finding("ok", f"Port {address.port} on {address.host} is free.")]


def _cannot_listen(address: Address, error: OSError) -> UserError:
    if error.errno == errno.EADDRINUSE:
        return UserError(
            f"Port {address.port} on {address.host} is already in use.",
            "Stop what holds it, or give this process another `http` address, such as with "
            "`http: 127.0.0.1:${PORT:-8080}`.",
        )
    cause = f"Cannot listen on {address.host}:{address.port}: {error.strerror}."
    return UserError(cause, "Give `http` an address of this machine.")
