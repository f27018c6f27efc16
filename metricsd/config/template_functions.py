"""The functions that a transform may call. They behave as Sprig's and Prometheus's do."""

import inspect
import ipaddress
import re
from collections.abc import Callable, Sequence

from steelyard import casing
from steelyard.daemon.schema import suggest
from steelyard.regex import Regex

_HOST_PORT = re.compile(r"(?:\[(?P<bracketed>[^\[\]]*)\]|(?P<host>[^:\[\]]*)):(?P<port>[^:\[\]]*)")
_VERB = re.compile(r"%.?", re.DOTALL)


def _split_host_port(address: str) -> tuple[str, str]:
    match = _HOST_PORT.fullmatch(address)
    return (match["bracketed"] or match["host"] or "", match["port"]) if match else (address, "")


def _strip_domain(address: str) -> str:
    host, port = _split_host_port(address)
    if _is_ip_address(host):
        return address
    name = host.partition(".")[0]
    return f"{name}:{port}" if port else name


def _is_ip_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return "%" not in host  # Go takes no zone


_PLAIN: dict[str, Callable[..., str]] = {
    "default": lambda fallback, text: text or fallback,
    "lower": casing.lower,
    "replace": lambda old, new, text: text.replace(old, new),
    "stripDomain": _strip_domain,
    "stripPort": lambda text: _split_host_port(text)[0],
    "trimPrefix": lambda prefix, text: text.removeprefix(prefix),
    "trimSuffix": lambda suffix, text: text.removesuffix(suffix),
    "upper": casing.upper,
}
_WITH_REGEX: dict[str, Callable[..., str]] = {
    "reReplaceAll": lambda regex, replacement, text: regex.replace_all(text, replacement),
    "regexFind": lambda regex, text: (regex.find(text) or [""])[0],
    "regexReplaceAll": lambda regex, text, replacement: regex.replace_all(text, replacement),
}


def bind(name: str, literals: Sequence[str | None]) -> Callable[..., str]:
    """The function for one call, given each argument's text, or None where that is not constant.

    Raises ValueError if the call could not work.
    """
    if name == "printf":
        return _bind_printf(literals)
    function = _PLAIN.get(name) or _WITH_REGEX.get(name)
    if function is None:
        known = sorted([*_PLAIN, *_WITH_REGEX, "index", "printf"])
        hint = suggest(name, set(known) - {name}) or f"; there are {', '.join(known)}"
        raise ValueError(f"{name!r} is not a function that can be called here{hint}")
    parameters = list(inspect.signature(function).parameters)
    if len(literals) != len(parameters):
        raise ValueError(f"{name} takes ({', '.join(parameters)}), but got {len(literals)} values")
    if name in _PLAIN:
        return function
    if literals[0] is None:
        raise ValueError(f"the regex of {name} must be a quoted string")
    regex = Regex(literals[0])
    return lambda _, *texts: function(regex, *texts)


def _bind_printf(literals: Sequence[str | None]) -> Callable[..., str]:
    if not literals or literals[0] is None:
        raise ValueError("the format of printf must be a quoted string")
    verbs = [verb for verb in _VERB.findall(literals[0]) if verb != "%%"]
    if unknown := [verb for verb in verbs if verb not in ("%s", "%v")]:
        raise ValueError(f"printf supports %s, %v and %%, but not {unknown[0]!r}")
    if len(verbs) != len(literals) - 1:
        raise ValueError(f"the format takes {len(verbs)} values, but got {len(literals) - 1}")
    pattern = _VERB.sub(lambda verb: verb[0].replace("v", "s"), literals[0])
    return lambda _, *texts: pattern % texts
