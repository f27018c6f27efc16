"""A listener's lowest TLS version, cipher suites and curves, named as Go programs name them."""

import ssl
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from steelyard.daemon.schema import InvalidKey, suggest

_TOO_OLD = "VersionTLS10", "VersionTLS11"
_VERSIONS = *_TOO_OLD, "VersionTLS12", "VersionTLS13"

# OpenSSL's name for each suite of TLS 1.2, or None where it no longer has the suite.
_SUITES = {
    **{
        f"TLS_{exchange}_WITH_{cipher}": prefix + name
        for exchange, prefix in (
            ("ECDHE_ECDSA", "ECDHE-ECDSA-"),
            ("ECDHE_RSA", "ECDHE-RSA-"),
            ("RSA", ""),
        )
        for cipher, name in (
            ("AES_128_GCM_SHA256", "AES128-GCM-SHA256"),
            ("AES_256_GCM_SHA384", "AES256-GCM-SHA384"),
            ("AES_128_CBC_SHA256", "AES128-SHA256"),
            ("AES_128_CBC_SHA", "AES128-SHA"),
            ("AES_256_CBC_SHA", "AES256-SHA"),
        )
    },
    **{
        f"TLS_ECDHE_{key}_WITH_CHACHA20_POLY1305{suffix}": f"ECDHE-{key}-CHACHA20-POLY1305"
        for key in ("ECDSA", "RSA")
        for suffix in ("", "_SHA256")
    },
    "TLS_ECDHE_ECDSA_WITH_RC4_128_SHA": None,
    "TLS_ECDHE_RSA_WITH_RC4_128_SHA": None,
    "TLS_ECDHE_RSA_WITH_3DES_EDE_CBC_SHA": None,
    "TLS_RSA_WITH_RC4_128_SHA": None,
    "TLS_RSA_WITH_3DES_EDE_CBC_SHA": None,
}
# Go takes these names too, but neither it nor Python lets a server choose among them.
_TLS13_SUITES = "TLS_AES_128_GCM_SHA256", "TLS_AES_256_GCM_SHA384", "TLS_CHACHA20_POLY1305_SHA256"

# By IANA number, in our order of preference: every TLS 1.3 client must have the first.
_CURVES = {23: "prime256v1", 29: "X25519", 24: "secp384r1", 25: "secp521r1"}
_POST_QUANTUM_CURVES = 4587, 4588, 4589


@dataclass(frozen=True)
class TlsProfile:
    """Raises InvalidKey. A listener may offer less than its profile allows, but never more."""

    min_version: str = ""
    cipher_suites: Sequence[str] = ()
    curve_preferences: Sequence[int] = ()

    def __post_init__(self) -> None:
        if self.min_version and self.min_version not in _VERSIONS:
            raise InvalidKey("min_version", f"should be one of {', '.join(_VERSIONS)}")
        suites = [*_SUITES, *_TLS13_SUITES]
        for index, suite in enumerate(self.cipher_suites):
            if suite not in suites:
                message = f"unknown cipher suite {suite!r}{suggest(suite, suites)}"
                raise InvalidKey(("cipher_suites", index), message)
        usable = ", ".join(f"{number} ({name})" for number, name in _CURVES.items())
        for index, curve in enumerate(self.curve_preferences):
            if curve not in (*_CURVES, *_POST_QUANTUM_CURVES):
                raise InvalidKey(("curve_preferences", index), f"unknown curve; use {usable}")
        if self.curve_preferences and not self._curve:
            message = f"Python's TLS cannot be limited to post-quantum curves; add one of {usable}"
            raise InvalidKey("curve_preferences", message)

    def apply_to(self, context: ssl.SSLContext) -> None:
        ciphers = list(filter(None, map(_SUITES.get, self.cipher_suites)))
        if ciphers:
            context.set_ciphers(":".join(ciphers))
        if self.min_version == "VersionTLS13" or (self.cipher_suites and not ciphers):
            context.minimum_version = ssl.TLSVersion.TLSv1_3
        if self._curve:
            context.set_ecdh_curve(_CURVES[self._curve])

    def shortfalls(self) -> Iterator[tuple[str, str]]:
        """Each key that allows something which will not be offered, with a message."""
        if self.min_version in _TOO_OLD:
            yield "min_version", "Python's TLS has nothing older than 1.2, so that is the minimum"
        if lacking := [s for s in self.cipher_suites if s in _SUITES and not _SUITES[s]]:
            yield "cipher_suites", f"Python's TLS lacks {', '.join(lacking)}; the rest are offered"
        if self._curve and len(set(self.curve_preferences)) > 1:
            offered = f"{self._curve} ({_CURVES[self._curve]})"
            yield "curve_preferences", f"Python's TLS takes one curve, so only {offered} is offered"

    @property
    def _curve(self) -> int | None:
        return next((curve for curve in _CURVES if curve in self.curve_preferences), None)
