"""How a client reaches a daemon. Imports only grpcio, so that it loads inside Nova."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import grpc
import grpc.aio

ChannelOptions = Sequence[tuple[str, Any]]

_OPTIONS: ChannelOptions = (
    ("grpc.max_receive_message_length", 256 * 1024 * 1024),
    # A shared subchannel would carry its back-off over to a new channel.
    ("grpc.use_local_subchannel_pool", 1),
    # Ignore http_proxy and https_proxy: the daemons are on the local network.
    ("grpc.enable_http_proxy", 0),
)

# Ends a stream within 5 s of its server freezing or vanishing. Heartbeats come more often than
# these pings, which keeps the server from counting them as abuse.
KEEPALIVE: ChannelOptions = (
    ("grpc.keepalive_time_ms", 3000),
    ("grpc.keepalive_timeout_ms", 2000),
    ("grpc.http2.ping_timeout_ms", 2000),
)

PROBE_SECONDS = 2.0

# The standard health check, as bytes, because Nova does not have its stubs.
_HEALTH_CHECK = "/grpc.health.v1.Health/Check"
_SERVING = b"\x08\x01"


@dataclass(frozen=True)
class Endpoint:
    """A daemon's gRPC address, with the TLS and token files for connecting to it.

    `address` is HOST:PORT, or several joined by commas. A channel goes to one of the `replicas`.

    TLS is on when `ca_file` or `cert_file` is set. Files are read on each use, so that rotated
    ones take effect; an unreadable one raises OSError. `server_name` is the name that the daemon's
    certificate must have, if that is not the address's host.
    """

    address: str
    ca_file: str | Path | None = None
    cert_file: str | Path | None = None
    key_file: str | Path | None = None
    token_file: str | Path | None = None
    server_name: str | None = None

    def __post_init__(self) -> None:
        split_addresses(self.address)
        if bool(self.cert_file) != bool(self.key_file):
            raise ValueError("a client certificate needs both its cert file and its key file")

    @property
    def replicas(self) -> list[Endpoint]:
        """An endpoint for each address, in order."""
        return [replace(self, address=address) for address in split_addresses(self.address)]

    def channel(self, options: ChannelOptions = ()) -> grpc.Channel:
        if credentials := self._credentials():
            return grpc.secure_channel(self._target(), credentials, self._options(options))
        return grpc.insecure_channel(self._target(), self._options(options))

    def async_channel(self, options: ChannelOptions = ()) -> grpc.aio.Channel:
        if credentials := self._credentials():
            return grpc.aio.secure_channel(self._target(), credentials, self._options(options))
        return grpc.aio.insecure_channel(self._target(), self._options(options))

    def is_ready(self, timeout: float = PROBE_SECONDS) -> bool:
        """Asks the daemon's health service. Raises grpc.RpcError if that does not answer."""
        with self.channel() as channel:
            check: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(_HEALTH_CHECK)
            return check(b"", timeout=timeout) == _SERVING

    def metadata(self) -> tuple[tuple[str, str], ...]:
        """Pass this with each call: it carries the token."""
        if not self.token_file:
            return ()
        return (("authorization", f"Bearer {read_token(self.token_file)}"),)

    def _target(self) -> str:
        first, *others = split_addresses(self.address)
        if others:
            raise ValueError("a channel goes to one address: take one of the endpoint's replicas")
        return first

    def _options(self, more: ChannelOptions) -> ChannelOptions:
        named = [("grpc.ssl_target_name_override", self.server_name)] if self.server_name else []
        return [*_OPTIONS, *named, *more]

    def _credentials(self) -> grpc.ChannelCredentials | None:
        if not (self.ca_file or self.cert_file):
            return None
        files = (self.ca_file, self.key_file, self.cert_file)
        return grpc.ssl_channel_credentials(*(Path(f).read_bytes() if f else None for f in files))


def split_addresses(text: str) -> list[str]:
    """Errors do not quote `text`: a URL given by mistake may hold a password."""
    addresses = [address for part in text.split(",") if (address := part.strip())]
    is_url = "@" in text or any(a.lower().startswith(("http://", "https://")) for a in addresses)
    if is_url or not addresses:
        raise ValueError("write a gRPC address as HOST:PORT, not as a URL; join several by commas")
    return list(dict.fromkeys(addresses))


def read_token(path: str | Path) -> str:
    token = Path(path).read_text(encoding="utf-8-sig", errors="replace").strip()
    # gRPC would refuse anything else with an error that quotes the secret.
    if not (token and token.isascii() and token.isprintable()):
        raise OSError(f"{path}: a token file must hold one line of printable ASCII")
    return token
