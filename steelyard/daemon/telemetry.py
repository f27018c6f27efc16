"""The self-metrics that both daemons have."""

import inspect
import time
from collections.abc import Awaitable, Callable
from typing import Any

import grpc
import grpc.aio
import prometheus_client
from aiohttp import typedefs, web
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Info

from steelyard import __version__

_BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10)


class Telemetry:
    def __init__(self, registry: CollectorRegistry) -> None:
        prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]
        prometheus_client.ProcessCollector(registry=registry)
        Info("steelyard_build", "The running version.", registry=registry).info(
            {"version": __version__}
        )
        self._reloads = Counter(
            "steelyard_config_reloads", "Reloads, by result.", ["result"], registry=registry
        )
        self._reload_ok = Gauge(
            "steelyard_config_last_reload_successful",
            "0 while the files on disk are refused and an older configuration runs.",
            registry=registry,
        )
        self._http_seconds = Histogram(
            "steelyard_http_request_duration_seconds",
            "Time to answer an HTTP request.",
            ["route", "code"],
            buckets=_BUCKETS,
            registry=registry,
        )
        self._grpc_seconds = Histogram(
            "steelyard_grpc_request_duration_seconds",
            "Time to answer a unary gRPC call.",
            ["method"],
            buckets=_BUCKETS,
            registry=registry,
        )
        self._reload_ok.set(1)
        for result in ("success", "failure"):
            self._reloads.labels(result)

    def count_reload(self, *, succeeded: bool) -> None:
        self._reloads.labels("success" if succeeded else "failure").inc()
        self._reload_ok.set(succeeded)

    def http_middleware(self) -> typedefs.Middleware:
        @web.middleware
        async def timed(request: web.Request, handler: typedefs.Handler) -> web.StreamResponse:
            started, status = time.perf_counter(), 500
            try:
                response = await handler(request)
                status = response.status
                return response
            except web.HTTPException as refusal:
                status = refusal.status
                raise
            finally:
                resource = request.match_info.route.resource
                route = resource.canonical if resource else "unknown"
                self._http_seconds.labels(route, status).observe(time.perf_counter() - started)

        return timed

    def grpc_interceptor(self) -> grpc.aio.ServerInterceptor:
        return _GrpcTimer(self._grpc_seconds)


class _GrpcTimer(grpc.aio.ServerInterceptor):
    def __init__(self, seconds: Histogram) -> None:
        self._seconds = seconds
        self._handlers: dict[str, Any] = {}

    async def intercept_service(
        self,
        continuation: Callable[[grpc.HandlerCallDetails], Awaitable[Any]],
        handler_call_details: grpc.HandlerCallDetails,
    ) -> Any:
        method = handler_call_details.method
        if method not in self._handlers:
            handler = await continuation(handler_call_details)
            if handler is None or not inspect.iscoroutinefunction(handler.unary_unary):
                return handler
            self._handlers[method] = self._timed(handler, method.rpartition("/")[2])
        return self._handlers[method]

    def _timed(self, handler: Any, method: str) -> Any:
        seconds = self._seconds.labels(method)

        async def call(request: object, context: object) -> object:
            with seconds.time():
                return await handler.unary_unary(request, context)

        return grpc.unary_unary_rpc_method_handler(
            call, handler.request_deserializer, handler.response_serializer
        )
