"""Kills a busy allocator at random moments, and checks every list that it serves in between."""

import contextlib
import itertools
import json
import random
import signal
import time
from dataclasses import dataclass, field
from pathlib import Path

import grpc
import requests

from allocator.placement.handoffs import APPLY_SECONDS
from lab import stack
from lab.exporters import Exporter
from lab.processes import Process
from lab.servers import Daemon
from steelyard.v1.allocator_pb2 import DrainCollectorRequest
from steelyard.v1.allocator_pb2_grpc import AllocatorServiceStub

LASTING = [f"lasting-{n}" for n in range(600)]
KILLS_PER_DRAIN = 4


@dataclass
class Witness:
    """Records the lists that were served, and each later reply that contradicts them."""

    drained: set[str] = field(default_factory=set)
    owners: dict[str, str] = field(default_factory=dict)
    moved_at: dict[str, float] = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)
    replies: int = 0
    is_mid_handoff: bool = False
    kills: int = 0
    kills_mid_handoff: int = 0

    def see(self, lists: dict[str, dict]) -> None:
        scrapers = stack.scrapers(lists)
        self.replies += 1
        self.is_mid_handoff = any(len(names) > 1 for names in scrapers.values())
        self.faults += [f"{target} is in no list" for target in LASTING if target not in scrapers]
        for target, names in scrapers.items():
            owner = self.owners.setdefault(target, min(names))
            if owner in self.drained and (successors := names - self.drained):
                self.owners[target] = min(successors)
                self.moved_at.setdefault(target, time.monotonic())
            elif owner not in names or len(names - self.drained) > 1:
                self.faults.append(f"{target} went from {owner} to {names}")
            # Require only half the handoff's overlap: a move is seen some time after it began.
            since_move = time.monotonic() - self.moved_at.get(target, -APPLY_SECONDS)
            if len(names) == 1 and since_move < APPLY_SECONDS / 2:
                self.faults.append(f"{target} was let go too soon")


def trial(folder: Path, kills: int, seed: int = 1, *, keep_state: bool = True) -> Witness:
    rng, witness, serial = random.Random(seed), Witness(), itertools.count()
    collectors = [f"c{n}" for n in range(kills // KILLS_PER_DRAIN + 4)]

    def churning() -> str:
        first = next(serial) * 10
        passing = [f"passing-{n}" for n in range(first, first + 100)]
        return json.dumps([{"targets": LASTING + passing}])

    with contextlib.ExitStack() as running:
        discovery = running.enter_context(Exporter(churning, "application/json"))
        config = stack.allocator_config({"app": []}, collectors, "1s")
        source = {"url": f"http://{discovery.address}", "refresh_interval": "100ms"}
        config["config"]["scrape_configs"][0]["http_sd_configs"] = [source]
        flags = [f"--state-dir={folder / 'state'}"] * keep_state
        allocator = Daemon("allocator", stack.write_yaml(folder / "allocator.yaml", config), *flags)
        running.enter_context(allocator)

        for kill in range(kills):
            # One kill in five falls during start-up; the others, while it serves and stores.
            if kill % 5 != 4:
                _watch(allocator, witness, collectors, until_served=True)
            if kill % KILLS_PER_DRAIN == 1 and kill % 5 != 4:
                witness.drained.add(name := collectors[len(witness.drained)])
                _begin_drain(allocator, name)
            _watch(allocator, witness, collectors, seconds=rng.uniform(0, 1.2))
            allocator.stop(signal.SIGKILL)
            witness.kills += 1
            witness.kills_mid_handoff += witness.is_mid_handoff
            Process.start(allocator)  # without waiting for it to answer
        _watch(allocator, witness, collectors, until_served=True)
    return witness


def _begin_drain(allocator: Daemon, name: str) -> None:
    with grpc.insecure_channel(allocator.grpc_address) as channel:
        next(AllocatorServiceStub(channel).DrainCollector(DrainCollectorRequest(name=name)))


def _watch(
    allocator: Daemon,
    witness: Witness,
    collectors: list[str],
    *,
    seconds: float = 60,
    until_served: bool = False,
) -> None:
    deadline, pollers = time.monotonic() + seconds, itertools.cycle(collectors)
    while time.monotonic() < deadline:
        allocator.check_running()
        try:
            reply = allocator.get("/jobs/app/targets")
            allocator.get("/jobs/app/targets", collector_id=next(pollers))
        except requests.ConnectionError:
            time.sleep(0.005)
            continue
        if reply.ok:
            witness.see(reply.json())
            if until_served:
                return
    if until_served:
        raise TimeoutError("the allocator served no list")
