"""Holds a ScrapeConfig's discovery, which runs in the allocator, to what the settings allow."""

import re
from collections.abc import Sequence

from allocator.config.delegated import SUFFIX, USERS_OWN_KEYS, scalars
from allocator.config.settings import Discovery
from allocator.monitors.clients import Keys
from steelyard.daemon.documents import KeyPath
from steelyard.daemon.schema import InvalidKey

_SETTING = "steelyard.discovery.scrape_config_"
_ADDRESS_KEY = re.compile(r"(\w+_)?(url|server|endpoint)|host")
# Narrower than any parser of URLs, so that no two of them can disagree about the host.
_ADDRESS = re.compile(
    r"(?:(?:https?|tcp|socks5h?)://)?([-\w.]+|\[[0-9a-f:]+\])(:[0-9]+)?([/?][!-~]*)?", re.ASCII
)
_ON_LOCALHOST_BY_DEFAULT = "consul", "nomad"
_WITHOUT_REDIRECT_SETTING = "file", "dns", "kubernetes", "gce", "openstack", "ovhcloud"


def limited(job: Keys, settings: Discovery) -> Keys:
    """Raises InvalidKey at the first kind, address or file that is not allowed."""
    return job | {
        key: [_limited(each, (key, index), settings) for index, each in enumerate(configs)]
        for key, configs in job.items()
        if key.endswith(SUFFIX)
    }


def _limited(config: Keys, at: tuple[str, int], settings: Discovery) -> Keys:
    kind, hosts = at[0].removesuffix(SUFFIX), settings.scrape_config_hosts
    if kind not in settings.scrape_config_kinds:
        raise InvalidKey(at, f"{kind} is not among the {_SETTING}kinds")
    if kind in _ON_LOCALHOST_BY_DEFAULT and not config.get("server"):
        raise InvalidKey((*at, "server"), "required, but missing")
    for key, value in scalars(config):
        if set(key).isdisjoint(USERS_OWN_KEYS):
            if str(key[-1]).endswith("_file"):  # it could name the allocator's own token
                raise InvalidKey((*at, *key), "discovery takes credentials only from Secrets")
            if hosts is not None and (_ADDRESS_KEY.fullmatch(str(key[-1])) or key[0] == "names"):
                _check_address(value, (*at, *key), hosts)
    if hosts is None or kind in _WITHOUT_REDIRECT_SETTING:
        return config
    return config | {"follow_redirects": False}


def _check_address(address: str, at: KeyPath, allowed: Sequence[str]) -> None:
    if not (parts := _ADDRESS.fullmatch(address.lower())):
        raise InvalidKey(at, f"with {_SETTING}hosts, write it like https://host:port/path")
    host, port = parts[1].removesuffix("."), parts[2] or ""
    for pattern in map(str.lower, allowed):
        for name in host, host + port:
            if name == pattern or (pattern.startswith("*.") and name.endswith(pattern[1:])):
                return
    raise InvalidKey(at, f"{host}{port} is not among the {_SETTING}hosts")
