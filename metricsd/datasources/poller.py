"""Keeps one datasource's result up to date."""

import asyncio
import time
from collections.abc import Callable

import structlog

from metricsd.config.linked import Datasource
from metricsd.datasources.prometheus import QueryPool
from metricsd.datasources.replies import Result
from metricsd.datasources.selectors import SelectorCheck
from metricsd.datasources.transport import QueryError

_FIRST_RETRY_SECONDS = 1.0

log = structlog.get_logger()


class Poller:
    """Queries one datasource at its interval, and holds the latest result and error.

    It belongs to the event loop. A failed query keeps the last result, which `fresh_result`
    returns until it is `max_age` old.
    """

    def __init__(self, datasource: Datasource) -> None:
        self.datasource = datasource
        self.result: Result | None = None
        """The last successful result, even if it is stale."""
        self.received_at = 0.0
        self.error = ""
        self.successes = 0
        self.failures = 0
        self.query_seconds = 0.0
        self.selectors = SelectorCheck(datasource)
        self.tried = False
        """Whether the first query, and the check of its selectors, have an outcome."""

    @property
    def unmatched_selectors(self) -> int:
        return len(self.selectors.unmatched)

    @property
    def expires_at(self) -> float:
        return self.received_at + self.datasource.max_age

    def fresh_result(self, now: float) -> Result | None:
        return self.result if now < self.expires_at else None

    async def run(self, pool: QueryPool, on_outcome: Callable[[], None]) -> None:
        """Queries at each interval. After a failure it tries sooner, and backs off."""
        interval = self.datasource.spec.interval
        retry = _FIRST_RETRY_SECONDS
        async with asyncio.TaskGroup() as checks:
            while True:
                next_query = time.monotonic() + interval
                await self._query(pool)
                if self.result and not self.error and self.selectors.is_due(self.result):
                    # Later checks run on the side, so that a slow one cannot make a result stale.
                    check = checks.create_task(self.selectors.run(pool))
                    if not self.tried:
                        await check
                self.tried = True
                on_outcome()
                if self.error:
                    await asyncio.sleep(min(retry, interval))
                    retry = min(2 * retry, interval)
                else:
                    await asyncio.sleep(next_query - time.monotonic())
                    retry = _FIRST_RETRY_SECONDS

    async def _query(self, pool: QueryPool) -> None:
        started = time.monotonic()
        try:
            result = await pool.query(self.datasource)
        except QueryError as error:
            if str(error) != self.error:
                log.warning("query failed", datasource=self.datasource.name, error=str(error))
            self.error = str(error)
            self.failures += 1
        else:
            if self.error:
                log.info("query works again", datasource=self.datasource.name)
            self.result, self.received_at, self.error = result, time.monotonic(), ""
            self.successes += 1
        self.query_seconds = time.monotonic() - started
