"""Serves views as HTML. A view gathers the data, and its template formats it."""

import asyncio
import base64
import functools
import hashlib
import time
from collections.abc import Callable, Collection, Coroutine, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from http import HTTPStatus
from importlib import resources
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import parse_qsl

from aiohttp import web
from markupsafe import Markup

from steelyard import __version__
from steelyard.daemon.pages import parts
from steelyard.daemon.pages.backlog import Backlog

if TYPE_CHECKING:
    import jinja2

_RETRY_SECONDS = 3
_FORM_BYTES = 256 * 1024
_STYLE, _SCRIPT = (
    resources.files(__package__).joinpath(f"templates/{name}").read_text("utf-8")
    for name in ("style.css", "refresh.js")
)
_STYLE_HASH, _SCRIPT_HASH = (
    base64.b64encode(hashlib.sha256(text.encode()).digest()).decode() for text in (_STYLE, _SCRIPT)
)
_POLICY = (
    f"default-src 'none'; style-src 'sha256-{_STYLE_HASH}'; "
    "img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_POLICY_TO_REFRESH = f"{_POLICY}; script-src 'sha256-{_SCRIPT_HASH}'; connect-src 'self'"
_HEADERS = {
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}

# All pages share one thread, which bounds the CPU that readers can take from the daemon.
_thread = ThreadPoolExecutor(1, thread_name_prefix="pages")

T = TypeVar("T")
Query = Mapping[str, str]


@dataclass(frozen=True)
class Page:
    template: str
    context: Mapping[str, Any] = field(default_factory=dict)
    status: HTTPStatus = HTTPStatus.OK
    refreshes: bool = False
    """Only such a page may run a script, and only the one that refreshes it."""


View = Callable[[Query], Coroutine[Any, Any, Page]]


class PageError(Exception):
    """Shown in place of a page. One that says SERVICE_UNAVAILABLE reloads itself."""

    def __init__(self, status: HTTPStatus, message: str) -> None:
        super().__init__(message)
        self.status = status


async def off_loop(work: Callable[..., T], *arguments: object) -> T:
    return await asyncio.get_running_loop().run_in_executor(_thread, work, *arguments)


async def _no_such_view(_: Query) -> Page:
    raise PageError(HTTPStatus.NOT_FOUND, "There is no page at this address.")


async def _go_home(_: web.Request) -> web.Response:
    return web.Response(status=HTTPStatus.FOUND, headers={"Location": "./"})


async def _read_form(request: web.Request) -> str:
    """A posted form, which is encoded like a query."""
    if request.method != "POST":
        return ""
    try:
        body = await request.clone(client_max_size=_FORM_BYTES).read()
    except web.HTTPRequestEntityTooLarge:
        message = f"The form holds more than {_FORM_BYTES // 1024} KiB, so none of it was read."
        raise PageError(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, message) from None
    except web.RequestPayloadError:
        raise PageError(HTTPStatus.BAD_REQUEST, "The form could not be decoded.") from None
    return body.decode(errors="replace")


class Site:
    def __init__(self, package: str, why_slow: str, **helpers: object) -> None:
        """`package` has the daemon's templates, with its layout.html. They may use `helpers`."""
        self._package, self._why_slow, self._helpers = package, why_slow, helpers
        self._backlog: Backlog[Page] = Backlog()

    @functools.cached_property
    def _templates(self) -> "jinja2.Environment":
        import jinja2  # on the first page, since it takes 2 MB

        packages = self._package, __package__
        templates = jinja2.Environment(
            loader=jinja2.ChoiceLoader(list(map(jinja2.PackageLoader, packages))),
            autoescape=True,
            finalize=parts.shown,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            auto_reload=False,
        )
        templates.filters |= parts.FILTERS
        templates.globals |= self._helpers | {
            "address": parts.address,
            "script": Markup(_SCRIPT),
            "style": Markup(_STYLE),
            "version": __version__,
        }
        return templates

    def routes(
        self, views: Mapping[str, View], *more_folders: str, posted: Collection[str] = ()
    ) -> list[web.RouteDef]:
        """`views` are by address: the empty one is `/`, and any other is under `/ui/`.

        A wrong address there, or in one of `more_folders`, gets a page with the navigation.
        The views in `posted` also take their query by POST, since it may not fit in an address.
        """
        routes = [
            web.get(f"/ui/{name}" if name else "/", functools.partial(self._serve, name, view))
            for name, view in views.items()
        ]
        for name in posted:
            routes.append(
                web.post(f"/ui/{name}", functools.partial(self._serve, name, views[name]))
            )
        not_found = functools.partial(self._serve, "not-found", _no_such_view)
        for folder in "ui", *more_folders:
            routes += web.get(f"/{folder}", _go_home), web.get(f"/{folder}/{{rest:.*}}", not_found)
        return routes

    async def _serve(self, name: str, view: View, request: web.Request) -> web.Response:
        headers = dict(_HEADERS)
        try:
            page = await self._gather(view, request)
        except PageError as error:
            # A refresh is a GET, which would lose a posted form.
            retries = error.status is HTTPStatus.SERVICE_UNAVAILABLE and request.method != "POST"
            page = Page("error.html", {"error": error, "retries": retries}, error.status)
            if retries:
                headers["Refresh"] = headers["Retry-After"] = str(_RETRY_SECONDS)
        headers["Content-Security-Policy"] = _POLICY_TO_REFRESH if page.refreshes else _POLICY
        # Links are relative, since a proxy may serve all this under a prefix that we never see.
        depth = request.rel_url.raw_path.count("/") - 1
        place = {"here": name, "root": Markup("../" * depth or "./"), "query": request.query}
        text = await off_loop(self._render, page, place)
        return web.Response(
            status=page.status, text=text, content_type="text/html", headers=headers
        )

    async def _gather(self, view: View, request: web.Request) -> Page:
        form = await _read_form(request)
        query = dict(request.query) | dict(parse_qsl(form))
        try:
            return await self._backlog.result(f"{request.path_qs} {form}", lambda: view(query))
        except TimeoutError:
            message = f"There is no answer yet. {self._why_slow}"
            raise PageError(HTTPStatus.SERVICE_UNAVAILABLE, message) from None

    def _render(self, page: Page, place: Mapping[str, object]) -> str:
        clock = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime())
        return self._templates.get_template(page.template).render(
            page.context, clock=clock, refreshes=page.refreshes, **place
        )
