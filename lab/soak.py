"""The whole loop under churn, with one part after another killed, frozen or fed bad data."""

import contextlib
import itertools
import json
import random
import signal
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import requests

from lab import stack
from lab.exporters import Exporter
from lab.gateway import Damage, Gateway
from lab.processes import Process, wait_until
from lab.servers import Daemon, HttpServer, Prometheus, run

STEADY = ["c0", "c1", "c2"]  # a fourth comes and goes
SCRAPED, CHURNING = "scraped", "churning"  # nobody scrapes the second job: it only has to be placed
_CHURNING_TARGETS = 2000
_CHURN_PER_SECOND = 40
_LOST_AFTER = 15

Blow = Callable[[], None]


@dataclass
class Report:
    blows: int = 0
    replies: int = 0
    moves: int = 0
    faults: set[str] = field(default_factory=set)
    recovery_seconds: float = 0.0
    resident_bytes: dict[str, list[float]] = field(default_factory=dict)  # in the memory rounds


class Witness:
    """Polls every list, and records each target that is dropped, or moved with no handoff."""

    def __init__(self, allocator: Daemon, report: Report) -> None:
        self.departed: set[str] = set()  # collectors whose targets need no handoff
        self._allocator, self._report = allocator, report
        self._last: dict[str, dict[str, set[str]]] = {}
        self._stop = threading.Event()

    @contextlib.contextmanager
    def watching(self, sizes: dict[str, int]) -> Iterator[None]:
        """`sizes` is how many targets each job has."""
        thread = threading.Thread(target=self._watch, args=[sizes])
        thread.start()
        try:
            yield
            assert thread.is_alive(), "the witness has failed"
        finally:
            self._stop.set()
            thread.join()

    def _watch(self, sizes: dict[str, int]) -> None:
        for job in itertools.cycle(sizes):
            if self._stop.wait(0.1):
                return
            with contextlib.suppress(requests.RequestException):
                if (reply := self._allocator.get(f"/jobs/{job}/targets")).ok:
                    self._see(job, reply.json(), sizes[job])

    def _see(self, job: str, lists: dict[str, dict], size: int) -> None:
        report, scrapers = self._report, stack.scrapers(lists)
        report.replies += 1
        if len(scrapers) != size:
            report.faults.add(f"{job} was served with {len(scrapers)} of {size} targets")
        for target, before in self._last.get(job, {}).items():
            now = scrapers.get(target, before)
            report.moves += bool(now - before)
            # A target that nobody has fetched needs no handoff.
            if job == SCRAPED and not now & before and before - self.departed:
                report.faults.add(f"{target} went from {before} to {now} with no handoff")
        self._last[job] = scrapers


