"""A handoff between real OpenTelemetry collectors that report their scrapes."""

import contextlib
import itertools
import threading

from lab import loopback, stack
from lab.exporters import Exporter
from lab.otelcol import collector_config, remote_write
from lab.processes import Process, wait_until
from lab.servers import Prometheus
from tests.support.allocators import served
from tests.support.tools import require

# Without reports, a handoff would end 10 s and one interval after the new owner's poll.
INTERVAL, SCRAPES_PAST_THE_TIMER = "5s", 4


def wait(condition, what):
    return wait_until(condition, what, timeout=120, pause=0.25)


def numbering_exporter():
    numbers = itertools.count(1)
    return Exporter(lambda: f"scrape_number {next(numbers)}\n")


class Gate(loopback.ThreadingServer):
    """Passes reports on to the allocator, or holds them while `is_open` is clear."""

    def __init__(self, allocator_url):
        self.is_open = is_open = threading.Event()
        is_open.set()

        class Handler(loopback.Handler):
            def do_POST(self):
                body = self.read_body()
                is_open.wait(120)
                headers = {
                    name: self.headers[name] for name in ("Content-Type", "Content-Encoding")
                }
                with contextlib.suppress(OSError), loopback.session() as session:
                    reply = session.post(allocator_url + self.path, body, headers=headers)
                    self.send_response(reply.status_code)
                    self.send_header("Content-Length", "0")
                    self.end_headers()

        super().__init__(Handler)


def test_a_drain_ends_on_the_new_owners_report_and_loses_no_scrape(
    start, servers, start_allocator, start_otelcol, tmp_path
):
    def start_collector(name, report_to):
        reports = {"metrics_endpoint": f"{report_to}/v1/metrics?collector_id={name}"}
        exporters = remote_write(store.url, name) | {"otlphttp": reports}
        return start_otelcol(name, collector_config(name, allocator.url, exporters))

    def history(name, instance, collector=".+"):
        found = store.query(f'{name}{{instance="{instance}", collector=~"{collector}"}}[1h]')
        return [(at, float(value)) for series in found for at, value in series["values"]]

    require("prometheus", "run scripts/get-prometheus")
    store = servers.start_prometheus({}, stack.RECEIVER_FLAG, server=Prometheus)
    exporters = {each.address: each for each in (start(numbering_exporter()) for _ in range(4))}
    settings = {"reports": {"enabled": True}, "rebalance": {"enabled": False}}
    config = stack.allocator_config({"app": list(exporters)}, ["old", "new"], INTERVAL, **settings)
    allocator = start_allocator(config)
    gate = start(Gate(allocator.url))
    servers.callback(gate.is_open.set)
    old = start_collector("old", allocator.url)
    start_collector("new", gate.url)
    wait(lambda: allocator.metric("steelyard_allocator_measured_ratio") == 1, "both to report")
    moved = served(allocator)["old"]
    assert len(moved) == 2

    gate.is_open.clear()
    arguments = "drain", "old", f"--allocator={allocator.grpc_address}"
    drain = start(Process("steelyard", *arguments, log=tmp_path / "drain.log"))
    wait(
        lambda: any(len(history("up", a, "new")) >= SCRAPES_PAST_THE_TIMER for a in moved),
        "the new owner to scrape for longer than the timer",
    )
    assert served(allocator)["old"] == moved, "no report has come, so the old owner must go on"
    gate.is_open.set()
    wait(lambda: "old is safe to stop" in drain.output(), "the drain to end")
    old.stop()
    totals = {address: len(exporter.scraped_at) for address, exporter in exporters.items()}

    def has_caught_up():
        latest = store.values('scrape_number{collector="new"}', by="instance")
        return all(latest.get(address, 0) > total for address, total in totals.items())

    wait(has_caught_up, "the store to have later scrapes of every target")
    for address in moved:
        last_by_old, _ = max(history("up", address, "old"))
        first_by_new, _ = min(history("up", address, "new"))
        assert first_by_new <= last_by_old, "nobody scraped it in between"
    for address, total in totals.items():
        lost = set(range(1, total + 1)) - {value for _, value in history("scrape_number", address)}
        # On a busy machine a scrape may time out, and the collector then reports that.
        timed_out = [at for at, value in history("up", address) if not value]
        assert len(lost) <= len(timed_out)
