"""Records of what came of the placement. None is stored: a new leader learns them again."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

import msgspec

from allocator.targets.target import Target

FAILURES_IN_A_ROW = 2  # one failed scrape is noise
REFUSING_SECONDS = 120.0  # longer than the minute between a collector's reports on itself


def report_timeout(scrape_interval: float) -> float:
    """How old the last successful scrape may be: one may be missed, and batching adds a delay."""
    return 2 * scrape_interval + 15


class Fault(StrEnum):
    """What a collector's reports show to be wrong with it. The values are metric labels."""

    SUSPECTED = "suspected"  # most of its scrapes fail, perhaps because the targets are down
    FAILS_SCRAPES = "fails_scrapes"  # of targets that work elsewhere
    REFUSES_DATA = "refuses_data"
    STOPPED_REPORTING = "stopped_reporting"


class Unscraped(StrEnum):
    """Why a target has had no recent successful scrape. The values are metric labels."""

    UNASSIGNED = "unassigned"
    NOT_POLLED = "not_polled"
    NOT_REPORTED = "not_reported"
    FAILING = "failing"
    REFUSED = "refused"
    JUST_MOVED = "just_moved"  # so its new owner is not to blame


class ScrapeLog(msgspec.Struct, gc=False):
    """What one collector has reported of one target. Times are by that collector's clock."""

    collector: str
    up_at: float = 0.0  # the latest success
    failed_at: float = 0.0  # the latest failure
    failures: int = 0  # since that success
    failing_since: float = 0.0
    is_ambiguous: bool = False  # the collector has another target with the same public labels
    # A size that counts only once its scrape is known to have succeeded.
    pending_samples: int | None = None
    samples_at: float = 0.0

    @property
    def latest(self) -> float:
        return max(self.up_at, self.failed_at)

    @property
    def is_failing(self) -> bool:
        return self.failures >= FAILURES_IN_A_ROW


class ScrapeHistory(msgspec.Struct, gc=False):
    """What all collectors have reported of one target."""

    logs: tuple[ScrapeLog, ...] = ()  # of those that scrape it now
    up_at: float = 0.0  # the latest success anywhere
    up_on: str = ""  # and where
    failed_on: set[str] | None = None  # who has been failing it since
    is_down: bool = False  # another collector fails it too, so moving it would not help

    # The largest size in the window that began at `window_start`, and in the one before.
    peak: int = 0
    previous_peak: int = 0
    window_start: float = 0.0
    samples_kept: int | None = None
    duration: float | None = None

    def log_of(self, collector: str) -> ScrapeLog | None:
        for log in self.logs:
            if log.collector == collector:
                return log
        return None


@dataclass(slots=True)
class CollectorReports:
    """What one collector has reported. Times are by the allocator's clock."""

    last_at: float
    scrapes_at: float = 0.0  # its last report that held a scrape
    matched: int = 0
    unmatched: int = 0
    untimely: int = 0
    unmatched_example: Mapping[str, str] = field(default_factory=dict)
    masked_example: Mapping[str, str] = field(default_factory=dict)  # without its secrets
    example_at: float = 0.0

    own_at: float = 0.0  # its last report on itself, by its own clock
    memory_bytes: int | None = None
    refused_points: Mapping[str, float] = field(default_factory=dict)
    refused_at: float = 0.0  # when one of those counters last rose
    # When each target that it failed was seen to work elsewhere, by id.
    failed_targets: dict[int, float] = field(default_factory=dict)


@dataclass(frozen=True)
class LargeTarget:
    target: Target
    samples: int
    needed_bytes: int  # by a collector that scrapes nothing else


@dataclass(frozen=True)
class MemoryOutlook:
    largest_limit: int
    bytes_per_sample: float
    is_learned: bool  # from the memory that collectors report
    outgrowing: int  # how many targets are near that limit, or past it
    largest: Sequence[LargeTarget]  # the first few of those


@dataclass(frozen=True)
class Health:
    """The fields are those of the API's Health message."""

    unscraped: Mapping[Unscraped, Mapping[str, int]]  # by cause, then job
    unscraped_owners: Mapping[Unscraped, Mapping[str, int]]  # by cause, then collector
    unscraped_by_collector: Mapping[str, int]
    known_by_polls: int
    too_new: int
    fresh_sizes: int
    shared_load_keys: int
    shared_key_example: tuple[str, ...]
    sampling_errors: int
    faults_are_widespread: bool
    memory: MemoryOutlook | None
    cross_zone_ratio: float | None  # None unless zones are on
