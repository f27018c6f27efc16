import re

import pytest

from metricsd.config import loading
from tests.metricsd.builders import datasource, load, pipeline, resource, step


def rules(source=None, weigher=None, table=None, **spec):
    mapping = {"transform": "{{ .instance | lower }}", "knowledgeRef": "names"}
    params = {"mapping": mapping, "when": {"flavor": "m1.*"}, "scale": [0, 1]} | (weigher or {})
    soft = [step("cpu", id="a", soft=True), step("cpu", id="b", soft=True)]
    return [
        datasource("cpu", **{"query": "x > 85"} | (source or {})),
        resource("Knowledge", "names", mapping=table or {"a": "b", "c": "d"}),
        pipeline(**{"filters": soft, "weighers": [step("cpu", **params)]} | spec),
    ]


def digest(**changes):
    return load(*rules(**changes)).hash


def test_it_is_twelve_hex_digits():
    assert re.fullmatch("[0-9a-f]{12}", digest())


def test_order_defaults_and_descriptions_do_not_count():
    assert load(*reversed(rules())).hash == digest()
    assert digest(table={"c": "d", "a": "b"}, description="for people") == digest()
    spelt_out = {"interval": "30000ms", "maxAge": "90s", "url": "http://127.0.0.1:9090/"}
    assert digest(source=spelt_out, weigher={"weight": "1"}, inputWeight=1) == digest()


def test_comments_and_quoting_do_not_count(tmp_path):
    head = "apiVersion: steelyard.dev/v1\nkind: Datasource\nmetadata: {name: a}\n"
    (tmp_path / "a.yaml").write_text(head + "spec: {prometheus: {query: up}}")
    (tmp_path / "b.yaml").write_text(head + "# why\r\nspec:\r\n  prometheus: {'query': \"up\"}")
    one, other = (loading.load(tmp_path / name, "http://p") for name in ("a.yaml", "b.yaml"))
    assert one.hash == other.hash
    assert one.hash != loading.load(tmp_path / "a.yaml", "http://another").hash


def test_whatever_affects_a_decision_counts():
    changes = [
        {},
        {"source": {"query": "x > 8.5"}},
        {"source": {"maxAge": "1h"}},
        {"source": {"headers": {"X-Scope-OrgID": "one"}}},
        {"source": {"headers": {"X-Scope-OrgID": "two"}}},
        {"source": {"queryParams": {"dedup": "false"}}},
        {"table": {"a": "b", "c": "e"}},
        {"weigher": {"weight": -1}},
        {"weigher": {"scale": [0, 2]}},
        {"weigher": {"when": {"flavor": "m2.*"}}},
        {"weigher": {"mapping": {"transform": "{{ .instance | upper }}", "knowledgeRef": "names"}}},
        {"filters": [step("cpu", id="b", soft=True), step("cpu", id="a", soft=True)]},
        {"placementPenalty": {"amount": 1, "window": "1m"}},
    ]
    assert len({digest(**change) for change in changes}) == len(changes)


@pytest.mark.parametrize("key", ["headers", "queryParams"])
def test_a_secret_does_not_count(key):
    assert digest(source={key: {"Api-Key": "one"}}) == digest(source={key: {"Api-Key": "two"}})
