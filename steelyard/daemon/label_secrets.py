"""Masks the secrets that a scrape URL's parameters put into labels and relabel rules."""

import functools
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from steelyard.daemon.fields import MASK
from steelyard.daemon.redaction import MASK as URL_MASK
from steelyard.daemon.redaction import without_password

_WORD = re.compile("[A-Z]+(?![a-z])|[A-Z]?[a-z]+")  # of api_key, apiKey or X-API-Key
# Names often run words together, as `apikey` does. So these count inside any word but a known one.
_SECRET_PART = re.compile(
    "auth|key|pass|pwd|secret|token|credential|signature|jwt|session|community"
    "|(sig|cred)s?(?![a-z])"
)
_ORDINARY_WORD = re.compile(
    "((co)?author(ed|ity|ities|itative|id|name)?"
    "|key(word|space|board|note|frame|stone|cloak)|(mon|don|tur|hoc|joc|whis|hot)key"
    "|pass(ed|ing|ive|age|enger|through)|(by|com|sur|over)pass|secretary|tokenizer)s?"
)
# Also the annotation that such a label is usually copied from: prometheus.io/param_token.
_PARAMETER_LABEL = re.compile("__(?:meta_.*?_)?param_(.*)", re.IGNORECASE | re.DOTALL)
_NAME_IN_QUERY = re.compile("[?&]([^=&?]{1,120})=")
_URL_START = re.compile(r"(?=\b\w{1,20}://)")
# USER:PASSWORD@HOST with no scheme, which sip:USER@HOST and an image's NAME:TAG@DIGEST resemble.
_BARE_LOGIN = re.compile(r"(?!(?:sips?|mailto|xmpp):[^:@]*@)[\w.%+-]+:[^\s/]+@(?!sha\d+:)")
_ANY_MASK = re.compile(f"{MASK}|{URL_MASK}")
_SHORTEST_SOUGHT = 6  # masking each copy of a value such as "1" would garble the rest
_GROUP_REFERENCE = re.compile(r"\$\{?\w+\}?")


@functools.lru_cache(maxsize=4096)
def is_secret(label: str) -> bool:
    parameter = _PARAMETER_LABEL.match(label)
    return parameter is not None and _is_secret_parameter(parameter[1])


def secrets_in(labels: Mapping[str, str]) -> set[str]:
    return {value for name, value in labels.items() if value and is_secret(name)}


def masked_labels(labels: Mapping[str, str], more: Iterable[str] = ()) -> dict[str, str]:
    """Also masks copies of their secrets, and of `more`, and the credentials in any URL."""
    secrets = {*secrets_in(labels), *more}
    return {name: masked_value(name, value, secrets) for name, value in labels.items()}


def masked_value(name: str, value: str, secrets: Collection[str] = ()) -> str:
    # Other labels may equal a short secret by chance, but an instance that does is a copy.
    if value and (is_secret(name) or (name == "instance" and value in secrets)):
        return MASK
    shown = masked_text(value, secrets)
    if name == "__meta_url" and "?" in shown:
        return f"{shown.partition('?')[0]}?{MASK}"
    return shown


def masked_text(text: str, secrets: Collection[str] = ()) -> str:
    """Masks copies of `secrets`, and the credentials in any URL."""
    for secret in _longest_first(secrets) if secrets else ():
        text = text.replace(secret, MASK)
    if "@" in text:
        text = "".join(
            without_password(part) if "://" in part or _BARE_LOGIN.match(part) else part
            for part in _URL_START.split(text)
        )
    return "".join(map(_masked_parameter, re.split("(?=&)", text))) if "=" in text else text


def longest_unmasked(shown: str) -> str:
    """A part of `shown` that the real text holds too."""
    return max(_ANY_MASK.split(shown), key=len)


def masked_rule(rule: Mapping[str, Any]) -> dict[str, Any]:
    """Masks the text that a rule writes into a secret label, or compares one with."""
    is_about_secret = {
        "regex": any(map(is_secret, rule.get("source_labels", ()))),
        "replacement": is_secret(rule.get("target_label", "")),
    }
    shown = dict(rule)
    for key in is_about_secret.keys() & rule.keys():
        has_text = re.search(r"\w", _GROUP_REFERENCE.sub("", rule[key]))
        shown[key] = MASK if has_text and is_about_secret[key] else masked_text(rule[key])
    return shown


@functools.lru_cache(maxsize=4096)
def _is_secret_parameter(name: str) -> bool:
    words = map(str.lower, _WORD.findall(name))
    return any(_SECRET_PART.search(w) and not _ORDINARY_WORD.fullmatch(w) for w in words)


def _masked_parameter(text: str) -> str:
    """`text` ends where a parameter does. Its value may be a URL with a query of its own."""
    for name in _NAME_IN_QUERY.finditer(text):
        if _is_secret_parameter(name[1]):
            return text[: name.end()] + MASK
    return text


def _longest_first(secrets: Iterable[str]) -> list[str]:
    """One secret may hold another."""
    return sorted((s for s in secrets if len(s) >= _SHORTEST_SOUGHT), key=len, reverse=True)[:100]
