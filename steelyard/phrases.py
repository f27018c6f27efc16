"""Text formatting that the pages and the command line share."""

import time
from collections.abc import Iterable, Sequence
from typing import Any

from steelyard import durations

TEXT_LENGTH = 160
UNREADY_JOBS = (
    "Until every source has been read once, collectors get 503 and keep their lists. After "
    "steelyard.discovery.deadline (30s by default), a job that has any targets is served without "
    "the sources that fail. One that has neither answered nor failed is still waited for."
)
BY_COUNT = "By count: the load under one of many ways to deal out targets in equal numbers"
_EXAMPLES = 3


def shortened(value: str, length: int = TEXT_LENGTH) -> str:
    if len(value) <= length:
        return value
    return f"{value[: length * 2 // 3]}…{value[1 - length // 3 :]}"


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def mebibytes(count: int) -> str:
    return f"{count / 2**20:,.0f} MiB"


def some(names: Sequence[str]) -> str:
    """`a, b, c and 7 more`."""
    rest = len(names) - _EXAMPLES
    listed = ", ".join(map(shortened, names[:_EXAMPLES]))
    return f"{listed} and {rest:,} more" if rest > 0 else listed


def span(seconds: float) -> str:
    """To the second under a minute, and more coarsely as it grows."""
    unit = 1 if seconds < 60 else 60 if seconds < 86_400 else 3600
    return durations.spell(max(seconds, 0) // unit * unit)


def ago(moment: float) -> str:
    return f"{span(time.time() - moment)} ago"


def time_of_day(moment: float) -> str:
    """`14:03:59 UTC`, with the date unless it is today."""
    then = time.gmtime(moment)
    date = "" if then[:3] == time.gmtime()[:3] else "%Y-%m-%d "
    return time.strftime(f"{date}%H:%M:%S UTC", then)


def label_set(names: Iterable[str], values: Iterable[str]) -> str:
    """`{job="node", instance="a:9100"}`."""
    pairs = (f'{name}="{value}"' for name, value in zip(names, values, strict=False))
    return f"{{{', '.join(pairs)}}}"


def enum_words(enum: Any, value: int) -> str:
    """A protobuf enum's value without its prefix. A later daemon may send one that is new."""
    if value not in enum.values():
        return f"unknown ({value})"
    name: str = enum.Name(value).removeprefix(enum.Name(0).removesuffix("UNSPECIFIED"))
    return name.replace("_", " ").lower()


def label_origin(read: str, discovered: str) -> str:
    """Where the value that a relabeling rule read came from."""
    if read == discovered:
        return "as discovered" if read else "since it is not set"
    if not discovered:
        return "set by the job or an earlier rule"
    return "changed by an earlier rule" if read else "removed by an earlier rule"
