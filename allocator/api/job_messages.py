"""Builds the API's replies about discovery. These read catalogs, so run in the writer's thread."""

import time
from collections import Counter
from collections.abc import Mapping

from allocator.api import messages, search
from allocator.inputs.jobs import JobDiscovery
from allocator.placement.allocation import Allocation
from allocator.targets.target import Dropped
from steelyard.v1 import allocator_pb2 as pb

# A thousand jobs may each see a whole cluster, and no change is placed during a search.
_SEARCH_SECONDS = 0.5


def jobs(
    request: pb.ListJobsRequest, running: Mapping[str, JobDiscovery], allocation: Allocation
) -> pb.ListJobsResponse:
    configured, table = allocation.jobs or {}, allocation.table
    loads: Counter[str] = Counter()
    for assignment in table.assignments.values():
        loads[assignment.target.job] += assignment.weight

    reply = pb.ListJobsResponse()
    for name in [request.job] if request.job else sorted(configured):
        job = reply.jobs.add(
            name=name,
            known=name in allocation.known_jobs,
            kept_targets=table.by_job[name],
            load=loads[name],
            rules=map(messages.rule, configured[name].relabel_configs if request.job else ()),
        )
        if name in running:
            found, passed = running[name].target_set.discovered, running[name].target_set.kept
            job.discovered_targets = found
            job.dropped_targets = max(found - passed, 0)  # a cluster's view can be a step ahead
            job.duplicate_targets = max(passed - job.kept_targets, 0) if job.known else 0
    return reply


def dropped_targets(
    request: pb.ListDroppedTargetsRequest, running: Mapping[str, JobDiscovery]
) -> pb.ListDroppedTargetsResponse:
    """Raises ValueError for a malformed request."""
    skip, first_job = _parse_page_token(request.page_token or "0:")
    names = sorted(name for name in running if name >= first_job and request.job in ("", name))
    label_filter, is_found = search.text_filter(request.search), search.finder(request.search)
    starts = {name: skip if name == first_job else 0 for name in names}
    # Before the clock starts, or a large cluster would use up the time of every page.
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
                reply.targets.append(messages.dropped(outcome, running[name].job))
            if time.monotonic() >= deadline:
                reply.next_page_token = f"{position + 1}:{name}"
                return reply
    return reply


def _parse_page_token(token: str) -> tuple[int, str]:
    skip, colon, job = token.partition(":")
    if not (colon and skip.isdecimal() and len(skip) < 10):
        raise ValueError("page_token is not one that ListDroppedTargets returned")
    return int(skip), job
