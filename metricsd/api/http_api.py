"""Two HTTP protocols, for schedulers that cannot speak gRPC: Cortex's and kube-scheduler's."""

from collections.abc import Callable
from typing import Any, TypeVar

import msgspec
from aiohttp import typedefs, web

from metricsd.api.pods import Pod
from metricsd.engine import Engine, UnknownPipelineError
from metricsd.pipelines.state import NotReadyError, Request
from steelyard import attributes
from steelyard.decisions import Decisions, Ranking

_BEST_PRIORITY = 10

BodyT = TypeVar("BodyT")


class _Host(msgspec.Struct):
    host: str


class _Options(msgspec.Struct):
    read_only: bool | None = None


class _CortexRequest(msgspec.Struct):
    hosts: list[_Host] | None
    weights: dict[str, float] | None = None
    pipeline: str | None = None
    spec: Any = None
    """Nova's RequestSpec. Cinder's and Manila's have no fixed form."""
    context: Any = None
    options: _Options | None = None
    rebuild: bool | None = None
    resize: bool | None = None
    live: bool | None = None

    def attributes(self) -> dict[str, str]:
        found = attributes.of_request_spec(self.spec)
        if self.rebuild or found["operation"] == "rebuild":
            found["operation"] = "rebuild"
        elif self.live:
            found["operation"] = "live_migrate"
        elif self.resize:
            found["operation"] = "resize"
        return found


class _Metadata(msgspec.Struct):
    name: str


class _Node(msgspec.Struct):
    metadata: _Metadata


class _NodeList(msgspec.Struct):
    items: msgspec.Raw = msgspec.Raw(b"null")


class _ExtenderArgs(msgspec.Struct, rename="pascal"):
    pod: Pod | None = None
    nodes: _NodeList | None = None
    node_names: list[str] | None = None

    def names(self) -> list[str]:
        if (self.nodes is None) == (self.node_names is None):
            raise ValueError("the body must hold either Nodes or NodeNames")
        nodes = self.nodes and msgspec.json.decode(self.nodes.items, type=list[_Node] | None)
        return self.node_names or [node.metadata.name for node in nodes or ()]


def routes(engine: Engine) -> list[web.RouteDef]:
    def handler(
        body_type: type[BodyT], answer: Callable[[Engine, web.Request, BodyT], object]
    ) -> typedefs.Handler:
        async def handle(request: web.Request) -> web.Response:
            try:
                body = msgspec.json.decode(await request.read(), type=body_type)
                reply = msgspec.json.encode(answer(engine, request, body))
            except (ValueError, RecursionError, web.RequestPayloadError) as error:
                raise web.HTTPBadRequest(text=f"{error}\n") from None
            except UnknownPipelineError as error:
                raise web.HTTPNotFound(text=f"{error}\n") from None
            except NotReadyError as error:
                raise web.HTTPServiceUnavailable(text=f"{error}\n") from None
            return web.Response(body=reply, content_type="application/json")

        return handle

    return [
        web.post("/scheduler/{domain}/external", handler(_CortexRequest, _schedule)),
        web.post("/extender/{pipeline}/filter", handler(_ExtenderArgs, _filter)),
        web.post("/extender/{pipeline}/prioritize", handler(_ExtenderArgs, _prioritize)),
    ]


def _schedule(engine: Engine, request: web.Request, body: _CortexRequest) -> object:
    name = request.query.get("pipeline") or body.pipeline
    state = engine.pipeline_state(name or _default_pipeline(engine, request.match_info["domain"]))
    hosts = [candidate.host for candidate in body.hosts or []]
    weights = body.weights or {}
    if weights and (odd := weights.keys() ^ set(hosts)):
        raise ValueError(f"{min(odd)[:100]!r} must be in both hosts and weights, or in neither")
    asked = Request(
        source="cortex",
        hosts=hosts,
        attributes=body.attributes(),
        weights=[weights[host] for host in hosts] if weights else (),
        id=str(attributes.field(body.spec, "instance_uuid") or ""),
        reserves=not (body.options and body.options.read_only),
        request_id=str(attributes.field(body.context, "request_id") or ""),
    )
    # Excluding the host of a rebuild could only make it fail.
    if asked.attributes["operation"] == "rebuild":
        state.record_unranked(asked, "a rebuild stays on its host")
        return {"hosts": list(dict.fromkeys(hosts))}
    ranking, _ = state.rank(asked)
    # Callers discard a reply that has any other key.
    return {"hosts": ranking.hosts}


