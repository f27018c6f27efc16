"""The files in `captured` are bodies that the OpenTelemetry collector 0.165 sent."""

import gzip
import json
import math
import struct
from pathlib import Path

import cramjam
import pytest
from google.protobuf import json_format
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.proto.metrics.v1.metrics_pb2 import MetricsData

from allocator.placement.events import CollectorReport, ScrapeReport
from allocator.reports import limits
from allocator.reports.decoding import (
    Compression,
    Format,
    Report,
    decode,
    otlp_form,
    remote_write_form,
)
from allocator.reports.refusals import Outcome, Refusal
from lab import report_bodies
from lab.report_bodies import Scrape, field, healthy, json_attributes, varint

CAPTURED = Path(__file__).parent / "captured"
LABELS = {"job": "shop/app", "instance": "t:80", "pod": "wéb-0"}
STALE = struct.unpack("<d", struct.pack("<Q", 0x7FF0000000000002))[0]
ENCODERS = {
    Format.OTLP_PROTOBUF: report_bodies.otlp_protobuf,
    Format.OTLP_JSON: report_bodies.otlp_json,
    Format.REMOTE_WRITE: report_bodies.remote_write,
}
OWN_SCOPE = "go.opentelemetry.io/collector/service"
MEMORY, REFUSED = "otelcol_process_memory_rss", "otelcol_receiver_refused_metric_points"

each_format = pytest.mark.parametrize("format", Format)


def read(format, body, compression=Compression.NONE):
    return decode(Report("c0", format, compression, body))


def sent(format, *scrapes):
    return read(format, ENCODERS[format](scrapes))


def refused(outcome, words, function, *arguments):
    with pytest.raises(Refusal, match=words) as caught:
        function(*arguments)
    assert caught.value.outcome is outcome


@pytest.fixture(params=[Format.OTLP_PROTOBUF, Format.OTLP_JSON])
def otlp(request):
    """otlp(*metrics) reads metrics that are given as JSON, in each of the two encodings."""

    def otlp(*metrics, resource=None, scope=OWN_SCOPE):
        attributes = json_attributes(resource or {"service.name": "app"})
        scopes = [{"scope": {"name": scope}, "metrics": list(metrics)}]
        data = {
            "resourceMetrics": [{"resource": {"attributes": attributes}, "scopeMetrics": scopes}]
        }
        if request.param is Format.OTLP_JSON:
            return read(request.param, json.dumps(data).encode())
        message = json_format.ParseDict(data, MetricsData(), ignore_unknown_fields=True)
        return read(request.param, message.SerializeToString())

    return otlp


def metric(name, *points, kind="gauge", **data):
    timed = [{"timeUnixNano": "5000000000"} | point for point in points]
    return {"name": name, kind: {"dataPoints": timed, **data}}


@each_format
def test_a_scrapes_values_come_together_and_other_series_are_ignored(format):
    values = healthy(7) | {"scrape_samples_post_metric_relabeling": 3, "scrape_series_added": 9}
    event = sent(format, *(Scrape(LABELS, 1500, {name: value}) for name, value in values.items()))
    assert (event.collector, event.own) == ("c0", None)
    assert event.scrapes == [ScrapeReport(LABELS, 1.5, True, 7, 3, 0.25)]


@each_format
def test_other_labels_or_another_time_are_another_scrape(format):
    other = LABELS | {"pod": "web-1"}
    scrapes = [(LABELS, 1000, {"up": 1}), (LABELS, 2000, {"up": 0}), (other, 1000, {"up": 0})]
    assert sent(format, *(Scrape(*each) for each in scrapes)).scrapes == [
        ScrapeReport(LABELS, 1, True),
        ScrapeReport(LABELS, 2, False),
        ScrapeReport(other, 1, False),
    ]


@each_format
@pytest.mark.parametrize("value", [STALE, math.nan, math.inf, -math.inf, -1, 1e300])
def test_a_value_that_no_scrape_has_is_dropped(format, value):
    assert sent(format, Scrape(LABELS, 1000, dict.fromkeys(healthy(1), value))).scrapes == []
    partly = Scrape(LABELS, 1000, {"up": 1, "scrape_samples_scraped": value})
    assert sent(format, partly).scrapes == [ScrapeReport(LABELS, 1, up=True)]


@each_format
def test_a_value_with_no_time_is_dropped_and_so_is_an_empty_label(format):
    assert sent(format, Scrape(LABELS, 0, healthy(1))).scrapes == []
    assert sent(format, Scrape(LABELS | {"zone": ""}, 1, {"up": 1})).scrapes[0].labels == LABELS


@each_format
def test_an_empty_request_is_valid(format):
    assert sent(format).scrapes == []