class Soak:
    def __init__(self, folder: Path, running: contextlib.ExitStack, seconds: float) -> None:
        """Each injected fault lasts for `seconds`."""
        self.report = Report()
        self._folder, self._seconds, self._rng = folder, seconds, random.Random(1)
        self._start = start = running.enter_context
        self._exporters = [start(Exporter.of_size(10 * n)) for n in range(1, 13)]
        self._spares = (f"spare-{n}" for n in itertools.count())
        self._spare = next(self._spares)

        self._central = start(Prometheus(folder / "central", {}, stack.RECEIVER_FLAG))
        self._to_prometheus = start(Gateway(self._central.url))
        discovery = start(Exporter(_churning_targets, "application/json"))
        self._to_discovery = start(Gateway(f"http://{discovery.address}"))
        resources = stack.example_resources("target-load.yaml")
        resources[0]["spec"]["prometheus"] |= {"timeout": "1s", "maxAge": "2s"}
        rules = stack.write_yaml(folder / "metricsd.yaml", *resources)
        url = f"--prometheus-url={self._to_prometheus.url}"
        self._metricsd = start(Daemon("metricsd", rules, url))
        state = f"--state-dir={folder / 'state'}"
        self._allocator = start(Daemon("allocator", self._configure(), state))
        self._collectors = {name: self._start_collector(name) for name in [*STEADY, self._spare]}
        self._await_health()
        self._witness = Witness(self._allocator, self.report)
        start(self._witness.watching({SCRAPED: len(self._exporters), CHURNING: _CHURNING_TARGETS}))

    def run(self, rounds: int, *, kill_daemons: bool) -> None:
        """Memory is recorded only in rounds that kill no daemon, since a restart hides leaks."""
        for _ in range(rounds):
            blows = self._blows(kill_daemons)
            self._rng.shuffle(blows)
            for blow in blows:
                blow()
                self.report.blows += 1
                self._check_daemons(note_memory=not kill_daemons)

    def recover(self) -> None:
        """Grows a target, and waits until the allocator has its new size."""
        began = time.monotonic()
        self._exporters[0].text = "".join(f'grown{{n="{n}"}} 1\n' for n in range(333))
        self._await_health()
        weight = "steelyard", "explain", self._exporters[0].address
        wait_until(lambda: "333" in self._ask(*weight), "the new size to be known", pause=0.5)
        self.report.recovery_seconds = time.monotonic() - began
        for daemon in self._allocator, self._metricsd:
            if "Traceback" in daemon.output():
                self.report.faults.add(f"{daemon.log} has a traceback")

    def _blows(self, kill_daemons: bool) -> list[Blow]:
        daemons = [self._allocator, self._metricsd]
        others = [self._central, self._collectors[self._rng.choice(STEADY)]]
        gateways = self._to_prometheus, self._to_discovery
        return [
            *(partial(self._freeze, part) for part in daemons + others),
            *(partial(self._kill, part) for part in daemons * kill_daemons + others),
            *(partial(self._spoil, gateway, damage) for gateway in gateways for damage in Damage),
            partial(self._replace_spare, dies=False),
            partial(self._replace_spare, dies=True),
        ]

    def _freeze(self, part: Process) -> None:
        part.child.send_signal(signal.SIGSTOP)
        time.sleep(self._seconds)
        part.child.send_signal(signal.SIGCONT)

    def _kill(self, part: HttpServer) -> None:
        part.stop(signal.SIGKILL)
        time.sleep(self._seconds)
        part.start()

    def _spoil(self, gateway: Gateway, damage: Damage) -> None:
        spoilt, gateway.damage = gateway.spoilt, damage
        wait_until(lambda: gateway.spoilt > spoilt, f"a request to be answered with {damage}")
        time.sleep(self._seconds)
        gateway.damage = None

    def _replace_spare(self, *, dies: bool) -> None:
        self._witness.departed.add(self._spare)
        self._collectors.pop(self._spare).stop(signal.SIGKILL)
        if dies:
            lost = partial(self._allocator.metric, "steelyard_allocator_collectors", state="lost")
            wait_until(lost, f"{self._spare} to be given up", pause=0.5)
        self._spare = next(self._spares)
        self._configure()
        self._collectors[self._spare] = self._start_collector(self._spare)
        load = partial(self._allocator.metric, "steelyard_allocator_collector_load")
        wait_until(lambda: load(collector=self._spare), "the newcomer to get work", pause=0.5)

    def _check_daemons(self, *, note_memory: bool) -> None:
        for name, daemon in ("allocator", self._allocator), ("metricsd", self._metricsd):
            daemon.check_running()
            if note_memory:
                resident = daemon.metric("process_resident_memory_bytes")
                self.report.resident_bytes.setdefault(name, []).append(resident)
        if self._measured() != len(self._exporters):
            self.report.faults.add("a measured load was forgotten")

    def _await_health(self) -> None:
        def is_healthy() -> bool:
            scraped = [stack.scraped_sizes(each) for each in self._collectors.values()]
            return (
                self._measured() == len(self._exporters)
                and all(any(sizes.get(e.address) for sizes in scraped) for e in self._exporters)
                and self._allocator.metric("steelyard_allocator_metricsd_connected") == 1
                and self._allocator.metric("steelyard_allocator_failing_sources") == 0
                and self._allocator.metric("steelyard_allocator_collectors", state="lost") == 0
            )

        wait_until(is_healthy, "every target to be scraped and measured", timeout=120, pause=0.5)

    def _measured(self) -> float | None:
        return self._allocator.metric("steelyard_allocator_targets", weight_source="measured")

    def _ask(self, *command: str) -> str:
        return run(*command, f"--allocator={self._allocator.grpc_address}").stdout

    def _configure(self) -> Path:
        config = stack.allocator_config(
            {SCRAPED: [exporter.address for exporter in self._exporters], CHURNING: []},
            [*STEADY, self._spare],
            "1s",
            lost_after=f"{_LOST_AFTER}s",
            stable_after=f"{_LOST_AFTER}s",
            metricsd={"address": self._metricsd.grpc_address, "load_pipeline": "target-load"},
            rebalance={"interval": "1s", "cooldown": "0s"},
        )
        source = {"url": self._to_discovery.url, "refresh_interval": "1s"}
        config["config"]["scrape_configs"][1]["http_sd_configs"] = [source]
        return stack.write_yaml(self._folder / "allocator.yaml", config)

    def _start_collector(self, name: str) -> Prometheus:
        config = stack.collector_config(
            name, self._allocator.url, [SCRAPED], self._central, "1s", forward="up|scrape_.*"
        )
        return self._start(Prometheus(self._folder / name, config))


def _churning_targets() -> str:
    first = int(time.monotonic() * _CHURN_PER_SECOND)
    return json.dumps([{"targets": [f"pod-{first + n}" for n in range(_CHURNING_TARGETS)]}])


def trial(folder: Path, *, seconds: float, rounds: int, rounds_for_memory: int = 0) -> Report:
    """A round injects each kind of fault once, in a seeded order."""
    with contextlib.ExitStack() as running:
        soak = Soak(folder, running, seconds)
        soak.run(rounds, kill_daemons=True)
        soak.run(rounds_for_memory, kill_daemons=False)
        soak.recover()
    return soak.report
