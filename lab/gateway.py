"""An HTTP proxy that can inject faults into its replies."""

import contextlib
from enum import StrEnum

from lab import loopback


class Damage(StrEnum):
    ERROR = "an error"
    GARBAGE = "garbage"
    CUT_OFF = "a cut-off reply"
    SILENCE = "nothing"


class Gateway(loopback.ThreadingServer):
    def __init__(self, upstream: str) -> None:
        self.upstream = upstream  # assign to it at any time
        self.damage: Damage | None = None
        self.spoilt = 0
        gateway = self

        class Handler(loopback.Handler):
            def do_GET(self) -> None:
                with contextlib.suppress(OSError):  # the caller, or the upstream, has been killed
                    gateway._relay(self, gateway.upstream)

            do_POST = do_GET

        super().__init__(Handler)

    def _relay(self, call: loopback.Handler, upstream: str) -> None:
        form, damage = call.read_body(), self.damage
        self.spoilt += damage is not None
        if damage is Damage.SILENCE:
            call.rfile.read()  # until the caller gives up
            return
        with loopback.session() as session:
            kind = {"Content-Type": call.headers["Content-Type"]}
            reply = session.request(
                call.command, upstream + call.path, data=form, headers=kind, timeout=30
            )
        body = reply.content[::-1] if damage is Damage.GARBAGE else reply.content
        call.send_response(500 if damage is Damage.ERROR else reply.status_code)
        call.send_header("Content-Type", reply.headers.get("Content-Type", "text/plain"))
        call.send_header("Content-Length", str(len(body)))
        call.end_headers()
        call.wfile.write(body[: len(body) // 2] if damage is Damage.CUT_OFF else body)
