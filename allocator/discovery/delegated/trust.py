"""Decides when Prometheus's list for one config can be believed, and when it is failing."""

import math

# These list service by service, or path by path. The other kinds list everything or nothing.
_PIECEMEAL = "consul", "nerve", "serverset"
_SETTLE_SECONDS = 2.0
_DOUBT_SECONDS = 30.0
_SILENT_SECONDS = 30.0
_LIST_DELAY_SECONDS = 10.0  # the most by which a list may follow the replies that it was made of
_RETRY_MARGIN_SECONDS = 20.0  # Consul's discovery pauses for 15 s after an error


class Trust:
    """Once a list is believed, so are the later ones: Prometheus keeps targets on a failure."""

    def __init__(self, kind: str, refresh_interval: float, now: float) -> None:
        self._is_piecemeal = kind in _PIECEMEAL
        self._retry_seconds = refresh_interval + _RETRY_MARGIN_SECONDS
        # Silence this long suggests that a failure is over, which a trial then settles.
        self._quiet_seconds = _RETRY_MARGIN_SECONDS if kind == "consul" else self._retry_seconds
        self._believed_count = 0
        self.start_over(now)

    def start_over(self, now: float, cause: str = "") -> None:
        """A new Prometheus knows nothing yet."""
        self._is_believed = False
        self._error, self._failed_at, self._tried_at = cause, -math.inf, -math.inf
        self._count, self._started_at = 0, now
        self._answered_at = self._changed_at = math.inf

    def failed(self, cause: str, now: float) -> None:
        self._error, self._failed_at = cause, now

    def listed(self, count: int, now: float) -> None:
        """Its list has changed."""
        self._count, self._changed_at = count, now
        if count:
            self._answered_at = min(self._answered_at, now)
        if self._is_believed:
            self._believed_count = count
            self._error = self._error if self._is_piecemeal else ""

    def needs_trial(self, now: float) -> bool:
        """Whether it has neither answered nor failed, so that there may really be no targets."""
        is_due = now >= max(
            self._failed_at + self._quiet_seconds, self._tried_at + self._retry_seconds
        )
        return (
            self._answered_at == math.inf and is_due and now >= self._started_at + _SETTLE_SECONDS
        )

    def tried(self, count: int, now: float) -> None:
        """The same config has succeeded in a Prometheus of its own."""
        self._tried_at = now
        if not count:
            self._answered_at = min(self._answered_at, now)

    def believes(self, now: float) -> bool:
        """Once the list has settled, this also notes its size, and clears an outdated error."""
        if not self._is_believed and now >= self._settles_at():
            self._is_believed, self._believed_count = True, self._count
            self._error = self._error if self._failed_in_part() else ""
        return self._is_believed

    def problem(self, now: float) -> str:
        if self._is_believed:
            # Prometheus logs each failure, but no success.
            return self._error if now < self._failed_at + self._retry_seconds else ""
        is_silent = self._answered_at == math.inf and now >= self._started_at + _SILENT_SECONDS
        return self._error or (f"no answer within {_SILENT_SECONDS:g} s" if is_silent else "")

    def _settles_at(self) -> float:
        if not self._is_piecemeal:
            return self._answered_at
        latest = self._answered_at + _DOUBT_SECONDS
        if self._failed_in_part() or self._count < self._believed_count:
            return latest
        return min(max(self._changed_at + _SETTLE_SECONDS, self._answered_at), latest)

    def _failed_in_part(self) -> bool:
        return self._is_piecemeal and self._failed_at > self._answered_at - _LIST_DELAY_SECONDS
