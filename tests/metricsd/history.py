"""A Prometheus that already holds ten minutes of counters, so that rate() needs no wait."""

import time

from lab.servers import Prometheus, run
from tests.support.tools import require


def prometheus_with(rates, folder, gauges=None):
    """`rates` maps each series to its growth per second, and `gauges` to its value."""
    require("prometheus", "run scripts/get-prometheus")
    promtool = require("promtool", "run scripts/get-prometheus")
    began = int(time.time()) - 600
    # The samples run on into the future, so that the rates hold however slowly the tests run.
    lines = [f"{s} {r * t} {began + t}\n" for t in range(0, 2400, 15) for s, r in rates.items()]
    lines += [
        f"{s} {v} {began + t}\n" for t in range(0, 2400, 15) for s, v in (gauges or {}).items()
    ]
    (folder / "history").write_text("".join(lines) + "# EOF\n")
    arguments = ["create-blocks-from", "openmetrics", folder / "history", folder / "data"]
    run(promtool, "tsdb", *arguments, check=True)
    return Prometheus(folder, {})


def node_rates(host, *, busy, stalled=0, socket_watts=(), cpus=4):
    """The counters of one node-exporter."""
    instance = f'instance="{host}.example.org:9100"'
    rates = {f"node_pressure_irq_stalled_seconds_total{{{instance}}}": stalled}
    for cpu in range(cpus):
        rates[f'node_cpu_seconds_total{{{instance},cpu="{cpu}",mode="user"}}'] = busy
        rates[f'node_cpu_seconds_total{{{instance},cpu="{cpu}",mode="idle"}}'] = 1 - busy
    for socket, watts in enumerate(socket_watts):
        rates[f'node_rapl_package_joules_total{{{instance},index="{socket}"}}'] = watts
    return rates
