"""Who may report. Reports steer placement, so a stranger's must not count."""

import hmac
from dataclasses import dataclass, field

from allocator.config.loading import REPORTS_ADVICE


@dataclass(frozen=True)
class Access:
    # Of the listener, not the peer: behind a sidecar proxy every peer is on loopback.
    listens_on_loopback: bool
    allow_unauthenticated: bool = False
    token: str | None = field(default=None, repr=False)

    def why_refused(self, authorization: str, *, has_client_certificate: bool) -> str | None:
        """`authorization` is the header. A token that is set is needed on loopback too."""
        if has_client_certificate:
            return None
        if self.token:
            scheme, _, given = authorization.partition(" ")
            matches = hmac.compare_digest(_bytes(given.strip()), _bytes(self.token))
            is_right = matches and scheme.lower() == "bearer"
            return None if is_right else "the bearer token is missing or wrong"
        if self.listens_on_loopback or self.allow_unauthenticated:
            return None
        return f"this port takes no reports from unknown senders; {REPORTS_ADVICE}"


def _bytes(text: str) -> bytes:
    return text.encode(errors="backslashreplace")
