"""The whole loop in containers, with one part at a time stopped, paused or cut off."""

import contextlib
import secrets
import shutil
import time

import pytest
import yaml
from docker.types import Mount

from lab import demo
from lab.containers import Networks, Service
from lab.processes import CHECKOUT
from lab.stack import RECEIVER_FLAG, write_yaml
from steelyard.connection import Endpoint
from steelyard.v1 import allocator_pb2 as pb
from tests.support.demo_stack import RANKING, SIZES, UNDER_PRESSURE, DemoStack, wait

LOST_AFTER = 10

each_fault = pytest.mark.parametrize(
    "fault", [Service.stopped, Service.paused, Service.disconnected]
)


@pytest.fixture(scope="module")
def conf(tmp_path_factory):
    """The files of compose/, and a token. The containers' users must be able to read them."""
    folder = shutil.copytree(CHECKOUT / "compose", tmp_path_factory.mktemp("stack") / "conf")
    (folder / "token").write_text(secrets.token_urlsafe())
    config = yaml.safe_load((folder / "allocator.yaml").read_text())
    config["steelyard"] |= {"lost_after": f"{LOST_AFTER}s", "stable_after": f"{LOST_AFTER}s"}
    config["steelyard"]["metricsd"]["token_file"] = "token"
    write_yaml(folder / "allocator.yaml", config)
    template = (folder / "collector.yaml").read_text()
    for name in demo.COLLECTORS:
        (folder / f"{name}.yaml").write_text(template.replace("COLLECTOR_NAME", name))
    for path in folder, *folder.iterdir():
        path.chmod(0o755)
    return folder


@pytest.fixture(scope="module")
def services(base_images, steelyard_image, conf):
    def prometheus(name, *flags):
        flags += f"--config.file=/conf/{name}.yaml", "--storage.tsdb.path=/prometheus"
        image = base_images["PROMETHEUS_IMAGE"]
        return Service(name, networks, image, flags, 9090, "/-/ready", volumes=mounts)

    def steelyard(name, port, *arguments, **settings):
        return Service(
            name, networks, steelyard_image, arguments, port, "/readyz", volumes=mounts, **settings
        )

    def daemon(name, port, *flags, **settings):
        flags += f"--config-file=/conf/{name}.yaml", "--grpc-token-file=/conf/token"
        flags += f"--listen-addr=:{port}", f"--grpc-addr=:{port + 1}"
        service = steelyard(name, port, *flags, entrypoint=f"steelyard-{name}", **settings)
        service.grpc = Endpoint(service.publish(port + 1), token_file=conf / "token")
        return service

    with contextlib.ExitStack() as running:
        networks = Networks(running)
        mounts = [(conf, "/conf", "ro"), (CHECKOUT / "lab", "/demo/lab", "ro")]
        state = Mount("/var/lib/steelyard", source=None)
        exporters = "python -m lab.demo_targets"
        servers = [
            steelyard("targets", 9204, entrypoint=exporters, working_dir="/demo"),
            prometheus("prometheus", RECEIVER_FLAG),
            daemon("metricsd", 8090, "--prometheus-url=http://prometheus:9090"),
            daemon("allocator", 8080, "--state-dir=/var/lib/steelyard", mounts=[state]),
        ]
        collectors = [prometheus(name) for name in demo.COLLECTORS]
        for group in servers, collectors:
            for service in group:
                running.enter_context(service)
            for service in group:
                service.wait_ready()
        yield {service.name: service for service in servers + collectors}


@pytest.fixture
def stack(services):
    """Waits until the stack is healthy, which also checks that it recovered from the last test."""
    allocator, metricsd = services["allocator"], services["metricsd"]
    stack = DemoStack(services["prometheus"], allocator, allocator.grpc, metricsd.grpc)
    wait(stack.is_balanced, "balance by measured size")
    wait(stack.follows_fresh_loads, "the allocator to follow metricsd")
    wait(stack.ranks_on_fresh_data, "a ranking on fresh data")
    return stack


def test_targets_are_balanced_by_measured_size_and_hosts_are_ranked(stack):
    targets = stack.targets()
    assert {name: target.weight for name, target in targets.items()} == SIZES
    assert {target.weight_source for target in targets.values()} == {pb.WEIGHT_SOURCE_MEASURED}
    assert (
        min(collector.targets for collector in stack.fleet().collectors) == 1
    )  # the largest, alone
    stack.wait_for_scrapes(stack.placement())
    assert [each.host for each in stack.rank().rejected] == [UNDER_PRESSURE]


@each_fault
def test_without_prometheus_rankings_say_they_are_stale_and_loads_stand(fault, stack, services):
    before = stack.placement()
    with fault(services["prometheus"]):
        wait(lambda: len(stack.rank().stale_steps) == 3, "every step to go stale")
        # No host is excluded or preferred on old data, so the caller's order stands.
        assert stack.rank().hosts == list(demo.HOSTS)
        assert services["metricsd"].get("/readyz").ok
        wait(lambda: "stale" in str(stack.fleet().problems), "the allocator to say so")
        assert stack.placement() == before
    wait(stack.ranks_on_fresh_data, "a ranking on fresh data")
    wait(stack.follows_fresh_loads, "fresh loads")
    assert stack.placement() == before


@each_fault
def test_without_metricsd_loads_stand_and_scraping_goes_on(fault, stack, services):
    before = stack.placement()
    with fault(services["metricsd"]):
        connected = "steelyard_allocator_metricsd_connected"
        wait(lambda: stack.allocator.metric(connected) == 0, "the allocator to notice")
        assert "metricsd at metricsd:8091" in str(stack.fleet().problems)
        assert stack.allocator.get("/readyz").ok
        stack.wait_for_scrapes(before)
        assert stack.placement() == before
    wait(stack.follows_fresh_loads, "the allocator to follow metricsd again")
    assert stack.placement() == before


@each_fault
def test_without_the_allocator_collectors_keep_their_lists(fault, stack, services):
    def failed_polls():
        failures = "prometheus_sd_http_failures_total"
        return [services[name].metric(failures) for name in demo.COLLECTORS]

    before, failed_before = stack.placement(), failed_polls()
    with fault(services["allocator"]):
        # Outlast lost_after: polls missed during the allocator's own outage must not count.
        overdue = time.monotonic() + LOST_AFTER
        wait(lambda: time.monotonic() > overdue, "lost_after to pass")
        assert all(now > then for now, then in zip(failed_polls(), failed_before, strict=True))
        stack.wait_for_scrapes(before)
        assert stack.rank().hosts == RANKING
    stack.wait_for_polls()
    assert not any(collector.lost for collector in stack.fleet().collectors)
    assert stack.placement() == before


def test_a_collector_that_is_cut_off_loses_its_targets_and_is_taken_back(stack, services):
    def lost():
        return [collector.name for collector in stack.fleet().collectors if collector.lost]

    victim = max(stack.fleet().collectors, key=lambda collector: collector.targets).name
    with services[victim].disconnected():
        assert wait(lost, "a collector to be lost") == [victim]
        owners = {owner for owner, *_ in stack.placement().values()}
        assert owners == set(demo.COLLECTORS) - {victim}
        stack.wait_for_scrapes(stack.placement())
    wait(lambda: victim in {owner for owner, *_ in stack.placement().values()}, "its new share")
    assert not lost()
