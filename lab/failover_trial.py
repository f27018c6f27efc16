"""Kills and freezes the leader of two replicas, while collectors poll each of them in turn."""

import contextlib
import itertools
import json
import random
import signal
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import requests

from lab import loopback, stack
from lab.exporters import Exporter
from lab.processes import Process
from lab.servers import Daemon

COLLECTORS = [f"c{n}" for n in range(4)]
_WEIGHT = "__meta_kubernetes_pod_annotation_opentelemetry_io_target_allocation_weight"
_POLL_SECONDS = 0.5

T = TypeVar("T")


@dataclass
class Collectors:
    """Each keeps its last list when a poll fails, as a real one does."""

    replicas: Sequence[Daemon]
    lists: dict[str, set[str]] = field(default_factory=dict)
    owners: dict[str, str] = field(default_factory=dict)
    faults: set[str] = field(default_factory=set)
    replies: Counter[Daemon] = field(default_factory=Counter)
    refusals: Counter[Daemon] = field(default_factory=Counter)
    in_gaps: Counter[str] = field(default_factory=Counter)  # the survivors' answers, by kind
    recoveries: list[float] = field(default_factory=list)  # seconds, until new targets were served

    def poll_until(self, condition: Callable[[], T | None], what: str) -> T:
        deadline = time.monotonic() + 90
        turns = itertools.cycle(itertools.product(COLLECTORS, self.replicas))
        while not (result := condition()):
            if time.monotonic() > deadline:
                raise TimeoutError(f"waited 90 s for {what}")
            self._poll(*next(turns))
        return result

    def _poll(self, name: str, replica: Daemon) -> None:
        reply = _ask(replica, f"/jobs/app/targets?collector_id={name}")
        if reply is None or not reply.ok:
            self.refusals[replica] += reply is not None
            return
        self.replies[replica] += 1
        listed = {group["targets"][0] for group in reply.json()}
        if not listed:
            self.faults.add(f"{name} was served an empty list")
        self.faults.update(
            f"{t} was taken from {name}" for t in self.lists.get(name, listed) - listed
        )
        self.lists[name] = listed
        for target in listed:
            if (owner := self.owners.setdefault(target, name)) != name:
                self.faults.add(f"{target} went from {owner} to {name}")


def election_flags(kubeconfig: Path, namespace: str, duration: str) -> list[str]:
    return [
        "--leader-elect",
        f"--kubeconfig-path={kubeconfig}",
        f"--lease-namespace={namespace}",
        f"--lease-duration={duration}",
    ]


def leader_of(replicas: Sequence[Daemon]) -> Daemon | None:
    """The leader, once all replicas are ready. If they run without an election, the first."""
    if all(_ask(replica, "/readyz") for replica in replicas):
        return next((r for r in replicas if r.metric("steelyard_allocator_leader")), None)
    return None


def trial(folder: Path, flags: Sequence[str], rounds: int, seed: int = 1) -> Collectors:
    """Rounds alternate between kill -9, with an immediate restart and no state, and SIGSTOP."""
    rng, groups = random.Random(seed), []

    def add_targets(count: int) -> set[str]:
        names = [f"target-{len(groups) + n}" for n in range(count)]
        groups.extend(
            [{"targets": [t], "labels": {_WEIGHT: str(rng.randint(1, 100))}} for t in names]
        )
        return set(names)

    with contextlib.ExitStack() as running:
        discovery = running.enter_context(Exporter(lambda: json.dumps(groups), "application/json"))
        config = stack.allocator_config({"app": []}, COLLECTORS, "1s")
        source = {"url": f"http://{discovery.address}", "refresh_interval": "200ms"}
        config["config"]["scrape_configs"][0]["http_sd_configs"] = [source]
        path = stack.write_yaml(folder / "allocator.yaml", config)
        first = add_targets(200)
        replicas = [running.enter_context(Daemon("allocator", path, *flags)) for _ in range(2)]
        seen = Collectors(replicas)

        def await_served(targets: set[str]) -> None:
            seen.poll_until(lambda: targets <= seen.owners.keys(), "new targets to be served")

        await_served(first)
        for number in range(rounds):
            leader = seen.poll_until(lambda: leader_of(replicas), "both replicas to be ready")
            (survivor,) = set(replicas) - {leader}
            # Fail the leader just after it has served new targets, which the follower must have.
            await_served(add_targets(5))
            leader.child.send_signal(signal.SIGSTOP if number % 2 else signal.SIGKILL)
            struck_at = time.monotonic()
            replies, refusals = seen.replies[survivor], seen.refusals[survivor]
            if number % 2 == 0:
                leader.child.wait()
                Process.start(leader)  # without waiting for it to answer
            await_served(add_targets(5))
            seen.recoveries.append(time.monotonic() - struck_at)
            seen.in_gaps["lists"] += seen.replies[survivor] - replies
            seen.in_gaps["503s"] += seen.refusals[survivor] - refusals
            leader.child.send_signal(signal.SIGCONT)
        seen.poll_until(lambda: leader_of(replicas), "both replicas to be ready")
        await_served(add_targets(20))
    return seen


def _ask(replica: Daemon, path: str) -> requests.Response | None:
    replica.check_running()
    with loopback.session() as session, contextlib.suppress(requests.RequestException):
        return session.get(replica.url + path, timeout=_POLL_SECONDS)
    return None
