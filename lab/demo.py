"""`make demo`: both services on real Prometheus, all on loopback and with no Docker."""

import argparse
import contextlib
import itertools
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple, TypeVar
from urllib.parse import urlsplit

from lab import loopback, stack
from lab.exporters import Exporter
from lab.processes import CHECKOUT, find_program, wait_until
from lab.servers import Daemon, Prometheus
from steelyard import terminal


class Host(NamedTuple):
    busy: float  # its CPU's share of time
    stalled: float  # its share of time stalled on interrupts
    free_gib: int


# Samples per scrape. Twelve targets on three collectors: counting gives each four.
JOBS = {
    "kube-state-metrics": [12_000],
    "ingress": [4500, 4000],
    "apps": [3000, 2500, 2200, 2000, 1800, 1500, 1200, 800, 500],
}
COLLECTORS = ["collector-0", "collector-1", "collector-2"]
SCRAPE_INTERVAL = "2s"
HOSTS = {
    "node-1": Host(busy=0.70, stalled=0.001, free_gib=256),
    "node-2": Host(busy=0.10, stalled=0.020, free_gib=256),
    "node-3": Host(busy=0.25, stalled=0.001, free_gib=16),
    "node-4": Host(busy=0.45, stalled=0.002, free_gib=128),
}
SMALL_VM_MB, LARGE_VM_MB = 4096, 65536
PIPELINE = "nova-external-scheduler"

T = TypeVar("T")
Sizes = dict[str, dict[str, int]]  # by collector, then instance

console = terminal.console()


