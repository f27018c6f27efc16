"""metricsd's read-only HTML pages.

`views` gathers each page's data, `problems` finds what needs attention, and `wording` and the
templates format it.
"""

from aiohttp import web

from metricsd.api.pages import wording
from metricsd.api.pages.views import Views
from metricsd.engine import Engine
from steelyard.daemon.pages.site import Site


def routes(engine: Engine) -> list[web.RouteDef]:
    views = Views(engine)
    pages = {
        "": views.overview,
        "problems": views.problems,
        "pipeline": views.pipeline,
        "rank": views.rank,
        "datasource": views.datasource,
    }
    site = Site(__name__, "metricsd is busy, or short of CPU.", wording=wording)
    return site.routes(pages, posted=["rank"])
