"""metricsd's own metrics. They are computed at each scrape, so removed resources leave none."""

from collections.abc import Iterator, Mapping
from typing import Any, get_args

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from metricsd.api import status
from metricsd.api.peers import Peers
from metricsd.config.linked import Config
from metricsd.engine import Engine
from metricsd.records.recorder import DropCause, Recorder
from steelyard.attributes import Cause
from steelyard.v1 import metricsd_pb2 as pb

# For each family: its name, the attribute that holds its value, and its help.
_DATASOURCE = [
    ("datasource_series", "series", "Series in the last result."),
]
_POLLER = [
    ("datasource_query_duration_seconds", "query_seconds", "Time that the last query took."),
    ("datasource_query_successes_total", "successes", "Queries that gave a result."),
    ("datasource_query_failures_total", "failures", "Queries that gave none."),
    ("datasource_unmatched_selectors", "unmatched_selectors", "Selectors that match no series."),
]
_KNOWLEDGE = [
    ("knowledge_entries", "entries", "Names in the table."),
    ("knowledge_ambiguous_names", "ambiguous", "Names left out for mapping to several others."),
]
_PIPELINE = [
    ("pipeline_subjects", "subjects", "Subjects that some step has a fresh value for."),
    ("pipeline_excluded_subjects", "excluded", "Those subjects that a filter excludes."),
    ("pipeline_excludes_all", "excludes_all", "1 while its filters leave no known subject."),
    ("pipeline_refused_in_a_row", "refused_in_a_row", "Latest requests with no host, from 3 up."),
    ("pipeline_reservations", "reservations", "Reservations in force."),
    ("pipeline_watchers", "watchers", "Open decision streams."),
    ("pipeline_outdated_watchers", "outdated_watchers", "Streams that ignore request steps."),
]
_USAGE = [
    ("pipeline_rankings_total", "rankings", "Requests ranked, here or by Nova's plugin."),
    ("pipeline_all_rejected_total", "all_rejected", "Requests in which no candidate passed."),
    ("pipeline_skipped_filters_total", "skipped_filters", "Soft filters skipped in calls."),
    ("pipeline_unknown_candidates_total", "unknown_candidates", "Candidates that no step knew."),
]
_STEP = [
    ("step_stale", "stale", "1 while the step has no recent data."),
    ("step_subjects", "subjects", "Subjects that the step has a fresh value for."),
    ("step_unmapped_series", "unmapped", "Series that map to no subject."),
    ("step_non_finite_series", "non_finite", "Series whose value is NaN or infinite."),
    ("step_out_of_range_subjects", "out_of_range", "Subjects whose value was clamped."),
]
_FILTER = [
    ("step_excluded_subjects", "excluded", "Subjects that the filter's rule excludes."),
    ("step_suspended", "suspended", "1 while the filter is past its maxExcluded."),
]
_SHADOW = [
    ("step_shadow_requests_total", "requests", "Requests that the shadow step was tried on."),
    ("step_shadow_changed_winner_total", "changed_winner", "Those with another host first."),
    ("step_shadow_left_no_host_total", "left_no_host", "Those that it would have left no host."),
]


class SelfMetrics(Collector):
    def __init__(self, engine: Engine, peers: Peers) -> None:
        self._engine, self._peers = engine, peers

    def collect(self) -> Iterator[Metric]:
        report = status.describe(self._engine)
        pollers = {(name,): poller for name, poller in self._engine.pollers.items()}
        usage = {(name,): state.usage for name, state in self._engine.pipeline_states.items()}
        steps = {
            (pipeline.name, kind, step.id): step
            for pipeline in report.pipelines
            for kind, group in (("filter", pipeline.filters), ("weigher", pipeline.weighers))
            for step in group
        }
        yield from _freshness(report)
        yield _in_use(self._engine.config)
        yield from _families(
            _DATASOURCE, ["datasource"], {(d.name,): d for d in report.datasources}
        )
        yield from _families(_POLLER, ["datasource"], pollers)
        yield from _families(_KNOWLEDGE, ["knowledge"], {(k.name,): k for k in report.knowledges})
        yield from _families(_PIPELINE, ["pipeline"], {(p.name,): p for p in report.pipelines})
        yield from _families(_USAGE, ["pipeline"], usage)
        yield _peers_connected(self._peers)
        yield _skipped_steps(self._engine)
        filters = {key: step for key, step in steps.items() if key[1] == "filter"}
        shadows = {key: step.shadow for key, step in steps.items() if step.HasField("shadow")}
        for table, rows in (_STEP, steps), (_FILTER, filters), (_SHADOW, shadows):
            yield from _families(table, ["pipeline", "kind", "step"], rows)
        yield from _configuration(report)
        yield from _records(self._engine.recorder)


