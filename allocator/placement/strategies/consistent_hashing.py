"""`consistent-hashing`: a collector that joins or leaves moves only its own share of targets."""

import bisect
import hashlib
from collections.abc import Iterable, Iterator

from allocator.placement.model import Assignment, Collector, Reason
from allocator.placement.pool import Pool
from allocator.placement.strategies.base import Chooser, Strategy
from allocator.targets.target import Target

_POINTS_PER_COLLECTOR = 512


class ConsistentHashing(Strategy):
    def __init__(self) -> None:
        self._ring: Ring | None = None
        self._newcomers: frozenset[str] = frozenset()  # added by the last change of collectors

    def chooser(self, pool: Pool) -> Chooser:
        if self._ring is None or pool.fleet_changed:
            members = pool.without_probation(pool.in_service())
            last, self._ring = self._ring, Ring(collector.name for collector in members)
            self._newcomers = self._ring.names - last.names if last else frozenset()
        ring = self._ring

        def choose(assignment: Assignment) -> tuple[Collector | None, Reason]:
            owner, in_turn = assignment.owner, ring.owners(assignment.target)
            name = next(in_turn)
            # The allocator that we adopted from has another ring. Keep its choice, so that the
            # migration moves nothing, but let a new collector take its share.
            is_adopted = owner and owner.in_service and assignment.reason is Reason.ADOPTED
            must_leave = assignment in pool.evacuees or assignment in pool.strays
            if is_adopted and name not in self._newcomers and not must_leave:
                return owner, Reason.ADOPTED
            if not pool.may_hold(assignment, pool.collectors[name]):
                allowed = (n for n in in_turn if pool.may_hold(assignment, pool.collectors[n]))
                name = next(allowed, name)
            return pool.collectors[name], Reason.HASHED

        return choose


class Ring:
    def __init__(self, names: Iterable[str]) -> None:
        self.names = frozenset(names)
        points = sorted(
            (_hash(f"{i}:{name}"), name)
            for name in self.names
            for i in range(_POINTS_PER_COLLECTOR)
        )
        self._positions = [position for position, _ in points]
        self._owners = [name for _, name in points]

    def owners(self, target: Target) -> Iterator[str]:
        """The collector that it hashes to, and then each of the others in the ring's order."""
        index, seen = bisect.bisect(self._positions, _hash(_key(target))), set[str]()
        while len(seen) < len(self.names):
            if (name := self._owners[index % len(self._owners)]) not in seen:
                seen.add(name)
                yield name
            index += 1


def _key(target: Target) -> str:
    """Not its id: an edit to the job's timeout or labels would then move all of its targets."""
    labels = target.labels
    parts = [target.job, str(labels.get("__address__")), str(labels.get("instance"))]
    # The default path adds nothing, so that such targets stay where the first release put them.
    if (path := labels.get("__metrics_path__", "/metrics")) != "/metrics":
        parts.append(path)
    parts += sorted(f"{k}={value}" for k, value in labels.items() if k.startswith("__param_"))
    return " ".join(parts)


def _hash(text: str) -> int:
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8]) >> 1
