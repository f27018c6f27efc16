"""Writes the status of each resource."""

import time
from collections.abc import Iterator, Set
from datetime import UTC, datetime
from http import HTTPStatus

import msgspec

from metricsd.cluster import conditions
from metricsd.cluster.admission import Outcome
from metricsd.cluster.conditions import InForce, Status, WriteRule
from metricsd.cluster.namespace import RESOURCES, Item, Namespace
from steelyard.kubernetes.api import ApiError
from steelyard.v1 import metricsd_pb2 as pb

_WRITE_SECONDS = 10.0
_RETRY_SECONDS = 5.0


def views(
    outcome: Outcome, daemon: pb.GetStatusResponse, untried: Set[str]
) -> Iterator[tuple[str, Status]]:
    """Each uid with its status. One that waits for a first query has none yet, so is not Ready."""
    config = outcome.config
    in_force: dict[tuple[str, str], tuple[InForce, Set[str]]] = {
        **{("Datasource", each.name): (each, {each.name}) for each in daemon.datasources},
        **{("Knowledge", each.name): (each, {each.datasource}) for each in daemon.knowledges},
        **{
            ("Pipeline", p.name): (p, config.pipelines[p.name].datasources)
            for p in daemon.pipelines
        },
    }
    errors = {
        each.name: each.error or "the last result is older than maxAge"
        for each in daemon.datasources
        if each.state == pb.DATASOURCE_STATE_STALE
    }
    for uid, verdict in outcome.verdicts.items():
        entry = verdict.entry
        if not verdict.good:
            yield uid, conditions.status_of(verdict, None, errors)
            continue
        state, queries = in_force[entry.kind, entry.name]
        if queries.isdisjoint(untried):
            yield uid, conditions.status_of(verdict, state, errors)


class Reporter:
    def __init__(self, namespace: Namespace) -> None:
        self.problems: list[str] = []
        self._namespace = namespace
        self._rules: dict[str, WriteRule] = {}  # by uid
        self._outdated: dict[str, str] = {}  # by uid, a resourceVersion that has been replaced
        self._retry_at = 0.0

    async def report(self, statuses: dict[str, Status]) -> None:
        """Writes those that are due."""
        if time.monotonic() < self._retry_at:
            return
        items = {item["metadata"]["uid"]: item for item in self._namespace.items()}
        self._rules = {uid: self._rules.get(uid) or WriteRule() for uid in items}
        self._outdated = {uid: each for uid, each in self._outdated.items() if uid in items}
        problems: dict[int | None, str] = {}  # one for each kind of failure
        for uid in sorted(statuses.keys() & items.keys()):
            try:
                await self._report(items[uid], statuses[uid])
            except ApiError as error:
                problems.setdefault(error.status, str(error))
                self._retry_at = time.monotonic() + _RETRY_SECONDS
                if error.status is None:
                    break
        self.problems = list(problems.values())

    async def _report(self, item: Item, view: Status) -> None:
        meta, stored = item["metadata"], item.get("status") or {}
        uid, version = meta["uid"], meta["resourceVersion"]
        if meta["generation"] != view["observedGeneration"] or self._outdated.get(uid) == version:
            return
        rule, config_hash = self._rules[uid], self._namespace.outcome.config.hash
        if not rule.is_due(view, conditions.without_time(stored), time.monotonic(), config_hash):
            return
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        # With the resourceVersion, only one of the replicas that write at once succeeds.
        body = msgspec.json.encode(item | {"status": conditions.with_time(view, stored, now)})
        namespace, resource = self._namespace, RESOURCES[item["kind"]]
        try:
            await namespace.cluster.write_status(
                resource, namespace.name, meta["name"], body, _WRITE_SECONDS
            )
        except ApiError as error:
            if error.status not in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
                raise
        else:
            rule.note_stored(view)
        self._outdated[uid] = version
