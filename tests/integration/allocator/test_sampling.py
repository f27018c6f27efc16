"""Sampling through the real daemon. Every target is on loopback."""

import json
import os
import signal

from lab import loopback, stack
from lab.exporters import Exporter
from lab.failover_trial import election_flags
from lab.processes import free_port, wait_until
from lab.servers import run
from tests.support.allocators import served

FETCHES = "steelyard_allocator_sampling_fetches_total"


def job(*addresses, name="app", **keys):
    return {"job_name": name, "static_configs": [{"targets": list(addresses)}], **keys}


def config(*jobs, enabled=True, **sampling):
    """Nothing is rebalanced, so the owners are those of the first placement."""
    timing = {"scrape_interval": "60s", "scrape_timeout": "60s"}
    return {
        "allocation_strategy": "least-weighted",
        "config": {"global": timing, "scrape_configs": list(jobs)},
        "steelyard": {
            "collectors": [{"name": "a"}, {"name": "b"}],
            "rebalance": {"enabled": False},
            "lost_after": "1h",
            "sampling": {"enabled": enabled, "placement_wait": "60s", **sampling},
        },
    }


def load(daemon):
    return daemon.metric("steelyard_allocator_collector_load")


def explain(daemon, address):
    return " ".join(daemon.cli("explain", address).stdout.split())


def answering(status, headers=()):
    class Handler(loopback.Handler):
        def do_GET(self):
            self.server.seen.append(dict(self.headers))
            self.send_response(status)
            for header in headers:
                self.send_header(*header)
            self.end_headers()

    server = loopback.Server(Handler)
    server.seen = []
    return server


def test_a_giant_is_alone_from_the_first_placement(start, start_allocator):
    small = [start(Exporter.of_size(100)) for _ in range(6)]
    giant = start(Exporter.of_size(50_000))
    jobs = job(*(each.address for each in small)), job(giant.address, name="giant")
    daemon = start_allocator(config(*jobs))

    [owner] = [name for name, targets in served(daemon, "giant").items() if targets]
    assert not served(daemon)[owner]
    assert load(daemon) == 50_600
    assert daemon.metric(FETCHES, outcome="counted") == 7
    assert [len(each.scraped_at) for each in (*small, giant)] == [1] * 7


def test_a_giant_that_comes_later_never_lands_blind(start, start_allocator, tmp_path):
    small = [start(Exporter.of_size(100)).address for _ in range(6)]
    giant = start(Exporter.of_size(50_000)).address

    def write(*addresses):
        (tmp_path / "new").write_text(json.dumps([{"targets": addresses}]))
        (tmp_path / "new").replace(tmp_path / "targets.json")

    write(*small[:2])
    files = [{"files": ["targets.json"], "refresh_interval": "1s"}]
    daemon = start_allocator(config({"job_name": "app", "file_sd_configs": files}))
    write(*small, giant)

    shares = wait_until(lambda: [s for s in served(daemon).values() if giant in s], "the giant")
    assert len(shares[0]) == 2  # with one of the two that were there before
    assert load(daemon) == 50_600


def test_a_failure_keeps_the_estimate_and_is_explained(start, start_allocator, tmp_path):
    (tmp_path / "token").write_text("the-allocators-own")
    (tmp_path / "netrc").write_text("default login me password the-allocators-own")
    good, elsewhere, probe = (start(Exporter.of_size(n)) for n in (70, 5, 5))
    moved = start(answering(302, [("Location", elsewhere.url)]))
    locked = start(answering(401))
    closed = f"127.0.0.1:{free_port()}"
    jobs = (
        job(good.address, moved.address, closed),
        job(locked.address, name="locked", bearer_token_file=str(tmp_path / "token")),
        job(probe.address, name="probe", params={"target": [elsewhere.address]}),
    )
    env = {"NETRC": str(tmp_path / "netrc"), "http_proxy": elsewhere.url, "no_proxy": ""}
    daemon = start_allocator(config(*jobs), env=env)

    assert load(daemon) == 5 * 70
    assert not elsewhere.scraped_at
    assert not probe.scraped_at
    assert ["Authorization" in headers for headers in locked.seen] == [False]
    assert "could not be sampled: connection refused" in explain(daemon, closed)
    assert "follows no redirect" in explain(daemon, moved.address)
    assert "no credential from a file" in explain(daemon, locked.address)
    assert "allow_probes" in explain(daemon, probe.address)


