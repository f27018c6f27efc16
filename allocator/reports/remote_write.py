"""Reads a `prometheus.WriteRequest` of remote write 1.0."""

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
    for record in records(body):
        series = _TimeSeries.FromString(record)
        samples = series.samples
        found.count(len(samples))
        labels = dict(map(pair, series.labels[:]))  # a slice is faster than iterating
        name = labels.pop("__name__", "")
        is_own = labels.get("job") == OWN_JOB
        if not (name == _MEMORY if is_own else name in SCRAPE_SERIES):
            continue
        for sample in samples[:]:
            value, at = sample.value, sample.timestamp / 1000
            if not is_usable(value, at):
                continue
            if is_own:
                found.add_memory(at, value)
            else:
                set_value(found.scrape(labels, at), name, value)
