"""Runs a daemon: its two listeners, health, reloads and a clean end."""

import asyncio
import contextlib
import gc
import resource
import signal
import ssl
import sys
from collections.abc import AsyncIterator, Iterable
from typing import Protocol

import grpc.aio
import prometheus_client
import structlog
from aiohttp import web
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from steelyard import __version__
from steelyard.daemon.documents import ConfigError
from steelyard.daemon.files import FileWatch
from steelyard.daemon.https import HttpsListener
from steelyard.daemon.listeners import Address, GrpcListener, StartupError
from steelyard.daemon.telemetry import Telemetry

MAX_REQUEST_BYTES = 32 * 1024 * 1024
_GRACE_SECONDS = 1.0
_HEALTH_POLL_SECONDS = 0.1
_SWITCH_INTERVAL_SECONDS = 0.001

log = structlog.get_logger()


class Daemon(Protocol):
    """What `serve` needs from a service. Every method is called on the event loop."""

    @property
    def registry(self) -> prometheus_client.CollectorRegistry:
        """What /metrics serves. The shared metrics are added to it."""

    @property
    def decompresses_requests(self) -> bool:
        """Whether its routes want bodies as they were sent. Otherwise aiohttp decompresses them."""

    def routes(self) -> Iterable[web.AbstractRouteDef]:
        """The HTTP routes besides /livez, /readyz and /metrics."""

    def add_grpc_service(self, server: grpc.aio.Server) -> str:
        """Register the daemon's service, and return its full name."""

    def why_not_ready(self) -> str | None: ...

    async def reload(self) -> None:
        """Read the configuration again and apply all of it, or raise ConfigError and none."""

    async def run(self) -> None:
        """The daemon's background work, until it is cancelled."""


async def serve(
    daemon: Daemon,
    *,
    http: Address,
    rpc: GrpcListener,
    config_files: FileWatch,
    https: HttpsListener | None = None,
) -> None:
    """Serve until SIGTERM or SIGINT.

    Create `config_files` before first loading the configuration, or a change in between is missed.
    """
    _favour_the_event_loop()
    _allow_many_connections()
    stop, reload_wanted = asyncio.Event(), asyncio.Event()
    loop = asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGTERM, stop.set)
    loop.add_signal_handler(signal.SIGINT, stop.set)
    loop.add_signal_handler(signal.SIGHUP, reload_wanted.set)
    telemetry = Telemetry(daemon.registry)

    async with (
        _http_server(daemon, http, https, telemetry) as http_address,
        _grpc_server(daemon, rpc, telemetry) as grpc_address,
        asyncio.TaskGroup() as group,
    ):
        log.info("listening", http=str(http_address), grpc=str(grpc_address), version=__version__)
        tasks = [
            group.create_task(daemon.run(), name="daemon"),
            group.create_task(_flag_changes(config_files, reload_wanted), name="config files"),
            group.create_task(_reload_when(reload_wanted, daemon, telemetry), name="reload"),
        ]
        await stop.wait()
        log.info("stopping")
        for task in tasks:
            task.cancel()


def _favour_the_event_loop() -> None:
    # After each system call the loop waits up to one switch interval to get the GIL back from a
    # busy thread. Answering a health probe takes about ten system calls.
    sys.setswitchinterval(_SWITCH_INTERVAL_SECONDS)
    # A full garbage collection stops every thread. Shorten it by exempting start-up's objects.
    gc.freeze()


def _allow_many_connections() -> None:
    """As Go programs do. A collector keeps one open for each job, and the usual limit is 1,024."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError):  # macOS refuses "unlimited"
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


async def _flag_changes(files: FileWatch, changed: asyncio.Event) -> None:
    while True:
        await files.changed()
        changed.set()


async def _reload_when(wanted: asyncio.Event, daemon: Daemon, telemetry: Telemetry) -> None:
    while await wanted.wait():
        wanted.clear()
        try:
            await daemon.reload()
        except ConfigError as error:
            problems = [str(problem) for problem in error.problems]
            log.error("reload refused; the old configuration stays", problems=problems)
            telemetry.count_reload(succeeded=False)
        else:
            log.info("configuration reloaded")
            telemetry.count_reload(succeeded=True)


@contextlib.asynccontextmanager
async def _http_server(
    daemon: Daemon, address: Address, https: HttpsListener | None, telemetry: Telemetry
) -> AsyncIterator[Address]:
    async def livez(_: web.Request) -> web.Response:
        return web.Response()

    async def readyz(_: web.Request) -> web.Response:
        reason = daemon.why_not_ready()
        return web.Response(status=503, text=f"not ready: {reason}\n") if reason else web.Response()

    async def metrics(_: web.Request) -> web.Response:
        return web.Response(
            body=prometheus_client.generate_latest(daemon.registry),
            headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"},
        )

    app = web.Application(
        middlewares=[telemetry.http_middleware()], client_max_size=MAX_REQUEST_BYTES
    )
    app.add_routes(
        [web.get("/livez", livez), web.get("/readyz", readyz), web.get("/metrics", metrics)]
    )
    app.add_routes(daemon.routes())
    runner = web.AppRunner(
        app,
        access_log=None,
        shutdown_timeout=_GRACE_SECONDS,
        auto_decompress=not daemon.decompresses_requests,
    )
    await runner.setup()
    try:
        await _listen(runner, address, None)
        if https:
            await _listen(runner, https.address, https.context)
        yield Address(address.host, runner.addresses[0][1])
    finally:
        await runner.cleanup()


async def _listen(runner: web.AppRunner, address: Address, tls: ssl.SSLContext | None) -> None:
    try:
        await web.TCPSite(runner, address.host or None, address.port, ssl_context=tls).start()
    except OSError as error:
        protocol = "HTTPS" if tls else "HTTP"
        raise StartupError(f"cannot listen for {protocol} on {address}: {error.strerror}") from None


@contextlib.asynccontextmanager
async def _grpc_server(
    daemon: Daemon, listener: GrpcListener, telemetry: Telemetry
) -> AsyncIterator[Address]:
    server = grpc.aio.server(
        interceptors=[*listener.interceptors(), telemetry.grpc_interceptor()],
        options=[
            ("grpc.max_receive_message_length", MAX_REQUEST_BYTES),
            # Otherwise a second daemon would silently share the port.
            ("grpc.so_reuseport", 0),
            # Frees the streams of readers that vanished without closing them.
            ("grpc.keepalive_time_ms", 60_000),
        ],
    )
    service = daemon.add_grpc_service(server)
    checks = health.aio.HealthServicer()
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    reflection.enable_server_reflection(
        [service, health.SERVICE_NAME, reflection.SERVICE_NAME], server
    )

    async def report_readiness() -> None:
        statuses, reported = health_pb2.HealthCheckResponse, None
        while True:
            status = statuses.NOT_SERVING if daemon.why_not_ready() else statuses.SERVING
            if status != reported:
                await checks.set("", status)
                await checks.set(service, status)
                reported = status
            await asyncio.sleep(_HEALTH_POLL_SECONDS)

    address = listener.bind(server)
    reporter = asyncio.create_task(report_readiness(), name="health")
    await server.start()
    try:
        yield address
    finally:
        reporter.cancel()
        await checks.enter_graceful_shutdown()
        await server.stop(_GRACE_SECONDS)
