"""The routes that collectors poll, served from memory. All but one are the Target Allocator's."""

import math
from collections.abc import AsyncIterator, Callable, Mapping
from urllib.parse import quote_plus, unquote_plus

import msgspec
import structlog
from aiohttp import web

from allocator.config.jobs import Job
from allocator.placement.liveness import DEFAULT_PERIOD
from allocator.placement.model import Poll
from allocator.state.publishing import ENTRIES_PER_PIECE, TargetList
from allocator.state.writer import Writer
from steelyard.daemon import clock

_PERIOD_HEADER = "X-Prometheus-Refresh-Interval-Seconds"
_UNLISTED_NAMES_LOGGED = 100
_LONGEST_NAME = 253  # a pod's

log = structlog.get_logger()


class CollectorApi:
    def __init__(
        self, writer: Writer, reports_need_token: Callable[[web.Request], bool] = lambda _: False
    ) -> None:
        self._reports_need_token = reports_need_token
        self._writer = writer
        self._published = writer.published
        self._encoded_jobs: object = None
        self._encoded: dict[bool, bytes] = {}  # by whether secrets are revealed
        self._with_secrets: list[str] | None = None  # of the encoded jobs, once asked for
        self._masked: set[str] = set()
        self._unlisted_names: set[str] = set()
        self.unlisted_polls = 0

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/scrape_configs", self._scrape_configs),
            web.get("/collector_setup", self._collector_setup),
            web.get("/jobs", self._jobs),
            web.get("/jobs/{job:[^/]+}/targets", self._targets, allow_head=False),
        ]

    async def _scrape_configs(self, request: web.Request) -> web.Response:
        latest = self._published.latest
        if latest.jobs is None:
            return _not_ready("the jobs are not known yet")
        return _json(self._encode(latest.jobs, self._reveals_secrets(request)))

    async def _collector_setup(self, request: web.Request) -> web.Response:
        """All that `steelyard collector-config` needs, from one replica at one moment."""
        if behind := self._writer.leadership.why_behind():
            return _try_another_replica(behind)
        latest = self._published.latest
        if latest.jobs is None or not latest.fleet_is_known:
            return _not_ready("the jobs and collectors are not known yet")
        reveal = self._reveals_secrets(request)
        jobs = self._encode(latest.jobs, reveal)
        if self._with_secrets is None:
            self._with_secrets = sorted(name for name, j in latest.jobs.items() if j.has_secrets)
        setup = {
            "jobs": msgspec.Raw(jobs),
            "collectors": sorted(latest.summary.collectors),
            "jobs_with_secrets": self._with_secrets,
            "secrets_are_masked": not reveal,
            "reports": latest.config.steelyard.reports.enabled,
            "reports_need_token": self._reports_need_token(request),
        }
        return _json(msgspec.json.encode(setup))

    def _reveals_secrets(self, request: web.Request) -> bool:
        # Our only TLS listener demands a client certificate. Ask the socket, because some releases
        # of aiohttp take `request.secure` from the request line, which anyone can write.
        is_tls = request.get_extra_info("ssl_object") is not None
        return is_tls or self._published.latest.config.allow_insecure_auth_secrets

    def _encode(self, jobs: Mapping[str, Job], reveal: bool) -> bytes:
        if jobs is not self._encoded_jobs:
            self._encoded_jobs, self._encoded, self._with_secrets = jobs, {}, None
        if reveal not in self._encoded:
            # Without HTTPS, the loader has warned.
            if not reveal and self._published.latest.config.https.enabled:
                self._warn_of_masking(jobs)
            self._encoded[reveal] = msgspec.json.encode(
                {name: job.for_collectors(reveal_secrets=reveal) for name, job in jobs.items()}
            )
        return self._encoded[reveal]

    def _warn_of_masking(self, jobs: Mapping[str, Job]) -> None:
        masked = {name for name, job in jobs.items() if job.has_secrets}
        if fresh := sorted(masked - self._masked):
            log.warning(
                "jobs were fetched over plain HTTP, so their secrets are masked", jobs=fresh
            )
        self._masked = masked

    async def _jobs(self, _: web.Request) -> web.Response:
        if behind := self._writer.leadership.why_behind():
            return _try_another_replica(behind)
        latest = self._published.latest
        if latest.jobs is None:
            return _not_ready("the jobs are not known yet")
        # A job whose targets are unknown is listed too: its own route then says so.
        jobs = sorted(latest.summary.jobs | (latest.jobs.keys() - latest.known_jobs))
        return _json(msgspec.json.encode({job: {"_link": _link(job)} for job in jobs}))

    async def _targets(self, request: web.Request) -> web.Response:
        # Decoded here, once: collectors send a space as "+" and a slash as %2F.
        job = unquote_plus(request.rel_url.raw_path.split("/")[2])
        collector = request.query.get("collector_id")
        await self._writer.served()  # a follower may already have served a newer list than ours
        latest = self._published.latest
        behind = self._writer.leadership.why_behind()
        is_known = job in latest.known_jobs and not behind
        if collector and collector in latest.summary.collectors:
            # Any poll is a sign of life, but only one that gets a list has fetched it.
            fetched = (job, latest.number) if is_known else ("", -1)
            self._writer.note_poll(Poll(collector, *fetched, clock.now(), _period(request)))
        elif collector and is_known:
            self._note_unlisted(name := collector[:_LONGEST_NAME])
            self._writer.note_poll(Poll(name, "", -1, clock.now(), _period(request)))

        if behind:
            return _try_another_replica(behind)
        if not is_known and (
            latest.jobs is None or job in latest.jobs or job in latest.summary.jobs
        ):
            return _not_ready("this job's targets are not known yet")
        if collector is not None:
            return _list(self._published.target_list(job, collector))
        everyone = {
            name: {
                "_link": f"{_link(job)}?collector_id={quote_plus(name)}",
                "targets": msgspec.Raw(self._published.target_list(job, name).body),
            }
            for name in latest.summary.collectors
        }
        return _json(msgspec.json.encode(everyone))

    def _note_unlisted(self, name: str) -> None:
        self.unlisted_polls += 1
        if name not in self._unlisted_names and len(self._unlisted_names) < _UNLISTED_NAMES_LOGGED:
            self._unlisted_names.add(name)
            log.warning("a collector that is not listed polls, and gets no targets", collector=name)


def _period(request: web.Request) -> float:
    try:
        period = float(request.headers.get(_PERIOD_HEADER, DEFAULT_PERIOD))
    except ValueError:
        return DEFAULT_PERIOD
    return period if 0 < period < math.inf else DEFAULT_PERIOD


def _link(job: str) -> str:
    return f"/jobs/{quote_plus(job)}/targets"


def _json(body: bytes) -> web.Response:
    return web.Response(body=body, content_type="application/json")


def _list(target_list: TargetList) -> web.Response:
    if len(target_list.entries) <= ENTRIES_PER_PIECE:
        return _json(target_list.body)

    async def pieces() -> AsyncIterator[bytes]:
        for piece in target_list.pieces():
            yield piece

    length = {"Content-Length": str(target_list.size)}
    return web.Response(body=pieces(), headers=length, content_type="application/json")


def _try_another_replica(why: str) -> web.Response:
    response = _not_ready(why)
    response.force_close()  # a Service picks a pod only for a new connection
    return response


def _not_ready(why: str) -> web.Response:
    """An error leaves a collector's last list in force, where [] would stop its scrapes."""
    return web.Response(status=503, text=f"not ready: {why}\n")
