"""What a resource's status says, and when a replica writes it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from metricsd import limits
from metricsd.cluster.admission import Verdict
from steelyard import rule_findings
from steelyard.v1 import metricsd_pb2 as pb

DETAILS_SECONDS = 30.0
OVERRULE_SECONDS = 600.0
MESSAGE_LENGTH = 4096

Status = Mapping[str, Any]
"""As it is stored, but without lastTransitionTime."""
InForce = pb.DatasourceStatus | pb.KnowledgeStatus | pb.PipelineStatus

_IN_FORCE, _NO_DATA, _REFUSED = "InForce", "NoData", "Refused"


def status_of(verdict: Verdict, in_force: InForce | None, errors: Mapping[str, str]) -> Status:
    """`errors` has the latest error of each datasource that is stale."""
    counts, stale = _observe(in_force, errors)
    if verdict.problems:
        causes = "; ".join(str(replace(each, file="")) for each in verdict.problems)
        ready, reason, message = False, _REFUSED, f"{causes} ({verdict.consequence})"
    elif stale:
        ready, reason, message = False, _NO_DATA, "; ".join(stale)
    else:
        ready, reason, message = True, _IN_FORCE, " ".join(_warnings(in_force))
    generation = {"observedGeneration": verdict.entry.generation}
    condition = {
        "type": "Ready",
        "status": str(ready),
        "reason": reason,
        "message": message[:MESSAGE_LENGTH],
    }
    return generation | {"conditions": [condition | generation]} | counts


def _observe(
    in_force: InForce | None, errors: Mapping[str, str]
) -> tuple[dict[str, Any], list[str]]:
    """The counts, and a line for each key whose data is missing."""

    def no_data(key: str, datasource: str) -> list[str]:
        return [f"{key}: {errors[datasource]}"] if datasource in errors else []

    match in_force:
        case pb.DatasourceStatus():
            counts = {"series": in_force.series}
            unmatched = _examples("unmatchedSelectors", in_force.unmatched_selectors)
            return counts | unmatched, no_data("spec.prometheus", in_force.name)
        case pb.KnowledgeStatus():
            counts = {"entries": in_force.entries, "ambiguous": in_force.ambiguous}
            return counts, no_data("spec.datasource", in_force.datasource)
        case pb.PipelineStatus():
            steps = [*in_force.filters, *in_force.weighers]
            names = [name for step in steps for name in step.unmapped_examples]
            counts = {
                "hosts": in_force.subjects,
                "excluded": in_force.excluded,
                "unmapped": sum(step.unmapped for step in steps),
            }
            stale = [
                f"spec.{group}[{index}]: no fresh data, so it follows its onStale: "
                + errors.get(step.datasource, "its Knowledge is stale")
                for group in ("filters", "weighers")
                for index, step in enumerate(getattr(in_force, group))
                if step.stale and not step.HasField("shadow")
            ]
            return counts | _examples("unmappedNames", names), stale
    return {}, []


def _warnings(in_force: InForce | None) -> list[str]:
    """What suggests a wrong rule. They hold no counts, so that they do not change at each poll."""
    match in_force:
        case pb.DatasourceStatus():
            return [f"No series matches {each}." for each in in_force.unmatched_selectors]
        case pb.PipelineStatus():
            return [each.title for each in rule_findings.of_exclusions(in_force)]
    return []


def _examples(key: str, names: Sequence[str]) -> dict[str, Any]:
    return {key: sorted(set(names))[: limits.EXAMPLES]} if names else {}


def without_time(stored: Status) -> Status:
    conditions = [
        {key: value for key, value in each.items() if key != "lastTransitionTime"}
        for each in stored.get("conditions", ())
    ]
    return {**stored, "conditions": conditions}


def with_time(status: Status, stored: Status, now: str) -> Status:
    new, old = _ready(status), _ready(stored)
    since = old.get("lastTransitionTime", now) if old.get("status") == new["status"] else now
    return {**status, "conditions": [{**new, "lastTransitionTime": since}]}


def _ready(status: Status) -> Mapping[str, Any]:
    return next((each for each in status.get("conditions", ()) if each.get("type") == "Ready"), {})


def _essence(status: Status) -> tuple[object, ...]:
    """Leaves out what may differ at every poll: the counts, and the words of a query's error."""
    ready = _ready(status)
    message = None if ready.get("reason") == _NO_DATA else ready.get("message")
    return status.get("observedGeneration"), ready.get("status"), ready.get("reason"), message


@dataclass
class WriteRule:
    """When one replica writes one object's status.

    It writes when its own view has changed: at once if Ready or the rules have, and otherwise once
    the status is DETAILS_SECONDS old. It does not answer another replica's write, so two that
    disagree do not fight. In case the other has gone, it corrects a status that has stood for
    OVERRULE_SECONDS, but only once: if the same status comes back, its writer is still there.
    """

    # The last view of ours that was stored, by whichever replica; and the same for its essence.
    _said: Status | None = None
    _said_essence: tuple[object, ...] = ()
    _stored: Status | None = None
    _stored_at: float = -math.inf
    _agreed_at: float = -math.inf
    _overruled: tuple[Status | None, ...] = ()
    _config_hash: str = ""

    def is_due(self, view: Status, stored: Status, now: float, config_hash: str = "") -> bool:
        # An edit to a Datasource changes the counts of a Pipeline whose generation stays the same.
        is_edited = self._config_hash not in ("", config_hash)
        self._config_hash = config_hash
        if stored != self._stored:
            self._stored, self._stored_at = stored, now
        if view == stored:
            self.note_stored(view)
            self._agreed_at = now
            return False
        if stored.get("observedGeneration") != view["observedGeneration"]:
            return True
        if _essence(view) == _essence(stored):
            self._said_essence = _essence(view)
            if view != self._said:
                return is_edited or now - self._stored_at >= DETAILS_SECONDS
        elif _essence(view) != self._said_essence:
            return True
        is_old = now - max(self._stored_at, self._agreed_at) >= OVERRULE_SECONDS
        return is_old and self._overruled != (stored, view)

    def note_stored(self, view: Status) -> None:
        if view == self._said != self._stored:
            self._overruled = self._stored, view
        self._said, self._said_essence = view, _essence(view)
