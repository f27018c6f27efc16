"""Keeps the leader's advice to an autoscaler up to date."""

import asyncio
from collections.abc import Callable

import structlog

from allocator.config.settings import Sizing
from allocator.placement import sizing
from allocator.placement.allocation import Allocation
from allocator.state.writer import Writer
from steelyard.daemon import clock

_TARGETS_PER_SECOND = 10_000  # it takes a pass over them, so a large fleet is sized less often

log = structlog.get_logger()


class SizingLoop:
    def __init__(
        self, writer: Writer, placing: asyncio.Event, is_discovery_failing: Callable[[], bool]
    ) -> None:
        self.attempted = asyncio.Event()
        self.attempted.set()  # the first placement does not wait for it
        self.advice: sizing.Advice | None = None
        self._writer, self._placing = writer, placing
        self._is_discovery_failing = is_discovery_failing

    @property
    def problems(self) -> list[str]:
        if self.advice is None:
            return []
        needed = sum(need.least for need in self.advice.needs.by_pool.values())
        if needed <= (most := self.advice.settings.max):
            return []
        return [f"sizing: the load needs {needed:,} collectors, and sizing.max is {most:,}"]

    async def run(self) -> None:
        await self._placing.wait()
        sizer = sizing.Sizer()
        while True:
            needs, settings, targets = await self._writer.read(_measure)
            if needs and self._is_discovery_failing():
                needs = needs._replace(doubt="a discovery source is failing")
            if needs:
                last, self.advice = self.advice, sizer.advise(needs, settings, clock.now())
                if not last or last.desired != self.advice.desired:
                    log.info("desired collectors", count=self.advice.desired)
            await asyncio.sleep(max(1, targets / _TARGETS_PER_SECOND))


def _measure(allocation: Allocation, _now: float) -> tuple[sizing.Needs | None, Sizing, int]:
    """Until the collectors are listed, nothing says how many to hold the count at."""
    settings = allocation.config.steelyard.sizing
    is_ready = settings.target_load and allocation.fleet_is_known
    return (
        sizing.needs(allocation) if is_ready else None,
        settings,
        len(allocation.table.assignments),
    )
