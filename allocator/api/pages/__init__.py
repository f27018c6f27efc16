"""The allocator's read-only HTML pages.

`views` gets each page's data through the allocator's API, never from its state. `problems` finds
what needs attention, and `chart`, `wording` and the templates format it.
"""

import functools
from collections.abc import Mapping

from aiohttp import web

from allocator.api.leader_proxy import LeaderProxy
from allocator.api.pages import wording
from allocator.api.pages.views import Views
from steelyard import findings, history_phrases, phrases
from steelyard.daemon.pages.parts import address
from steelyard.daemon.pages.site import Site

# Redirects for the Target Allocator's /debug pages: our view, and our parameter names with theirs.
# Its target_hash is not our target id, so /debug/target goes to the list of targets.
_DEBUG_PAGES: dict[str, tuple[str, dict[str, str]]] = {
    "": ("", {}),
    "collector": ("collector", {"name": "collector_id"}),
    "job": ("job", {"name": "job_id"}),
    "jobs": ("jobs", {}),
    "scrape_configs": ("jobs", {}),
    "target": ("targets", {}),
    "targets": ("targets", {}),
}
_WHY_SLOW = (
    "After a start, the allocator waits for discovery and makes its first placement. Later, a "
    "large change can keep it busy. If this lasts, see its log."
)


def routes(proxy: LeaderProxy) -> list[web.AbstractRouteDef]:
    views = Views(proxy)
    pages = {
        "": views.overview,
        "problems": views.problems,
        "collector": views.collector,
        "jobs": views.jobs,
        "job": views.job,
        "targets": views.targets,
        "dropped": views.dropped,
        "target": views.target,
        "moves": views.moves,
    }
    redirects = [
        web.get(f"/debug/{old}", functools.partial(_redirect, *new))
        for old, new in _DEBUG_PAGES.items()
    ]
    site = Site(
        __name__,
        _WHY_SLOW,
        wording=wording,
        phrases=phrases,
        findings=findings,
        history_phrases=history_phrases,
    )
    return [*redirects, *site.routes(pages, "debug")]


async def _redirect(view: str, parameters: Mapping[str, str], request: web.Request) -> web.Response:
    query = {ours: request.query.get(theirs) for ours, theirs in parameters.items()}
    return web.Response(status=302, headers={"Location": f"../{address(view, **query) or ''}"})
