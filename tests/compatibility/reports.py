"""What a running allocator serves and reports, as plain data that does not vary between runs."""

import contextlib
import json

import grpc

from lab.processes import wait_until
from steelyard.v1 import allocator_pb2 as pb
from steelyard.v1.allocator_pb2_grpc import AllocatorServiceStub

_COLLECTOR_STATES = "lost", "draining", "safe_to_stop", "holds_suspects"


@contextlib.contextmanager
def stub_of(allocator):
    with grpc.insecure_channel(allocator.grpc_address) as channel:
        yield AllocatorServiceStub(channel)


def targets(allocator):
    with stub_of(allocator) as stub:
        return stub.ListTargets(pb.ListTargetsRequest(page_size=1000), timeout=30).targets


def fleet(allocator):
    with stub_of(allocator) as stub:
        return stub.ListCollectors(pb.ListCollectorsRequest(), timeout=30)


def drain(allocator, name):
    """Returns once the drain is stored."""
    with stub_of(allocator) as stub:
        next(stub.DrainCollector(pb.DrainCollectorRequest(name=name), timeout=30))


def undrain(allocator, name):
    with stub_of(allocator) as stub:
        stub.UndrainCollector(pb.UndrainCollectorRequest(name=name), timeout=30)


def set_override(allocator, **override):
    with stub_of(allocator) as stub:
        stub.SetWeightOverride(pb.SetWeightOverrideRequest(override=override), timeout=30)


def wait_placed(allocator):
    """Waits until it has discovered every job itself, and has acted on what it found."""
    allocator.wait_ready()
    with stub_of(allocator) as stub:

        def discovered():
            jobs = stub.ListJobs(pb.ListJobsRequest(), timeout=30).jobs
            return all(job.known and job.discovered_targets for job in jobs)

        wait_until(discovered, "every job to be discovered")
    # This changes nothing, but it is answered only after the next placement.
    undrain(allocator, next(c.name for c in fleet(allocator).collectors if not c.draining))


def report(allocator):
    """It never polls as a collector, which would end handoffs and bring lost collectors back."""
    with stub_of(allocator) as stub:
        overrides = stub.ListWeightOverrides(pb.ListWeightOverridesRequest(), timeout=30)
    return {
        "collectors": {c.name: _collector(c) for c in fleet(allocator).collectors},
        "targets": {t.assignment.target_id: _target(t) for t in targets(allocator)},
        "overrides": {
            str(position): {"match": dict(o.match), "weight": o.weight, "dedicated": o.dedicated}
            for position, o in enumerate(overrides.set_by_rpc)
        },
        "served": {
            f"{job} {name}": sorted(group["targets"][0] for group in share["targets"])
            for job, link in allocator.get("/jobs").json().items()
            for name, share in allocator.get(link["_link"]).json().items()
        },
    }


def moves(allocator):
    with stub_of(allocator) as stub:
        return list(stub.ListMoves(pb.ListMovesRequest(), timeout=30).moves)


def identities(allocator):
    """Each target's job, instance and owner, by id."""
    assignments = (target.assignment for target in targets(allocator))
    return {"targets": {a.target_id: [a.job, a.instance, a.collector] for a in assignments}}


def successors(allocator):
    """The owner and weight of each target that took its predecessor's place."""
    return {
        "targets": {
            target.assignment.instance: [target.assignment.collector, target.weight]
            for target in targets(allocator)
            if target.assignment.reason == pb.PLACEMENT_REASON_PREDECESSOR
        }
    }


def write(path, sections):
    """JSON with one entry on each line."""

    def lines(entries):
        return ",\n".join(f"  {json.dumps(k)}: {json.dumps(v)}" for k, v in entries.items())

    parts = (f' "{name}": {{\n{lines(entries)}\n }}' for name, entries in sections.items())
    path.write_text("{\n" + ",\n".join(parts) + "\n}\n")


def read(path):
    return json.loads(path.read_text())


def _collector(collector):
    return {
        "load": collector.load - collector.leaving_load,
        "targets": collector.targets,
        "leaving": collector.leaving_targets,
        "states": [state for state in _COLLECTOR_STATES if getattr(collector, state)],
    }


def _target(target):
    assignment = target.assignment
    fields = {
        "job": assignment.job,
        "instance": assignment.instance,
        "owner": assignment.collector,
        "previous": assignment.previous_collector,
        "reason": pb.PlacementReason.Name(assignment.reason).removeprefix("PLACEMENT_REASON_"),
        "since": assignment.since_time.ToJsonString(),
        "weight": target.weight,
        "source": pb.WeightSource.Name(target.weight_source).removeprefix("WEIGHT_SOURCE_"),
        "dedicated": target.dedicated,
        "suspect": target.suspect,
    }
    return {name: value for name, value in fields.items() if value}
