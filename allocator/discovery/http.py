"""`http_sd_configs`: a URL that answers with a JSON list of target groups."""

import asyncio
import functools
import time
from collections.abc import AsyncGenerator, Iterator
from pathlib import Path
from urllib.parse import urlsplit

import aiohttp

from allocator.config.discovery import HttpSdConfig
from allocator.discovery.groups import MAX_BYTES, from_json
from allocator.discovery.shared_lists import SharedLists
from allocator.discovery.source import Update
from allocator.targets.relabel import Labels
from steelyard import __version__
from steelyard.daemon import credentials, http_errors
from steelyard.daemon.http_client import TlsConfig
from steelyard.daemon.redaction import without_password, without_query_secrets

_RETRY_SECONDS = 5.0


class _FetchError(ValueError):
    """Unlike a reply that cannot be decoded, this is tried again soon."""


class HttpSource:
    def __init__(self, config: HttpSdConfig, folder: Path, lists: SharedLists) -> None:
        """Relative file names start from `folder`, which is the config file's."""
        self._config = config
        self._folder, self._lists = folder, lists
        self._url = without_query_secrets(without_password(config.url))
        self._name = urlsplit(self._url)._replace(query="").geturl()  # a query may hold a token

    def part_of(self, labels: Labels) -> str | None:
        url = labels.get("__meta_url", "")  # which a Target Allocator serves unmasked
        return self._name if url in (self._url, self._config.url) else None

    async def updates(self) -> AsyncGenerator[Update, None]:
        # Jobs share a list only if they would ask for it alike, with the same credentials.
        shared = self._lists.get((self._config.model_dump_json(context="reveal"), self._folder))
        interval = self._config.refresh_interval
        pause = retry = min(interval, _RETRY_SECONDS)
        while True:
            found = await shared.read(self._fetch_labels, max_age=pause)
            pause = retry if isinstance(found, _FetchError) else interval
            due_at = shared.read_at + pause
            yield {self._name: found}
            await asyncio.sleep(due_at - time.monotonic())

    async def _fetch_labels(self) -> Iterator[Labels]:
        try:
            return from_json(await self._fetch(), {"__meta_url": self._url})
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise _FetchError(_describe(error)) from None

    async def _fetch(self) -> list[bytes]:
        """Each request reads the secrets and certificates again, so that they can rotate."""
        config = self._config
        tls = config.tls_config or TlsConfig()
        is_https = config.url.startswith("https")
        make_context = functools.partial(credentials.tls_context, tls, self._folder)
        headers = [
            ("Accept", "application/json"),
            ("User-Agent", f"Steelyard/{__version__}"),
            ("X-Prometheus-Refresh-Interval-Seconds", f"{config.refresh_interval:g}"),
            *credentials.headers(config, self._folder),
        ]
        async with (
            aiohttp.ClientSession(trust_env=bool(config.proxy_from_environment)) as session,
            session.get(
                config.url,
                headers=headers,
                ssl=await asyncio.to_thread(make_context) if is_https else True,
                server_hostname=tls.server_name if is_https else None,
                proxy=config.proxy_url,
                allow_redirects=config.follow_redirects,
                timeout=aiohttp.ClientTimeout(config.refresh_interval),
            ) as response,
        ):
            if response.status != 200:
                raise ValueError(f"HTTP status {response.status}")
            if response.content_type != "application/json":
                raise ValueError(f"Content-Type is {response.content_type}, not application/json")
            content, size = [], 0
            async for chunk in response.content.iter_any():
                content.append(chunk)
                size += len(chunk)
                if size > MAX_BYTES:
                    raise ValueError(f"the reply is larger than the limit of {MAX_BYTES >> 30} GiB")
            return content


def _describe(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return "no whole reply within refresh_interval"
    return http_errors.describe(error)
