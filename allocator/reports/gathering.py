"""What both protocols share: which series are kept, and how their values are put together."""

from allocator.config.settings import MAX_WEIGHT
from allocator.placement.events import CollectorReport, ScrapeReport
from allocator.reports.limits import MAX_LABELS, MAX_LABELS_EACH, MAX_POINTS
from allocator.reports.refusals import too_large

SCRAPE_SERIES = frozenset(
    (
        "up",
        "scrape_samples_scraped",
        "scrape_samples_post_metric_relabeling",
        "scrape_duration_seconds",
    )
)
_MAX_REFUSAL_SERIES = 100
_LONGEST_SERIES_NAME = 300


def is_usable(value: float, at: float) -> bool:
    """A stale marker is a NaN, which fails every comparison."""
    return 0 <= value <= MAX_WEIGHT and at > 0


def set_value(scrape: ScrapeReport, series: str, value: float) -> None:
    """`series` is one of SCRAPE_SERIES."""
    if series == "up":
        scrape.up = value == 1
    elif series == "scrape_samples_scraped":
        scrape.samples = int(value)
    elif series == "scrape_duration_seconds":
        scrape.duration = float(value)
    else:
        scrape.samples_kept = int(value)


class Gathered:
    """What has been found in one request so far."""

    def __init__(self) -> None:
        self.own: CollectorReport | None = None
        self._scrapes: dict[tuple[object, ...], ScrapeReport] = {}
        self._own_times: dict[str | None, float] = {}  # by refusal series; None for the memory
        self._points = self._labels = 0

    @property
    def scrapes(self) -> list[ScrapeReport]:
        return list(self._scrapes.values())

    def count(self, points: int) -> None:
        """Raises Refusal. What is empty counts as one point, since it takes time too."""
        self._points += points or 1
        if self._points > MAX_POINTS:
            raise too_large(f"the request has more than {MAX_POINTS:,} points")

    def count_labels(self, labels: int) -> None:
        """Call it before reading one list of them. Raises Refusal."""
        self._labels += labels
        if labels > MAX_LABELS_EACH or self._labels > MAX_LABELS:
            limits = f"{MAX_LABELS_EACH:,} labels in one place, or {MAX_LABELS:,} in all"
            raise too_large(f"the request has more than {limits}")

    def scrape(self, labels: dict[str, str], at: float) -> ScrapeReport:
        """The one report for this time and these labels. A sender keeps them in one order."""
        if "" in labels.values():  # to Prometheus, an empty label is no label
            labels = {name: value for name, value in labels.items() if value}
        return self._scrapes.setdefault((at, *labels, *labels.values()), ScrapeReport(labels, at))

    def add_memory(self, at: float, value: float) -> None:
        if own := self._own_if_newest(None, at):
            own.memory_bytes = int(value)

    def add_refused(self, labels: dict[str, str], at: float, value: float) -> None:
        series = ",".join(map("=".join, sorted(labels.items())))[:_LONGEST_SERIES_NAME]
        known = self.own.refused_points if self.own else {}
        has_room = series in known or len(known) < _MAX_REFUSAL_SERIES
        if has_room and (own := self._own_if_newest(series, at)):
            own.refused_points[series] = float(value)

    def _own_if_newest(self, series: str | None, at: float) -> CollectorReport | None:
        if at < self._own_times.get(series, 0):
            return None
        self._own_times[series] = at
        self.own = self.own or CollectorReport(at)
        self.own.at = max(self.own.at, at)
        return self.own
