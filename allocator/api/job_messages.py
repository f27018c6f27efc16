"""Builds the API's replies about discovery.

`jobs` runs in the writer's thread. The others search TargetSets, so run by `with_target_sets`.
"""

import hashlib
import time
from collections import Counter
from collections.abc import Iterable, Mapping

import msgspec

from allocator.api import explain, messages, search
from allocator.config.jobs import Job
from allocator.config.rules import Rule
from allocator.inputs.jobs import JobDiscovery
from allocator.placement.allocation import Allocation
from allocator.targets.target import Dropped, discovered_labels
from steelyard.daemon.label_secrets import is_secret, masked_labels, masked_rule, secrets_in
from steelyard.v1 import allocator_pb2 as pb

# A search holds up all discovery, and 1,000 jobs may each see a whole cluster.
_SEARCH_SECONDS = 0.5


def jobs(request: pb.ListJobsRequest, allocation: Allocation) -> pb.ListJobsResponse:
    configured, table = allocation.jobs or {}, allocation.table
    loads: Counter[str] = Counter()
    for assignment in table.assignments.values():
        loads[assignment.target.job] += assignment.weight

    reply = pb.ListJobsResponse()
    for name in [request.job] if request.job else sorted(configured):
        rules = configured[name].relabel_configs if request.job else ()
        reply.jobs.add(
            name=name,
            known=name in allocation.known_jobs,
            kept_targets=table.by_job[name],
            load=loads[name],
            rules=[_as_json(rule, request.mask_secrets) for rule in rules],
        )
    return reply


def add_discovery_counts(reply: pb.ListJobsResponse, running: Mapping[str, JobDiscovery]) -> None:
    for job in reply.jobs:
        if job.name in running:
            targets = running[job.name].target_set
            job.discovered_targets = targets.discovered
            # A cluster's objects can have changed since the job last relabeled them.
            job.dropped_targets = max(job.discovered_targets - targets.kept, 0)
            job.duplicate_targets = targets.duplicates if job.known else 0


def explain_dropped(
    request: pb.ExplainTargetRequest, running: Iterable[JobDiscovery]
) -> list[pb.DroppedTarget]:
    name, wanted, mask = request.target, request.dropped_id, request.mask_secrets
    label_filter = search.address_filter(name) if wanted else search.name_filter(name)
    drops = (
        (drop, discovery.job)
        for discovery in running
        if request.job in ("", discovery.job.job_name)
        for drop in discovery.target_set.outcomes(label_filter)
        if isinstance(drop, Dropped)
    )
    found: list[pb.DroppedTarget] = []
    for drop, job in drops:
        message = _dropped(drop, job, mask)
        is_named = search.is_name_of(name, drop, message.discovered_labels)
        if is_named and wanted in ("", message.dropped_id):
            read, secrets = explain.read_labels(drop, job), _secrets(discovered_labels(drop), job)
            message.read_labels.update(masked_labels(read, secrets) if mask else read)
            found.append(message)
            if wanted or len(found) == messages.MAX_EXPLAINED:
                break
    return found


def dropped_targets(
    request: pb.ListDroppedTargetsRequest, running: Mapping[str, JobDiscovery]
) -> pb.ListDroppedTargetsResponse:
    """Raises ValueError for a malformed request."""
    skip, first_job = _parse_page_token(request.page_token or "0:")
    names = sorted(name for name in running if name >= first_job and request.job in ("", name))
    text, mask = request.search, request.mask_secrets
    label_filter, is_found = search.text_filter(text), search.finder(text, mask=mask)
    starts = {name: skip if name == first_job else 0 for name in names}
    # Filter before the deadline is set, or on a large cluster no page would get any further.
    outcomes = {
        name: running[name].target_set.outcomes(label_filter, starts[name]) for name in names
    }

    reply, size = pb.ListDroppedTargetsResponse(), messages.page_size(request.page_size)
    deadline = time.monotonic() + _SEARCH_SECONDS
    for name in names:
        for position, outcome in enumerate(outcomes[name], starts[name]):
            if isinstance(outcome, Dropped) and is_found(outcome):
                if len(reply.targets) == size:
                    reply.next_page_token = f"{position}:{name}"
                    return reply
                reply.targets.append(_dropped(outcome, running[name].job, mask))
            if time.monotonic() >= deadline:
                reply.next_page_token = f"{position + 1}:{name}"
                return reply
    return reply


def _dropped(drop: Dropped, job: Job, mask: bool) -> pb.DroppedTarget:
    discovered = discovered_labels(drop)
    shown = masked_labels(discovered, _secrets(discovered, job))
    return pb.DroppedTarget(
        job=drop.job,
        discovered_labels=shown if mask else discovered,
        # Of the masked labels, or a page's link would let a secret be guessed.
        dropped_id=hashlib.sha256(msgspec.json.encode(shown, order="sorted")).hexdigest()[:16],
        explanation=drop.reason,
        rule_index=drop.rule,
        rule="" if drop.rule is None else _as_json(job.relabel_configs[drop.rule], mask),
    )


def _secrets(discovered: Mapping[str, str], job: Job) -> set[str]:
    """The values that are in a secret parameter, or that a rule would put into one."""
    params = {f"__param_{name}": values[0] for name, values in (job.params or {}).items() if values}
    secrets = secrets_in(params) | secrets_in(discovered)
    for rule in job.relabel_configs:
        if is_secret(rule.target_label):
            sources = (name for name in rule.source_labels or () if name != "__address__")
            secrets |= {rule.replacement, *(discovered.get(name, "") for name in sources)}
    return secrets


def _as_json(rule: Rule, mask: bool) -> str:
    written = rule.as_written()
    return msgspec.json.encode(masked_rule(written) if mask else written).decode()


def _parse_page_token(token: str) -> tuple[int, str]:
    skip, colon, job = token.partition(":")
    if not (colon and skip.isdecimal() and len(skip) < 10):
        raise ValueError("page_token is not one that ListDroppedTargets returned")
    return int(skip), job
