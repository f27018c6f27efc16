"""A point in time, as a person types it and as it is printed."""

import contextlib
import re
from datetime import UTC, datetime

from steelyard import durations

FORMS = "2026-01-31T14:05:00Z, Unix seconds, or a time ago such as 2h"


def parse(text: str, now: float) -> float:
    """Returns Unix seconds. A time with no zone is in UTC, as times are printed."""
    text = text.strip()
    # Nine digits or more, so that a forgotten unit is an error and not a day in 1970.
    if re.fullmatch(r"[0-9]{9,10}(\.[0-9]{1,9})?", text):
        return float(text)
    with contextlib.suppress(ValueError):
        return max(now - durations.parse(text.removeprefix("-").removesuffix(" ago")), 0.0)
    with contextlib.suppress(ValueError):
        moment = datetime.fromisoformat(text.removesuffix(" UTC"))
        if 1970 < moment.year < 9999:
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    raise ValueError(f"{text[:50]!r} is not a time; write {FORMS}")


def spell(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S} UTC"
