"""Reporting to a running allocator, as a collector would."""

import gzip
import time

import cramjam

from lab import loopback, report_bodies
from lab.report_bodies import Scrape, healthy

PROTOBUF = {"Content-Type": "application/x-protobuf"}
# The path, headers and encoder of each form that a report can take.
FORMS = {
    "otlp": (
        "/v1/metrics",
        PROTOBUF | {"Content-Encoding": "gzip"},
        lambda scrapes: gzip.compress(report_bodies.otlp_protobuf(scrapes)),
    ),
    "json": ("/v1/metrics", {"Content-Type": "application/json"}, report_bodies.otlp_json),
    "remote_write": (
        "/api/v1/write",
        PROTOBUF | {"Content-Encoding": "snappy"},
        lambda scrapes: bytes(cramjam.snappy.compress_raw(report_bodies.remote_write(scrapes))),
    ),
}


def report(url, collector, sizes=None, *, form="otlp", body=None, headers=None, **request):
    """Reports a good scrape of each instance in `sizes`, of the job `app`, or else sends `body`."""
    path, usual, encode = FORMS[form]
    now = int(time.time() * 1000)
    scrapes = [
        Scrape({"job": "app", "instance": instance}, now, healthy(size))
        for instance, size in (sizes or {}).items()
    ]
    with loopback.session() as session:
        return session.post(
            url + path,
            encode(scrapes) if body is None else body,
            params={"collector_id": collector},
            headers=usual | (headers or {}),
            timeout=60,
            **request,
        )
