"""A TargetSet skips most relabeling, and must end as if it had skipped none."""

import random

import pytest

from allocator.config.jobs import Global, Job
from allocator.targets.label_sets import LabelChanges, LabelSets
from allocator.targets.packing import entry_of
from allocator.targets.target import Target, TargetBuilder
from allocator.targets.target_set import LabelFilter, TargetSet

NAMES = "a", "b", "__meta_c", "job", "__tmp_disable_sharding"


def builder(rules):
    return TargetBuilder(Job(job_name="x", relabel_configs=rules).inheriting(Global()))


def random_rule(chance):
    read, written = chance.sample(NAMES, chance.choice([1, 1, 2])), chance.choice(NAMES)
    regex = chance.choice(["x", "x|y", "", ".+", "x;.*", ".*;", "true"])
    return chance.choice(
        [
            *({"action": a, "source_labels": read, "regex": regex} for a in ("keep", "drop") * 2),
            {"source_labels": read, "target_label": written},
            {"target_label": written, "replacement": "x"},
            {"source_labels": read, "target_label": "$1", "replacement": "x"},
            {"action": "lowercase", "source_labels": read, "target_label": written},
            {"action": "dropequal", "source_labels": read, "target_label": written},
            {"action": "labelmap", "regex": "__meta_c", "replacement": written},
            {"action": "labeldrop", "regex": written},
        ]
    )


def random_label_sets(chance):
    return [
        {name: chance.choice(["x", "y", "a", ""]) for name in chance.sample(NAMES, 2)}
        | {"__address__": chance.choice("pq")}
        for _ in range(chance.randrange(30))
    ]


@pytest.mark.parametrize("as_changes", [False, True])
def test_it_keeps_and_drops_what_the_whole_chain_does(as_changes):
    chance = random.Random(1)
    for _ in range(300):
        relabeling = builder([random_rule(chance) for _ in range(chance.randint(1, 4))])
        target_set, served, whole = TargetSet(relabeling), set(), None
        for _ in range(3):
            changes = []
            for _ in range(chance.randint(1, 3)):
                found = random_label_sets(chance)
                entries = dict.fromkeys(map(entry_of, found))
                removed = None if whole is None else whole.entries.keys() - entries
                whole = whole or Whole()
                added, whole.entries = [e for e in entries if e not in whole.entries], entries
                changes.append(LabelChanges(whole, added, removed))
            update = LabelChanges.merged(changes) if as_changes else found
            difference = target_set.commit({"": target_set.prepare("", update)})
            served = served - {*difference.removed} | {each.id for each in difference.changed}

            plain = [relabeling.build(entry.labels(), entry) for entry in entries]
            kept = [each for each in plain if isinstance(each, Target)]
            assert served == {each.id for each in kept}
            assert set(target_set.targets()) <= set(kept)
            assert (target_set.discovered, target_set.kept) == (len(plain), len(kept))
            assert set(target_set.outcomes(LabelFilter(bool))) == set(plain) - set(kept)


class Whole:
    def __init__(self):
        self.entries = {}

    def __len__(self):
        return len(self.entries)

    def __bool__(self):
        return True


def test_a_monitor_relabels_only_the_endpoints_that_it_selects(monkeypatch):
    remember_job = {"source_labels": ["job"], "target_label": "__tmp_job"}
    monitor = builder([remember_job, {"action": "keep", "source_labels": ["a"], "regex": "7"}])
    built, build = [], monitor.build
    monkeypatch.setattr(monitor, "build", lambda *given: built.append(1) or build(*given))
    found = LabelSets().replaced_by({"__address__": str(n), "a": str(n % 50)} for n in range(200))
    assert len(TargetSet(monitor).prepare("", found).kept) == len(built) == 4
