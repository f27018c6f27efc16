"""Turns a pod's first container into a command for this machine, with its volumes in a folder."""

import base64
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lab.kubernetes import ApiServer


def command_of(
    api: ApiServer, pod: dict[str, Any], root: Path, stand_ins: Mapping[str, str]
) -> tuple[list[str], dict[str, str]]:
    """The command and its variables. It writes the pod's ConfigMaps and Secrets under `root`.

    `stand_ins` has a loopback address for each one that exists only in a cluster, and for an image,
    the program that is its entry point.
    """
    namespace, container = pod["metadata"]["namespace"], pod["spec"]["containers"][0]
    mounts = {each["name"]: each["mountPath"] for each in container.get("volumeMounts", ())}

    def localize(text: str) -> str:
        for remote, local in stand_ins.items():
            text = text.replace(remote, local)
        for path in mounts.values():
            text = text.replace(f"={path}", f"={root}{path}")
            text = text.replace(f": {path}", f": {root}{path}")
        return f"{root}{text}" if text.startswith(tuple(mounts.values())) else text

    def value_of(variable: dict[str, Any]) -> str:
        if "value" in variable:
            return localize(variable["value"])
        if secret := variable["valueFrom"].get("secretKeyRef"):
            return _secret(api, namespace, secret["name"])[secret["key"]]
        section, field = variable["valueFrom"]["fieldRef"]["fieldPath"].split(".")
        return pod[section][field]

    for volume in pod["spec"].get("volumes", ()):
        folder = Path(f"{root}{mounts[volume['name']]}")
        folder.mkdir(parents=True)
        for name, text in _files(api, namespace, volume).items():
            (folder / name).write_text(localize(text))

    env = {each["name"]: value_of(each) for each in container.get("env", ())}
    program = container.get("command") or [stand_ins[container["image"]]]
    return [_expand(localize(part), env) for part in (*program, *container.get("args", ()))], env


def _files(api: ApiServer, namespace: str, volume: dict[str, Any]) -> dict[str, str]:
    if source := volume.get("configMap"):
        data = api.call("GET", f"/api/v1/namespaces/{namespace}/configmaps/{source['name']}")[
            "data"
        ]
    elif source := volume.get("secret"):
        data = _secret(api, namespace, source["secretName"])
    else:
        return {}
    return {item["path"]: data[item["key"]] for item in source.get("items", ())} or data


def _secret(api: ApiServer, namespace: str, name: str) -> dict[str, str]:
    data = api.call("GET", f"/api/v1/namespaces/{namespace}/secrets/{name}")["data"]
    return {key: base64.b64decode(value).decode() for key, value in data.items()}


def _expand(text: str, env: dict[str, str]) -> str:
    for name, value in env.items():
        text = text.replace(f"$({name})", value)
    return text
