"""A stand-in for stores that cannot be run here, and for a token server."""

import json
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

from lab import loopback


def vector(*hosts, **envelope):
    series = [{"metric": {"instance": host}, "value": [0, "1"]} for host in hosts]
    return {"status": "success", "data": {"resultType": "vector", "result": series}, **envelope}


def stand_in(answer):
    """`answer`, which can be replaced, takes a request and gives a status, JSON and headers."""

    class Handler(loopback.Handler):
        def do_POST(self):
            url, body = urlsplit(self.path), self.read_body()
            request = SimpleNamespace(
                url=url, headers=self.headers, body=body, form=parse_qs(body.decode())
            )
            server.requests.append(request)
            status, document, headers = server.answer(request)
            self.send_response(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(json.dumps(document).encode())

    server = loopback.ThreadingServer(Handler)
    server.answer, server.requests = answer, []
    return server
