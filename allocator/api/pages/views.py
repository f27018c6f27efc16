"""Asks the API for what each page shows."""

import asyncio
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import TypeVar

from grpc import StatusCode

from allocator.api.leader_proxy import LeaderProxy
from allocator.api.pages import chart, groups, misnamed, plots, problems, wording
from allocator.api.service import Service
from allocator.errors import CallError
from allocator.placement.history import MAX_ENTRIES
from steelyard import findings
from steelyard.daemon import clock, masking
from steelyard.daemon.pages.parts import ROWS, Slice
from steelyard.daemon.pages.site import Page, PageError, Query, off_loop
from steelyard.v1 import allocator_pb2 as pb

_PREVIEW_ROWS = 10  # rows of a list that has a page of its own
# The overview's counts take a pass over the targets, so the more there are, the longer they are
# reused: a second for every so many.
_TARGETS_PER_SECOND_REUSED = 10_000
LONGEST_REUSE_SECONDS = 10.0
_STATUSES = {
    StatusCode.NOT_FOUND: HTTPStatus.NOT_FOUND,
    StatusCode.INVALID_ARGUMENT: HTTPStatus.BAD_REQUEST,
}
# It is off, or no leader has worked it out yet.
_NO_SIZING = StatusCode.FAILED_PRECONDITION, StatusCode.UNAVAILABLE

_Match = pb.ExplainTargetResponse.Kept | pb.DroppedTarget

Request = TypeVar("Request")
Reply = TypeVar("Reply")


class _FailedCall(PageError):
    def __init__(self, error: CallError) -> None:
        super().__init__(_STATUSES.get(error.code, HTTPStatus.SERVICE_UNAVAILABLE), str(error))
        self.code = error.code


