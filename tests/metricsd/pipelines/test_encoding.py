from metricsd.pipelines import encoding
from steelyard import _stream
from steelyard.v1 import metricsd_pb2 as pb
from tests.metricsd.builders import (
    decide,
    hosts,
    step,
)


def test_a_large_pipelines_deltas_add_change_and_remove():
    def decisions(values):
        return decide({"d": hosts(**values)}, weighers=[step("d", scale="raw")])

    values = {f"h{n}": n for n in range(1000)}
    old, new = decisions(values), decisions(values | {"h1": "NaN", "h2": 0, "new": 5})
    message = pb.WatchDecisionsResponse.FromString(encoding.delta(old, new))
    assert (sorted(message.delta.changed.keys), message.delta.removed_keys) == (
        ["h2", "new"],
        ["h1"],
    )
    assert _stream.advance(old, message) == new
    assert encoding.delta(old, decisions({host: n + 1 for host, n in values.items()})) is None
