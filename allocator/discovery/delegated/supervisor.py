"""Keeps one Prometheus running for as long as any job needs it, and reads its lists."""

import asyncio
import contextlib
import itertools
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import structlog

from allocator.config import prometheus_check
from allocator.config.delegated import Delegated
from allocator.discovery.delegated.child import Child, Counters
from allocator.discovery.delegated.pool import Pool, PoolTargets

log = structlog.get_logger()

_POLL_SECONDS = 1.0
_EAGER_POLL_SECONDS = 0.2
_PAUSE_PER_SECOND_OF_READING = 5  # Prometheus cannot tell which list has changed, so all are read
_FIRST_RESTART_SECONDS = 0.25
_LAST_RESTART_SECONDS = 30.0
_TRIALS_AT_ONCE = 2
_FIRST_TRIAL_SECONDS = 30.0
_LAST_TRIAL_SECONDS = 240.0


class Supervisor:
    """It belongs to the event loop. Only `run` starts processes, and none outlives it."""

    def __init__(self, program: str, folder: Path) -> None:
        """`folder` is the config file's."""
        self._program, self._folder = program, folder
        self._pools: dict[Delegated, Pool] = {}
        self._names = (f"steelyard-pool-{number}" for number in itertools.count())
        self._is_needed = asyncio.Event()
        self._trial_slots = asyncio.Semaphore(_TRIALS_AT_ONCE)

    @contextlib.contextmanager
    def subscribe(self, config: Delegated, wakeup: asyncio.Event) -> Iterator[Pool]:
        if config not in self._pools:
            self._pools[config] = Pool(next(self._names), config)
        pool = self._pools[config]
        pool.readers.add(wakeup)
        self._is_needed.set()
        try:
            yield pool
        finally:
            # The pool stays until the next poll, so that a job which is only changed can go on.
            pool.readers.remove(wakeup)

    async def run(self) -> None:
        delay = _FIRST_RESTART_SECONDS
        while True:
            await self._is_needed.wait()
            self._is_needed.clear()
            began = time.monotonic()
            try:
                await self._run_child()
                continue
            except OSError as error:
                cause = str(error)
            except Exception as error:  # other kinds of discovery, and placement, must go on
                log.exception("discovery broke")
                cause = f"{type(error).__name__}; see the log"
            for pool in self._pools.values():
                pool.start_over(cause)
            if time.monotonic() - began > _LAST_RESTART_SECONDS:
                delay = _FIRST_RESTART_SECONDS
            await asyncio.sleep(delay)
            delay = min(delay * 2, _LAST_RESTART_SECONDS)
            self._is_needed.set()

    async def _run_child(self) -> None:
        """Returns when there is nothing to discover."""
        if not (pools := await self._wanted()):
            return

        def note_error(name: str, cause: str) -> None:
            pools[name].trust.failed(cause, time.monotonic())

        def reload() -> None:
            child.load(_configs(pools))

        trials: dict[Pool, asyncio.Task[None]] = {}
        async with Child.running(self._program, _configs(pools), self._folder, note_error) as child:
            try:
                while wanted := await self._wanted():
                    if wanted != pools:
                        pools = wanted
                        reload()
                    pause = await self._read(child, pools)
                    self._update_trials(trials, pools, reload)
                    await child.pause(pause)
            finally:
                for trial in trials.values():
                    trial.cancel()
                await asyncio.gather(*trials.values(), return_exceptions=True)

    async def _wanted(self) -> dict[str, Pool]:
        """Checks new configs first, since an invalid one would keep all others from loading."""
        pools = [pool for pool in self._pools.values() if pool.readers]
        self._pools = {pool.config: pool for pool in pools}
        if new := [pool for pool in pools if pool.refusal is None]:
            configs = [pool.config for pool in new]
            refusals = await asyncio.to_thread(prometheus_check.refusals, self._program, configs)
            for pool in new:
                pool.refusal = refusals.get(pool.config, "")
                pool.publish()
        return {pool.name: pool for pool in pools if not pool.refusal}

    async def _read(self, child: Child, pools: dict[str, Pool]) -> float:
        """Returns how long to pause."""
        syncs, began = (await child.counters()).syncs, time.monotonic()
        for name, pool in pools.items():
            if syncs.get(name, 0) != pool.syncs:
                pool.syncs = syncs.get(name, 0)
                try:
                    pool.take(
                        await asyncio.to_thread(PoolTargets.of, name, await child.targets(name))
                    )
                except ValueError as error:
                    pool.trust.failed(str(error), time.monotonic())
            pool.publish()
        if not all(pool.believed or pool.problem for pool in pools.values()):
            return _EAGER_POLL_SECONDS
        return max(_POLL_SECONDS, (time.monotonic() - began) * _PAUSE_PER_SECOND_OF_READING)

    def _update_trials(
        self,
        trials: dict[Pool, asyncio.Task[None]],
        pools: dict[str, Pool],
        on_success: Callable[[], None],
    ) -> None:
        now = time.monotonic()
        due = [pool for pool in pools.values() if pool.syncs and pool.trust.needs_trial(now)]
        for pool, trial in list(trials.items()):
            if trial.done():
                del trials[pool]
                if not trial.cancelled():
                    trial.result()
            elif pool not in due and not trial.cancelling():
                trial.cancel()
        for pool in due:
            if pool not in trials:
                trials[pool] = asyncio.create_task(self._try(pool, on_success))

    async def _try(self, pool: Pool, on_success: Callable[[], None]) -> None:
        """Runs one config alone: Prometheus counts successes only for all of its pools together."""
        seconds, count = _FIRST_TRIAL_SECONDS, None
        try:
            while count is None:
                with contextlib.suppress(TimeoutError):
                    async with self._trial_slots, asyncio.timeout(seconds):
                        count = await _count_targets(self._program, pool, self._folder)
                seconds = min(seconds * 2, _LAST_TRIAL_SECONDS)
        except OSError as error:
            pool.trust.failed(str(error), time.monotonic())
        else:
            pool.trust.tried(count, time.monotonic())
            # The shared Prometheus does not retry a config that failed to start, so reload it.
            on_success()


def _configs(pools: dict[str, Pool]) -> dict[str, Delegated]:
    return {name: pool.config for name, pool in pools.items()}


async def _count_targets(program: str, pool: Pool, folder: Path) -> int:
    """Returns once discovery has succeeded. Raises OSError if it fails."""
    errors: list[str] = []

    async def wait_for(condition: Callable[[Counters], bool]) -> None:
        while not (errors or condition(await child.counters())):
            await child.pause(_EAGER_POLL_SECONDS)

    alone = {pool.name: pool.config}
    async with Child.running(program, alone, folder, lambda _, why: errors.append(why)) as child:
        await wait_for(lambda counters: counters.received > 0)
        sent = (await child.counters()).sent
        child.load(alone)  # makes it pass on the answer, in case it already has
        await wait_for(lambda counters: counters.sent > sent)
        count = (await child.counters()).discovered
    if errors:
        raise OSError(errors[0])
    return count
