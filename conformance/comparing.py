"""What a program serves, in a form in which two programs' answers can be compared."""

import contextlib
import difflib
import json
import pprint

import pytest
import yaml

from lab.processes import wait_until

MASK = "<secret>"


def assert_agree(both, read):
    """Waits, since the Target Allocator acts on ticks of 5 s. Returns what both say."""

    def agree():
        answers[:] = map(read, both)
        return answers[0] == answers[1]

    answers = []
    with contextlib.suppress(TimeoutError):
        wait_until(agree, "agreement", timeout=40, pause=0.5)
    assert_same(*answers)
    return answers[0]


def assert_same(theirs, ours):
    if ours != theirs:
        texts = (
            pprint.pformat(sorted(each, key=str) if isinstance(each, set) else each).splitlines()
            for each in (theirs, ours)
        )
        lines = difflib.unified_diff(*texts, "Target Allocator", "Steelyard", lineterm="")
        pytest.fail("\n".join(lines))


def owners(program):
    """The collectors that are served each target, by its job, address and discovered labels."""
    found = {}
    for job, listing in program.get("/jobs").json().items():
        for collector, share in program.get(listing["_link"]).json().items():
            for group in share["targets"]:
                # To a collector, an empty label is no label.
                labels = {name: value for name, value in group["labels"].items() if value}
                target = job, *group["targets"], json.dumps(labels, sort_keys=True)
                found.setdefault(target, []).append(collector)
    return found


def targets(program):
    return set(owners(program))


def jobs_as_read(served, start_prometheus):
    """As a real Prometheus understands them, defaults and all. It is given no targets."""
    jobs = [
        {key: value for key, value in job.items() if not is_discovery(key)}
        for job in json.loads(served.replace("$(SHARD)", "0")).values()
    ]
    prometheus = start_prometheus({"scrape_configs": jobs})
    read = yaml.safe_load(prometheus.get("/api/v1/status/config").json()["data"]["yaml"])
    prometheus.stop()
    return {job["job_name"]: job for job in _unmasked(read["scrape_configs"], jobs)}


def is_discovery(key):
    """A collector replaces these by a poll of the allocator."""
    return key == "static_configs" or key.endswith("_sd_configs")


def _unmasked(read, served):
    """Prometheus prints no secret, so each is taken from what it was given."""
    if isinstance(read, dict) and isinstance(served, dict):
        return {key: _unmasked(value, served.get(key)) for key, value in read.items()}
    if isinstance(read, list) and isinstance(served, list):
        return [_unmasked(*pair) for pair in zip(read, served, strict=True)]
    return served if read == MASK else read
