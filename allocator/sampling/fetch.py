"""Fetches one target, behind the guards."""

import asyncio
import functools
import os
import socket
import ssl
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Self

import aiohttp
import yarl
from aiohttp.abc import AbstractResolver

from allocator.config.jobs import Job
from allocator.config.settings import Sampling
from allocator.sampling import guards, urls
from allocator.sampling.counting import NotExposition, SampleCounter
from allocator.sampling.guards import USE_REPORTS
from allocator.sampling.outcomes import Outcome, Result
from allocator.targets.relabel import Labels
from steelyard import __version__, durations
from steelyard.daemon import credentials
from steelyard.daemon.http_client import TlsConfig

_MAX_SECONDS = 30.0
_CONNECT_SECONDS = 5.0
_CHECK_NETWORK = "check that it is up, and that network policies let the allocator reach it"


class _Refused(OSError):
    """An OSError, so that a name's other addresses are still tried."""


@dataclass
class Progress:
    """Lets the caller see how far a fetch has got."""

    counter: SampleCounter | None = None

    @property
    def samples(self) -> int:
        return self.counter.projected if self.counter else 0


class Fetcher:
    """An async context manager."""

    def __init__(self, settings: Sampling, resolver: AbstractResolver | None = None) -> None:
        self._settings, self._resolver = settings, resolver

    async def __aenter__(self) -> Self:
        connector = aiohttp.TCPConnector(
            limit=0,
            force_close=True,
            use_dns_cache=False,
            resolver=self._resolver,
            socket_factory=self._guarded_socket,
        )
        self._session = aiohttp.ClientSession(
            connector=connector,
            timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS),
            trust_env=False,  # no proxy, and no netrc
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def fetch(self, job: Job, labels: Labels, progress: Progress) -> Result:
        """`labels` are the final ones. Check `guards.job_refusal` first."""
        if refusal := guards.target_refusal(job, labels, self._settings):
            return Result(Outcome.REFUSED, error=refusal)
        try:
            url = urls.scrape_url(job, labels)
        except ValueError as error:
            return Result(Outcome.REFUSED, error=str(error))
        seconds = min(durations.parse_prometheus(labels["__scrape_timeout__"]), _MAX_SECONDS)
        try:
            async with asyncio.timeout(seconds), self._request(job, url, seconds) as response:
                return await self._read(job, response, progress)
        except (aiohttp.ClientError, OSError, ValueError) as error:
            if isinstance(error, TimeoutError) and progress.samples:
                why = f"its reply did not end within {seconds:g}s; check its scrape_timeout"
                return Result(Outcome.PARTIAL, progress.samples, why)
            return _failure(job, error)

    def _guarded_socket(self, info: aiohttp.AddrInfoType) -> socket.socket:
        """The guard is here because this sees the very address that is connected to."""
        family, kind, protocol, _, address = info
        if refusal := guards.address_refusal(str(address[0]), self._settings):
            raise _Refused(refusal)
        return socket.socket(family, kind, protocol)

    def _request(
        self, job: Job, url: str, seconds: float
    ) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        tls, is_https = job.tls_config or TlsConfig(), url.startswith("https:")
        return self._session.get(
            yarl.URL(url, encoded=True),
            headers=[
                ("Accept", urls.accept_header(job)),
                ("Accept-Encoding", "identity" if job.enable_compression is False else "gzip"),
                ("User-Agent", f"Steelyard/{__version__}"),
                ("X-Prometheus-Scrape-Timeout-Seconds", f"{seconds:g}"),
                *credentials.headers(guards.inline_credentials(job), Path()),
            ],
            ssl=_tls_context(tls.ca, tls.insecure_skip_verify) if is_https else True,
            server_hostname=tls.server_name if is_https else None,
            allow_redirects=False,
        )

    async def _read(self, job: Job, response: aiohttp.ClientResponse, progress: Progress) -> Result:
        if response.status != HTTPStatus.OK:
            return Result(Outcome.BAD_REPLY, error=_describe_status(job, response.status))
        gzipped = response.headers.get("Content-Encoding") == "gzip"
        counter = SampleCounter(gzipped=gzipped, content_length=response.content_length)
        progress.counter, limit = counter, self._settings.max_bytes
        async for chunk in response.content.iter_any():
            for _ in counter.feed(chunk):
                if counter.text_bytes > limit:
                    why = f"its reply is over {limit:,} bytes; raise steelyard.sampling.max_bytes"
                    return Result(Outcome.PARTIAL, counter.projected, why)
                await asyncio.sleep(0)  # let polls be answered while a giant is counted
        return Result(Outcome.COUNTED, counter.finish())


@functools.lru_cache(maxsize=64)
def _tls_context(ca: str | None, insecure: bool | None) -> ssl.SSLContext:
    return credentials.tls_context(TlsConfig(ca=ca, insecure_skip_verify=insecure), Path())


def _describe_status(job: Job, status: int) -> str:
    answered = f"it answered with HTTP status {status}"
    if HTTPStatus.MULTIPLE_CHOICES <= status < HTTPStatus.BAD_REQUEST:
        return f"{answered}, and sampling follows no redirect; point the job at the final URL"
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        return f"{answered}; " + _about_credentials(job, "check the job's credentials")
    return f"{answered}; check the target, and the job's port and metrics_path"


def _about_credentials(job: Job, otherwise: str) -> str:
    withheld = guards.withheld_credential(job)
    return f"sampling sends no {withheld}, so {USE_REPORTS}" if withheld else otherwise


def _failure(job: Job, error: Exception) -> Result:
    """In our own words, since the library's may quote the URL, a header or the reply."""
    cause = error.__cause__ if isinstance(error, aiohttp.ClientConnectorError) else error
    outcome = Outcome.UNREACHABLE
    match cause:
        case _Refused():
            outcome, why = Outcome.REFUSED, str(cause)
        case NotExposition():
            outcome = Outcome.BAD_REPLY
            why = f"its reply is not metrics in a text format: {cause}; check port and metrics_path"
        case TimeoutError():
            why = f"it did not answer in time; {_CHECK_NETWORK}"
        case ssl.SSLCertVerificationError():
            why = f"its certificate is not trusted ({cause.verify_message}); check tls_config"
        case ssl.SSLError():
            why = "TLS failed; " + _about_credentials(job, "check the job's scheme and tls_config")
        case socket.gaierror():
            why = "its name does not resolve; check that the allocator has the collectors' DNS"
        case OSError(errno=int(number)):
            why = f"{os.strerror(number).lower()}; {_CHECK_NETWORK}"
        case _:
            why = f"the request failed ({type(cause or error).__name__}); "
            why += _about_credentials(job, "check the target, and the job's scheme and port")
    return Result(outcome, error=why)