@each_format
def test_the_memory_of_a_scraped_target_is_not_the_collectors(format):
    values = dict.fromkeys(("process_resident_memory_bytes", MEMORY, REFUSED), 5)
    assert sent(format, Scrape(LABELS, 1000, values)).own is None


def test_prometheus_reports_its_newest_memory_through_one_job_which_is_no_target():
    own = {"job": "steelyard-self", "instance": "localhost:9090"}
    scrapes = [
        Scrape(own, at, healthy(500) | {"process_resident_memory_bytes": memory})
        for at, memory in ((2000, 20), (1000, 10), (3000, STALE))
    ]
    event = sent(Format.REMOTE_WRITE, *scrapes)
    assert (event.scrapes, event.own) == ([], CollectorReport(2, 20))


def test_remote_write_with_several_samples_a_capital_label_and_metadata():
    labels = [field(1, field(1, k), field(2, v)) for k, v in (("Zone", "a"), ("__name__", "up"))]
    samples = field(2, struct.pack("<Bd", 9, 1), b"\x10", varint(1000)), field(2, b"\x10\xd0\x0f")
    unknown = field(3, "metadata") + b"\x20\x81\x01" + b"\x29" + bytes(8) + b"\x35" + bytes(4)
    assert read(Format.REMOTE_WRITE, unknown + field(1, *labels, *samples)).scrapes == [
        ScrapeReport({"Zone": "a"}, 1, True),
        ScrapeReport({"Zone": "a"}, 2, False),  # protobuf leaves out a value of 0
    ]


@pytest.mark.parametrize(
    ("format", "file"), [(Format.OTLP_PROTOBUF, "pb"), (Format.OTLP_JSON, "json")]
)
def test_a_real_collectors_scrape(format, file):
    event = read(format, (CAPTURED / f"otelcol-scrape.{file}.gz").read_bytes(), Compression.GZIP)
    [scrape] = event.scrapes
    assert scrape.labels == {
        "job": "app",
        "instance": "127.0.0.1:31504",
        "namespace": "shop",
        "pod": "web-0",
    }
    assert (scrape.up, scrape.samples, scrape.samples_kept) == (True, 4, 4)
    assert event.own is None  # though the target has a series named otelcol_process_memory_rss


def test_a_real_collector_whose_memory_limiter_refuses_data():
    own = read(Format.OTLP_PROTOBUF, (CAPTURED / "otelcol-refusing.pb").read_bytes()).own
    assert own.memory_bytes == 85_901_312
    assert own.refused_points == {"receiver=prometheus,transport=http": 63}


@pytest.mark.parametrize(
    ("point", "samples"),
    [
        ({"asInt": "12"}, [12]),
        ({"asInt": 12}, [12]),
        ({"asInt": "0"}, [0]),
        ({"asDouble": 0}, [0]),
        ({"asDouble": 3, "timeUnixNano": 7, "addedLater": {}}, [3]),
        ({"asDouble": 0, "flags": 1}, []),  # NO_RECORDED_VALUE
        ({"asInt": "-4"}, []),
        ({}, []),
    ],
)
def test_otlp_values(otlp, point, samples):
    assert [s.samples for s in otlp(metric("scrape_samples_scraped", point)).scrapes] == samples


def test_otlp_attributes_become_text_and_the_resource_names_the_job(otlp):
    values = {
        "job": {"stringValue": "other"},
        "port": {"intValue": "80"},
        "ready": {"boolValue": False},
        "list": {"arrayValue": {}},
    }
    attributes = [{"key": key, "value": value} for key, value in values.items()]
    [scrape] = otlp(metric("up", {"asDouble": 1, "attributes": attributes})).scrapes
    assert scrape.labels == {"job": "app", "port": "80", "ready": "false"}


def test_otlp_ignores_a_histogram_with_a_scrape_series_name(otlp):
    assert otlp(metric("scrape_duration_seconds", {"sum": 1}, kind="histogram")).scrapes == []


def test_only_a_collectors_own_telemetry_is_its_own(otlp):
    memory = metric(MEMORY, {"asInt": "9"})
    assert otlp(memory).own == CollectorReport(5, 9)
    assert otlp(memory, scope=report_bodies.RECEIVER).own is None
    assert otlp(memory, resource={"url.scheme": "http"}).own is None
    assert otlp(memory | {"metadata": json_attributes({"prometheus.type": "gauge"})}).own is None


def test_refused_points_are_cumulative_and_of_a_bounded_number_of_series(otlp):
    points = [{"asInt": "1", "attributes": json_attributes({"n": str(n)})} for n in range(150)]
    cumulative, delta = (
        otlp(metric(REFUSED, *points, kind="sum", aggregationTemporality=n)).own for n in (2, 1)
    )
    assert (len(cumulative.refused_points), delta) == (100, None)


