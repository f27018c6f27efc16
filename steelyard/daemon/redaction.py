"""Takes secrets out of text that is about to be shown."""

import re
from collections.abc import Iterable

MASK = "xxxxx"
_SHORTEST_SECRET = 6  # masking a header such as "X-Tenant: 1" would garble the text
_SECRET_NAME = re.compile(r"(pas+w(or)?d|secrets?|toke?n|credentials?|authorization|key)$", re.I)
# What follows the colon is a password unless it is a port, even if it has an unescaped slash.
_PASSWORD = re.compile(r"^((?:\w+://)?[^/:@\[]*):(?:[^/]*|(?!\d*[/?#]).*)@")
_LONE_USER = re.compile(r"^(\w+://)[^/:@]+@")  # often a token


def names_a_secret(key: str) -> bool:
    """Guesses from its name whether an unknown key holds a secret."""
    return bool(_SECRET_NAME.search(key))


def without_password(url: str) -> str:
    return _LONE_USER.sub(rf"\1{MASK}@", _PASSWORD.sub(rf"\1:{MASK}@", url))


def without_query_secrets(url: str) -> str:
    def masked(pair: re.Match[str]) -> str:
        return f"{pair[1]}={MASK}" if names_a_secret(pair[1]) else pair[0]

    return re.sub(r"([?&][^=&]*)=[^&]*", masked, url)


def without_echoes(text: str, header_values: Iterable[str]) -> str:
    """Masks request header values, such as a bearer token, that a server's error quotes."""
    return without_secrets(text, (value.split(" ", 1)[-1] for value in header_values))


def without_secrets(text: str, secrets: Iterable[str]) -> str:
    for secret in secrets:
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, MASK)
    return text
