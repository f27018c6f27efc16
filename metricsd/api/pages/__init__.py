"""metricsd's read-only HTML pages.

`views` gathers each page's data, `problems` finds what needs attention, and `wording` and the
templates format it.
"""

import functools

from aiohttp import web

from metricsd.api.pages import decisions, wording
from metricsd.api.pages.views import Views
from metricsd.engine import Engine
from steelyard import rule_findings
from steelyard.daemon.pages.site import Site, View


def routes(engine: Engine) -> list[web.RouteDef]:
    views = Views(engine)
    pages: dict[str, View] = {
        "": views.overview,
        "problems": views.problems,
        "pipeline": views.pipeline,
        "rank": views.rank,
        "datasource": views.datasource,
        "decisions": functools.partial(decisions.view, engine),
    }
    site = Site(
        __name__, "metricsd is busy, or short of CPU.", wording=wording, findings=rule_findings
    )
    return site.routes(pages, posted=["rank"])
