"""One Prometheus process: its config file, its log, and what its API says of discovery."""

import asyncio
import contextlib
import re
import signal
import tempfile
from asyncio.subprocess import DEVNULL, PIPE, Process
from collections.abc import AsyncIterator, Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, cast

import aiohttp
import msgspec
import structlog

from allocator.config.delegated import Delegated, config_file
from allocator.discovery.groups import MAX_BYTES

log = structlog.get_logger()

_FLAGS = (
    "--agent",
    "--log.format=json",
    "--web.listen-address=127.0.0.1:0",
    "--scrape.discovery-reload-interval=250ms",
)
# Its input ends when the allocator does, even by SIGKILL, which would leave Prometheus running.
_WATCHDOG = 'read -r _; kill -9 "$0"; rm -rf "$1"'
_ANSWER_SECONDS = 60.0
_LONGEST_MESSAGE = 500
_MAY_BE_OVER = "the last error seen; Prometheus does not report a recovery"
_SYNCS = re.compile(rb'^prometheus_target_scrape_pool_sync_total{scrape_job="(.*)"} (\S+)', re.M)
_DISCOVERY = re.compile(rb'^prometheus_sd_(\w+){[^}]*name="scrape"} (\S+)', re.M)


class Counters(NamedTuple):
    syncs: dict[str, float]  # by pool; its list can change only when this does
    received: float  # answers from discovery, of all pools together
    sent: float  # how often they were passed on
    discovered: int  # the targets that were last passed on, if there is just one pool


class _Line(msgspec.Struct):
    level: str = ""
    msg: str = ""
    config: str = ""  # the pool
    address: str = ""
    err: Any = ""
    error: Any = ""


class Child:
    """Its methods raise OSError once the process has ended or stopped answering."""

    def __init__(
        self, folder: Path, session: aiohttp.ClientSession, on_error: Callable[[str, str], None]
    ) -> None:
        self._folder, self._session, self._on_error = folder, session, on_error
        self._pools: Mapping[str, Delegated] = {}
        self._address = ""
        self._is_ready = False
        self._process: Process
        self._reading: asyncio.Task[None]

    @classmethod
    @contextlib.asynccontextmanager
    async def running(
        cls,
        program: str,
        pools: Mapping[str, Delegated],
        cwd: Path,
        on_error: Callable[[str, str], None],
    ) -> AsyncIterator["Child"]:
        """`on_error` is given the pool and the cause of each failure of discovery."""
        async with contextlib.AsyncExitStack() as stack:
            # Only this user can read the folder, and secrets are nowhere else.
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="steelyard-"))
            session = aiohttp.ClientSession(
                timeout=aiohttp.ClientTimeout(_ANSWER_SECONDS),
                headers={"Accept-Encoding": "identity"},
            )
            child = cls(Path(folder), await stack.enter_async_context(session), on_error)
            child._write(pools)
            paths = f"--config.file={folder}/prometheus.yml", f"--storage.agent.path={folder}/wal"
            prometheus = _process(program, *_FLAGS, *paths, stdin=DEVNULL, stderr=PIPE, cwd=cwd)
            child._process = await stack.enter_async_context(prometheus)
            watchdog = "/bin/sh", "-c", _WATCHDOG, str(child._process.pid), folder
            await stack.enter_async_context(_process(*watchdog, stdin=PIPE, stderr=DEVNULL))
            child._reading = asyncio.create_task(child._read_log())
            stack.callback(child._reading.cancel)
            await child._wait_until_ready()
            yield child

    def load(self, pools: Mapping[str, Delegated]) -> None:
        """Pools that stay the same keep their targets. Those that could not start try again."""
        self._write(pools)
        with contextlib.suppress(ProcessLookupError):  # the next request says why it ended
            self._process.send_signal(signal.SIGHUP)

    async def counters(self) -> Counters:
        text = await self._get("/metrics")
        syncs = {pool.decode(): float(count) for pool, count in _SYNCS.findall(text)}
        found = {name: float(value) for name, value in _DISCOVERY.findall(text)}
        discovered = int(found.get(b"discovered_targets", 0))
        return Counters(
            syncs, found[b"received_updates_total"], found[b"updates_total"], discovered
        )

    async def targets(self, pool: str) -> bytes:
        """Raises ValueError if there are too many."""
        return await self._get(f"/api/v1/targets?state=dropped&scrapePool={pool}")

    async def pause(self, seconds: float) -> None:
        """Sleeps, unless the process ends."""
        await asyncio.wait([self._reading], timeout=seconds)
        if self._reading.done():
            raise OSError(f"Prometheus ended with status {self._process.returncode}")

    async def _get(self, path: str) -> bytes:
        try:
            async with self._session.get(f"http://{self._address}{path}") as response:
                response.raise_for_status()
                body = bytearray()
                async for chunk in response.content.iter_any():
                    body += chunk
                    if len(body) > MAX_BYTES:
                        raise ValueError(f"the list is over the limit of {MAX_BYTES >> 30} GiB")
                return bytes(body)
        except (aiohttp.ClientError, TimeoutError):
            await self.pause(1)
            raise OSError("Prometheus stopped answering") from None

    def _write(self, pools: Mapping[str, Delegated]) -> None:
        (draft := self._folder / "draft").write_text(config_file(pools))
        draft.replace(self._folder / "prometheus.yml")
        self._pools = dict(pools)

    async def _wait_until_ready(self) -> None:
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                while not (self._is_ready and self._address):
                    await self.pause(0.05)
        except TimeoutError:
            raise OSError(f"Prometheus did not start within {_ANSWER_SECONDS:g} s") from None

    async def _read_log(self) -> None:
        """Returns when the process has ended."""
        stream = cast(asyncio.StreamReader, self._process.stderr)
        while not stream.at_eof():
            with contextlib.suppress(ValueError):  # the line is too long, or is not JSON
                self._note(msgspec.json.decode(await stream.readline(), type=_Line))
        await self._process.wait()

    def _note(self, line: _Line) -> None:
        if line.msg == "Listening on":
            self._address = line.address
        elif line.msg.startswith("Server is ready"):
            self._is_ready = True
        elif line.level == "ERROR":
            cause = f"{line.msg}: {line.err or line.error}".removesuffix(": ")
            if line.config in self._pools:
                cause = self._pools[line.config].redacted(cause)
                self._on_error(line.config, f"{cause[:_LONGEST_MESSAGE]} ({_MAY_BE_OVER})")
            elif not line.config:
                for each in self._pools.values():
                    cause = each.redacted(cause)
                log.error("Prometheus reports an error", error=cause[:_LONGEST_MESSAGE])


@contextlib.asynccontextmanager
async def _process(*command: str, **options: Any) -> AsyncIterator[Process]:
    # In its own session, so that Ctrl-C reaches only the allocator.
    process = await asyncio.create_subprocess_exec(
        *command, stdout=DEVNULL, start_new_session=True, limit=1 << 20, **options
    )
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()  # it has nothing to save
        await process.wait()
