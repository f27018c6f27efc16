"""Pushes what /metrics serves to an OTLP receiver, for one reader of the `telemetry:` section."""

import asyncio
import os
import socket
import ssl
import time
from pathlib import Path
from urllib.parse import unquote, urlsplit

import aiohttp
import grpc
import grpc.aio
import structlog
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from prometheus_client import CollectorRegistry

from allocator.api import otlp_metrics
from allocator.config.telemetry import OtlpGrpc, PeriodicReader
from steelyard.daemon import http_errors
from steelyard.daemon.redaction import without_echoes, without_query_secrets
from steelyard.daemon.tls import as_lenient_as_go

_EXPORT_METHOD = "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export"
_DEFAULT_INTERVAL_MS, _DEFAULT_TIMEOUT_MS = 60_000, 30_000
_LAST_EXPORT_SECONDS = 2.0  # a receiver that is away must not hold up the end for long

log = structlog.get_logger()


class MetricsPusher:
    """Each export makes its own connection, so new certificate files are used at the next one."""

    def __init__(self, reader: PeriodicReader, registry: CollectorRegistry) -> None:
        self._exporter, self._registry = reader.exporter.chosen, registry
        self._interval = (reader.interval or _DEFAULT_INTERVAL_MS) / 1000
        self._timeout = (reader.timeout or _DEFAULT_TIMEOUT_MS) / 1000
        headers = {
            header.name: header.value.get_secret_value().strip()
            for header in self._exporter.headers
            if header.value
        }
        self._headers = headers or _pairs(_variable("HEADERS") or "")
        self._resource = {
            "service.name": "target-allocator",  # so that a backend's queries go on working
            "service.instance.id": socket.gethostname(),
            **_pairs(os.environ.get("OTEL_RESOURCE_ATTRIBUTES", "")),
            **({"service.name": name} if (name := os.environ.get("OTEL_SERVICE_NAME")) else {}),
        }
        self._since = otlp_metrics.Totals(time.time_ns())
        self._failure: str | None = None

    async def run(self) -> None:
        """Exports once more when it is cancelled."""
        try:
            while True:
                await asyncio.sleep(self._interval)
                await self._export(self._timeout)
        finally:
            await self._export(min(self._timeout, _LAST_EXPORT_SECONDS))

    async def _export(self, at_most: float) -> None:
        deltas, families = self._exporter.sends_deltas, self._registry.collect()
        request, totals = otlp_metrics.encode(
            families, self._resource, self._since, time.time_ns(), as_deltas=deltas
        )
        send = self._by_grpc if isinstance(self._exporter, OtlpGrpc) else self._by_http
        try:
            async with asyncio.timeout(at_most):
                await send(request)
        except (OSError, ValueError, aiohttp.ClientError, grpc.aio.AioRpcError) as error:
            self._note(without_echoes(_cause(error), self._headers.values()))
        else:
            self._note(None)
            if deltas:  # after a failure, the next export covers both periods
                self._since = totals

    async def _by_http(self, request: ExportMetricsServiceRequest) -> None:
        ca, cert, key = _tls_files()
        tls = as_lenient_as_go(await asyncio.to_thread(ssl.create_default_context, cafile=ca))
        if cert:
            tls.load_cert_chain(cert, key, password="")
        headers = self._headers | {"Content-Type": "application/x-protobuf"}
        async with (
            aiohttp.ClientSession(headers=headers, trust_env=True) as session,
            session.post(
                self._exporter.url, data=request.SerializeToString(), ssl=tls, allow_redirects=False
            ) as reply,
        ):
            if reply.status >= 300:
                raise ValueError(f"it answered with status {reply.status}")

    async def _by_grpc(self, request: ExportMetricsServiceRequest) -> None:
        url = urlsplit(self._exporter.url)
        if url.scheme == "http":
            channel = grpc.aio.insecure_channel(url.netloc)
        else:
            ca, cert, key = (file.read_bytes() if file else None for file in _tls_files())
            credentials = grpc.ssl_channel_credentials(ca, key, cert)
            channel = grpc.aio.secure_channel(url.netloc, credentials)
        metadata = tuple((name.lower(), value) for name, value in self._headers.items())
        async with channel:
            export: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes]
            export = channel.unary_unary(_EXPORT_METHOD)
            await export(request.SerializeToString(), metadata=metadata)

    def _note(self, failure: str | None) -> None:
        endpoint = without_query_secrets(self._exporter.url)
        if failure and failure != self._failure:
            log.warning("cannot push self-metrics", endpoint=endpoint, error=failure)
        elif self._failure and not failure:
            log.info("self-metrics are pushed again", endpoint=endpoint)
        self._failure = failure


def _cause(error: Exception) -> str:
    if isinstance(error, grpc.aio.AioRpcError):
        return f"{error.code().name}: {error.details()}"
    return "no answer in time" if isinstance(error, TimeoutError) else http_errors.describe(error)


def _variable(name: str) -> str | None:
    """One of the settings that OpenTelemetry's own exporters take from the environment."""
    prefix = "OTEL_EXPORTER_OTLP"
    return os.environ.get(f"{prefix}_METRICS_{name}") or os.environ.get(f"{prefix}_{name}")


def _tls_files() -> list[Path | None]:
    files = map(_variable, ("CERTIFICATE", "CLIENT_CERTIFICATE", "CLIENT_KEY"))
    return [Path(file) if file else None for file in files]


def _pairs(text: str) -> dict[str, str]:
    """From `a=1,b=2`, with percent-encoded values."""
    pairs = (pair.partition("=") for pair in text.split(","))
    return {name.strip(): unquote(value.strip()) for name, equals, value in pairs if equals}
