"""The last hours of load and of unscraped targets, in memory. It belongs to the event loop."""

from collections import deque
from typing import NamedTuple

from allocator.api.timestamps import timestamp
from allocator.placement.outcomes import Unscraped
from allocator.placement.summary import Summary
from steelyard.v1 import allocator_pb2 as pb

STEP_SECONDS = 10
KEPT_SECONDS = 6 * 3600


class _Point(NamedTuple):
    at: float
    load: int
    fullest_load: int
    unscraped: int | None


class Timeline:
    """Each step keeps its highest values, so that a short outage is not missed."""

    def __init__(self) -> None:
        self._points: deque[_Point] = deque()

    def note(self, summary: Summary, now: float) -> None:
        points, loads = self._points, [each.load for each in summary.collectors.values()]
        total = sum(loads) - sum(each.leaving_load for each in summary.collectors.values())
        point = _Point(now, total, max(loads, default=0), _unscraped(summary))
        if points and now - points[-1].at < STEP_SECONDS:
            point = _highest(points.pop(), point)
        points.append(point)
        while now - points[0].at >= KEPT_SECONDS:
            points.popleft()

    def message(self) -> pb.GetTimelineResponse:
        reply = pb.GetTimelineResponse()
        reply.step.FromSeconds(STEP_SECONDS)
        for at, load, fullest, unscraped in self._points:
            reply.points.add(
                time=timestamp(at), load=load, fullest_load=fullest, unscraped_targets=unscraped
            )
        return reply


def _highest(first: _Point, later: _Point) -> _Point:
    counts = [each.unscraped for each in (first, later) if each.unscraped is not None]
    loads = max(first.load, later.load), max(first.fullest_load, later.fullest_load)
    return _Point(first.at, *loads, max(counts, default=None))


def _unscraped(summary: Summary) -> int | None:
    if summary.health is None:
        return None
    # The count of unassigned targets in `health` may be some seconds old.
    owned = (jobs for why, jobs in summary.health.unscraped.items() if why != Unscraped.UNASSIGNED)
    return summary.unassigned + sum(sum(by_job.values()) for by_job in owned)
