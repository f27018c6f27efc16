"""A mutual-TLS listener whose certificates can be replaced while it runs."""

import ssl
from pathlib import Path

from steelyard.daemon.certificates import check_dates
from steelyard.daemon.listeners import Address, Rotating, server_context
from steelyard.daemon.tls_profile import TlsProfile


class HttpsListener:
    def __init__(
        self,
        address: Address,
        ca_file: Path,
        cert_file: Path,
        key_file: Path,
        profile: TlsProfile | None = None,
    ) -> None:
        self.address = address
        files = ca_file, cert_file, key_file
        self._contexts = Rotating(
            "TLS files",
            files,
            lambda: _mutual_context(*files, profile),
            lambda: check_dates(ca_file, cert_file),
        )
        self.context = self._contexts.current()
        # Called at the start of every handshake, whether or not the client names a server.
        self.context.sni_callback = self._use_current

    def _use_current(self, connection: ssl.SSLObject, _name: str | None, _: object) -> None:
        connection.context = self._contexts.current()


def _mutual_context(
    ca_file: Path, cert_file: Path, key_file: Path, profile: TlsProfile | None
) -> ssl.SSLContext:
    context = server_context(ca_file, cert_file, key_file)
    context.verify_mode = ssl.CERT_REQUIRED
    # Disable session resumption, which would skip verifying the client against a replaced CA.
    context.options |= ssl.OP_NO_TICKET
    context.num_tickets = 0
    if profile:
        profile.apply_to(context)
    return context