class Views:
    def __init__(self, proxy: LeaderProxy) -> None:
        self._proxy = proxy
        # One API call at a time: they run in placement's thread, and many would delay it.
        self._call_lock = asyncio.Lock()
        self._counts: tuple[pb.ListCollectorsResponse, list[pb.Job]] | None = None
        self._counts_expire_at = 0.0
        self._counts_lock = asyncio.Lock()

    async def overview(self, query: Query) -> Page:
        fleet, jobs = await self._recent_counts()
        collectors = Slice(await off_loop(chart.in_order, fleet.collectors), query)
        timeline = await self._ask_if_possible(Service.GetTimeline, pb.GetTimelineRequest())
        sizing = await self._ask_if_possible(Service.GetSizing, pb.GetSizingRequest(), *_NO_SIZING)
        context = {
            "fleet": fleet,
            "jobs": jobs,
            "in_service": groups.in_service(fleet.collectors),
            "pools": await off_loop(groups.pools, fleet),
            "zones": await off_loop(groups.zones, fleet),
            "sizing": sizing,
            "advised_by_pool": {p.name: p.desired_collectors for p in sizing.pools}
            if sizing
            else {},
            "plots": await off_loop(plots.draw, timeline) if timeline else None,
            "problems": await off_loop(problems.find, fleet, jobs),
            "verdict": findings.verdict(fleet),
            "collectors": collectors,
            "chart": await off_loop(chart.draw, collectors.rows, fleet.collectors),
            "moves": await self._ask(Service.ListMoves, pb.ListMovesRequest(limit=5)),
        }
        return Page("overview.html", context, refreshes=True)

    async def problems(self, query: Query) -> Page:
        fleet = await self._fleet()
        found = await off_loop(problems.find, fleet, await self._jobs())
        context = {"problems": Slice(found, query), "verdict": findings.verdict(fleet)}
        return Page("problems.html", context)

    async def collector(self, query: Query) -> Page:
        name = _required(query, "name")
        fleet = await self._fleet(breakdown=True)
        its_history = pb.ListMovesRequest(collector=name, limit=_PREVIEW_ROWS)
        moves = await self._ask(Service.ListMoves, its_history)
        names = [collector.name for collector in fleet.collectors]
        if name not in names and (moves.losses or moves.batches):
            return Page("gone_collector.html", {"name": name, "moves": moves})
        if wrong := await off_loop(misnamed.among, "collector", name, names):
            return Page("misnamed.html", {"misnamed": wrong}, HTTPStatus.NOT_FOUND)
        found = fleet.collectors[names.index(name)]
        request = pb.ListTargetsRequest(collector=name, page_size=_PREVIEW_ROWS)
        context = {
            "fleet": fleet,
            "collector": found,
            "problems": problems.of_collector(found, fleet),
            "chart": await off_loop(chart.draw, [found], fleet.collectors),
            "targets": await self._heaviest(request),
            "failing": None,
            "moves": moves,
        }
        if found.reports.matched:
            request.condition = pb.ListTargetsRequest.CONDITION_FAILING
            context["failing"] = await self._ask(Service.ListTargets, request)
        return Page("collector.html", context)

    async def jobs(self, query: Query) -> Page:
        def select(jobs: list[pb.Job]) -> list[pb.Job]:
            found = (job for job in jobs if chosen["search"].lower() in job.name.lower())
            return sorted(found, key=lambda j: (not j.problems, bool(j.kept_targets), -j.load))

        chosen = _choices(query, "search")
        jobs = Slice(await off_loop(select, await self._jobs()), query)
        return Page("jobs.html", {"chosen": chosen, "jobs": jobs})

    async def job(self, query: Query) -> Page:
        name = _required(query, "name")
        try:
            [job] = await self._jobs(name)
        except PageError as error:
            return await self._offer_names(error, "misnamed.html", {"job": name})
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
        try:
            context = {"chosen": chosen, "targets": await self._heaviest(request), "dropped": None}
        except PageError as error:
            return await self._offer_names(error, "targets.html", chosen)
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
        try:
            dropped = await self._ask(Service.ListDroppedTargets, request)
        except PageError as error:
            return await self._offer_names(error, "dropped.html", chosen)
        return Page("dropped.html", {"chosen": chosen, "dropped": dropped})

    async def target(self, query: Query) -> Page:
        request = pb.ExplainTargetRequest(
            job=_required(query, "job"),
            target=query.get("name", ""),
            dropped_id=query.get("dropped", ""),
        )
        try:
            reply = await self._ask(Service.ExplainTarget, request)
        except PageError as error:
            if error.status is not HTTPStatus.NOT_FOUND:
                raise
            if page := await self._gone_target(request):
                return page
            if request.dropped_id and request.job in [job.name for job in await self._jobs()]:
                # Dropped targets leave no history, so one that has gone is like a made-up one.
                return Page("unknown_dropped.html", {"name": request.target}, error.status)
            return await self._offer_names(error, "misnamed.html", {"job": request.job})
        matches: Slice[_Match] = Slice([*reply.kept, *reply.dropped], query, size=1)
        [explained] = matches.rows
        context = {"matches": matches, "explained": explained}
        if isinstance(explained, pb.DroppedTarget):
            return Page("dropped_target.html", context)
        moves, losses = await self._history_of(explained.target.assignment.target_id)
        return Page("target.html", {**context, "moves": moves, "losses": losses})

    async def moves(self, query: Query) -> Page:
        reply = await self._ask(Service.ListMoves, pb.ListMovesRequest(limit=MAX_ENTRIES))
        context = {
            "losses": Slice(reply.losses, query, _PREVIEW_ROWS, "losses"),
            "all_losses": reply.losses,
            "batches": Slice(reply.batches, query),
            "moves": reply.moves,
        }
        return Page("moves.html", context)

    async def _offer_names(self, error: PageError, template: str, chosen: Query) -> Page:
        """Raises `error` again, unless it is about the chosen job or collector."""
        wrong = None
        if error.status is HTTPStatus.NOT_FOUND:
            if job := chosen.get("job"):
                names = [each.name for each in await self._jobs()]
                wrong = await off_loop(misnamed.among, "job", job, names)
            if not wrong and (collector := chosen.get("collector")):
                names = [each.name for each in (await self._fleet()).collectors]
                wrong = await off_loop(misnamed.among, "collector", collector, names)
        if not wrong:
            raise error
        return Page(template, {"chosen": chosen, "misnamed": wrong}, error.status)

    async def _gone_target(self, request: pb.ExplainTargetRequest) -> Page | None:
        """None if nothing shows that there ever was such a target."""
        if request.dropped_id or not request.target:
            return None
        moves, losses = await self._history_of(request.target)
        # After a restart, a stored target is listed before discovery has found it again.
        listed = await self._heaviest(pb.ListTargetsRequest(search=request.target, page_size=1))
        places = (each.assignment for each in listed.targets)
        is_awaited = any((p.job, p.target_id) == (request.job, request.target) for p in places)
        names = [move.instance for move in moves] + [loss.suspect.instance for loss in losses]
        if not (names or is_awaited):
            return None
        name = next(filter(None, names), request.target)
        context = {"name": name, "is_awaited": is_awaited, "moves": moves, "losses": losses}
        return Page("gone_target.html", context)

    async def _history_of(self, target_id: str) -> tuple[list[pb.Move], list[pb.CollectorLoss]]:
        request = pb.ListMovesRequest(target_id=target_id, limit=_PREVIEW_ROWS)
        found = await self._ask(Service.ListMoves, request)
        return [move for batch in found.batches for move in batch.heaviest], list(found.losses)

    async def _recent_counts(self) -> tuple[pb.ListCollectorsResponse, list[pb.Job]]:
        """Shared by all open overviews."""
        async with self._counts_lock:
            if self._counts is None or clock.now() >= self._counts_expire_at:
                fleet = await self._fleet(breakdown=True)
                self._counts = fleet, await self._jobs()
                seconds = min(fleet.targets // _TARGETS_PER_SECOND_REUSED, LONGEST_REUSE_SECONDS)
                self._counts_expire_at = clock.now() + seconds
            return self._counts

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

    async def _ask_if_possible(
        self,
        method: Callable[[Service, Request], Awaitable[Reply]],
        request: Request,
        *excuses: StatusCode,
    ) -> Reply | None:
        """None if the leader's release lacks the call, or it fails with one of `excuses`."""
        try:
            return await self._ask(method, request)
        except _FailedCall as error:
            if error.code not in (StatusCode.UNIMPLEMENTED, *excuses):
                raise
            return None

    async def _ask(
        self, method: Callable[[Service, Request], Awaitable[Reply]], request: Request
    ) -> Reply:
        masking.ask_for_masking(request)
        try:
            async with self._call_lock:
                reply = await self._proxy.unary(method, request)
        except CallError as error:
            raise _FailedCall(error) from None
        await off_loop(masking.mask_older_reply, reply)
        return reply


def _required(query: Query, name: str) -> str:
    if not query.get(name):
        raise PageError(HTTPStatus.BAD_REQUEST, f"This address needs the parameter '{name}'.")
    return query[name]


def _choices(query: Query, *names: str) -> dict[str, str]:
    """A form's fields. The search text is stripped, since it is often pasted."""
    chosen = {name: query.get(name, "") for name in names}
    return chosen | {"search": chosen["search"].strip()}
