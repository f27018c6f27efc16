"""Lays out a bar per collector. Lengths are percentages of the chart's width."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from steelyard.daemon.pages.parts import ROWS
from steelyard.v1 import allocator_pb2 as pb

_COLOURS = 7  # as many as the stylesheet has


class Segment(NamedTuple):
    job: str  # empty for all the lighter jobs together
    load: int
    colour: str
    start: float
    length: float


@dataclass(frozen=True)
class Bar:
    collector: pb.Collector
    segments: list[Segment]
    fair_share: float
    by_count: float


@dataclass(frozen=True)
class Chart:
    bars: list[Bar]
    legend: dict[str, str]  # colours by job, heaviest first


def in_order(collectors: Sequence[pb.Collector]) -> list[pb.Collector]:
    """By name, with 2 before 10. If they fill several pages: the troubled first, then by load."""
    if len(collectors) > ROWS:
        return sorted(collectors, key=lambda c: (not _is_troubled(c), -c.load / c.capacity))
    return sorted(collectors, key=lambda c: re.sub("[0-9]+", lambda n: n[0].zfill(9), c.name))


def draw(collectors: Sequence[pb.Collector], fleet: Sequence[pb.Collector]) -> Chart:
    """Colours go by the whole fleet, so that a job has the same one on every page."""
    totals: Counter[str] = Counter()
    for collector in fleet:
        for part in collector.breakdown.heaviest_jobs:
            totals[part.job] += part.load
    colours = {job: f"c{n}" for n, (job, _) in enumerate(totals.most_common(_COLOURS))}
    ends = (max(c.load, c.breakdown.fair_share, c.breakdown.load_by_count) for c in collectors)
    scale = 100 / (max(ends, default=0) or 1)
    bars = [_bar(collector, colours, scale) for collector in collectors]
    used = {segment.colour for bar in bars for segment in bar.segments}
    legend = {job: colour for job, colour in (colours | {"": "other"}).items() if colour in used}
    return Chart(bars, legend)


def _is_troubled(collector: pb.Collector) -> bool:
    return collector.lost or collector.silent or bool(collector.fault)


def _bar(collector: pb.Collector, colours: dict[str, str], scale: float) -> Bar:
    breakdown = collector.breakdown
    parts = [(part.job, part.load) for part in breakdown.heaviest_jobs]
    # The same order in every bar, so that the eye can compare them.
    parts.sort(key=lambda part: colours.get(part[0], "other"))
    if rest := collector.load - sum(load for _, load in parts):
        parts.append(("", rest))
    segments, start = [], 0
    for job, load in parts:
        segments.append(Segment(job, load, colours.get(job, "other"), start * scale, load * scale))
        start += load
    return Bar(collector, segments, breakdown.fair_share * scale, breakdown.load_by_count * scale)
