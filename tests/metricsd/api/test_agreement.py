"""Rank, the stream and both HTTP protocols give one answer, over real sockets."""

import asyncio
import contextlib
import math

import aiohttp.test_utils
import grpc.aio
import pytest
from aiohttp import web
from hypothesis import given, settings
from hypothesis import strategies as st

from metricsd.api import grpc_api, http_api
from metricsd.engine import Engine
from metricsd.pipelines import encoding
from steelyard import _stream, client
from steelyard.v1 import metricsd_pb2 as pb
from steelyard.v1.metricsd_pb2_grpc import MetricsServiceStub
from tests.metricsd.builders import decide, evaluate, hosts, load, pipeline, step

NAMES = st.sampled_from("abcdefgh")
ATTRIBUTES = {"flavor": "big", "vcpus": "1"}
SPEC = {"flavor": {"name": "big", "vcpus": 1}}
VALUES = st.sampled_from([0, 1, 0.1, -0.14, math.nan]) | st.floats(-1e6, 1e6)
FILTERS = st.fixed_dictionaries(
    {"soft": st.booleans(), "onStale": st.sampled_from(["keep", "exclude"])}
).flatmap(
    lambda common: st.sampled_from(
        [
            common | {"exclude": "present"},
            common | {"exclude": "nonzero"},
            common | {"exclude": "negative"},
            common | {"subtract": {"attribute": "vcpus"}},
            common | {"exclude": "zero", "onMissing": "exclude"},
        ]
    )
)
WEIGHERS = st.fixed_dictionaries(
    {
        "weight": st.sampled_from([1, -2, 0.3, 0]),
        "scale": st.sampled_from(["minmax", "raw", [0, 1]]),
        "onMissing": st.sampled_from(["neutral", "worst", "best"]),
    },
    optional={
        "when": st.sampled_from([{"flavor": "big"}, {"flavor": "small"}]),
        "subtract": st.just({"attribute": "vcpus", "factor": 0.1}),
    },
).filter(lambda params: not ("subtract" in params and params["scale"] == "minmax"))


def steps(params):
    pairs = st.lists(st.tuples(st.sampled_from("xy"), params), max_size=3)
    return pairs.map(lambda ps: [step(d, id=f"s{n}", **p) for n, (d, p) in enumerate(ps)])


SPECS = st.fixed_dictionaries({"filters": steps(FILTERS), "weighers": steps(WEIGHERS)})


@st.composite
def histories(draw):
    """Query results that change a little at a time, and now and then go stale."""
    data = {name: draw(st.dictionaries(NAMES, VALUES, min_size=4)) for name in "xy"}
    history = []
    for _ in range(4):
        stale = draw(st.sampled_from([None] * 6 + ["x", "y"]))
        history.append({n: None if n == stale else hosts(**values) for n, values in data.items()})
        host, value = draw(NAMES), draw(st.none() | VALUES)
        for values in data.values():
            values.pop(host, None)
            values.update({} if value is None else {host: value})
    return history


@contextlib.asynccontextmanager
async def serving(engine):
    server = grpc.aio.server()
    grpc_api.MetricsService(engine).add_to(server)
    endpoint = client.Endpoint(f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}")
    await server.start()
    app = web.Application()
    app.add_routes(http_api.routes(engine))
    try:
        async with (
            endpoint.async_channel() as channel,
            aiohttp.test_utils.TestClient(aiohttp.test_utils.TestServer(app)) as http,
            contextlib.aclosing(client.follow(endpoint, "p", on_error=pytest.fail)) as stream,
        ):
            yield MetricsServiceStub(channel), http, stream
    finally:
        await server.stop(None)


