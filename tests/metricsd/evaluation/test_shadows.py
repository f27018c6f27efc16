"""A shadow step changes no ranking, and foretells the one that it would give in force."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from metricsd.pipelines import encoding
from metricsd.pipelines.usage import Usage
from steelyard import _stream
from steelyard.v1 import metricsd_pb2 as pb
from tests.metricsd.builders import datasource as source
from tests.metricsd.builders import decide, hosts, load, pipeline, series, step

NAMES = list("abcde")
# Whole numbers and raw scales, so that the order of additions cannot break a tie.
VALUES = st.none() | st.dictionaries(st.sampled_from(NAMES), st.integers(0, 3))
COMMON = {"shadow": st.booleans(), "when": st.sampled_from([{}, {}, {"size": "s"}, {"size": "l"}])}
FILTER = st.fixed_dictionaries(
    {
        "exclude": st.sampled_from(["zero", "nonzero"]),
        "soft": st.booleans(),
        "onMissing": st.sampled_from(["keep", "exclude"]),
        **COMMON,
    }
)
WEIGHER = st.fixed_dictionaries({"scale": st.just("raw"), "weight": st.integers(-2, 2), **COMMON})


def streamed(decisions, held=None, before=None):
    message = (before and encoding.delta(before, decisions)) or encoding.snapshot(decisions)
    return _stream.advance(held, pb.WatchDecisionsResponse.FromString(message))


@given(
    st.lists(st.tuples(FILTER, VALUES), max_size=3),
    st.lists(st.tuples(WEIGHER, VALUES), max_size=3),
    st.permutations(NAMES),
)
def test_it_foretells_its_own_effect_and_has_none(filters, weighers, candidates):
    groups = {"filters": filters, "weighers": weighers}
    steps = {
        kind: [step(f"{kind}-{n}", **params) for n, (params, _) in enumerate(group)]
        for kind, group in groups.items()
    }
    results = {
        f"{kind}-{n}": None if values is None else hosts(**values)
        for kind, group in groups.items()
        for n, (_, values) in enumerate(group)
    }
    request = candidates, (), None, {"size": "s"}

    def with_only(promoted):
        kept = {
            kind: [
                each | {"shadow": False}
                for each in group
                if not each["shadow"] or each["params"]["datasource"] == promoted
            ]
            for kind, group in steps.items()
        }
        return decide(results, **kept)

    shadowed, plain = decide(results, **steps), with_only(None)
    assert shadowed.rank(*request) == plain.rank(*request)
    assert (shadowed.scores, shadowed.stale_steps) == (plain.scores, plain.stale_steps)

    winner = "".join(plain.rank(*request).hosts[:1])
    expected = {
        each["params"]["datasource"]: None
        for group in steps.values()
        for each in group
        if each["shadow"] and each["when"] != {"size": "l"}
    }
    expected = {name: "".join(with_only(name).rank(*request).hosts[:1]) for name in expected}
    for decisions in shadowed, streamed(shadowed):
        outcomes = decisions.try_shadows(winner, *request)
        assert {each.step: each.winner for each in outcomes} == expected


@pytest.mark.parametrize(
    ("hot", "effect", "winner"),
    [
        ({"b": 1}, "none", "a"),
        ({"a": 1}, "changed_winner", "b"),
        ({"a": 1, "b": 1}, "left_no_host", ""),
    ],
)
def test_effects(hot, effect, winner):
    results = {"hot": hosts(**hot), "idle": hosts(a=2, b=1)}
    decisions = decide(results, filters=[step("hot", shadow=True)], weighers=[step("idle")])
    assert decisions.try_shadows("a", ["a", "b"]) == [("hot", "filter", effect, winner)]


def test_a_reader_that_ignores_shadow_steps_gets_the_stream_of_a_pipeline_without_them():
    results = {"hot": hosts(a=1, only_here=1), "idle": hosts(a=2, b=1)}
    plain = decide(results, weighers=[step("idle")])
    shadowed = decide(results, filters=[step("hot", shadow=True)], weighers=[step("idle")])
    message = pb.WatchDecisionsResponse.FromString(encoding.snapshot(shadowed))
    assert len(message.shadow_steps) == 1
    message.ClearField("shadow_steps")
    assert message == pb.WatchDecisionsResponse.FromString(encoding.snapshot(plain))


def test_a_delta_carries_a_shadow_steps_new_values():
    idle = hosts(a=3, b=2, c=1)
    steps = {"filters": [step("hot", shadow=True)], "weighers": [step("idle")]}
    before, after = (decide({"hot": hosts(a=hot), "idle": idle}, **steps) for hot in (0, 1))
    assert encoding.delta(before, after)
    held = streamed(after, streamed(before), before)
    assert held.try_shadows("a", ["a", "b"])[0].winner == "b"


def test_it_does_not_name_the_key_labels():
    results = {"new": [series(1, host="a")], "idle": hosts(a=1)}
    weighers = [step("new", shadow=True, mapping={"label": "host"}), step("idle")]
    assert decide(results, weighers=weighers).key_labels == ("instance",)


def test_compound_keys_leave_it_out_of_the_stream():
    mapping = {"labels": ["job", "instance"]}
    results = {"d": [series(1, job="j", instance="a")]}
    decisions = decide(results, weighers=[step("d", shadow=True, mapping=mapping)])
    assert streamed(decisions).scores == {}


def test_counts_start_again_only_when_the_step_is_edited():
    def form(weight):
        mapping = {"transform": '{{ reReplaceAll "x" "y" .instance }}'}
        written = step("d", shadow=True, weight=weight, mapping=mapping, when={"size": "s|m"})
        return load(source("d"), pipeline(weighers=[written])).pipelines["p"].weighers[0]

    usage, key = Usage(), ("weigher", "d")
    usage.follow_shadows({key: form(1)})
    usage.count_outcome(1, 0, [(key, "changed_winner"), (("filter", "made-up"), "none")], now=0)
    usage.follow_shadows({key: form(1)})
    assert usage.shadows == {key: {"changed_winner": 1}}
    usage.follow_shadows({key: form(2)})
    assert usage.shadows == {key: {}}
