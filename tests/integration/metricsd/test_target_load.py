"""The shipped load query on real Prometheus, where `job` may be written as `namespace/job`."""

import pytest
import yaml

from lab import stack
from lab.exporters import Exporter
from lab.processes import CHECKOUT, wait_until
from steelyard.v1 import allocator_pb2 as pb

# A target's job, its address, the job that the store has for it, and its size. Nothing is scraped.
TARGETS = [
    ("plain", "127.0.0.1:1", "plain", 100),
    ("prefixed", "127.0.0.1:1", "shop/prefixed", 200),
    ("serviceMonitor/shop/web/0", "127.0.0.1:2", "serviceMonitor/shop/web/0", 300),
    ("serviceMonitor/shop/db/0", "127.0.0.1:2", "shop/serviceMonitor/shop/db/0", 400),
    ("shop/pods", "127.0.0.1:3", "shop/pods", 500),
    ("pods", "127.0.0.1:3", "pods", 50),  # does not take the size of shop/pods
    ("shop/pods", "127.0.0.1:4", "shop/shop/pods", 600),
    ("moved", "127.0.0.1:5", "old/moved", 700),
    ("moved", "127.0.0.1:5", "new/moved", 800),  # the same labels, once the prefix is gone
]


def test_every_target_gets_its_own_size(start, start_prometheus, start_metricsd, start_allocator):
    series = 'scrape_samples_scraped{{job="{2}",instance="{1}"}} {3}\n'
    exporter = start(Exporter("".join(series.format(*target) for target in TARGETS)))
    job = {
        "job_name": "j",
        "honor_labels": True,
        "static_configs": [{"targets": [exporter.address]}],
    }
    store = start_prometheus({"global": {"scrape_interval": "1s"}, "scrape_configs": [job]})
    metricsd = start_metricsd(stack.example_resources("target-load.yaml"), store.url)
    wanted = {(job, address): size for job, address, _, size in TARGETS}
    jobs = {job: [address for name, address in wanted if name == job] for job, _ in wanted}
    link = {"address": metricsd.grpc_address, "load_pipeline": "target-load"}
    allocator = start_allocator(stack.allocator_config(jobs, ["c0"], "1s", metricsd=link))

    def measured():
        targets = allocator.call("ListTargets", pb.ListTargetsRequest()).targets
        return {
            (target.assignment.job, target.assignment.instance): target.weight
            for target in targets
            if target.weight_source == pb.WEIGHT_SOURCE_MEASURED
        }

    assert wait_until(measured, "the sizes") == wanted


@pytest.mark.parametrize("copy", ["compose/metricsd.yaml", "deploy/base/config/target-load.yaml"])
def test_the_copies_have_the_same_query(copy):
    resources = yaml.safe_load_all((CHECKOUT / copy).read_text())
    [found] = (each for each in resources if each["metadata"]["name"] == "samples-per-scrape")
    example = stack.example_resources("target-load.yaml")[0]
    assert found["spec"]["prometheus"]["query"] == example["spec"]["prometheus"]["query"]
