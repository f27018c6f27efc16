"""Who the collectors are, from discovered labels."""

import pytest

from allocator.config.loading import ConfigSource
from allocator.config.settings import MAX_COLLECTORS, ListedCollector
from allocator.inputs.discovered_collectors import Roster, collectors_of
from lab import stack
from steelyard.daemon.documents import ConfigError


def found(*names):
    return collectors_of({"instance": name} for name in names).collectors


def names(roster, collectors, is_whole=True):
    return sorted(roster.review(collectors, is_whole=is_whole)[0])


def test_labels_give_the_keys_of_a_listed_collector():
    own = {"instance": "h:1", "name": "a", "zone": "z", "node": "n", "capacity": "2.5", "x": "y"}
    result = collectors_of([own | {"job": "j", "__address__": "h:1"}, {"instance": "h:2"}])
    a = ListedCollector(name="a", zone="z", node="n", capacity=2.5, labels=own)
    b = ListedCollector(name="h:2", labels={"instance": "h:2"})
    assert result == ({"a": a, "h:2": b}, [])


@pytest.mark.parametrize("capacity", ["large", "0", "-1", "nan", "inf", "1e10"])
def test_a_bad_capacity_is_reported_and_the_collector_stays(capacity):
    collectors, (problem,) = collectors_of([{"instance": "c7", "capacity": capacity}])
    assert collectors["c7"].capacity == 1
    assert "c7" in problem
    assert "capacity" in problem


def test_one_name_at_two_addresses_is_one_collector_and_a_conflict_is_reported():
    first, second = ({"name": "a", "instance": f"h:{port}", "zone": "x"} for port in (1, 2))
    assert collectors_of([first, second]) == collectors_of([first])
    conflict = [first, second | {"zone": "y"}]
    assert collectors_of(conflict) == collectors_of(reversed(conflict))
    assert "found twice" in collectors_of(conflict).problems[0]


def test_earlier_collectors_stay_until_every_source_has_answered():
    roster = Roster([], [ListedCollector(name=name) for name in "ab"])
    assert names(roster, {}, is_whole=False) == ["a", "b"]
    assert names(roster, found("a", "c"), is_whole=False) == ["a", "b", "c"]
    assert not roster.has_labels
    assert names(roster, found("a", "c")) == ["a", "c"]
    assert roster.has_labels
    assert names(roster, found("a"), is_whole=False) == ["a"]  # a source that works removed it


@pytest.mark.parametrize(("count", "said"), [(0, "no collector"), (MAX_COLLECTORS + 1, "10,000")])
def test_an_answer_that_cannot_be_right_changes_nothing(count, said):
    roster = Roster([], [])
    assert names(roster, found("a")) == ["a"]
    members, (problem,) = roster.review(found(*map(str, range(count))), is_whole=True)
    assert (members, said in problem) == (found("a"), True)


def test_listed_collectors_are_added_and_win():
    listed = [ListedCollector(name="a", capacity=3), ListedCollector(name="z")]
    members, _ = Roster(listed, listed).review(found("a", "b"), is_whole=True)
    assert {name: each.capacity for name, each in members.items()} == {"a": 3, "b": 1, "z": 1}


def test_stored_names_that_no_source_confirms_do_not_hold_up_the_listed_collectors():
    roster = Roster([ListedCollector(name="z")], [ListedCollector(name="gone")])
    assert names(roster, {}, is_whole=False) == ["gone", "z"]
    assert names(roster, {}) == ["z"]
    assert roster.has_labels


def load(tmp_path, section):
    document = stack.allocator_config({"app": ["a:1"]}, [], "1m", collectors_from=section)
    document["collector_namespace"] = "unused"
    return ConfigSource(stack.write_yaml(tmp_path / "a.yaml", document)).load()


@pytest.mark.parametrize(
    ("section", "said"),
    [
        ({}, r"collectors_from: needs a discovery section"),
        ({"dns_sd_config": []}, r"collectors_from.dns_sd_config: .*did you mean 'dns_sd_configs'"),
        ({"dns_sd_configs": [{"names": []}]}, r"collectors_from.dns_sd_configs\[0\].names"),
        ({"relabel_configs": [{"action": "kep"}]}, r"collectors_from.relabel_configs\[0\].action"),
    ],
)
def test_a_mistake_in_the_section_is_refused_at_its_place(tmp_path, section, said):
    with pytest.raises(ConfigError, match=said):
        load(tmp_path, section)


def test_it_takes_the_place_of_pods_and_warns_of_a_misspelt_key(tmp_path):
    config, (warning,) = load(tmp_path, {"dns_sd_configs": [{"names": ["a"], "typ": "A"}]})
    assert not config.selects_collectors
    assert "collectors_from.dns_sd_configs[0].typ: unknown key; did you mean 'type'" in str(warning)
