"""The plugin inside Nova: its cost beside MetricsWeigher's, and its waits while metricsd fails."""

import json
import signal
import subprocess
from collections.abc import Sequence

from benchmarks import skipping
from benchmarks.scored_hosts import PIPELINE, REQUEST_PIPELINE, host_names, metricsd_for
from lab.nova import Scheduler, find_python
from lab.processes import CHECKOUT, wait_until
from lab.servers import Daemon

COST_GOAL = 0.8
WAIT_GOAL_SECONDS = 0.5
SIZES = (1000, 10_000)
PROJECTS = 200
OUTAGE_CANDIDATES = 100

COST_CONF = """
[metrics]
weight_setting = cpu.percent=-1.0

[steelyard]
address = {address}
pipeline = {pipeline}
"""
OUTAGE_CONF = """
[filter_scheduler]
available_filters = steelyard.nova.SteelyardFilter
enabled_filters = SteelyardFilter
weight_classes = steelyard.nova.SteelyardWeigher

[steelyard]
address = {address}
pipeline = {pipeline}
max_age = 3
on_unavailable = exclude
"""


def main() -> bool:
    print("\nOne filter and one weigher inside Nova's handlers")
    python = find_python("newest")
    skipping.require(python, "scripts/get-nova")
    skipping.require_prometheus()
    with metricsd_for(host_names(max(SIZES))) as metricsd:
        met = [_report_cost(python, metricsd, PIPELINE, SIZES), _report_waits(python, metricsd)]
    size = min(SIZES)
    print(f"\nWith when, match and subtract, and {size * PROJECTS:,} (project, host) series")
    with metricsd_for(host_names(size), PROJECTS) as metricsd:
        series = metricsd.metric("steelyard_datasource_series", datasource="noise")
        if series != size * PROJECTS:
            raise RuntimeError(f"metricsd has {series} of the series")
        return all([*met, _report_cost(python, metricsd, REQUEST_PIPELINE, [size])])


def _report_cost(python: str, metricsd: Daemon, pipeline: str, sizes: Sequence[int]) -> bool:
    conf = metricsd.config.with_name("nova.conf")
    conf.write_text(COST_CONF.format(address=metricsd.grpc_address, pipeline=pipeline))
    arguments = ["-m", "lab.nova_timing", f"--config-file={conf}"]
    fleets = [host_names(size) for size in sizes]
    # No time limit: the figures are CPU time, and hold on a busy machine too.
    result = subprocess.run(
        [python, *arguments], input=json.dumps(fleets), cwd=CHECKOUT, capture_output=True, text=True
    )
    if result.returncode:
        raise RuntimeError(f"Nova failed:\n{result.stderr[-3000:]}")

    print(f"{'hosts':>7}{'Nova CPU ms':>14}{'Steelyard CPU ms':>19}{'ratio':>8}{'goal':>7}")
    ratios = []
    for size, seconds in zip(sizes, json.loads(result.stdout.splitlines()[-1]), strict=True):
        theirs, ours = seconds["nova"] * 1e3, seconds["steelyard"] * 1e3
        ratios.append(ours / theirs)
        print(f"{size:>7,}{theirs:>14.1f}{ours:>19.1f}{ratios[-1]:>8.2f}{COST_GOAL:>7}")
    return max(ratios) <= COST_GOAL


def _report_waits(python: str, metricsd: Daemon) -> bool:
    print("\nThe longest request while metricsd is frozen, thawed, killed and restarted")
    print(f"{'threads':<10}{'requests':>9}{'first ms':>10}{'later ms':>10}{'goal':>7}")
    conf = OUTAGE_CONF.format(address=metricsd.grpc_address, pipeline=PIPELINE)
    longest = 0.0
    for mode in ("native", "eventlet"):
        folder = metricsd.config.with_name(mode)
        with Scheduler(python, folder, conf, eventlet=mode == "eventlet") as scheduler:
            first, *later = _waits_through_outages(scheduler, metricsd)
        longest = max(longest, first, *later)
        print(
            f"{mode:<10}{1 + len(later):>9}{first * 1e3:>10.0f}{max(later) * 1e3:>10.0f}"
            f"{WAIT_GOAL_SECONDS * 1e3:>7.0f}"
        )
    return longest <= WAIT_GOAL_SECONDS


def _waits_through_outages(scheduler: Scheduler, metricsd: Daemon) -> list[float]:
    """Each request's seconds. The first meets a frozen server, which is the worst case."""
    hosts, waits = host_names(OUTAGE_CANDIDATES), []

    def boots() -> bool:
        outcome = scheduler.boot(hosts)
        waits.append(outcome.seconds)
        return bool(outcome.picks)

    scheduler.workers()
    metricsd.child.send_signal(signal.SIGSTOP)
    boots()
    for how in (signal.SIGSTOP, signal.SIGKILL):
        metricsd.child.send_signal(signal.SIGCONT)
        wait_until(boots, "decisions")
        metricsd.child.send_signal(how)
        wait_until(lambda: not boots(), "the decisions to age")
    metricsd.stop()
    metricsd.start()
    wait_until(boots, "decisions")
    return waits
