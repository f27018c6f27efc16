"""HTTP within this machine: servers that run in a thread, and a client that ignores proxies."""

import contextlib
import http.server
import selectors
import socket
import socketserver
import threading
from collections.abc import Iterator, Sequence
from typing import Self

import requests


def session() -> requests.Session:
    """It takes no proxy, CA or password from the environment."""
    direct = requests.Session()
    direct.trust_env = False
    return direct


class Handler(http.server.BaseHTTPRequestHandler):
    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):  # the client was killed, or has given up
            super().handle()

    def read_body(self) -> bytes:
        return self.rfile.read(int(self.headers["Content-Length"] or 0))

    def log_message(self, *_: object) -> None:
        pass


class Server(http.server.HTTPServer):
    """Answers one request at a time, for as long as its `with` block lasts."""

    def __init__(self, handler: type[Handler], listen: tuple[str, int] = ("127.0.0.1", 0)) -> None:
        super().__init__(listen, handler)
        self.address = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.address}"

    def __enter__(self) -> Self:
        self._serving = serving([self])
        self._serving.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self._serving.__exit__(None, None, None)


@contextlib.contextmanager
def serving(servers: Sequence[Server]) -> Iterator[None]:
    """Answers for all of them in one thread. On a busy machine, a thread each starves them all."""
    stop, stopped = socket.socketpair()

    def serve() -> None:
        while True:
            for key, _ in selector.select():
                if key.fileobj is stopped:
                    return
                key.fileobj.handle_request()

    with stopped, selectors.DefaultSelector() as selector:
        for each in stopped, *servers:
            selector.register(each, selectors.EVENT_READ)
        thread = threading.Thread(target=serve, daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.close()
            thread.join()
            for server in servers:
                server.server_close()


class ThreadingServer(socketserver.ThreadingMixIn, Server):
    """Answers each request in a thread of its own."""

    daemon_threads = True
