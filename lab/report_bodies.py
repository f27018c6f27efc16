"""Reports as the OpenTelemetry collector 0.165 and Prometheus 3.15 write them, uncompressed."""

import functools
import json
import struct
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

RECEIVER = "github.com/open-telemetry/opentelemetry-collector-contrib/receiver/prometheusreceiver"
_DESCRIPTIONS = {
    "up": "The scraping was successful",
    "scrape_duration_seconds": "Duration of the scrape",
    "scrape_samples_scraped": "The number of samples the target exposed",
    "scrape_samples_post_metric_relabeling": (
        "The number of samples remaining after metric relabeling was applied"
    ),
}


@dataclass(frozen=True)
class Scrape:
    labels: Mapping[str, str]  # with job and instance
    milliseconds: int
    values: Mapping[str, float]  # by series


def healthy(samples: float) -> dict[str, float]:
    return dict(zip(_DESCRIPTIONS, (1, 0.25, samples, samples), strict=True))


@functools.lru_cache(4096)
def varint(number: int) -> bytes:
    number, encoded = number % 2**64, bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*encoded, number])


@functools.lru_cache(4096)
def field(number: int, *content: bytes | str) -> bytes:
    """A protobuf field that holds a string or a message."""
    data = b"".join(each.encode() if isinstance(each, str) else each for each in content)
    return varint(number << 3 | 2) + varint(len(data)) + data


def remote_write(scrapes: Iterable[Scrape]) -> bytes:
    series = []
    for scrape in scrapes:
        labels = [field(1, field(1, k), field(2, v)) for k, v in sorted(scrape.labels.items())]
        time = b"\x10" + varint(scrape.milliseconds)
        for name, value in scrape.values.items():
            named = field(1, field(1, "__name__"), field(2, name))
            series.append(field(1, named, *labels, field(2, struct.pack("<Bd", 9, value), time)))
    return b"".join(series)


def otlp_protobuf(scrapes: Iterable[Scrape]) -> bytes:
    def attributes(number: int, pairs: Mapping[str, str]) -> bytes:
        return b"".join(field(number, field(1, k), field(2, field(1, v))) for k, v in pairs.items())

    scope = field(1, field(1, RECEIVER), field(2, "0.165.0"))
    metadata, resources = attributes(12, {"prometheus.type": "gauge"}), []
    for scrape in scrapes:
        resource, others = _split(scrape.labels)
        shared = attributes(7, others) + struct.pack("<BQ", 0x19, scrape.milliseconds * 10**6)
        metrics = []
        for name, value in scrape.values.items():
            gauge = field(5, field(1, shared, struct.pack("<Bd", 0x21, value)))
            description = field(2, _DESCRIPTIONS.get(name, ""))
            metrics.append(field(2, field(1, name), description, gauge, metadata))
        resources.append(field(1, field(1, attributes(1, resource)), field(2, scope, *metrics)))
    return b"".join(resources)


def otlp_json(scrapes: Iterable[Scrape]) -> bytes:
    resources = []
    for scrape in scrapes:
        resource, others = _split(scrape.labels)
        time = str(scrape.milliseconds * 10**6)
        point = {"attributes": json_attributes(others), "timeUnixNano": time}
        metrics = [
            {
                "name": name,
                "description": _DESCRIPTIONS.get(name, ""),
                "gauge": {"dataPoints": [point | {"asDouble": _json_double(value)}]},
                "metadata": json_attributes({"prometheus.type": "gauge"}),
            }
            for name, value in scrape.values.items()
        ]
        scope = {"scope": {"name": RECEIVER, "version": "0.165.0"}, "metrics": metrics}
        resources.append(
            {"resource": {"attributes": json_attributes(resource)}, "scopeMetrics": [scope]}
        )
    return json.dumps({"resourceMetrics": resources}, separators=(",", ":")).encode()


def json_attributes(pairs: Mapping[str, str]) -> list[dict[str, object]]:
    return [{"key": key, "value": {"stringValue": value}} for key, value in pairs.items()]


def _json_double(value: float) -> float | str:
    text = json.dumps(value)
    return text if text in ("NaN", "Infinity", "-Infinity") else value


def _split(labels: Mapping[str, str]) -> tuple[dict[str, str], dict[str, str]]:
    """The resource's attributes, and each point's."""
    others = dict(labels)
    job, instance = others.pop("job"), others.pop("instance")
    port = instance.rpartition(":")[2]
    resource = {"service.name": job, "service.instance.id": instance, "server.port": port}
    return resource | {"url.scheme": "http"}, others
