"""A filter and a weigher for an unmodified nova-scheduler. docs/guides/nova.md sets them up.

Each worker follows one of metricsd's pipelines, and reports what it decided, in the background. So
no request waits on the network. Besides Nova's own libraries this needs only grpcio, protobuf and
Python 3.9.
"""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Iterable, Iterator
from typing import Any

from nova.scheduler import filters, utils, weights
from oslo_config import cfg

from steelyard._nova_pipeline import LOG, Pipeline, RepeatedWarning
from steelyard._nova_placements import Placements
from steelyard._trace import Trace
from steelyard.client import Decisions
from steelyard.decisions import Filter

__all__ = ["SteelyardFilter", "SteelyardWeigher"]

_EXAMPLES = 5
_PORT = re.compile(r":\d+$")


_OPTIONS = [
    cfg.StrOpt(
        "address",
        default="127.0.0.1:8091",
        help="metricsd's gRPC address, or those of its replicas, joined by commas.",
    ),
    cfg.StrOpt("pipeline", default="nova-external-scheduler", help="The pipeline to follow."),
    cfg.StrOpt(
        "host_key",
        default="host",
        choices=["host", "nodename"],
        help="Whether the pipeline names compute services or hypervisors.",
    ),
    cfg.FloatOpt(
        "weight_multiplier",
        default=1.0,
        help="How much the pipeline's score counts beside Nova's other weighers.",
    ),
    cfg.FloatOpt(
        "max_age",
        default=30.0,
        min=3,  # A healthy metricsd may be silent for 2 s.
        help="Seconds for which decisions are used after metricsd was last heard.",
    ),
    cfg.StrOpt(
        "on_unavailable",
        default="keep",
        choices=["keep", "exclude"],
        help="What the filter does with every host while there are no decisions.",
    ),
    cfg.StrOpt("ca_file", help="Turns on TLS, and verifies metricsd's certificate."),
    cfg.StrOpt("cert_file", help="A client certificate."),
    cfg.StrOpt("key_file", help="The client certificate's key."),
    cfg.StrOpt("token_file", help="Holds a bearer token."),
    cfg.StrOpt("server_name", help="The name in metricsd's certificate, if not the address's."),
]
cfg.CONF.register_opts(_OPTIONS, group="steelyard")


class SteelyardFilter(filters.BaseHostFilter):  # type: ignore[misc]
    """Removes the hosts that the pipeline's filters exclude."""

    def __init__(self) -> None:
        self._pipeline = _shared_pipeline()
        self._keep_when_unavailable = cfg.CONF.steelyard.on_unavailable == "keep"
        self._is_last = cfg.CONF.filter_scheduler.enabled_filters[-1:] == [type(self).__name__]
        self._offenders: _Offenders | None = None
        self._mismatch = RepeatedWarning()

    def filter_all(self, filter_obj_list: Iterable[Any], spec_obj: Any) -> list[Any]:
        """Takes the hosts together, because a soft filter must know if any would be left."""
        hosts = list(filter_obj_list)
        # A rebuild stays on its host, so excluding that host could only make it fail.
        if utils.request_is_rebuild(spec_obj):
            return hosts
        trace = Trace.of(spec_obj)
        passed = self._passing(hosts, spec_obj, trace)
        # Nova weighs only if two hosts or more are left, which only the last filter can know.
        if len(passed) > 1 and self._is_last and self._pipeline.has_weigher:
            return passed
        if len(passed) > 1 and not trace.note:
            why = "is not the last filter" if self._pipeline.has_weigher else "runs with no weigher"
            trace.note = f"SteelyardFilter {why}, so these scores leave out recent placements"
        self._pipeline.record(trace, spec_obj)
        return passed

    def host_passes(self, host_state: Any, spec_obj: Any) -> bool:
        is_rebuild = utils.request_is_rebuild(spec_obj)
        return is_rebuild or bool(self._passing([host_state], spec_obj, Trace("")))

    def _passing(self, hosts: list[Any], spec: Any, trace: Trace) -> list[Any]:
        passed = self._pipeline.decide(functools.partial(self._filter, spec, trace), hosts, trace)
        if passed is None:
            trace.note += f"; the filter {'kept' if self._keep_when_unavailable else 'refused'} all"
            return hosts if self._keep_when_unavailable else []
        return passed

    def _filter(self, spec: Any, trace: Trace, decisions: Decisions, hosts: list[Any]) -> list[Any]:
        trace.decisions, decisions = decisions, self._pipeline.for_request(decisions, spec)
        name_of = self._pipeline.name_of
        trace.candidates = names = list(map(name_of, hosts))
        trace.filtering = passed, rejected, skipped = decisions.filter_hosts(names)
        self._check_names(decisions, names, passed)
        if skipped:
            LOG.info("Steelyard skipped soft filters that would leave no host: %r", skipped)
        if not rejected:
            return hosts
        log = LOG.debug if passed else LOG.info
        log("Steelyard excluded %d hosts, such as %r", len(rejected), rejected[:_EXAMPLES])
        excluded = {rejection.host for rejection in rejected}
        return [host for host in hosts if name_of(host) not in excluded]

    def _check_names(self, decisions: Decisions, names: list[str], passed: list[str]) -> None:
        """Warns if a host that passed differs from an excluded name only by domain or port."""
        offenders = self._offenders
        if offenders is None or offenders.decisions is not decisions:
            offenders = self._offenders = _Offenders(decisions)
        for host, step, offender in offenders.resembling(passed):
            if offender not in names:
                self._mismatch.log(
                    "Steelyard kept host %r, although filter %r excludes %r. If they are one host, "
                    "check that filter's mapping and [steelyard] host_key",
                    host,
                    step,
                    offender,
                )
                return


