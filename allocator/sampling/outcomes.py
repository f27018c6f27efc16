"""What a fetch found, and what of that is reported."""

from enum import StrEnum
from typing import NamedTuple


class Outcome(StrEnum):
    """The values are metric labels."""

    COUNTED = "counted"
    PARTIAL = "partial"  # it passed the limit on bytes or time, after some samples
    REFUSED = "refused"  # by a guard, with no connection
    UNREACHABLE = "unreachable"
    BAD_REPLY = "bad_reply"


class Result(NamedTuple):
    outcome: Outcome
    samples: int = 0
    error: str = ""


def size_to_report(result: Result, assumed: int) -> int | None:
    """None if the target should keep the size that is `assumed` for it, and get the error."""
    if result.outcome is Outcome.COUNTED:
        return max(result.samples, 1)  # 0 would mean that it has not been measured
    # A partial count shows that a target is large, but never that it is small.
    return result.samples if result.samples >= max(assumed, 1) else None