class Demo:
    def __init__(self, folder: Path, running: contextlib.ExitStack) -> None:
        self._folder, self._start = folder, running.enter_context
        self._began = time.monotonic()
        self._daemons_file = folder / "central" / "daemons.yaml"
        # Far hastier than the defaults, so that there is something to watch.
        self._settings: dict[str, object] = {
            "reports": {"enabled": True},
            "rebalance": {"enabled": False},
            "lost_after": "15s",
            "stable_after": "3s",
        }

    def start(self) -> None:
        with self._step("Starting 12 targets, 3 Prometheus collectors, the allocator and metricsd"):
            self._jobs = {
                job: [self._start(Exporter.of_size(size)).address for size in sizes]
                for job, sizes in JOBS.items()
            }
            hosts = {
                name: self._start(Exporter(node_metrics(host))) for name, host in HOSTS.items()
            }
            config = _central_config(hosts, self._daemons_file)
            self.central = self._start(
                Prometheus(self._folder / "central", config, stack.RECEIVER_FLAG)
            )
            rules = Path(shutil.copy(CHECKOUT / "compose/metricsd.yaml", self._folder))
            url = f"--prometheus-url={self.central.url}"
            self.metricsd = self._start(Daemon("metricsd", rules, url))
            state = f"--state-dir={self._folder / 'state'}"
            self.allocator = self._start(Daemon("allocator", self._configure_allocator(), state))
            self.allocator.wait_ready()
            self.watch(("allocator", self.allocator.url), ("metricsd", self.metricsd.url))
            self.collectors = {name: self._start_collector(name) for name in COLLECTORS}

    def watch(self, *daemons: tuple[str, str]) -> None:
        """Has the central Prometheus scrape these daemons, each given by its name and URL."""
        groups = [
            {"targets": [urlsplit(url).netloc], "labels": {"job": f"steelyard-{name}"}}
            for name, url in daemons
        ]
        stack.write_yaml(self._daemons_file, groups)

    def show_counting(self) -> None:
        _heading("1. Targets differ in size")
        sizes = self._wait("Dealt by count, each collector has four", self._settled_sizes)
        _print_loads(sizes)

    def show_weighing(self) -> None:
        self._configure_allocator(
            rebalance={"interval": "1s", "max_moved": 1, "cooldown": "0s", "tolerance": 0.04}
        )
        what = "Rebalancing by the sizes that the collectors report to the allocator"
        _print_loads(self._wait(what, self._balanced_sizes))
        self._configure_allocator(
            metricsd={"address": self.metricsd.grpc_address, "load_pipeline": "target-load"}
        )
        self._wait(
            "Sizes can also come from PromQL, through metricsd. Turning that on too",
            lambda: self.allocator.metric("steelyard_allocator_metricsd_connected"),
        )

    def show_loss(self) -> None:
        _heading("2. A collector is lost")
        sizes = wait_until(self._settled_sizes, "the last handoff")
        victim = max(sizes, key=lambda name: len(sizes[name]))
        patience = self._settings["lost_after"]
        self._configure_allocator(lost_after="4s")
        self.collectors.pop(victim).stop(signal.SIGKILL)
        what = f"Killing {victim}, and waiting until the others scrape its targets"
        _print_loads(self._wait(what, self._settled_sizes))
        self._show("moves", "--limit", "1")
        self._configure_allocator(lost_after=patience)
        with self._step(f"Starting {victim} again; it will get its targets back"):
            self.collectors[victim] = self._start_collector(victim)

    def show_ranking(self) -> None:
        _heading("3. The best host depends on the request")
        self._wait("Ranking four hosts by idle CPU, for a VM of 4 GiB", self._knows_every_host)
        self._show("rank", PIPELINE, *HOSTS, "--attr", f"memory_mb={SMALL_VM_MB}")
        with self._step("Asking as Nova does, for vm-1 of 64 GiB, and then asking why"):
            url = f"{self.metricsd.url}/scheduler/nova/external"
            with loopback.session() as session:
                session.post(url, json=nova_request("vm-1"), timeout=30).raise_for_status()
        self._show("decisions", "--id", "vm-1")

    def stay(self) -> None:
        variables = " ".join(f"{name}={value}" for name, value in self._variables().items())
        _heading("Everything stays up until Ctrl-C")
        console.print(
            "In another terminal, try these, or any of the commands above:\n\n"
            f"  . {shlex.quote(str(Path(sys.prefix, 'bin/activate')))}\n"
            f"  export {variables}\n"
            "  steelyard collectors\n"
            f"  steelyard explain {self._jobs['kube-state-metrics'][0]}\n"
            "  steelyard drain collector-2\n\n"
            f"The allocator's page: {self.allocator.url}/\n"
            f"metricsd's page: {self.metricsd.url}/\n"
            f"Prometheus, with both daemons' metrics and alerts: {self.central.url}\n"
            f"Configs (edits take effect) and logs: {self._folder}",
            soft_wrap=True,
        )
        while True:
            signal.pause()

    def _variables(self) -> dict[str, str]:
        return {
            "STEELYARD_ALLOCATOR": self.allocator.grpc_address,
            "STEELYARD_METRICSD": self.metricsd.grpc_address,
        }

    def _show(self, *arguments: str) -> None:
        """Prints a command as it can be typed, and runs it on this terminal."""
        typed = f"steelyard {shlex.join(arguments)}"
        console.print(f"$ {typed}", style="cyan", soft_wrap=True)
        program = find_program("steelyard") or "steelyard"
        if subprocess.run([program, *arguments], env=os.environ | self._variables()).returncode:
            raise RuntimeError(f"{typed} did not succeed")

    def _configure_allocator(self, **changes: object) -> Path:
        self._settings |= changes
        config = stack.allocator_config(self._jobs, COLLECTORS, SCRAPE_INTERVAL, **self._settings)
        return stack.write_yaml(self._folder / "allocator.yaml", config)

    def _start_collector(self, name: str) -> Prometheus:
        config = stack.collector_config(
            name,
            self.allocator.url,
            list(JOBS),
            self.central,
            SCRAPE_INTERVAL,
            forward="up|scrape_.*",
            reports=True,
        )
        return self._start(Prometheus(self._folder / name, config))

    def _settled_sizes(self) -> Sizes | None:
        """What the collectors scrape, once that is every target exactly once, as assigned."""
        sizes = {name: stack.scraped_sizes(server) for name, server in self.collectors.items()}
        assigned: dict[str, set[str]] = {name: set() for name in COLLECTORS}
        for job in JOBS:
            for name, listing in self.allocator.get(f"/jobs/{job}/targets").json().items():
                assigned[name].update(group["targets"][0] for group in listing["targets"])
        scraped = [instance for targets in sizes.values() for instance in targets]
        once_each = sorted(scraped) == sorted(itertools.chain(*self._jobs.values()))
        agree = all(
            set(sizes[name]) == assigned[name] and all(sizes[name].values()) for name in sizes
        )
        return sizes if once_each and agree else None

    def _balanced_sizes(self) -> Sizes | None:
        sizes = self._settled_sizes()
        return sizes if sizes and _imbalance(sizes) <= 1.04 else None

    def _knows_every_host(self) -> bool:
        rates = self.central.query("rate(node_pressure_irq_stalled_seconds_total[10s])")
        return len(rates) == len(HOSTS)

    def _wait(self, what: str, condition: Callable[[], T | None]) -> T:
        with self._step(what):
            return wait_until(condition, what.lower(), timeout=120, pause=0.25)

    @contextlib.contextmanager
    def _step(self, what: str) -> Iterator[None]:
        console.print(f"[{time.monotonic() - self._began:3.0f}s] {what}", style="dim")
        with console.status(""):
            yield


