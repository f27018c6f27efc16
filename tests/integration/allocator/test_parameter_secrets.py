"""A secret in a scrape URL's parameters, by each way in which it can reach a dropped target."""

import pytest

from lab import stack
from steelyard.v1 import allocator_pb2 as pb

SECRET = "hunter2"
ANNOTATION = "__meta_kubernetes_pod_annotation_"
DROP = {"action": "drop", "source_labels": ["__param_token", "copy", "__param_module"]}
WAYS = {
    "params": {"params": {"token": [SECRET]}},
    "label": {"labels": {"__param_credential": SECRET}},
    "annotation": {"labels": {f"{ANNOTATION}prometheus_io_param_token": SECRET}},
    "url": {"labels": {"__param_target": f"https://me:{SECRET}@shop/?sig={SECRET}"}},
    "matched": {
        "labels": {"__param_token": SECRET},
        "rules": [{"action": "drop", "source_labels": ["__param_token"], "regex": SECRET}],
    },
    "set": {
        "rules": [
            {"target_label": "__param_token", "replacement": SECRET},
            {"source_labels": ["__param_token"], "target_label": "copy"},
        ]
    },
    "copied": {
        "params": {"token": [SECRET]},
        "rules": [{"source_labels": ["__param_token"], "target_label": "copy"}],
    },
    "about-to-be-copied": {
        "labels": {f"{ANNOTATION}login": SECRET},
        "rules": [DROP, {"source_labels": [f"{ANNOTATION}login"], "target_label": "__param_key"}],
    },
}


@pytest.fixture(scope="module")
def daemon(module_servers):
    config = stack.allocator_config({}, ["c0"], "30s")
    config["config"]["scrape_configs"] = [
        {
            "job_name": name,
            "params": {"module": ["http_2xx"]} | way.get("params", {}),
            "static_configs": [{"targets": ["app:80"], "labels": way.get("labels", {})}],
            "relabel_configs": [*way.get("rules", []), DROP],
        }
        for name, way in WAYS.items()
    ]
    return module_servers.start_allocator(config)


@pytest.mark.parametrize("job", WAYS)
def test_it_is_masked_on_the_pages_and_in_replies_that_ask(daemon, job):
    page = daemon.get("/ui/target", job=job, name="app:80").text
    assert "Dropped target" in page
    assert "&lt;secret&gt;" in page
    assert "http_2xx" in page or job == "matched", "other parameters are shown"
    others = daemon.get("/ui/job", name=job), daemon.get("/ui/dropped", job=job)
    reply = daemon.call(
        "ExplainTarget", pb.ExplainTargetRequest(target="app:80", job=job, mask_secrets=True)
    )
    assert all("app:80" in each.text for each in others)
    assert SECRET not in page + str(reply) + "".join(each.text for each in others)


def test_a_search_does_not_confirm_a_guess(daemon):
    def found(text):
        request = pb.ListDroppedTargetsRequest(job="label", search=text, mask_secrets=True)
        return len(daemon.call("ListDroppedTargets", request).targets)

    assert (found("app:8"), found(SECRET[:4])) == (1, 0)


def test_other_replies_hold_the_real_labels_and_rules(daemon):
    [drop] = daemon.call(
        "ExplainTarget", pb.ExplainTargetRequest(target="app:80", job="matched")
    ).dropped
    assert drop.discovered_labels["__param_token"] == drop.read_labels["__param_token"] == SECRET
    assert SECRET in drop.rule
    assert SECRET in daemon.call("ListJobs", pb.ListJobsRequest(job="set")).jobs[0].rules[0]
    request = pb.ListDroppedTargetsRequest(job="label", search=SECRET[:4])
    [found] = daemon.call("ListDroppedTargets", request).targets
    assert found.discovered_labels["__param_credential"] == SECRET
