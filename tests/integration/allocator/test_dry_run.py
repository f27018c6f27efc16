"""`--once` shows what the daemon would serve."""

import json

from lab import loopback, stack
from lab.processes import free_port, wait_until
from lab.servers import run
from tests.support.allocators import served


class Inventory(loopback.Handler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps([{"targets": ["listed:1"]}]).encode())


def config(*jobs):
    document = stack.allocator_config({}, ["c0"], "15s")
    document["config"]["scrape_configs"] = list(jobs)
    return document


def job(name, *targets, port=None, **keys):
    found = {"http_sd_configs": [{"url": f"http://127.0.0.1:{port}/sd"}]} if port else {}
    return {"job_name": name, "static_configs": [{"targets": list(targets)}], **found, **keys}


def once(tmp_path, document, *flags):
    """Its exit status, and what it prints with the spacing taken out."""
    path = stack.write_yaml(tmp_path / "once.yaml", document)
    done = run("steelyard-allocator", f"--config-file={path}", "--once", *flags)
    return done.returncode, " ".join(done.stdout.split())


def test_the_working_sources_of_a_job_are_placed(tmp_path):
    port = free_port()
    document = config(job("mixed", "static:1", port=port), job("bare", port=port))
    status, printed = once(tmp_path, document)
    assert status == 1
    assert " c0 1 1 " in printed
    assert "would get 503 until a source answers: bare problem" in printed
    assert f"no connection to 127.0.0.1:{port}: Connection refused" in printed


def test_adoption_keeps_what_the_daemon_would_and_names_what_is_new(start_allocator, tmp_path):
    port = free_port()
    mixed = job("mixed", "static:1", port=port)
    with loopback.Server(Inventory, ("127.0.0.1", port)):
        old = start_allocator(config(mixed, job("waits", "kept:1")))
        wait_until(lambda: served(old, "mixed") == {"c0": {"static:1", "listed:1"}}, "both")
    stack.write_yaml(tmp_path / "more.yaml", {"scrape_configs": [job("filed", "fresh:1")]})
    document = config(mixed, job("waits", port=port))
    document["config"]["scrape_config_files"] = ["more.yaml"]
    _, printed = once(tmp_path, document, f"--adopt-from={old.url}")
    assert "On adoption: 3 stay, 0 move or stop, 1 are new." in printed
    assert "filed fresh:1 c0" in printed


def test_a_job_that_drops_everything_is_shown_with_its_rules(tmp_path):
    rules = [
        {"action": "drop", "source_labels": ["__address__"], "regex": "a:1"},
        {"action": "keep", "source_labels": ["__param_token"], "regex": "hunter2"},
    ]
    _, printed = once(tmp_path, config(job("app", "a:1", "b:1", "c:1", relabel_configs=rules)))
    assert "job app drops every target: 2 dropped by relabel_configs[1] {" in printed
    assert '"source_labels":["__param_token"]' in printed
    assert "1 dropped by relabel_configs[0] {" in printed
    assert "hunter2" not in printed


def test_adoption_keeps_a_failing_urls_targets_that_are_served_with_its_token(tmp_path):
    url = f"http://127.0.0.1:{free_port()}/sd?token=hunter2"
    group = {"targets": ["listed:1"], "labels": {"__meta_url": url}}

    class TargetAllocator(loopback.Handler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            reply = {"app": {}} if self.path == "/jobs" else {"c0": {"targets": [group]}}
            self.wfile.write(json.dumps(reply).encode())

    document, port = config(job("app", "static:1", http_sd_configs=[{"url": url}])), free_port()
    with loopback.Server(TargetAllocator, ("127.0.0.1", port)):
        _, printed = once(tmp_path, document, f"--adopt-from=http://127.0.0.1:{port}")
    assert "On adoption: 1 stay, 0 move or stop, 1 are new." in printed
