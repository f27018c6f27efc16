"""Times filters and weighers for benchmarks.nova. It runs in Nova's environment.

It reads lists of host names as JSON, and prints the median CPU seconds of a pass over each.
"""

from lab import nova_scheduler  # isort: skip

import gc
import itertools
import json
import random
import statistics
import sys
import time
from typing import Any

from nova import objects
from nova.scheduler.filters.all_hosts_filter import AllHostsFilter
from nova.scheduler.weights.metrics import MetricsWeigher

from lab.processes import wait_until
from steelyard.nova import SteelyardFilter, SteelyardWeigher

REPEATS = 15


def host_with_a_metric(name: str, values: random.Random) -> Any:
    state = nova_scheduler.host_state(name, aggregate={"availability_zone": "a"})
    metric = objects.MonitorMetric(name="cpu.percent", value=values.randrange(100))
    state.metrics = objects.MonitorMetricList(objects=[metric])
    return state


def measure(names: list[str]) -> dict[str, float]:
    manager, numbers = nova_scheduler.HostManager(), itertools.count()
    values = random.Random(0)
    hosts = [host_with_a_metric(name, values) for name in names]
    contestants = {
        "nova": ([AllHostsFilter()], [MetricsWeigher()]),
        "steelyard": ([SteelyardFilter()], [SteelyardWeigher()]),
    }

    def new_request() -> Any:
        """Unlike any before it, so that the plugin can reuse nothing that it worked out."""
        n = next(numbers)
        return nova_scheduler.request_spec(
            instance=f"vm-{n}", project_id=f"project-{n % 100}", memory_mb=4096 + n
        )

    def one_pass(name: str, spec: Any) -> list[Any]:
        manager.enabled_filters, manager.weighers = contestants[name]
        return manager.get_weighed_hosts(manager.get_filtered_hosts(hosts, spec), spec)

    # With no decisions the plugin has nothing to do, and that must not be what is timed.
    wait_until(lambda: one_pass("steelyard", new_request())[0].weight, "decisions")
    seconds: dict[str, list[float]] = {name: [] for name in contestants}
    for _ in range(REPEATS):
        for name in contestants:
            spec = new_request()
            gc.collect()  # So that neither pays for the other's garbage.
            began = time.thread_time()  # The stream's thread is no part of a request.
            weighed = one_pass(name, spec)
            seconds[name].append(time.thread_time() - began)
            assert weighed[0].weight > weighed[-1].weight
    return {name: statistics.median(each) for name, each in seconds.items()}


if __name__ == "__main__":
    nova_scheduler.configure()
    print(json.dumps([measure(names) for names in json.load(sys.stdin)]))
