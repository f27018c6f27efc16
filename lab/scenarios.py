"""Events in the life of the synthetic fleet, and what the allocator does about each."""

import random
from dataclasses import dataclass

from allocator.placement.model import Reason
from lab import fleet
from lab.simulation import Simulation

SETTLE_SECONDS = 1800  # many rounds, and longer than the cooldown


@dataclass
class Fleet:
    simulation: Simulation
    samples: dict[str, int]

    @classmethod
    def discovered(
        cls, targets: int, collectors: int, seed: int, strategy: str = "least-weighted"
    ) -> "Fleet":
        """Placed before anything is measured, which under least-weighted is by count."""
        pods = fleet.fleet(targets, seed)
        job = {"job_name": "app", "relabel_configs": fleet.relabel_chain()}
        simulation = Simulation(collectors, jobs=[job], top_level={"allocation_strategy": strategy})
        simulation.discover({"__address__": p.address, **fleet.labels(p, False)} for p in pods)
        return cls(simulation, {pod.address: pod.samples for pod in pods})

    @property
    def bound(self) -> float:
        """No assignment has a lower peak than this."""
        mean = sum(self.samples.values()) / len(self.simulation.table.collectors)
        return max(mean, *self.samples.values())

    def true_loads(self) -> dict[str, int]:
        loads = dict.fromkeys(self.simulation.table.collectors, 0)
        for address, owner in self.simulation.owners().items():
            loads[owner] += self.samples[address]
        return loads

    def peak(self) -> float:
        return max(self.true_loads().values()) / self.bound

    def run_until_even(self) -> int:
        """Let time pass. Returns the load moved, counting a target each time that it moves."""
        simulation, moved = self.simulation, 0
        assignments = simulation.table.assignments.values()
        for _ in range(SETTLE_SECONDS // 60):
            before = [assignment.owner for assignment in assignments]
            simulation.run(60)
            moved += sum(
                s.weight for s, old in zip(assignments, before, strict=True) if s.owner is not old
            )
        return moved

    def balance(self) -> tuple[float, float]:
        """Loads arrive. Returns the peak over the bound, and the load moved over the excess."""
        excess = sum(max(load - self.bound, 0) for load in self.true_loads().values())
        self.simulation.measure(self.samples)
        moved = self.run_until_even()
        return self.peak(), moved / excess

    def grow(self, newcomers: int) -> tuple[float, float]:
        """Returns the emptiest newcomer's part of a share, and the load moved over their shares."""
        old = list(self.simulation.table.collectors)
        new = [f"new-{n}" for n in range(newcomers)]
        self.simulation.configure(collectors=old + new)
        moved = self.run_until_even()
        share, loads = sum(self.samples.values()) / len(old + new), self.true_loads()
        return min(loads[name] for name in new) / share, moved / (newcomers * share)

    def lose(self, name: str) -> tuple[int, bool]:
        """Returns how many other targets moved, and whether it held a giant: a target that takes
        even the emptiest survivor beyond the tolerance."""
        simulation = self.simulation
        before = simulation.owners()
        simulation.silent.add(name)
        survivors = [load for c, load in simulation.loads().items() if c not in simulation.silent]
        share = sum(self.samples.values()) / len(survivors)
        room = (1 + simulation.config.steelyard.rebalance.tolerance) * share - min(survivors)
        heaviest = max(self.samples[a] for a, owner in before.items() if owner == name)
        self.run_until_even()
        assert simulation.table.moves[Reason.OWNER_LOST], "the loss went unnoticed"
        after = simulation.owners()
        return sum(owner not in (name, after[a]) for a, owner in before.items()), heaviest > room

    def add_giant(self, shares: float) -> None:
        """Grow the heaviest target to this many of the other collectors' fair shares."""
        heaviest = max(self.samples, key=self.samples.get)
        others = sum(self.samples.values()) - self.samples[heaviest]
        collectors = len(self.simulation.table.collectors)
        self.samples[heaviest] = round(shares * others / (collectors - min(shares, 1)))

    def shake(self, rounds: int, seed: int) -> int:
        """Each round, every load is off by up to 5%. Returns how many targets moved."""
        rng, before = random.Random(seed), self.simulation.moves()
        for _ in range(rounds):
            noisy = {a: load * rng.uniform(0.95, 1.05) for a, load in self.samples.items()}
            self.simulation.measure(noisy)
            self.simulation.run(60)
        return self.simulation.moves() - before
