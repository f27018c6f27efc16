"""A mutual-TLS listener whose certificates can be replaced while it runs."""

import ssl
from pathlib import Path

import structlog

from steelyard.daemon.files import stamps
from steelyard.daemon.listeners import Address, StartupError

log = structlog.get_logger()


class HttpsListener:
    def __init__(self, address: Address, ca_file: Path, cert_file: Path, key_file: Path) -> None:
        self.address = address
        self._files = ca_file, cert_file, key_file
        self._stamps = stamps(self._files)
        try:
            self.context = self._current = self._load()
        except OSError as error:
            raise StartupError(self._describe(error)) from None
        # Called at the start of every handshake, whether or not the client names a server.
        self.context.sni_callback = self._use_current

    def _use_current(self, connection: ssl.SSLObject, _name: str | None, _: object) -> None:
        if (now := stamps(self._files)) != self._stamps:
            self._stamps = now
            try:
                self._current = self._load()
                log.info("HTTPS certificates reloaded")
            except OSError as error:  # perhaps the key has been replaced, and the rest not yet
                log.error("keeping the old HTTPS certificates", error=self._describe(error))
        connection.context = self._current

    def _load(self) -> ssl.SSLContext:
        ca_file, cert_file, key_file = self._files
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=ca_file)
        context.load_cert_chain(cert_file, key_file, password="")
        context.verify_mode = ssl.CERT_REQUIRED
        # A resumed session would let a client in on the word of a CA that has been replaced.
        context.options |= ssl.OP_NO_TICKET
        context.num_tickets = 0
        return context

    def _describe(self, error: OSError) -> str:
        return f"cannot use the TLS files {', '.join(map(str, self._files))}: {error}"
