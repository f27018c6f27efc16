"""The routes that collectors report to: OTLP/HTTP and Prometheus remote write."""

import asyncio
from collections.abc import Callable
from urllib.parse import unquote_plus

import prometheus_client
import structlog
from aiohttp import http, web

from allocator.api.report_intake import ReportIntake
from allocator.config.loading import ConfigSource
from allocator.config.settings import Reports
from allocator.config.top_level import ConfigFile
from allocator.reports import decoding, replies
from allocator.reports.access import Access
from allocator.reports.decoding import Compression, Format, Report
from allocator.reports.limits import MAX_SENT_BYTES
from allocator.reports.refusals import Outcome, Refusal, too_large
from steelyard.connection import read_token
from steelyard.daemon.documents import ConfigError, Problem
from steelyard.daemon.listeners import Rotating, StartupError

# The exporter of a collector's own telemetry drops a URL's query.
COLLECTOR_HEADER = "X-Steelyard-Collector"
_BODY_SECONDS = 30.0
_LONGEST_NAME = 253  # a pod's

Form = Callable[[str, str], tuple[Format, Compression]]

log = structlog.get_logger()


class ReportApi:
    def __init__(
        self,
        intake: ReportIntake,
        source: ConfigSource,
        config: ConfigFile,
        registry: prometheus_client.CollectorRegistry,
    ) -> None:
        """Raises ConfigError."""
        self._intake, self._source = intake, source
        self._listens_on_loopback = config.listen_addr.is_loopback  # a reload does not rebind
        self._logged: set[tuple[str, Outcome]] = set()
        self._requests = prometheus_client.Counter(
            "steelyard_allocator_report_requests",
            "Requests to the report routes.",
            ["protocol", "outcome"],
            registry=registry,
        )
        self.configure(config.steelyard.reports)

    def configure(self, settings: Reports) -> None:
        """Raises ConfigError, and then changes nothing."""
        token = None
        if settings.enabled and settings.token_file:
            file = self._source.folder / settings.token_file
            try:
                token = Rotating("token file", [file], lambda: read_token(file))
            except StartupError as error:
                key = "steelyard", "reports", "token_file"
                raise ConfigError(
                    [Problem(str(self._source.path), None, key, str(error))]
                ) from None
        self._settings, self._token_file = settings, token
        self._logged.clear()
        for protocol in ("otlp", "remote_write") if settings.enabled else ():
            for outcome in Outcome:
                self._requests.labels(protocol, outcome)

    def routes(self) -> list[web.RouteDef]:
        return [web.post("/v1/metrics", self._otlp), web.post("/api/v1/write", self._remote_write)]

    async def _otlp(self, request: web.Request) -> web.Response:
        refusal = await self._answer(request, "otlp", decoding.otlp_form)
        return _response(replies.otlp(refusal, request.headers.get("Content-Type", "")))

    async def _remote_write(self, request: web.Request) -> web.Response:
        refusal = await self._answer(request, "remote_write", decoding.remote_write_form)
        return _response(replies.remote_write(refusal))

    async def _answer(self, request: web.Request, protocol: str, form: Form) -> Refusal | None:
        try:
            await self._take(request, form)
        except Refusal as refusal:
            self._requests.labels(protocol, refusal.outcome).inc()
            self._intake.note_refusal(_collector(request), refusal)
            if (protocol, refusal.outcome) not in self._logged:
                self._logged.add((protocol, refusal.outcome))
                log.warning(
                    "a report was refused; others like it are only counted",
                    protocol=protocol,
                    sender=request.remote,
                    collector=_collector(request)[:_LONGEST_NAME],
                    reason=str(refusal),
                )
            # A copy, since the traceback would keep the body until the next garbage collection.
            return Refusal(refusal.outcome, str(refusal))
        self._requests.labels(protocol, Outcome.ACCEPTED).inc()
        return None

    async def _take(self, request: web.Request, form: Form) -> None:
        if not self._settings.enabled:
            message = (
                "reports are off; set steelyard.reports.enabled to true in the allocator's file, "
                "or reports: {enabled: true} in STEELYARD_SETTINGS"
            )
            raise Refusal(Outcome.DISABLED, message)
        self._check_access(request)
        collector, headers = _collector(request), request.headers
        if not collector:
            how = f"with ?collector_id=NAME, or the header {COLLECTOR_HEADER}"
            raise Refusal(Outcome.INVALID, f"name the collector {how}")
        encoded_as = form(headers.get("Content-Type", ""), headers.get("Content-Encoding", ""))
        with self._intake.admitted() as hold:
            await self._intake.take(Report(collector, *encoded_as, await _body(request, hold)))

    def needs_token(self, request: web.Request) -> bool:
        """Whether a report with no token would be refused on this request's connection."""
        return self._why_refused(request, "") is not None

    def _check_access(self, request: web.Request) -> None:
        if reason := self._why_refused(request, request.headers.get("Authorization", "")):
            raise Refusal(Outcome.UNAUTHENTICATED, reason)

    def _why_refused(self, request: web.Request, authorization: str) -> str | None:
        token = self._token_file.current() if self._token_file else self._source.reports_token
        access = Access(self._listens_on_loopback, self._settings.allow_unauthenticated, token)
        # Our only TLS listener demands a client certificate.
        is_tls = request.get_extra_info("ssl_object") is not None
        return access.why_refused(authorization, has_client_certificate=is_tls)


def _collector(request: web.Request) -> str:
    in_header = unquote_plus(request.headers.get(COLLECTOR_HEADER, ""))
    name = request.query.get("collector_id") or in_header
    return name.encode(errors="replace").decode()  # a header may hold bytes that are not UTF-8


async def _body(request: web.Request, hold: Callable[[int], None]) -> bytes:
    def check(size: int) -> None:
        if size > MAX_SENT_BYTES:
            raise too_large(f"the body is over {MAX_SENT_BYTES >> 20} MiB")

    check(request.content_length or 0)
    body = bytearray()
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            async for piece in request.content.iter_any():
                check(len(body) + len(piece))
                hold(len(piece))
                body += piece
    except TimeoutError:
        raise Refusal(Outcome.UNAVAILABLE, f"the body took over {_BODY_SECONDS:g}s") from None
    except (ConnectionError, web.RequestPayloadError, http.HttpProcessingError):
        raise Refusal(Outcome.INVALID, "the body was cut off") from None
    return bytes(body)


def _response(reply: replies.Reply) -> web.Response:
    return web.Response(status=reply.status, headers=reply.headers, body=reply.body)
