"""Reads a `prometheus.WriteRequest` of remote write 1.0."""

from collections.abc import Callable
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

from allocator.reports.gathering import SCRAPE_SERIES, Gathered, is_usable, set_value
from allocator.reports.records import records

# Any Go program has this series, so only the job's name shows that Prometheus scraped itself.
OWN_JOB = "steelyard-self"
_MEMORY = "process_resident_memory_bytes"

# The fields that we read. Labels stay bytes, so that each distinct one is parsed only once.
_SCHEMA = """
name: "remote_write.proto" syntax: "proto3"
message_type {
  name: "TimeSeries"
  field { name: "labels" number: 1 label: LABEL_REPEATED type: TYPE_BYTES }
  field { name: "samples" number: 2 label: LABEL_REPEATED type: TYPE_MESSAGE type_name: ".Sample" }
}
message_type {
  name: "Label"
  field { name: "name" number: 1 label: LABEL_OPTIONAL type: TYPE_STRING }
  field { name: "value" number: 2 label: LABEL_OPTIONAL type: TYPE_STRING }
}
message_type {
  name: "Sample"
  field { name: "value" number: 1 label: LABEL_OPTIONAL type: TYPE_DOUBLE }
  field { name: "timestamp" number: 2 label: LABEL_OPTIONAL type: TYPE_INT64 }
}
"""
_pool = descriptor_pool.DescriptorPool()
_pool.Add(text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto()))
_TimeSeries: Any = message_factory.GetMessageClass(_pool.FindMessageTypeByName("TimeSeries"))
_Label: Any = message_factory.GetMessageClass(_pool.FindMessageTypeByName("Label"))


class _Pairs(dict[bytes, tuple[str, str]]):
    def __missing__(self, encoded: bytes) -> tuple[str, str]:
        label = _Label.FromString(encoded)
        pair = self[encoded] = label.name, label.value
        return pair


def read(body: bytes, found: Gathered) -> None:
    """Raises DecodeError or Refusal."""
    pair = _Pairs().__getitem__
    # A scrape's four series differ only in their name, so its other labels are read once.
    known: dict[tuple[bytes, ...], dict[str, str]] = {}
    for record in records(body):
        series = _TimeSeries.FromString(record)
        samples, encoded = series.samples, series.labels[:]  # a slice is faster than iterating
        found.count(len(samples))
        found.count_labels(len(encoded))
        name = _pop_name(encoded, pair)
        if name not in SCRAPE_SERIES and name != _MEMORY:
            continue
        if (labels := known.get(others := tuple(encoded))) is None:
            labels = known[others] = dict(map(pair, others))
        is_own = labels.get("job") == OWN_JOB
        for sample in samples[:] if is_own == (name == _MEMORY) else ():
            value, at = sample.value, sample.timestamp / 1000
            if not is_usable(value, at):
                continue
            if is_own:
                found.add_memory(at, value)
            else:
                set_value(found.scrape(labels, at), name, value)


def _pop_name(labels: list[bytes], pair: Callable[[bytes], tuple[str, str]]) -> str:
    """Labels are sorted, so it is nearly always the first."""
    for index, encoded in enumerate(labels):
        name, value = pair(encoded)
        if name == "__name__":
            del labels[index]
            return value
    return ""
