"""Asks the API for what each page shows."""

import asyncio
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import TypeVar

from grpc import StatusCode

from allocator.api.leader_proxy import LeaderProxy
from allocator.api.pages import chart, problems, wording
from allocator.api.service import Service
from allocator.errors import CallError
from allocator.placement.history import MAX_ENTRIES
from steelyard import findings
from steelyard.daemon.pages.parts import ROWS, Slice
from steelyard.daemon.pages.site import Page, PageError, Query, off_loop
from steelyard.v1 import allocator_pb2 as pb

_PREVIEW_ROWS = 10  # rows of a list that has a page of its own
_STATUSES = {
    StatusCode.NOT_FOUND: HTTPStatus.NOT_FOUND,
    StatusCode.INVALID_ARGUMENT: HTTPStatus.BAD_REQUEST,
}

_Match = pb.ExplainTargetResponse.Kept | pb.DroppedTarget

Request = TypeVar("Request")
Reply = TypeVar("Reply")


class Views:
    def __init__(self, proxy: LeaderProxy) -> None:
        self._proxy = proxy
        # One API call at a time: they run in placement's thread, and many would delay it.
        self._call_lock = asyncio.Lock()

    async def overview(self, query: Query) -> Page:
        fleet, jobs = await self._fleet(breakdown=True), await self._jobs()
        collectors = Slice(await off_loop(chart.in_order, fleet.collectors), query)
        context = {
            "fleet": fleet,
            "jobs": jobs,
            "problems": await off_loop(problems.find, fleet, jobs),
            "verdict": findings.verdict(fleet),
            "collectors": collectors,
            "chart": await off_loop(chart.draw, collectors.rows, fleet.collectors),
            "moves": await self._ask(Service.ListMoves, pb.ListMovesRequest(limit=5)),
        }
        return Page("overview.html", context)

    async def problems(self, query: Query) -> Page:
        fleet = await self._fleet()
        found = await off_loop(problems.find, fleet, await self._jobs())
        context = {"problems": Slice(found, query), "verdict": findings.verdict(fleet)}
        return Page("problems.html", context)

    async def collector(self, query: Query) -> Page:
        name = _required(query, "name")
        targets = await self._heaviest(
            pb.ListTargetsRequest(collector=name, page_size=_PREVIEW_ROWS)
        )
        fleet = await self._fleet(breakdown=True)
        found = [collector for collector in fleet.collectors if collector.name == name]
        if not found:
            raise PageError(HTTPStatus.NOT_FOUND, "That collector has just been removed.")
        its_history = pb.ListMovesRequest(collector=name, limit=_PREVIEW_ROWS)
        context = {
            "fleet": fleet,
            "collector": found[0],
            "problems": problems.of_collector(found[0], fleet),
            "chart": await off_loop(chart.draw, found, fleet.collectors),
            "targets": targets,
            "moves": await self._ask(Service.ListMoves, its_history),
        }
        return Page("collector.html", context)

    async def jobs(self, query: Query) -> Page:
        def select(jobs: list[pb.Job]) -> list[pb.Job]:
            found = (job for job in jobs if chosen["search"] in job.name)
            return sorted(found, key=lambda j: (not j.problems, bool(j.kept_targets), -j.load))

        chosen = _choices(query, "search")
        jobs = Slice(await off_loop(select, await self._jobs()), query)
        return Page("jobs.html", {"chosen": chosen, "jobs": jobs})

    async def job(self, query: Query) -> Page:
        name = _required(query, "name")
        [job] = await self._jobs(name)
        context = {
            "job": job,
            "problems": problems.of_job(job),
            "targets": await self._heaviest(
                pb.ListTargetsRequest(job=name, page_size=_PREVIEW_ROWS)
            ),
            "dropped": await self._some_dropped(name) if job.dropped_targets else None,
        }
        return Page("job.html", context)

    async def targets(self, query: Query) -> Page:
        chosen = _choices(query, "search", "job", "collector", "only")
        search, job, collector, only = chosen.values()
        if only not in wording.CONDITIONS:
            known = ", ".join(filter(None, wording.CONDITIONS))
            raise PageError(HTTPStatus.BAD_REQUEST, f"The value of 'only' must be one of {known}.")
        request = pb.ListTargetsRequest(
            search=search,
            job=job,
            collector=collector,
            condition=wording.CONDITIONS[only].value,
            page_size=ROWS,
            page_token=query.get("after", ""),
        )
        context = {"chosen": chosen, "targets": await self._heaviest(request), "dropped": None}
        if only in findings.NEED_HEALTH and not (await self._fleet()).HasField("health"):
            message = f"It is not known which targets are in that state. {findings.HEALTH_UNKNOWN}"
            raise PageError(HTTPStatus.SERVICE_UNAVAILABLE, message)
        if search and not (collector or only or request.page_token):
            try:
                context["dropped"] = await self._some_dropped(job, search)
            except PageError as error:  # the kept ones are still worth showing
                context["not_searched"] = str(error)
        return Page("targets.html", context)

    async def dropped(self, query: Query) -> Page:
        chosen = _choices(query, "search", "job")
        request = pb.ListDroppedTargetsRequest(
            search=chosen["search"],
            job=chosen["job"],
            page_size=ROWS,
            page_token=query.get("after", ""),
        )
        dropped = await self._ask(Service.ListDroppedTargets, request)
        return Page("dropped.html", {"chosen": chosen, "dropped": dropped})

    async def target(self, query: Query) -> Page:
        request = pb.ExplainTargetRequest(job=_required(query, "job"), target=query.get("name", ""))
        reply = await self._ask(Service.ExplainTarget, request)
        matches: Slice[_Match] = Slice([*reply.kept, *reply.dropped], query, size=1)
        [explained] = matches.rows
        context = {"matches": matches, "explained": explained}
        if isinstance(explained, pb.DroppedTarget):
            return Page("dropped_target.html", context)
        target_id = explained.target.assignment.target_id
        its_history = pb.ListMovesRequest(target_id=target_id, limit=_PREVIEW_ROWS)
        found = await self._ask(Service.ListMoves, its_history)
        moves = [move for batch in found.batches for move in batch.heaviest]
        return Page("target.html", {**context, "moves": moves, "losses": found.losses})

    async def moves(self, query: Query) -> Page:
        reply = await self._ask(Service.ListMoves, pb.ListMovesRequest(limit=MAX_ENTRIES))
        context = {
            "losses": Slice(reply.losses, query, _PREVIEW_ROWS, "losses"),
            "batches": Slice(reply.batches, query),
            "moves": reply.moves,
        }
        return Page("moves.html", context)

    async def _fleet(self, *, breakdown: bool = False) -> pb.ListCollectorsResponse:
        request = pb.ListCollectorsRequest(include_breakdown=breakdown)
        return await self._ask(Service.ListCollectors, request)

    async def _jobs(self, name: str = "") -> list[pb.Job]:
        return list((await self._ask(Service.ListJobs, pb.ListJobsRequest(job=name))).jobs)

    async def _heaviest(self, request: pb.ListTargetsRequest) -> pb.ListTargetsResponse:
        request.heaviest_first = True
        return await self._ask(Service.ListTargets, request)

    async def _some_dropped(self, job: str, search: str = "") -> pb.ListDroppedTargetsResponse:
        request = pb.ListDroppedTargetsRequest(job=job, search=search, page_size=_PREVIEW_ROWS)
        return await self._ask(Service.ListDroppedTargets, request)

    async def _ask(
        self, method: Callable[[Service, Request], Awaitable[Reply]], request: Request
    ) -> Reply:
        try:
            async with self._call_lock:
                return await self._proxy.unary(method, request)
        except CallError as error:
            status = _STATUSES.get(error.code, HTTPStatus.SERVICE_UNAVAILABLE)
            raise PageError(status, str(error)) from None


def _required(query: Query, name: str) -> str:
    if not query.get(name):
        raise PageError(HTTPStatus.BAD_REQUEST, f"This address needs the parameter '{name}'.")
    return query[name]


def _choices(query: Query, *names: str) -> dict[str, str]:
    """A form's fields. The search text is stripped, since it is often pasted."""
    chosen = {name: query.get(name, "") for name in names}
    return chosen | {"search": chosen["search"].strip()}
