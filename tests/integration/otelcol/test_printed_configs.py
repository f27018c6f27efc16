"""Real collectors, on the configs that `steelyard collector-config` prints."""

import pytest

from lab import stack
from lab.exporters import Exporter
from lab.printed import PrintedOtelCollector, PrintedPrometheus, write_config
from lab.processes import Process, wait_until
from tests.support import monitors

NAME = "c $HOME&${env:x}+1"
JOB = "a b/${1}"


@pytest.fixture
def store(start_current_prometheus):
    return start_current_prometheus({}, stack.RECEIVER_FLAG, "--web.enable-otlp-receiver")


@pytest.mark.parametrize(
    ("flag", "path", "label"),
    [("remote-write-url", "write", "collector"), ("otlp-url", "otlp", "collector_id")],
)
def test_an_otel_collector_scrapes_and_adds_its_label(
    otelcol, store, start, start_allocator, tmp_path, flag, path, label
):
    exporter = start(Exporter('success{collector="cpu"} 1\nsuccess{collector="disk"} 1\nown 1\n'))
    allocator = start_allocator(stack.allocator_config({JOB: [exporter.address]}, [NAME], "1s"))
    destination = f"--{flag}={store.url}/api/v1/{path}"
    config = write_config(tmp_path / "otel.yaml", "otel", NAME, allocator.url, destination)
    start(PrintedOtelCollector(config))

    [series] = wait_until(lambda: store.query("own"), "a sample")
    assert (series["metric"]["job"], series["metric"][label]) == (JOB, NAME)
    wait_until(lambda: store.values("success", by="collector").keys() == {"cpu", "disk"}, "both")


def test_a_sidecar_keeps_a_prometheus_agent_on_every_job(
    control_plane, namespace, store, start, start_allocator, tmp_path
):
    monitors.install(control_plane.api, *monitors.VERSIONS)
    static, monitored = start(Exporter.of_size(1)), start(Exporter.of_size(2))
    settings = stack.allocator_config({JOB: [static.address]}, [NAME], "1s")
    settings["prometheus_cr"] = {"enabled": True, "service_monitor_selector": {}}
    kubeconfig = f"--kubeconfig-path={control_plane.kubeconfig}"
    allocator = start_allocator(settings, kubeconfig)

    destination = f"--remote-write-url={store.url}/api/v1/write"
    config = tmp_path / "agent.yaml"
    agent = PrintedPrometheus(config)
    flags = "--format=prometheus", f"--collector={NAME}", f"--allocator-url={allocator.url}"
    watch = f"--output={config}", "--watch", "--refresh=1s", f"--reload-url={agent.url}/-/reload"
    command = "steelyard", "collector-config", *flags, destination, *watch
    sidecar = start(Process(*command, log=tmp_path / "sidecar.log"))
    wait_until(lambda: "no answer from Prometheus" in sidecar.output(), "a reload to fail")
    start(agent)
    wait_until(lambda: "Prometheus has loaded" in sidecar.output(), "the reload to be retried")
    wait_until(lambda: store.values("up == 1", by="job") == {JOB: 1}, "the static job")

    # The API server refuses a loopback endpoint, so a rule replaces every address.
    namespace.create("services", "shop", {"labels": {"app": "shop"}}, spec={"clusterIP": "None"})
    namespace.create(
        "discovery.k8s.io/v1/endpointslices",
        "shop",
        {"labels": {"kubernetes.io/service-name": "shop"}},
        addressType="IPv4",
        ports=[{"name": "http", "port": 9100}],
        endpoints=[{"addresses": ["198.51.100.1"]}],
    )
    spec = f"""
        selector: {{matchLabels: {{app: shop}}}}
        endpoints:
        - port: http
          interval: 1s
          relabelings:
          - {{targetLabel: __address__, replacement: "{monitored.address}"}}
          - {{sourceLabels: [__address__], regex: '127[.]0[.]0[.]1:.*', action: keep}}
          - {{sourceLabels: [service], regex: "(s.*)$", targetLabel: team, replacement: "${{1}}s"}}
    """
    monitors.create(namespace, "ServiceMonitor", "shop", spec)
    [series] = wait_until(lambda: store.query('up{job="shop"} == 1'), "the ServiceMonitor's target")
    assert "$(SHARD)" in allocator.get("/scrape_configs").text
    assert (series["metric"]["team"], series["metric"]["collector"]) == ("shops", NAME)

    good = config.read_text()
    allocator.stop()
    wait_until(lambda: "no answer from the allocator" in sidecar.output(), "the warning")
    assert config.read_text() == good
    assert sidecar.stop() == 0
