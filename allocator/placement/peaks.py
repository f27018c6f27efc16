"""Sizes a target that swells and shrinks again and again by its peak, so that it can settle.

A target that shrinks once is believed at once. Only one that comes back up has its peak held.
"""

from dataclasses import dataclass

from allocator.placement.model import Assignment

LONGEST_CYCLE = 25 * 3600.0  # a day, with room for a late start


@dataclass(slots=True)
class _Swing:
    peak: int
    peak_at: float  # when it last fell from that peak, or rose towards it
    reading: int
    is_low: bool = True
    hold: float = 0.0  # how long a peak counts for: twice the longest gap between two


class PeakTracker:
    def __init__(self) -> None:
        self._swings: dict[Assignment, _Swing] = {}  # of the targets that have fallen by half

    def size(self, assignment: Assignment, reading: int, now: float) -> int:
        """Takes a measurement, and returns the size to place the target by."""
        swing, highest = self._swings.get(assignment), assignment.highest
        if swing and swing.is_low:
            if 2 * reading > swing.peak:
                swing.hold = min(max(swing.hold, 2 * (now - swing.peak_at)), LONGEST_CYCLE)
                swing.is_low, swing.peak_at, assignment.highest = False, now, reading
        elif 2 * reading <= highest:
            hold = swing.hold if swing else 0.0
            swing = self._swings[assignment] = _Swing(highest, now, reading, hold=hold)
        elif reading > highest:
            assignment.highest = reading
        if swing is None:
            return reading
        swing.reading = reading
        return max(reading, swing.peak) if now - swing.peak_at < swing.hold else reading

    def expire(self, now: float) -> list[tuple[Assignment, int]]:
        """The targets whose peak no longer counts, each with its last measurement."""
        ended = []
        for assignment, swing in list(self._swings.items()):
            age = now - swing.peak_at
            if swing.hold and age >= swing.hold:
                ended.append((assignment, swing.reading))
                swing.hold = 0.0
            if age >= LONGEST_CYCLE:
                self.forget(assignment)
        return ended

    def forget(self, assignment: Assignment) -> None:
        self._swings.pop(assignment, None)
        assignment.highest = 0
