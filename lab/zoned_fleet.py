"""The synthetic fleet, spread over three zones."""

import random

from lab import fleet
from lab.scenarios import Fleet
from lab.simulation import Simulation

ZONES = ("a", "b", "c")


class ZonedFleet(Fleet):
    zones: dict[str, str]  # by address, and by collector

    @classmethod
    def measured(
        cls, targets: int, collectors: int, seed: int, *, enabled: bool, shares=(1, 1, 1)
    ) -> "ZonedFleet":
        """Placed by count, and then balanced. `shares` are the zones' parts of the targets."""
        pods, rng = fleet.fleet(targets, seed), random.Random(seed)
        zones = {pod.address: rng.choices(ZONES, shares)[0] for pod in pods}
        listed = [{"name": f"c{n}", "zone": ZONES[n % len(ZONES)]} for n in range(collectors)]
        simulation = Simulation(listed, zones={"enabled": enabled, "target_label": "zone"})
        simulation.discover({"__address__": address, "zone": z} for address, z in zones.items())
        made = cls(simulation, {pod.address: pod.samples for pod in pods})
        made.zones = zones | {each["name"]: each["zone"] for each in listed}
        simulation.measure(made.samples)
        made.run_until_even()
        return made

    def crossing(self) -> float:
        owners = self.simulation.owners().items()
        crossing = (a for a, owner in owners if owner and self.zones[owner] != self.zones[a])
        return sum(map(self.samples.__getitem__, crossing)) / sum(self.samples.values())

    def lose_zone(self, zone: str) -> None:
        collectors = self.simulation.table.collectors
        self.simulation.silent = {name for name in collectors if self.zones[name] == zone}
        self.simulation.run(150)