def _default_pipeline(engine: Engine, domain: str) -> str:
    pipelines = engine.config.pipelines
    if (conventional := f"{domain}-external-scheduler") in pipelines:
        return conventional
    in_domain = [name for name, p in pipelines.items() if p.spec.scheduling_domain == domain]
    if len(in_domain) != 1:
        problem = f"domain {domain!r} has {len(in_domain)} pipelines, so name one with ?pipeline="
        raise UnknownPipelineError(problem, engine.config)
    return in_domain[0]


def _filter(engine: Engine, request: web.Request, body: _ExtenderArgs) -> object:
    names, pod = body.names(), body.pod or Pod()
    state = engine.pipeline_state(request.match_info["pipeline"])
    asked, failed = _about(pod, "extender-filter", names)._replace(reserves=False), {}
    # A pinned pod can go nowhere else, and may be the exporter whose data would clear its node.
    if pod.is_pinned():
        state.record_unranked(asked, "the pod is pinned to one node")
    else:
        ranking, _ = state.rank(asked)
        failed = {host: f"{step}: {reason}" for host, step, reason in ranking.rejected}
    # "Unresolvable" stops the scheduler from preempting pods, which would not change the verdict.
    reply: dict[str, object] = {"FailedNodes": failed, "FailedAndUnresolvableNodes": failed}
    # Reply in the form of the request, NodeNames or Nodes: the scheduler ignores the other.
    if body.nodes is None:
        return reply | {"NodeNames": [name for name in names if name not in failed]}
    objects = msgspec.json.decode(body.nodes.items, type=list[msgspec.Raw] | None)
    nodes = zip(names, objects or (), strict=True)
    return reply | {"Nodes": {"items": [node for name, node in nodes if name not in failed]}}


def _prioritize(engine: Engine, request: web.Request, body: _ExtenderArgs) -> object:
    names, pod = body.names(), body.pod or Pod()
    state = engine.pipeline_state(request.match_info["pipeline"])
    asked = _about(pod, "extender-prioritize", names)
    ranking, _ = state.rank(asked)
    priorities = _priorities(ranking, state.decisions.for_request(asked.attributes))
    return [{"Host": name, "Score": priorities.get(name, 0)} for name in names]


def _about(pod: Pod, source: str, nodes: list[str]) -> Request:
    metadata = pod.metadata
    name = f"{metadata.namespace}/{metadata.name}" if metadata.name else ""
    return Request(source, nodes, pod.attributes(), id=metadata.uid, pod=name)


def _priorities(ranking: Ranking, decisions: Decisions) -> dict[str, int]:
    """Whole numbers from 0 to 10. They span the candidates' scores, unless a scale is fixed."""
    if not ranking.hosts:
        return {}
    best = ranking.scores[0]
    low, high = ranking.scores[-1], best
    if any(step.scale and not step.minmax for step in decisions.weighers):
        low, high = decisions.min_score, decisions.max_score
    span = high - low

    def points(difference: float) -> int:
        return round(_BEST_PRIORITY * min(max(difference / (span or 1.0), 0.0), 1.0))

    # Round the distance from the best. Rounding each score could part two that are nearly equal,
    # and one point outweighs the scheduler's own spreading.
    behind = [points(best - score) for score in ranking.scores]
    top = points(best - low) if span else _BEST_PRIORITY // 2
    top = max(top, behind[-1])  # The penalty may have taken scores below the range.
    return {host: top - gap for host, gap in zip(ranking.hosts, behind, strict=True)}
