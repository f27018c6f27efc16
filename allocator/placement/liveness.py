"""Notices collectors that have stopped polling."""

from collections.abc import Iterable

from allocator.placement.model import Poll

MISSED_POLLS = 3
POLL_MARGIN = 10.0  # seconds by which a poll may be late
DEFAULT_PERIOD = 30.0  # the OpenTelemetry collector's, which does not send its period


class Liveness:
    """Measures silence on a clock that runs only while some collector is polling.

    If none polls, the fault is probably in the allocator or the network, so none is overdue.
    """

    def __init__(self) -> None:
        self._clock = 0.0
        self._latest: Poll | None = None
        # By collector: the clock at its last poll, and how often it polls.
        self._heard: dict[str, tuple[float, float | None]] = {}

    def expect(self, names: Iterable[str]) -> None:
        self._heard = {name: self._heard.get(name, (self._clock, None)) for name in names}

    def restart(self) -> None:
        """Gives every collector the full time for its next poll."""
        self._heard = {name: (self._clock, period) for name, (_, period) in self._heard.items()}

    def forget(self, name: str) -> None:
        """The next `expect` gives it the full time for a first poll."""
        self._heard.pop(name, None)

    def hear(self, poll: Poll) -> None:
        if self._latest:
            self._clock += min(max(poll.at - self._latest.at, 0), poll.period)
        self._latest = poll
        if poll.collector in self._heard:
            self._heard[poll.collector] = self._clock, poll.period

    def period(self, name: str) -> float:
        """How often it polls."""
        _, period = self._heard.get(name, (self._clock, None))
        return period or DEFAULT_PERIOD

    def timeout(self, name: str, at_least: float) -> float:
        """How long it may go without polling. Until it has polled, another's period is assumed."""
        if self._latest is None:
            return at_least
        _, period = self._heard.get(name, (self._clock, None))
        return max(at_least, MISSED_POLLS * (period or self._latest.period))

    def due_at(self, name: str, at_least: float, now: float) -> float | None:
        """When it will be overdue. None unless another's polls keep the clock running."""
        latest = self._latest
        if not latest or name not in self._heard or now - latest.at > latest.period + POLL_MARGIN:
            return None
        heard_at, _ = self._heard[name]
        return latest.at + self.timeout(name, at_least) - (self._clock - heard_at)

    def is_overdue(self, name: str, at_least: float) -> bool:
        if self._latest is None:
            return False
        heard_at, _ = self._heard[name]
        return self._clock - heard_at > self.timeout(name, at_least)
