"""Secrets that can be told from any other text, and an upstream that sends them back."""

import base64
import html.parser
import json
import re
from urllib.parse import urldefrag, urljoin

from lab import loopback

_MARK = "hush"
_MOST_PAGES = 500


def secret(place):
    """A secret that includes `place`, so that a leak shows which setting it came from."""
    return f"{_MARK}-{place}"


def leaks(text):
    """Each secret in `text` with what stands before it, also from HTTP's Basic scheme."""
    for encoded in re.findall(r"Basic ([A-Za-z0-9+/]{8,}=*)", text):
        text += " Basic " + base64.b64decode(encoded + "==").decode(errors="replace")
    return sorted(set(re.findall(rf".{{0,60}}?{_MARK}-[\w-]+", text)))


class _Echo(loopback.Handler):
    """Fails in the way that the path's first part names, and quotes the request while it does."""

    def do_GET(self):
        self.read_body()
        heard = " ".join(self.headers.values())
        self.server.heard += f"{self.path} {heard}\n"
        worded = {"status": "error", "error": f"refused: {heard}", "message": f"refused: {heard}"}
        match self.path.split("/")[1].partition("?")[0]:
            case "works":
                self._reply(200, json.dumps([{"targets": ["found:1"]}]))
            case "refuses":
                self._reply(401, f"{self.path} {heard}")
            case "explains":
                self._reply(500, json.dumps(worded))
            case "babbles":
                self._reply(200, f"{self.path} {heard}")
            case "redirects":
                self._reply(302, "", Location=f"gopher://127.0.0.1{self.path}")
            case "garbles":
                self.wfile.write(f"{self.path} {heard}\r\n\r\n".encode())

    do_POST = do_GET

    def _reply(self, status, body, **headers):
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body.encode())


FAILURES = "refuses", "explains", "babbles", "redirects", "garbles", "hangs-up"


def echoing_upstream():
    server = loopback.ThreadingServer(_Echo)
    server.heard = ""
    return server


class _Links(html.parser.HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.found = []
        self.feed(page)

    def handle_starttag(self, _tag, attributes):
        self.found += [value for name, value in attributes if name in ("href", "src", "action")]


def crawl(daemon, *paths):
    """The headers and body of these paths, and of all that their links reach on the daemon."""
    pages, queue = {}, list(paths)
    for path in queue:
        if path in pages:
            continue
        assert len(pages) < _MOST_PAGES, "the crawl does not end"
        reply = daemon.get(path)
        pages[path] = f"{reply.headers}\n{reply.text}"
        if "html" in reply.headers.get("Content-Type", ""):
            urls = (urldefrag(urljoin(reply.url, link)).url for link in _Links(reply.text).found)
            queue += [u.removeprefix(daemon.url) for u in urls if u.startswith(f"{daemon.url}/")]
    return pages
