"""Moves and losses in words. The pages and the command line share them."""

from collections import Counter

from steelyard.phrases import counted, enum_words, mebibytes, shortened
from steelyard.v1 import allocator_pb2 as pb

_EXAMPLES = 3
_CAUSES = {
    pb.LOSS_CAUSE_NOT_READY: "pod not ready",
    pb.LOSS_CAUSE_OOM_KILLED: "out of memory",
}


def cause(loss: pb.CollectorLoss) -> str:
    words = _CAUSES.get(loss.cause) or enum_words(pb.LossCause, loss.cause)
    if loss.cause == pb.LOSS_CAUSE_OOM_KILLED and loss.memory_limit_bytes:
        return f"{words}, at {mebibytes(loss.memory_limit_bytes)}"
    return words


def shares(found: pb.CollectorShares) -> str:
    """`c1 (12), c2 (9), c3 (9) and 4 more`, with each one's number of targets."""
    if found.collectors == len(found.heaviest) == 1:
        return shortened(found.heaviest[0].collector)
    named = [f"{shortened(s.collector)} ({s.targets:,})" for s in found.heaviest[:_EXAMPLES]]
    rest = found.collectors - len(named)
    return ", ".join(named) + (f" and {rest:,} more" if rest > 0 else "")


def exchanges(batch: pb.MoveBatch) -> list[tuple[str, str, int]]:
    """From, to and how many, if a collector both gave and took, and the batch shows each route.

    Two lists of the same names would not say what went where.
    """
    gave = {share.collector: share.targets for share in batch.sources.heaviest}
    took = {share.collector: share.targets for share in batch.destinations.heaviest}
    if gave.keys().isdisjoint(took):
        return []
    routes = Counter((move.from_collector, move.to_collector) for move in batch.heaviest)
    if routes.total() == batch.targets:
        return [(*route, count) for route, count in sorted(routes.items())]
    if len(gave) == 2 and gave.keys() == took.keys() and all(a != b for a, b in routes):
        one, other = sorted(gave)
        return [(one, other, gave[one]), (other, one, gave[other])]
    return []


def outcome(loss: pb.CollectorLoss) -> str:
    """Where its targets went."""
    places = loss.destinations
    parts = []
    if named := [f"{s.targets:,} to {shortened(s.collector)}" for s in places.heaviest[:_EXAMPLES]]:
        if rest := places.collectors - len(named):
            named.append(f"the rest to {counted(rest, 'other')}")
        parts.append(", ".join(named))
    if loss.unassigned_targets:
        parts.append(f"{counted(loss.unassigned_targets, 'has', 'have')} no owner")
    return "; ".join(parts) or "none moved"