class SteelyardWeigher(weights.BaseHostWeigher):  # type: ignore[misc]
    """Prefers the hosts that the pipeline scores highest, less its penalty for placements."""

    # Without fixed bounds Nova would stretch any difference, however small, to the whole range.
    minval = 0.0
    maxval = 1.0

    def __init__(self) -> None:
        self._pipeline = _shared_pipeline()
        self._pipeline.has_weigher = True
        self._multiplier: float = cfg.CONF.steelyard.weight_multiplier
        self._mismatch = RepeatedWarning()
        self._bad_multiplier = RepeatedWarning()
        self._placements = Placements()

    def weight_multiplier(self, host_state: Any) -> float:
        key = "steelyard_weight_multiplier"
        # Nova asks once per host, and its parser is slow to find that there is nothing to parse.
        for aggregate in host_state.aggregates:
            if key in aggregate.metadata:
                multiplier = float(utils.get_weight_multiplier(host_state, key, self._multiplier))
                if math.isfinite(multiplier):
                    return multiplier
                # NaN or infinity would break the order of all hosts, not only of this one.
                self._bad_multiplier.log(
                    "Steelyard ignores %s=%s in an aggregate of host %r: it must be finite",
                    key,
                    multiplier,
                    host_state.host,
                )
                break
        return self._multiplier

    def weigh_objects(self, weighed_obj_list: list[Any], weight_properties: Any) -> list[float]:
        trace = Trace.of(weight_properties)
        weigh = functools.partial(self._weigh_and_remember, weight_properties, trace)
        weights = self._pipeline.decide(weigh, weighed_obj_list, trace)
        self._pipeline.record(trace, weight_properties)
        return weights or [0.0] * len(weighed_obj_list)

    def _weigh_object(self, host_state: Any, weight_properties: Any) -> float:
        trace = Trace("")
        weigh = functools.partial(self._weigh, weight_properties, trace)
        return (self._pipeline.decide(weigh, [host_state], trace) or [0.0])[0]

    def _weigh_and_remember(
        self, spec: Any, trace: Trace, decisions: Decisions, weighed: list[Any]
    ) -> list[float]:
        hosts = [each.obj for each in weighed]
        ours = self._weigh(spec, trace, decisions, hosts)
        if hosts:
            # Nova does not say which host wins. But each has the sum of the earlier weighers, so
            # the last weigher can tell.
            totals = [
                each.weight + self.weight_multiplier(each.obj) * weight
                for each, weight in zip(weighed, ours)  # noqa: B905
            ]
            winner = hosts[totals.index(max(totals))]
            trace.expected_host = self._pipeline.name_of(winner)
            if decisions.penalty_amount:
                self._placements.remember(decisions, spec, winner)
        return ours

    def _weigh(
        self, spec: Any, trace: Trace, decisions: Decisions, hosts: list[Any]
    ) -> list[float]:
        trace.decisions, decisions = decisions, self._pipeline.for_request(decisions, spec)
        names = list(map(self._pipeline.name_of, hosts))
        self._check_names(decisions, names)
        scores = decisions.score_hosts(names)
        if penalty := decisions.penalty_amount:
            recent = self._placements.count(decisions, spec, hosts)
            scores = [score - penalty * count for score, count in zip(scores, recent)]  # noqa: B905
            trace.placements = dict(zip(names, recent))  # noqa: B905
        trace.scores = dict(zip(names, scores))  # noqa: B905
        # Scores are shrunk to fit 0..1, never stretched. The penalty may take one below 0, since
        # a floor would let a burst pile up on whichever host reached it.
        lowest = decisions.min_score
        span = max(decisions.max_score - lowest, 1.0)
        return [(score - lowest) / span for score in scores]

    def _check_names(self, decisions: Decisions, names: list[str]) -> None:
        """Warns if the pipeline knows none of the hosts. metricsd cannot: it never sees them."""
        known = next((step.values for step in decisions.weighers if step.values), None)
        if known and not any((name,) in decisions.scores for name in names):
            self._mismatch.log(
                "Steelyard has data for none of these hosts. Nova's are named like %r and the "
                "pipeline's like %r: check its mapping and [steelyard] host_key",
                names[0],
                next(iter(known))[0],
            )


class _Offenders:
    """The names that the filters exclude, to be found with or without a domain and a port."""

    def __init__(self, decisions: Decisions) -> None:
        self.decisions = decisions
        self._by_name: dict[str, tuple[Filter, str]] = {}
        self._by_short_name: dict[str, tuple[Filter, str]] = {}
        for step in decisions.filters:
            # This may run for every request, so use what filtering found, not every value again.
            for offender in step.offenders:
                name = _PORT.sub("", offender)
                self._by_name[name] = self._by_short_name[name.partition(".")[0]] = step, offender

    def resembling(self, hosts: list[str]) -> Iterator[tuple[str, str, str]]:
        """Yields (host, filter id, excluded name) where the names differ by domain or port."""
        by_name, by_short_name = self._by_name, self._by_short_name
        for host in hosts if by_name else ():
            # Strip the domain from one side only: a.east and a.west are different hosts.
            if found := (
                by_name.get(host) or by_short_name.get(host) or by_name.get(host.partition(".")[0])
            ):
                step, offender = found
                if (host,) not in step.values:
                    yield host, step.id, offender


@functools.cache
def _shared_pipeline() -> Pipeline:
    """One for both classes, so that a worker has one stream and waits for it only once."""
    return Pipeline(cfg.CONF.steelyard)
