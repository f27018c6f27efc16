"""What Prometheus 3 does and Prometheus 2 does not. test_relabel_oracle.py covers the rest."""

import pytest

from allocator.config.jobs import Global, Job
from allocator.targets.packing import entry_of
from allocator.targets.target import Dropped, TargetBuilder, discovered_labels


def build(rules, **discovered):
    job = Job.model_validate({"job_name": "app", "relabel_configs": rules}).inheriting(Global())
    discovered = {"__address__": "host", **discovered}
    return TargetBuilder(job).build(discovered, entry_of(discovered))


def test_a_dot_matches_a_newline():
    target = build([{"source_labels": ["a"], "regex": "x(.+)", "target_label": "b"}], a="x\ny")
    assert target.labels["b"] == "\ny"


def test_no_default_port_is_added():
    assert build([]).labels["instance"] == "host"


def test_a_label_name_may_be_any_text():
    rule = {"action": "labelmap", "regex": "__meta_(.+)", "replacement": "k8s.$1"}
    assert build([rule], __meta_größe="1").labels["k8s.größe"] == "1"


def test_collectors_get_the_labels_as_discovered():
    target = build([{"action": "labeldrop", "regex": "a"}], a="1", __meta_b="2")
    assert discovered_labels(target) == {"__address__": "host", "a": "1", "__meta_b": "2"}
    assert not {"a", "__meta_b"} & target.labels.keys()


def test_the_operators_shard_rule_lets_every_target_through():
    sources = ["__address__", "__tmp_disable_sharding"]
    target = build([{"action": "keep", "source_labels": sources, "regex": "$(SHARD);|.+;.+"}])
    assert "__tmp_disable_sharding" not in target.labels


@pytest.mark.parametrize(
    ("labels", "reason"),
    [
        ({"__address__": ""}, "it has no address"),
        ({"__address__": "http://host/metrics"}, "not a host and port"),
        ({"__scrape_interval__": "soon"}, "'soon' is not a duration"),
        ({"__scrape_timeout__": "5m"}, "a timeout of 5m does not fit an interval of 1m"),
    ],
)
def test_what_a_collector_would_refuse_is_dropped_with_the_reason(labels, reason):
    outcome = build([], **labels)
    assert isinstance(outcome, Dropped)
    assert reason in outcome.reason


@pytest.mark.parametrize(
    ("doubling", "most"),
    [
        (lambda _: {"source_labels": ["a"], "target_label": "a", "replacement": "$1$1"}, 18),
        (lambda _: {"source_labels": ["a", "a"], "separator": "", "target_label": "a"}, 18),
        (lambda n: {"action": "labelmap", "regex": "(a.*)", "replacement": f"${{1}}_{n}"}, 12),
    ],
    ids=["by replacement", "by joining", "in number"],
)
def test_rules_cannot_double_labels_without_end(doubling, most):
    rules = [doubling(n) for n in range(100)]
    assert not isinstance(build(rules[:most], a="x"), Dropped)
    assert build(rules, a="x").reason.startswith(f"relabel_configs[{most}] makes ")


def test_target_ids_never_change():
    """Stored assignments are keyed by them."""
    assert build([], team="a").id == 0x6F3A21DD3C6FFE80
