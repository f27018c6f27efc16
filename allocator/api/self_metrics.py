"""What /metrics says about the allocator. Nothing here has a series per target."""

from collections.abc import Iterator, Mapping

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from allocator.api.http_api import CollectorApi
from allocator.api.namespace_counts import NamespaceCounts
from allocator.engine import Engine
from allocator.placement.model import PLANNED_MOVES, LossCause, Reason, WeightSource
from allocator.placement.outcomes import Unscraped

_STATES = ("active", "draining", "lost", "quarantine", "probation", "filtered_out")


class SelfMetrics(Collector):
    def __init__(
        self, engine: Engine, api: CollectorApi, counts: NamespaceCounts | None = None
    ) -> None:
        self._engine, self._api, self._counts = engine, api, counts

    def collect(self) -> Iterator[Metric]:
        yield from self._placement()
        yield from self._health()
        yield from self._sizing()
        yield from self._reports()
        yield from self._inputs()
        yield from self._as_the_target_allocator()

    def _placement(self) -> Iterator[Metric]:
        summary = self._engine.writer.published.latest.summary
        fleet = summary.collectors
        states = [collector.state for collector in fleet.values()]
        loads = {name: collector.load for name, collector in fleet.items()}
        counts = {name: collector.targets for name, collector in fleet.items()}
        sources = {source.value: summary.targets.get(source, 0) for source in WeightSource}

        yield _gauges("collector_load", "The sum of its targets' weights.", "collector", loads)
        yield _gauges("collector_targets", "Targets that it owns.", "collector", counts)
        yield _gauges("collectors", "By state.", "state", {s: states.count(s) for s in _STATES})
        yield _gauges(
            "targets", "Kept targets, by their weight's source.", "weight_source", sources
        )
        yield _gauge("imbalance_ratio", "The highest load over the mean.", summary.imbalance)
        yield _gauge("unassigned_targets", "Targets with no owner.", summary.unassigned)
        yield _gauge("moving_targets", "Targets in a handoff.", summary.moving)
        yield _gauge("oversize_targets", "Targets above max_load.", summary.oversize)
        yield _gauge("suspect_targets", "Targets that may crash collectors.", summary.suspects)
        yield _gauge("invalid_annotations", "Not from 1 to 100.", summary.invalid_annotations)
        if (advised := summary.advised_collectors) is not None:
            yield _gauge("advised_collectors", "Collectors needed under max_load.", advised)

        moves = CounterMetricFamily(_name("moves"), "Changes of owner.", labels=["reason"])
        for reason in dict.fromkeys((*PLANNED_MOVES, Reason.OWNER_LOST, *summary.moves)):
            moves.add_metric([reason.value], summary.moves.get(reason, 0))
        yield moves

        losses = CounterMetricFamily(
            _name("collector_losses"), "Times that one stopped scraping.", labels=["cause"]
        )
        for cause in LossCause:
            losses.add_metric([cause], self._engine.writer.published.latest.losses.get(cause, 0))
        yield losses

    def _health(self) -> Iterator[Metric]:
        """Only the leader knows these."""
        summary = self._engine.writer.published.latest.summary
        if not (health := summary.health):
            return
        unscraped = {c.value: sum(health.unscraped.get(c, {}).values()) for c in Unscraped}
        fresh = min(health.fresh_sizes / (sum(summary.targets.values()) or 1), 1)
        stale = max(summary.targets.get(WeightSource.MEASURED, 0) - health.fresh_sizes, 0)
        yield _gauges("unscraped_targets", "With no recent successful scrape.", "cause", unscraped)
        yield _gauge("polled_only_targets", "Judged without reports.", health.known_by_polls)
        yield _gauge("measured_ratio", "The share of targets with a fresh measured size.", fresh)
        yield _gauge("stale_size_targets", "Measured once, but not lately.", stale)
        yield _gauge("shared_load_key_targets", "With another's key.", health.shared_load_keys)
        yield _gauge("sampling_error_targets", "That sampling cannot size.", health.sampling_errors)
        if (crossing := health.cross_zone_ratio) is not None:
            yield _gauge("cross_zone_load_ratio", "The share of load that crosses zones.", crossing)
        outgrowing = health.memory.outgrowing if health.memory else 0
        yield _gauge("outgrowing_targets", "Near the largest memory limit.", outgrowing)

    def _sizing(self) -> Iterator[Metric]:
        if self._engine.sizing and (advice := self._engine.sizing.advice):
            yield _gauge("desired_collectors", "How many an autoscaler should run.", advice.desired)
            needed = sum(need.least for need in advice.needs.by_pool.values())
            yield _gauge("needed_collectors", "What the load needs, whatever min and max.", needed)
            by_pool = advice.desired_by_pool
            yield _gauges("pool_desired_collectors", "The same, for each pool.", "pool", by_pool)
            needs = advice.needs.by_pool
            missing = {pool: max(need.least - need.present, 0) for pool, need in needs.items()}
            yield _gauges("pool_missing_collectors", "Needed, but not there.", "pool", missing)

    def _reports(self) -> Iterator[Metric]:
        fleet = self._engine.writer.published.latest.summary.collectors
        faults = GaugeMetricFamily(
            _name("collector_fault"), "1 while its reports show one.", labels=["collector", "fault"]
        )
        scrapes = CounterMetricFamily(
            _name("reported_scrapes"), "By what came of each.", labels=["collector", "result"]
        )
        memory = {}
        for name, collector in fleet.items():
            if collector.fault:
                faults.add_metric([name, collector.fault.value], 1)
            if reports := collector.reports:
                for result in "matched", "unmatched", "untimely":
                    scrapes.add_metric([name, result], getattr(reports, result))
                if reports.memory_bytes is not None:
                    memory[name] = reports.memory_bytes
        yield faults
        yield scrapes
        yield _gauges("collector_memory_bytes", "As it reports it.", "collector", memory)

    def _inputs(self) -> Iterator[Metric]:
        engine = self._engine
        known = engine.writer.published.latest.known_jobs
        failing = {name: len(job.problems) for name, job in engine.jobs.items()}
        ready = {name: name in known for name in engine.jobs}
        connected = {watcher.pipeline: watcher.connected for watcher in engine.watchers}
        yield _gauges("failing_sources", "Files or URLs that fail now.", "job_name", failing)
        yield _gauges("job_ready", "0 while its polls are answered 503.", "job_name", ready)
        yield _gauges("metricsd_connected", "1 while the stream is open.", "pipeline", connected)
        yield _gauge(
            "state_last_write_successful",
            "0 while writes fail.",
            not engine.writer.store_error,
        )
        yield _gauge("leader", "1 on the replica that places.", not engine.why_not_placing())
        yield _gauge(
            "in_sync", "0 while it may be behind.", not engine.writer.leadership.why_behind()
        )
        can_agree = engine.writer.published.latest.config.replicas_can_agree
        yield _gauge("replicas_can_agree", "1 if replicas need no election.", can_agree)
        faults = engine.input_problem_counts()
        yield _gauges("input_problems", "Faults in reading it.", "input", faults)
        yield from engine.sampling_fetches.collect()
        if engine.generated:
            yield _gauge("skipped_monitors", "Invalid resources.", engine.generated.skipped)
        yield CounterMetricFamily(
            _name("unlisted_collector_polls"),
            "Polls with a collector_id that is not a known collector's.",
            self._api.unlisted_polls,
        )

    def _as_the_target_allocator(self) -> Iterator[Metric]:
        """Its gauges under its names, so that existing alerts go on working."""
        latest, jobs = self._engine.writer.published.latest, self._engine.jobs
        fleet, strategy = latest.summary.collectors, latest.config.allocation_strategy.value
        usable = sum(collector.state not in ("lost", "draining") for collector in fleet.values())
        families: dict[str, tuple[list[str], dict[tuple[str, ...], int]]] = {
            "targets": (["job_name"], {(n,): job.target_set.discovered for n, job in jobs.items()}),
            "targets_remaining": ([], {(): sum(job.target_set.kept for job in jobs.values())}),
            "targets_per_collector": (
                ["collector_name", "strategy"],
                {(name, strategy): collector.targets for name, collector in fleet.items()},
            ),
            "targets_unassigned": ([], {(): latest.summary.unassigned}),
            "collectors_discovered": ([], {(): len(fleet)}),
            "collectors_allocatable": (["strategy"], {(strategy,): usable}),
        }
        if self._counts:
            families["targets_remaining"] = ["job_name", "k8s_namespace_name"], self._counts.latest
        for name, (labels, values) in families.items():
            family = GaugeMetricFamily(
                f"opentelemetry_allocator_{name}", "As in the Target Allocator.", labels=labels
            )
            for label_values, value in values.items():
                family.add_metric(label_values, value)
            yield family


def _name(name: str) -> str:
    return f"steelyard_allocator_{name}"


def _gauge(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(_name(name), meaning, value)


def _gauges(name: str, meaning: str, label: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(_name(name), meaning, labels=[label])
    for label_value, value in values.items():
        family.add_metric([label_value], value)
    return family
