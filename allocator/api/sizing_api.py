"""`GET /sizing`: the desired number of collectors, as KEDA's metrics-api scaler reads it."""

from collections.abc import Awaitable, Callable

from aiohttp import web
from grpc import StatusCode

from allocator.errors import CallError
from allocator.placement.sizing import Advice
from steelyard.daemon.schema import suggest
from steelyard.v1 import allocator_pb2 as pb

_QUOTED = 200


def message(advice: Advice) -> pb.GetSizingResponse:
    needs = advice.needs.by_pool
    return pb.GetSizingResponse(
        desired_collectors=advice.desired,
        needed_collectors=sum(need.least for need in needs.values()),
        collectors=sum(need.present for need in needs.values()),
        held_because=advice.needs.doubt,
        target_load=advice.settings.target_load or 0,
        spare=advice.settings.spare,
        pools=[
            pb.GetSizingResponse.Pool(
                name=name,
                desired_collectors=advice.desired_by_pool[name],
                needed_collectors=need.least,
                collectors=need.present,
            )
            for name, need in needs.items()
        ],
    )


def route(ask_leader: Callable[[], Awaitable[pb.GetSizingResponse]]) -> web.RouteDef:
    async def handle(request: web.Request) -> web.Response:
        try:
            sizing = await ask_leader()
        except CallError as error:
            is_off = error.code is StatusCode.FAILED_PRECONDITION
            return web.json_response({"error": str(error)}, status=404 if is_off else 503)
        pools, name = {pool.name: pool for pool in sizing.pools}, request.query.get("pool")
        if name is not None and name not in pools:
            problem = f"pool: no pool is named {name[:_QUOTED]!r}{suggest(name[:_QUOTED], pools)}"
            return web.json_response({"error": problem}, status=404)
        return web.json_response(
            {
                **_counts(sizing if name is None else pools[name]),
                "target_load": sizing.target_load,
                "spare": sizing.spare,
                "held_because": sizing.held_because,
                "pools": {name: _counts(pool) for name, pool in pools.items()},
            }
        )

    return web.get("/sizing", handle)


def _counts(of: pb.GetSizingResponse | pb.GetSizingResponse.Pool) -> dict[str, int]:
    return {
        "desired_collectors": of.desired_collectors,
        "needed_collectors": of.needed_collectors,
        "collectors": of.collectors,
    }
