"""From the Target Allocator to Steelyard and back, under real collectors."""

import itertools
import time
from collections import Counter

import pytest

from conformance.conftest import COLLECTOR_LABELS
from lab import stack
from lab.exporters import Exporter
from lab.gateway import Gateway
from lab.otelcol import collector_config, remote_write
from lab.processes import wait_until
from tests.support.allocators import served

INTERVAL = 2
COLLECTORS = "c0", "c1", "c2"
SCRAPES_TO_APPLY = 10  # by then each collector has fetched its jobs and lists, and acted on them


def missed_scrapes(exporters, since):
    missed = 0
    for exporter in exporters:
        times = [at for at in exporter.scraped_at if at > since - 1.5 * INTERVAL]
        gaps = ((b - a) / INTERVAL for a, b in itertools.pairwise(times))
        missed += sum(max(int(gap + 0.25) - 1, 0) for gap in gaps)  # allowing for jitter
    return missed


@pytest.mark.parametrize("strategy", ["consistent-hashing", "least-weighted"])
def test_there_and_back(
    strategy, cluster, servers, start_otelcol, start_current_prometheus, tmp_path, capsys
):
    def scrapers():
        found = store.query("up == 1")
        return Counter((each["metric"]["instance"], each["metric"]["collector"]) for each in found)

    def settled(allocator):
        """Waits until each target is scraped by just the collector that is served it."""
        wanted = {each: len(each.scraped_at) + SCRAPES_TO_APPLY for each in exporters}
        wait_until(lambda: all(len(e.scraped_at) >= n for e, n in wanted.items()), "scrapes", 120)
        owners = Counter((a, name) for name, share in served(allocator).items() for a in share)
        assert len(owners) == len(exporters)
        wait_until(lambda: scrapers() == owners, "the store to show the owners", pause=0.5)
        return owners

    def roll(old, new):
        """As a Deployment does: the Service leads to the new pod as soon as it is ready."""
        began = time.time()
        wait_until(lambda: new.answers("/readyz"), "the new pod to be ready")
        service.upstream = new.url
        old.stop()
        return settled(new), missed_scrapes(exporters, began)

    exporters = [servers.start(Exporter("orders 1\n")) for _ in range(30)]
    config = stack.allocator_config({"app": [e.address for e in exporters]}, [], f"{INTERVAL}s")
    del config["steelyard"]
    config |= {
        "allocation_strategy": strategy,
        "collector_selector": {"matchlabels": COLLECTOR_LABELS},
    }
    path = stack.write_yaml(tmp_path / "targetallocator.yaml", config)

    store = start_current_prometheus({}, stack.RECEIVER_FLAG)
    theirs = cluster.start_theirs(servers, path)
    wait_until(lambda: theirs.answers("/readyz"), "the Target Allocator")
    service = servers.start(Gateway(theirs.url))
    for name in COLLECTORS:
        start_otelcol(name, collector_config(name, service.url, remote_write(store.url, name)))
    before = settled(theirs)

    ours = cluster.start_ours(servers, path, env={"STEELYARD_ADOPT_FROM": service.url})
    adopted, missed = roll(theirs, ours)
    back, missed_back = roll(ours, cluster.start_theirs(servers, path))
    with capsys.disabled():
        print(f"\n{strategy}, 30 targets scraped every {INTERVAL} s:")
        print(f"  to Steelyard: {len(adopted - before)} moved, {missed} scrapes missed")
        print(f"  and back:     {len(back - adopted)} moved, {missed_back} scrapes missed")
    assert (adopted, missed) == (before, 0)
