"""The examples in health replies quote labels, but name no target."""

from types import SimpleNamespace

from allocator.api import health_messages
from allocator.placement.outcomes import CollectorReports
from allocator.targets.packing import pack
from allocator.targets.target import Target

LABELS = pack({"instance": "sw-hunter2", "__param_community": "hunter2"})
HELD = {1: SimpleNamespace(target=Target(1, "snmp", None, LABELS), load_key=("sw-hunter2",))}


def test_a_load_key_is_masked_with_or_without_a_target():
    table = SimpleNamespace(assignments=HELD)
    allocation = SimpleNamespace(table=table, load_key_labels=("instance",))
    assert health_messages.load_key(("sw-hunter2",), allocation) == ["sw-<secret>"]
    assert health_messages.load_key(("http://u:pw@a",), allocation) == ["http://u:xxxxx@a"]


def test_an_unmatched_report_is_masked_by_its_collectors_targets():
    found = CollectorReports(last_at=1, example_at=1, unmatched_example={"instance": "sw-hunter2"})
    reply = health_messages.reports(found, SimpleNamespace(owned={"snmp": HELD}), now=2)
    assert reply.unmatched_example == {"instance": "sw-<secret>"}