def _configuration(report: pb.GetStatusResponse) -> Iterator[Metric]:
    info = _family("config_info", "1, with the hash of the rules in force.", ["hash"])
    info.add_metric([report.config_hash], 1)
    yield info
    help = "Errors in resources of the cluster, which are left out or kept in an older form."
    yield _single("config_resource_errors", help, len(report.resource_errors))
    help = "Faults in following the cluster's resources, or in writing their status."
    yield _single("config_cluster_problems", help, len(report.cluster_problems))


def _records(recorder: Recorder) -> Iterator[Metric]:
    yield _single("decision_records_total", "Records of decisions taken.", recorder.recorded)
    help = "1 while decisions.db cannot be written, or a damaged copy lies beside it."
    yield _single("decision_store_failing", help, bool(recorder.store_problems))
    dropped = _family("decision_records_dropped_total", "Records that were lost.", ["cause"])
    for cause in get_args(DropCause):
        dropped.add_metric([cause], recorder.dropped[cause])
    yield dropped


def _freshness(report: pb.GetStatusResponse) -> Iterator[Metric]:
    age = _family("datasource_age_seconds", "Time since the last result.", ["datasource"])
    stale = _family("datasource_stale", "1 while there is no recent result.", ["datasource"])
    for source in report.datasources:
        stale.add_metric([source.name], source.state == pb.DATASOURCE_STATE_STALE)
        if source.HasField("age"):
            age.add_metric([source.name], source.age.ToTimedelta().total_seconds())
    yield from (age, stale)


def _in_use(config: Config) -> Metric:
    """Lets an alert pass over a datasource that can affect no ranking."""
    used = {name for pipeline in config.pipelines.values() for name in pipeline.required}
    help = "1 if a step that is not in shadow reads it, directly or through a Knowledge."
    family = _family("datasource_in_use", help, ["datasource"])
    for name in config.datasources:
        family.add_metric([name], name in used)
    return family


def _peers_connected(peers: Peers) -> Metric:
    family = _family("peer_connected", "1 while this peer's reservations are seen.", ["peer"])
    for address, connected in peers.connected.items():
        family.add_metric([address], connected)
    return family


def _skipped_steps(engine: Engine) -> Metric:
    help = "Steps that did not apply to a call, because of its attributes."
    family = _family("pipeline_skipped_steps_total", help, ["pipeline", "cause"])
    for name, state in engine.pipeline_states.items():
        for cause in get_args(Cause):
            family.add_metric([name, cause], state.usage.skipped_steps[cause])
    return family


def _families(
    table: list[tuple[str, str, str]], labels: list[str], rows: Mapping[Any, object]
) -> Iterator[Metric]:
    for name, attribute, help in table:
        family = _family(name, help, labels)
        for label_values, row in rows.items():
            family.add_metric(label_values, getattr(row, attribute))
        yield family


def _single(name: str, help: str, value: float) -> Metric:
    family = _family(name, help, [])
    family.add_metric([], value)
    return family


def _family(name: str, help: str, labels: list[str]) -> CounterMetricFamily | GaugeMetricFamily:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    return kind(f"steelyard_{name}", help, labels=labels)