@settings(max_examples=60)
@given(SPECS, histories(), st.dictionaries(NAMES, st.floats(-10, 10)))
async def test_every_face_gives_the_same_answer(spec, history, weights):
    engine = Engine(load(pipeline()))
    state, names, held = engine.pipeline_state("p"), list(weights), None
    async with serving(engine) as (stub, http, stream):

        async def post(path, **body):
            return await (await http.post(path, json=body)).json()

        for results in history:
            await state.publish(evaluate(results, **spec))
            request = pb.RankRequest(
                pipeline="p",
                hosts=names,
                weights=weights.values(),
                explain=True,
                attributes=ATTRIBUTES,
            )
            reply = await stub.Rank(request)
            while held is None or held.version < reply.version:
                held = await anext(stream)
            assert held == state.decisions

            local = held.rank(names, list(weights.values()), attributes=ATTRIBUTES)
            assert (local.hosts, local.scores) == (reply.hosts, reply.scores)
            assert local.rejected == [(r.host, r.step, r.reason) for r in reply.rejected]
            for score, why in zip(reply.scores, reply.explanations, strict=True):
                assert score == pytest.approx(sum(c.score for c in why.contributions) + why.input)

            candidates = [{"host": name} for name in names]
            cortex = await post(
                "/scheduler/nova/external", hosts=candidates, weights=weights, spec=SPEC
            )
            assert cortex == {"hosts": local.hosts}
            kept = await post("/extender/p/filter", NodeNames=names)
            assert kept["NodeNames"] == held.filter_hosts(names).hosts
            priorities = await post("/extender/p/prioritize", NodeNames=kept["NodeNames"])
            by_host = {each["Host"]: each["Score"] for each in priorities}
            in_rank_order = [by_host[host] for host in held.rank(names).hosts]
            assert in_rank_order == sorted(in_rank_order, reverse=True)


@given(SPECS, histories())
def test_streamed_verdicts_and_bounds_serve_a_reader_that_knows_no_rules(spec, history):
    decisions = decide(history[0], **spec)
    snapshot = pb.WatchDecisionsResponse.FromString(encoding.snapshot(decisions)).snapshot
    rules, table = snapshot.rules, snapshot.subjects
    rows = [*zip(table.keys, table.verdicts, table.scores, strict=True)]
    for host, verdict, score in [*rows, ("stranger", rules.unknown_verdict, rules.unknown_score)]:
        alone = decisions.rank([host])
        assert (verdict == pb.VERDICT_EXCLUDED) == (not alone.hosts)
        assert (verdict == pb.VERDICT_KEPT) == (bool(alone.hosts) and not alone.skipped_filters)
        assert rules.min_score <= score <= rules.max_score


def raw_scores(**values):
    return evaluate({"d": hosts(**values)}, weighers=[step("d", scale="raw")])


async def test_readers_share_messages_and_a_slow_one_skips_to_the_latest():
    state = Engine(load(pipeline())).pipeline_state("p")
    await state.publish(raw_scores(a=1, b=1, c=1, d=1, gone=1))
    quick, other, slow = state.watch(), state.watch(), state.watch()
    first, *others = await asyncio.gather(anext(quick), anext(other), anext(slow))
    assert all(message is first for message in others)

    await state.publish(raw_scores(a=2, b=1, c=1, d=1))
    change = await anext(quick)
    assert await anext(other) is change
    delta = pb.WatchDecisionsResponse.FromString(change).delta
    assert (delta.changed.keys, delta.removed_keys) == (["a"], ["gone"])

    await state.publish(raw_scores(a=3, b=1, c=1, d=1))
    await state.publish(raw_scores(a=3, b=1, c=1, d=1))
    latest = pb.WatchDecisionsResponse.FromString(await anext(slow))
    assert (latest.version, latest.WhichOneof("update")) == (3, "snapshot")
    assert pb.WatchDecisionsResponse.FromString(await anext(slow)).HasField("heartbeat")

    with pytest.raises(_stream.StreamError, match="delta for version 1, not 3"):
        _stream.advance(_stream.advance(None, latest), pb.WatchDecisionsResponse.FromString(change))
    for reader in (quick, other, slow):
        await reader.aclose()
    assert state.watchers == 0
