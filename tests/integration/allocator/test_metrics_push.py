"""The `telemetry:` section, with real receivers."""

from concurrent.futures import ThreadPoolExecutor

import grpc
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2 as otlp
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2_grpc as otlp_grpc

from lab import stack
from lab.processes import free_port, wait_until
from tests.support.credentials import key_pairs


def pushing(interval, **exporter):
    reader = {"periodic": {"interval": interval, "exporter": exporter}}
    config = stack.allocator_config({"app": ["a:80", "b:80"]}, ["c0"], "30s")
    return config | {"telemetry": {"metrics": {"readers": [reader]}}}


def test_prometheus_stores_them_under_the_names_that_it_would_scrape(
    start_allocator, start_current_prometheus
):
    store = start_current_prometheus({}, "--web.enable-otlp-receiver")
    config = pushing(500, otlp_http={"endpoint": "${env:STORE}/api/v1/otlp/"})
    allocator = start_allocator(config, env={"STORE": store.url})
    for query in (
        'opentelemetry_allocator_targets{job="target-allocator", job_name="app"} == 2',
        'steelyard_config_reloads_total{result="success"} == 0',
        'steelyard_http_request_duration_seconds_bucket{route="/livez", le="+Inf"} > 0',
    ):
        wait_until(lambda query=query: store.query(query), query)
    assert not allocator.events("cannot push") + allocator.events("check the configuration")


class Receiver(otlp_grpc.MetricsServiceServicer):
    def __init__(self):
        self.accepts, self.exports = False, []

    def Export(self, request, context):
        token = dict(context.invocation_metadata())["authorization"]
        if not self.accepts:
            context.abort(grpc.StatusCode.UNAUTHENTICATED, f"who is {token}?")
        self.exports.append((token, request.resource_metrics[0]))
        return otlp.ExportMetricsServiceResponse()

    def reloads(self):
        return sum(
            point.as_double
            for _, source in self.exports
            for metric in source.scope_metrics[0].metrics
            if metric.name == "steelyard_config_reloads_total"
            for point in metric.sum.data_points
        )


def test_deltas_by_grpc_add_up_across_a_refusal(start_allocator, tmp_path):
    ca, pair, _ = key_pairs(tmp_path / "pki")
    receiver, server = Receiver(), grpc.server(ThreadPoolExecutor(1))
    otlp_grpc.add_MetricsServiceServicer_to_server(receiver, server)
    credentials = grpc.ssl_server_credentials([(pair.read_bytes(), pair.read_bytes())])
    exporter = {
        "endpoint": f"127.0.0.1:{server.add_secure_port('127.0.0.1:0', credentials)}",
        "headers": [{"name": "Authorization", "value": "Bearer ${env:TOKEN}"}],
        "temporality_preference": "delta",
    }
    env = {"TOKEN": "hunter2", "OTEL_EXPORTER_OTLP_CERTIFICATE": str(ca)}
    server.start()
    try:
        config = pushing(200, otlp_grpc=exporter)
        allocator = start_allocator(config, env=env | {"OTEL_RESOURCE_ATTRIBUTES": "zone=a%20b"})
        stack.write_yaml(allocator.config, config | {"allocation_strategy": "per-node"})
        wait_until(lambda: allocator.events("configuration reloaded"), "a reload")
        wait_until(lambda: allocator.events("cannot push"), "the refusal")
        receiver.accepts = True
        wait_until(lambda: len(receiver.exports) > 2, "three exports")
        allocator.stop()
    finally:
        server.stop(None)

    token, source = receiver.exports[0]
    assert (token, receiver.reloads()) == ("Bearer hunter2", 1)
    assert {a.key: a.value.string_value for a in source.resource.attributes}["zone"] == "a b"
    assert "UNAUTHENTICATED" in allocator.events("cannot push")[0]["error"]
    assert "hunter2" not in allocator.output()


def test_it_tries_once_more_as_it_stops_and_ends_well_with_nobody_there(start_allocator):
    exporter = {"endpoint": f"127.0.0.1:{free_port()}", "tls": {"insecure": True}}
    allocator = start_allocator(pushing(3_600_000, otlp_grpc=exporter))
    assert allocator.stop() == 0
    assert "UNAVAILABLE" in allocator.events("cannot push")[0]["error"]
