"""How a daemon calls another: with the last good certificates, as its own listeners do."""

import functools
from pathlib import Path

import grpc

from steelyard.connection import Endpoint
from steelyard.daemon.certificates import check_dates
from steelyard.daemon.listeners import Rotating, StartupError


class PeerEndpoint(Endpoint):
    def _credentials(self) -> grpc.ChannelCredentials | None:
        if not (self.ca_file or self.cert_file):
            return None
        try:
            return _rotating(self.ca_file, self.cert_file, self.key_file).current()
        except StartupError as error:
            raise OSError(str(error)) from None


@functools.cache
def _rotating(
    ca_file: Path | None, cert_file: Path | None, key_file: Path | None
) -> Rotating[grpc.ChannelCredentials]:
    """One for each set of files, so that it outlasts the endpoints, which are made often."""

    def load() -> grpc.ChannelCredentials:
        files = ca_file, key_file, cert_file
        return grpc.ssl_channel_credentials(*(f.read_bytes() if f else None for f in files))

    files = ca_file, cert_file, key_file
    return Rotating("client TLS files", files, load, lambda: check_dates(ca_file, cert_file))
