"""Says whether a URL is one that an administrator, or a Secret's owner, has allowed."""

import re
from collections.abc import Iterable
from urllib.parse import urlsplit

# Parsers disagree on the host or the path of a URL with any other character.
_UNAMBIGUOUS = re.compile(r"https?://[\w.:\[\]-]+(/[\w.~%:=+,/-]*)?", re.ASCII | re.IGNORECASE)
# A server could take any other segment, such as `..` or `%2e%2e`, for a way up.
_PLAIN_SEGMENT = re.compile(r"(?!\.+\Z)[^%]+")
_PORTS = {"http": 80, "https": 443}


def is_within(url: str, allowed: Iterable[str]) -> bool:
    """Whether it has the scheme, host and port of one of them, and that path or one below it."""
    parts = _parts(url)
    return any(
        parts[: len(base)] == base and all(map(_PLAIN_SEGMENT.fullmatch, parts[len(base) :]))
        for base in filter(None, map(_parts, allowed))
    )


def _parts(url: str) -> list[str]:
    """The origin and the path's segments. Empty if the URL is malformed."""
    if not _UNAMBIGUOUS.fullmatch(url):
        return []
    try:
        split = urlsplit(url)
        origin = f"{split.scheme} {split.hostname} {split.port or _PORTS[split.scheme]}"
    except ValueError:
        return []
    return [origin, *split.path.rstrip("/").split("/")[1:]]
