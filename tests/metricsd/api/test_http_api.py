"""What the two HTTP protocols make of the thing that is being placed."""

import contextlib
from collections import Counter

import aiohttp.test_utils
import pytest
from aiohttp import web

from metricsd.api import http_api
from metricsd.engine import Engine
from tests.metricsd.builders import evaluate, hosts, load, pipeline, step

IDLE = {"a": 0.9, "b": 0.8, "c": 0.7, "d": 0.6, "e": 0.5}
PENALTY = {"amount": 0.051, "window": "5m"}


@contextlib.asynccontextmanager
async def serving(idle=IDLE, scale=(0, 1), **spec):
    engine = Engine(load(pipeline()))
    results = {"idle": hosts(**idle), "hot": hosts(hot=1)}
    steps = {"filters": [step("hot")], "weighers": [step("idle", scale=scale)]}
    await engine.pipeline_state("p").publish(evaluate(results, **steps | spec))
    app = web.Application()
    app.add_routes(http_api.routes(engine))
    async with aiohttp.test_utils.TestClient(aiohttp.test_utils.TestServer(app)) as http:

        async def post(path, **body):
            return await (await http.post(path, json=body)).json()

        yield post


def versioned(**fields):
    return {"nova_object.name": "Any", "nova_object.data": fields}


async def schedule(post, candidates=IDLE, body=None, **spec):
    body = {"hosts": [{"host": host} for host in candidates], **(body or {})}
    return (await post("/scheduler/nova/external", spec=versioned(**spec), **body))["hosts"]


@pytest.mark.parametrize(
    ("spec", "body", "expected"),
    [
        ({"placementPenalty": PENALTY}, {}, {"a": 10, "b": 8, "c": 6, "d": 4, "e": 2}),
        ({"placementPenalty": PENALTY}, {"options": {"read_only": True}}, {"a": 30}),
        ({}, {}, {"a": 30}),
    ],
)
async def test_cortex_calls_spread_if_the_pipeline_has_a_penalty(spec, body, expected):
    async with serving(**spec) as post:
        firsts = [(await schedule(post, body=body, instance_uuid=f"vm-{n}"))[0] for n in range(30)]
    assert Counter(firsts) == expected


async def test_a_placement_counts_by_its_size_and_a_retry_counts_once():
    penalty = PENALTY | {"size": {"attribute": "vcpus", "factor": 0.25}}
    async with serving(placementPenalty=penalty) as post:
        for _ in range(3):
            assert (await schedule(post, instance_uuid="vm", flavor=versioned(vcpus=16)))[0] == "a"
        assert await schedule(post) == list("bcade")


@pytest.mark.parametrize("hint", [["rebuild"], "rebuild"])
async def test_a_rebuild_is_known_by_its_hint(hint):
    async with serving() as post:
        assert await schedule(post, ["hot"]) == []
        assert await schedule(post, ["hot"], scheduler_hints={"_nova_check_type": hint}) == ["hot"]


@pytest.mark.parametrize(
    ("body", "operation"),
    [
        ({"live": False, "resize": None}, "create"),
        ({"live": True}, "live_migrate"),
        ({"resize": True}, "resize"),
        ({"live": True, "resize": True}, "live_migrate"),
    ],
)
async def test_the_bodys_flags_name_the_operation(body, operation):
    async with serving(filters=[step("hot", when={"operation": operation})]) as post:
        assert await schedule(post, ["hot", "a"], body) == ["a"]


async def test_a_rebuild_takes_precedence_over_the_other_flags():
    flags, hints = {"live": True, "resize": True}, {"_nova_check_type": ["rebuild"]}
    async with serving() as post:
        assert await schedule(post, ["hot"], flags) == []
        assert await schedule(post, ["hot"], flags | {"rebuild": True}) == ["hot"]
        assert await schedule(post, ["hot"], flags, scheduler_hints=hints) == ["hot"]


@pytest.mark.parametrize("spec", [None, [], "text", {"nova_object.data": 3}, {"flavor": [1]}])
async def test_a_spec_of_another_form_is_ranked_without_attributes(spec):
    async with serving() as post:
        reply = await post("/scheduler/nova/external", hosts=[{"host": "a"}], spec=spec)
    assert reply == {"hosts": ["a"]}


@pytest.mark.parametrize(
    ("idle", "scale", "expected"),
    [
        ((0.8, 0.79, 0.78), (0, 1), [8, 8, 8]),
        ((0.76, 0.74, 0.2), (0, 1), [8, 8, 2]),
        ((0.8, 0.79, 0.78), "minmax", [10, 5, 0]),
    ],
)
async def test_the_extender_stretches_only_a_scale_that_asks_for_it(idle, scale, expected):
    async with serving(dict(zip("abc", idle, strict=True)), scale) as post:
        reply = await post("/extender/p/prioritize", NodeNames=["a", "b", "c", "hot"])
    assert [each["Score"] for each in reply] == [*expected, 0]
