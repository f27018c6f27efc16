"""HTTP within this machine: servers that run in a thread, and a client that ignores proxies."""

import contextlib
import http.server
import socket
import socketserver
import threading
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
        self._is_open = True
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._is_open = False
        with socket.socket(self.address_family) as waking:
            waking.connect_ex(self.server_address)
        self._thread.join()
        self.server_close()

    def _serve(self) -> None:
        """`serve_forever` polls, and with hundreds of servers that starves them all."""
        while self._is_open:
            self.handle_request()


class ThreadingServer(socketserver.ThreadingMixIn, Server):
    """Answers each request in a thread of its own."""

    daemon_threads = True
