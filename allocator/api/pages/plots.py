"""Lays out the timeline as small plots. Both coordinates run from 0 to 100, as SVG counts them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from steelyard.v1 import allocator_pb2 as pb

_COLUMNS = 200  # about one for every two pixels
_STEPS_BRIDGED = 3  # a busy allocator may miss a step or two, which is no gap

_Series = Sequence[tuple[float, int]]  # times and values


@dataclass(frozen=True)
class Plot:
    title: str
    highest: int | None  # None if there is no point
    line: str  # an SVG path
    area: str
    is_alarming: bool


@dataclass(frozen=True)
class Plots:
    start: float
    each: list[Plot]


def draw(timeline: pb.GetTimelineResponse) -> Plots | None:
    points, step = timeline.points, timeline.step.seconds
    if not points:
        return None
    start, end = points[0].time.seconds, points[-1].time.seconds + step

    def plot(title: str, series: _Series, *, is_bad: bool = False) -> Plot:
        highest = max((value for _, value in series), default=None)
        lines, areas = [], []
        for run in _runs(series, step * _STEPS_BRIDGED):
            corners = [
                (100 * (at - start) / (end - start), 100 - 100 * value / (highest or 1))
                for at, value in _thinned(run, (end - start) / _COLUMNS)
            ]
            right = 100 * (run[-1][0] + step - start) / (end - start)
            (left, top), *later = corners
            stairs = "".join(f"H{x:.1f}V{y:.1f}" for x, y in later) + f"H{right:.1f}"
            lines.append(f"M{left:.1f} {top:.1f}{stairs}")
            areas.append(f"{lines[-1]}V100H{left:.1f}Z")
        return Plot(title, highest, "".join(lines), "".join(areas), is_bad and bool(highest))

    surveyed = (p for p in points if p.HasField("unscraped_targets"))
    unscraped = [(p.time.seconds, p.unscraped_targets) for p in surveyed]
    plots = [
        plot("Unscraped targets", unscraped, is_bad=True),
        plot("Total load", [(p.time.seconds, p.load) for p in points]),
        plot("Load of the fullest collector", [(p.time.seconds, p.fullest_load) for p in points]),
    ]
    return Plots(start, plots)


def _runs(series: _Series, longest_gap: float) -> list[list[tuple[float, int]]]:
    runs: list[list[tuple[float, int]]] = []
    for point in series:
        if not runs or point[0] - runs[-1][-1][0] > longest_gap:
            runs.append([])
        runs[-1].append(point)
    return runs


def _thinned(run: _Series, seconds: float) -> _Series:
    """The highest value of each column, so that a spike stays."""
    columns = (list(each) for _, each in groupby(run, key=lambda point: point[0] // seconds))
    return [(column[0][0], max(value for _, value in column)) for column in columns]
