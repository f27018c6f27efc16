"""Real collectors, on the configs that `steelyard collector-config` prints."""

import threading

import pytest

from lab import loopback, stack
from lab.exporters import Exporter, Sink
from lab.printed import PrintedOtelCollector, PrintedPrometheus, write_config
from lab.processes import Process, free_port, wait_until
from lab.servers import run
from steelyard.v1 import allocator_pb2 as pb
from tests.support import monitors
from tests.support.credentials import key_pairs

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


@pytest.fixture(params=["otel", "prometheus"])
def start_printed(request, otelcol, promtool_3, start, tmp_path):
    """start_printed(allocator_url, *flags) starts each kind of collector in turn."""

    def start_printed(allocator_url, *flags):
        destination = f"--remote-write-url={start(Sink()).url}"
        config = tmp_path / "collector.yaml"
        write_config(config, request.param, NAME, allocator_url, destination, *flags)
        if request.param == "otel":
            return start(PrintedOtelCollector(config))
        return start(PrintedPrometheus(config, agent=False))

    return start_printed


def wait_for_reports(allocator, collector, samples):
    def size():
        [target] = allocator.call("ListTargets", pb.ListTargetsRequest()).targets
        return target.size_source == pb.SIZE_SOURCE_REPORTS and target.measured_samples

    def reports():
        return allocator.call("ListCollectors", pb.ListCollectorsRequest()).collectors[0].reports

    assert wait_until(size, "a report") == samples
    if isinstance(collector, PrintedOtelCollector):
        wait_until(lambda: reports().memory_bytes, "the collector's own memory")
    assert reports().unmatched == 0


def test_reports_arrive_with_a_token(start_printed, start, start_allocator, tmp_path):
    (token := tmp_path / "token").write_text("s3cret${x}$$\n")
    reports = {"enabled": True, "token_file": str(token)}
    jobs = {JOB: [start(Exporter.of_size(7)).address]}
    allocator = start_allocator(stack.allocator_config(jobs, [NAME], "1s", reports=reports))
    flags = "--format=prometheus", f"--collector={NAME}", f"--allocator-url={allocator.url}"
    assert "set --reports-token-file" in run("steelyard", "collector-config", *flags).stderr

    collector = start_printed(allocator.url, f"--reports-token-file={token}")
    wait_for_reports(allocator, collector, 7)


@pytest.mark.parametrize("format", ["otel", "prometheus"])
def test_reports_and_the_load_pipeline_need_no_external_label(
    otelcol, promtool_3, store, start, start_allocator, start_metricsd, tmp_path, format
):
    jobs = {"app": [start(Exporter.of_size(7)).address]}
    metricsd = start_metricsd(stack.example_resources("target-load.yaml"), store.url)
    link = {"address": metricsd.grpc_address, "load_pipeline": "target-load"}
    by_store = start_allocator(stack.allocator_config(jobs, [NAME], "1s", metricsd=link))
    by_reports = start_allocator(
        stack.allocator_config(jobs, [NAME], "1s", reports={"enabled": True})
    )
    flags = f"--remote-write-url={store.url}/api/v1/write", "--no-external-label"
    config = write_config(tmp_path / "collector.yaml", format, NAME, by_reports.url, *flags)
    collector = start((PrintedOtelCollector if format == "otel" else PrintedPrometheus)(config))

    def size_from_the_store():
        [target] = by_store.call("ListTargets", pb.ListTargetsRequest()).targets
        return target.measured_samples

    wait_for_reports(by_reports, collector, 7)
    assert wait_until(size_from_the_store, "a size from metricsd") == 7
    [series] = store.query("up")
    assert NAME not in series["metric"].values()


def test_the_https_port_gives_secrets_and_takes_reports(
    start_printed, start, start_allocator, tmp_path
):
    ca, server, client = key_pairs(tmp_path / "tls")
    exporter, address = start(Exporter.of_size(7)), f"127.0.0.1:{free_port()}"
    config = stack.allocator_config(
        {JOB: [exporter.address]}, [NAME], "1s", reports={"enabled": True}
    )
    config["config"]["scrape_configs"][0]["authorization"] = {"credentials": "hunter2"}
    files = {"ca_file_path": ca, "tls_cert_file_path": server, "tls_key_file_path": server}
    config["https"] = {"enabled": True, "listen_addr": address} | {
        k: str(v) for k, v in files.items()
    }
    allocator = start_allocator(config, env={"STEELYARD_REPORTS_TOKEN": "not-needed-here"})
    flags = "--format=otel", f"--collector={NAME}", f"--allocator-url={allocator.url}"
    assert "masks secrets" in run("steelyard", "collector-config", *flags).stderr

    tls = f"--ca-file={ca}", f"--cert-file={client}", f"--key-file={client}"
    collector = start_printed(f"https://{address}", *tls)
    wait_for_reports(allocator, collector, 7)
    assert exporter.last_headers["Authorization"] == "Bearer hunter2"


def processor(folder, name, **settings):
    """The flag for a second config, which the collector merges into the printed one."""
    return f"--config={stack.write_yaml(folder / 'more.yaml', {'processors': {name: settings}})}"


def test_the_points_that_an_otel_collector_refuses_are_reported(
    otelcol, start, start_allocator, tmp_path
):
    jobs = {JOB: [start(Exporter.of_size(7)).address]}
    allocator = start_allocator(
        stack.allocator_config(jobs, [NAME], "1s", reports={"enabled": True})
    )
    destination = f"--remote-write-url={start(Sink()).url}"
    config = write_config(tmp_path / "otel.yaml", "otel", NAME, allocator.url, destination)
    start(PrintedOtelCollector(config, processor(tmp_path, "memory_limiter", limit_mib=1)))

    def refused():
        [collector] = allocator.call("ListCollectors", pb.ListCollectorsRequest()).collectors
        return collector.reports.refused_points

    wait_until(refused, "refused points")


def test_an_allocator_that_hangs_on_reports_costs_an_otel_collector_no_sample(
    otelcol, store, start, start_allocator, servers, tmp_path
):
    exporter = start(Exporter(lambda: f"scrape_number {len(exporter.scraped_at)}\n"))
    jobs, over = {JOB: [exporter.address]}, threading.Event()
    allocator = start_allocator(
        stack.allocator_config(jobs, [NAME], "1s", reports={"enabled": True})
    )

    class Hanging(loopback.Handler):
        def do_GET(self):
            reply = allocator.get(self.path)
            self.send_response(reply.status_code)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(reply.content)

        def do_POST(self):
            over.wait()

    front = start(loopback.ThreadingServer(Hanging))
    servers.callback(over.set)
    destination = f"--remote-write-url={store.url}/api/v1/write"
    config = write_config(tmp_path / "otel.yaml", "otel", NAME, front.url, destination)
    sooner = processor(tmp_path, "batch/steelyard", timeout="100ms")  # to fill the queue
    collector = start(PrintedOtelCollector(config, sooner))

    wait_until(lambda: "queue is full" in collector.output(), "reports to be dropped")
    later = len(exporter.scraped_at) + 3
    wait_until(lambda: store.query(f"scrape_number >= {later}"), "later scrapes")
    assert "Scrape commit failed" not in collector.output()
