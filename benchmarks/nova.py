"""The plugin inside Nova's handlers, beside MetricsWeigher and a filter that does nothing."""

import json

from benchmarks.scored_hosts import PIPELINE, host_names, metricsd_for
from lab.nova import find_python
from lab.processes import CHECKOUT, find_program
from lab.servers import run

GOAL = 0.8
SIZES = (1000, 10_000)

CONF = """
[metrics]
weight_setting = cpu.percent=-1.0

[steelyard]
address = {address}
pipeline = {pipeline}
"""


def main() -> bool:
    print("\nOne filter and one weigher inside Nova's handlers")
    python = find_python("newest")
    if not (python and find_program("prometheus")):
        print("Skipped: it needs Nova and Prometheus. Run scripts/get-nova and get-prometheus.")
        return True
    fleets = [host_names(size) for size in SIZES]
    with metricsd_for(max(fleets, key=len)) as metricsd:
        conf = metricsd.config.with_name("nova.conf")
        conf.write_text(CONF.format(address=metricsd.grpc_address, pipeline=PIPELINE))
        arguments = ["-m", "lab.nova_timing", f"--config-file={conf}"]
        result = run(python, *arguments, input=json.dumps(fleets), cwd=CHECKOUT)
    if result.returncode:
        raise RuntimeError(f"Nova failed:\n{result.stderr[-3000:]}")

    print(f"{'hosts':>7}{'Nova CPU ms':>14}{'Steelyard CPU ms':>19}{'ratio':>8}{'goal':>7}")
    ratios = []
    for size, seconds in zip(SIZES, json.loads(result.stdout.splitlines()[-1]), strict=True):
        theirs, ours = seconds["nova"] * 1e3, seconds["steelyard"] * 1e3
        ratios.append(ours / theirs)
        print(f"{size:>7,}{theirs:>14.1f}{ours:>19.1f}{ratios[-1]:>8.2f}{GOAL:>7}")
    return max(ratios) <= GOAL