def test_a_job_name_of_many_kilobytes_is_refused(otlp):
    refused(Outcome.INVALID, "service.name", lambda: otlp(resource={"service.name": "x" * 5000}))


@each_format
@pytest.mark.parametrize("spoil", [lambda b: b[:-1], lambda b: b"nonsense", lambda b: b + b"\0"])
def test_a_spoilt_body_is_refused_whole(format, spoil):
    body = spoil(ENCODERS[format]([Scrape(LABELS, 1, healthy(1))] * 2))
    refused(Outcome.INVALID, f"not valid {format}", read, format, body)


@pytest.mark.parametrize(
    "body",
    [
        b"[]",
        b'{"resourceMetrics": 1}',
        b'{"resourceMetrics": [{"scopeMetrics": [{"metrics": [{"name": "\xff"}]}]}]}',
        b'{"x":' + b"[" * 100_000,
    ],
    ids=range(4),
)
def test_json_of_another_shape_is_refused(body):
    refused(Outcome.INVALID, "not valid OTLP JSON", read, Format.OTLP_JSON, body)


@each_format
@given(changes=st.lists(st.tuples(st.integers(0, 9999), st.integers(0, 255)), max_size=4))
def test_changed_bytes_are_read_or_refused(format, changes):
    body = bytearray(ENCODERS[format]([Scrape(LABELS, 1, healthy(1))]))
    for at, byte in changes:
        body[at % len(body)] = byte
    try:
        read(format, bytes(body))
    except Refusal:
        return


@pytest.mark.parametrize(
    ("compression", "compress"),
    [(Compression.GZIP, gzip.compress), (Compression.SNAPPY, cramjam.snappy.compress_raw)],
)
def test_decompression_is_checked_and_bounded(compression, compress):
    format = Format.REMOTE_WRITE
    body = bytes(compress(ENCODERS[format]([Scrape(LABELS, 1, healthy(1))])))
    assert len(read(format, body, compression).scrapes) == 1
    for spoilt in body[:-3], b"\x05hello, world":
        refused(Outcome.INVALID, f"not valid {compression}", read, format, spoilt, compression)
    large = bytes(compress(bytes(limits.MAX_DECOMPRESSED_BYTES + 1)))
    refused(Outcome.TOO_LARGE, "16 MiB when decompressed", read, format, large, compression)


@pytest.mark.parametrize(
    ("format", "body", "words"),
    [
        (Format.REMOTE_WRITE, field(1, field(2) * 100_001), "100,000 points"),
        (Format.REMOTE_WRITE, field(1, field(1) * 1000) * 1001, "1,000,000 in all"),
        (Format.OTLP_PROTOBUF, field(1, field(1, field(1) * 1001)), "1,000 labels"),
        (Format.REMOTE_WRITE, field(3) * 100_001, "100,000 records"),
        (Format.OTLP_PROTOBUF, field(1, field(2, field(2) * 100_001)), "100,000 points"),
        (Format.OTLP_PROTOBUF, field(1, bytes(limits.MAX_RECORD_BYTES + 1)), "over 2 MiB"),
        (Format.OTLP_JSON, b'{"resourceMetrics":[' + b"{}," * 100_000 + b"{}]}", "100,000 points"),
        (Format.OTLP_JSON, b'{"resourceMetrics":[' + b"0," * 1_000_000 + b"0]}", "000 values"),
        (Format.OTLP_JSON, b'{"resourceMetrics":[{' + b" " * 2**21 + b"}]}", "over 2 MiB"),
    ],
    ids=range(9),
)
def test_limits(format, body, words):
    refused(Outcome.TOO_LARGE, words, read, format, body)


def test_otlps_headers():
    assert otlp_form("Application/JSON; charset=utf-8", "") == (Format.OTLP_JSON, Compression.NONE)
    assert otlp_form("application/x-protobuf", "GZIP") == (Format.OTLP_PROTOBUF, Compression.GZIP)
    refused(Outcome.UNSUPPORTED, "Content-Type ''", otlp_form, "", "")
    refused(Outcome.UNSUPPORTED, "'zstd'.*send gzip", otlp_form, "application/json", "zstd")


def test_remote_writes_headers():
    protobuf = "application/x-protobuf"
    for content_type in "", protobuf, f"{protobuf}; proto=prometheus.WriteRequest":
        assert remote_write_form(content_type, "snappy")[0] is Format.REMOTE_WRITE
    for content_type in f"{protobuf};proto=io.prometheus.write.v2.Request", "text/plain":
        refused(Outcome.UNSUPPORTED, "send remote write 1.0", remote_write_form, content_type, "")
    refused(Outcome.UNSUPPORTED, "send snappy", remote_write_form, protobuf, "zstd")
