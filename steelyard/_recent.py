"""How much a Nova scheduler's hosts have lately been given, which their metrics do not show yet.

There are two kinds of evidence. A host's usage grows once its compute node has claimed an
instance, whichever scheduler chose it. A worker's own choice is known at once, but only to the
workers of one scheduler. Sizes and usage are in placements, and times are `time.monotonic()`.

This is loaded into Nova, so it imports only the standard library and keeps to Python 3.9. It takes
no lock: a race loses the choices made during it, which then still show as growth.
"""

from __future__ import annotations

import mmap
import struct
from collections.abc import Iterable, Iterator
from typing import NamedTuple

MOST_CHOICES = 4096

_COUNT = struct.Struct("Q")
_CHOICE = struct.Struct("qqddd")


class Choice(NamedTuple):
    """Names are given by their `hash()`, which forked workers agree on."""

    instance: int
    host: int
    made_at: float
    size: float
    usage: float
    """The host's, as Nova then knew it: without this instance."""


class Choices:
    """The latest choices, in memory that is shared with every process forked after this is made."""

    def __init__(self) -> None:
        self._ring = mmap.mmap(-1, _COUNT.size + MOST_CHOICES * _CHOICE.size)

    def add(self, choice: Choice) -> None:
        (count,) = _COUNT.unpack_from(self._ring)
        self._ring[self._slot(count)] = _CHOICE.pack(*choice)
        self._ring[: _COUNT.size] = _COUNT.pack(count + 1)

    def made_after(self, cutoff: float, besides: int) -> Iterator[Choice]:
        """Newest first. Only an instance's last choice counts, and none of instance `besides`."""
        (count,) = _COUNT.unpack_from(self._ring)
        seen = {besides}
        for number in reversed(range(max(count - MOST_CHOICES, 0), count)):
            choice = Choice(*_CHOICE.unpack(self._ring[self._slot(number)]))
            if choice.made_at <= cutoff:
                return
            if choice.instance not in seen:
                seen.add(choice.instance)
                yield choice

    @staticmethod
    def _slot(number: int) -> slice:
        start = _COUNT.size + number % MOST_CHOICES * _CHOICE.size
        return slice(start, start + _CHOICE.size)


class Growth:
    """Each host's usage as one worker has seen it, to tell how far it has risen in a window."""

    def __init__(self) -> None:
        self._usage: dict[int, float] = {}
        self._seen_at: dict[int, float] = {}
        # For a host that has grown: each lower usage and when it was last seen, lowest first.
        self._lows: dict[int, tuple[tuple[float, float], ...]] = {}

    def placements(
        self, usage: dict[int, float], choices: Iterable[Choice], now: float, window: float
    ) -> dict[int, float]:
        """Notes each host's `usage`, and returns what the host was given within the window.

        `choices` are those of the window, newest first. One that has also shown up in the usage
        counts once.
        """
        lowest = self._note(usage, now, now - window)
        expected = dict(usage)
        since: dict[int, float] = {}
        for _, host, _, size, before in choices:
            if host in usage:
                # The usage before a choice held neither it nor any later one, but may have held
                # instances that have left since.
                since[host] = since.get(host, 0.0) + size
                expected[host] = max(expected[host], min(before, usage[host]) + since[host])
                lowest[host] = min(lowest[host], before)
        return {host: expected[host] - low for host, low in lowest.items()}

    def _note(self, usage: dict[int, float], now: float, cutoff: float) -> dict[int, float]:
        """Returns each host's lowest usage since `cutoff`."""
        lowest = dict(usage)
        for host, used in usage.items():
            last = self._usage.get(host, used)
            if last == used and host not in self._lows:
                continue
            earlier = (*self._lows.get(host, ()), (last, self._seen_at.get(host, now)))
            if lows := tuple(low for low in earlier if low[0] < used and low[1] > cutoff):
                self._lows[host], lowest[host] = lows, lows[0][0]
            else:
                self._lows.pop(host, None)
        self._usage.update(usage)
        self._seen_at.update(dict.fromkeys(usage, now))
        return lowest