def nova_request(vm: str) -> dict[str, object]:
    """What Nova sends to an external scheduler, to place a large VM."""
    spec = {"instance_uuid": vm, "flavor": {"memory_mb": LARGE_VM_MB}}
    return {"hosts": [{"host": name} for name in HOSTS], "spec": spec}


def node_metrics(host: Host) -> Callable[[], str]:
    """What node-exporter would say of a host under steady use."""
    booted = time.monotonic() - 3600
    unused = "iowait", "irq", "nice", "softirq", "steal", "system"
    modes = {"user": host.busy, "idle": 1 - host.busy, **dict.fromkeys(unused, 0)}

    def text() -> str:
        seconds = time.monotonic() - booted
        cpu = (f'node_cpu_seconds_total{{mode="{m}"}} {s * seconds}\n' for m, s in modes.items())
        return (
            f"{''.join(cpu)}node_pressure_irq_stalled_seconds_total {host.stalled * seconds}\n"
            f"node_memory_MemAvailable_bytes {host.free_gib * 2**30}\n"
        )

    return text


def _central_config(hosts: dict[str, Exporter], daemons_file: Path) -> dict:
    nodes = [
        {"targets": [host.address], "labels": {"instance": name}} for name, host in hosts.items()
    ]
    # The daemons are read from a file, since metricsd cannot start before this server has a URL.
    return {
        "global": {"scrape_interval": SCRAPE_INTERVAL, "evaluation_interval": "10s"},
        "rule_files": [str(CHECKOUT / "deploy/monitoring/alerts.yaml")],
        "scrape_configs": [
            {"job_name": "node", "static_configs": nodes},
            {"job_name": "steelyard", "file_sd_configs": [{"files": [str(daemons_file)]}]},
        ],
    }


def _heading(text: str) -> None:
    console.print(f"\n{text}", style="bold")


def _imbalance(sizes: Sizes) -> float:
    loads = [sum(targets.values()) for targets in sizes.values()]
    return max(loads) * len(loads) / sum(loads)


def _print_loads(sizes: Sizes) -> None:
    """The sizes are read from the collectors themselves, so they check the allocator's word."""
    loads = {name: sum(targets.values()) for name, targets in sizes.items()}
    for name, load in loads.items():
        bar = terminal.bar(load, sum(loads.values()), 48)
        targets = f"{len(sizes[name]):2} target{'s' if len(sizes[name]) != 1 else ' '}"
        console.print(f"  {name}  {targets}  {load:6,} samples per scrape  {bar}")
    console.print(f"  The heaviest carries {_imbalance(sizes):.2f} x the mean.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--once", action="store_true", help="exit when all has been shown")
    once = parser.parse_args().once
    endings = signal.SIGINT, signal.SIGTERM, signal.SIGHUP

    def interrupt(*_: object) -> None:
        for ending in endings:  # a second one must not cut the clean-up short
            signal.signal(ending, signal.SIG_IGN)
        raise KeyboardInterrupt

    for ending in endings:
        signal.signal(ending, interrupt)
    try:
        with (
            tempfile.TemporaryDirectory(prefix="steelyard-demo-") as folder,
            contextlib.ExitStack() as running,
        ):
            demo = Demo(Path(folder), running)
            demo.start()
            demo.show_counting()
            demo.show_weighing()
            demo.show_loss()
            demo.show_ranking()
            if not once:
                demo.stay()
    except KeyboardInterrupt:
        console.print("\nStopped.")
    except (TimeoutError, RuntimeError) as error:
        sys.exit(f"The demo failed: {error}")


if __name__ == "__main__":
    main()
