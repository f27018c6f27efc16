"""Merges kubeconfig files by client-go's rules, from which the library that loads them departs."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

_FILE_KEYS = "certificate-authority", "client-certificate", "client-key", "tokenFile"
_CREDENTIALS = "token", "tokenFile", "username", "client-certificate", "client-certificate-data"


def merged(paths: Iterable[Path]) -> dict[str, Any]:
    """The first file to set a name, or the current context, wins."""
    named: dict[str, dict[str, Any]] = {"cluster": {}, "user": {}, "context": {}}
    current = None
    for path in paths:
        config = yaml.safe_load(path.read_bytes()) or {}
        current = current or config.get("current-context")
        for kind, entries in named.items():
            for entry in config.get(f"{kind}s") or ():
                settings = _resolved(entry.get(kind) or {}, path.absolute().parent)
                entries.setdefault(entry["name"], entry | {kind: settings})
    lists = {f"{kind}s": list(entries.values()) for kind, entries in named.items()}
    return {"current-context": current, **lists}


def current(config: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The cluster and the user of a merged file's current context. Raises ValueError."""

    def named(kind: str, name: object) -> dict[str, Any]:
        return next((each[kind] for each in config[f"{kind}s"] if each["name"] == name), {})

    name = config["current-context"]
    if not (context := named("context", name)):
        raise ValueError(f"it has no context {name!r}" if name else "it has no current-context")
    if "server" not in (cluster := named("cluster", context.get("cluster"))):
        raise ValueError(f"the context {name!r} names no cluster that has a server")
    return cluster, named("user", context.get("user"))


def _resolved(written: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Relative file names start from the folder of the file that holds them."""
    settings = {key: value for key, value in written.items() if value}
    settings |= {key: str(folder / settings[key]) for key in _FILE_KEYS if key in settings}
    plugin = settings.pop("exec", None)
    if plugin and settings.keys().isdisjoint(_CREDENTIALS):
        command = plugin["command"]  # a bare name is looked up on PATH
        settings["exec"] = plugin | {
            "command": str(folder / command) if "/" in command else command
        }
    return settings