def test_nothing_is_fetched_without_relabeling(start, start_allocator):
    exporter = start(Exporter.of_size(5))
    daemon = start_allocator(config(job(exporter.address)) | {"filter_strategy": "none"})
    assert daemon.metric(FETCHES, outcome="refused") == 1
    assert not exporter.scraped_at


def test_those_that_miss_the_deadline_are_sampled_soon_after(start, start_allocator):
    exporter = start(Exporter.of_size(10))
    groups = [{"targets": [exporter.address], "labels": {"n": str(n)}} for n in range(60)]
    daemon = start_allocator(config(job(static_configs=groups), placement_wait="0s"))
    measured = "steelyard_allocator_measured_ratio"
    wait_until(lambda: daemon.metric(measured) == 1, "every size")
    assert len(exporter.scraped_at) == 60


def test_a_reload_turns_it_on_and_a_restart_keeps_the_sizes(start, start_allocator, tmp_path):
    exporter = start(Exporter.of_size(40))
    state = f"--state-dir={tmp_path / 'state'}"
    daemon = start_allocator(config(job(exporter.address), enabled=False), state)
    assert not exporter.scraped_at

    stack.write_yaml(daemon.config, config(job(exporter.address)))
    daemon.child.send_signal(signal.SIGHUP)
    wait_until(lambda: load(daemon) == 40, "the size")
    daemon.stop()

    assert load(start_allocator(daemon.config, state)) == 40
    assert len(exporter.scraped_at) == 1


def test_once_samples_and_check_does_not(start, tmp_path):
    exporter = start(Exporter.of_size(1234))
    document = config(job(exporter.address, f"127.0.0.1:{free_port()}"), enabled=False)
    flag = f"--config-file={stack.write_yaml(tmp_path / 'allocator.yaml', document)}"
    settings = document["steelyard"] | {"sampling": {"enabled": True}}
    env = os.environ | {"STEELYARD_SETTINGS": json.dumps(settings)}

    assert run("steelyard-allocator", flag, "--check", env=env).returncode == 0
    assert not exporter.scraped_at
    printed = run("steelyard-allocator", flag, "--once", env=env).stdout
    assert "1,234" in printed
    assert "could not be sampled" in printed


def test_only_the_leader_samples_and_a_pod_with_a_sibling_is_not_fetched(
    start, start_allocator, control_plane, namespace
):
    first, second, other = (start(Exporter.of_size(n)) for n in (700, 700, 30))

    def run_pod(name, controller, exporter):
        owner = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": controller, "uid": "1"}
        metadata = {
            "annotations": {"address": exporter.address},
            "ownerReferences": [owner | {"controller": True}],
        }
        namespace.pod(name, "192.0.2.1", metadata)

    pods = {
        "job_name": "app",
        "kubernetes_sd_configs": [{"role": "pod", "namespaces": {"names": [namespace.name]}}],
        "relabel_configs": [
            {
                "source_labels": ["__meta_kubernetes_pod_annotation_address"],
                "target_label": "__address__",
            },
            {"source_labels": ["__address__"], "regex": r"127\.0\.0\.1:\d+", "action": "keep"},
        ],
    }
    run_pod("web-0", "web", first)
    flags = election_flags(control_plane.kubeconfig, namespace.name, "30s")
    leader, follower = (start_allocator(config(pods), *flags) for _ in range(2))
    wait_until(lambda: load(follower) == 700, "the follower to have the leader's size")

    run_pod("web-1", "web", second)
    run_pod("db-0", "db", other)
    wait_until(lambda: load(leader) == 1430, "an estimate for one pod and a sample of the other")
    assert [len(each.scraped_at) for each in (first, second, other)] == [1, 0, 1]
    assert follower.metric(FETCHES) == 0
