"""Loads an API server's address and credentials. Loading again picks up rotated ones."""

import asyncio
import base64
import os
import ssl
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import yaml

from steelyard.daemon import credentials
from steelyard.daemon.http_client import Authorization, HttpClient, TlsConfig
from steelyard.kubernetes import kubeconfig

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_PLUGIN_SECONDS = 60.0
_READY_TO_USE = {"token", "tokenFile", "client-certificate", "client-key"}


class ClusterConfig(HttpClient):
    api_server: str | None = None
    kubeconfig_file: str | None = None


@dataclass(frozen=True, repr=False)
class Access:
    url: str
    tls: ssl.SSLContext | Literal[True]  # True for aiohttp's default
    headers: list[tuple[str, str]] = field(default_factory=list)
    server_name: str | None = None
    proxy: str | None = None


async def default(path: Path | None) -> Access:
    """The given kubeconfig, else the user's, else the pod's service account."""
    if paths := [path] if path else _users_kubeconfigs():
        return await from_kubeconfig(*paths)
    host, port = (os.environ.get(f"KUBERNETES_SERVICE_{part}") for part in ("HOST", "PORT"))
    if not host or not port:
        raise ValueError("no kubeconfig was given or found, and this is not a pod")
    client = HttpClient(
        authorization=Authorization(credentials_file="token"),
        tls_config=TlsConfig(ca_file="ca.crt"),
    )
    url = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    return await from_settings(url, client, SERVICE_ACCOUNT)


async def from_settings(url: str, client: HttpClient, folder: Path) -> Access:
    tls = client.tls_config or TlsConfig()
    return Access(
        url.rstrip("/"),
        await asyncio.to_thread(_tls, tls, folder, client.proxy_url, url),
        credentials.headers(client, folder),
        tls.server_name,
        client.proxy_url,
    )


async def from_kubeconfig(*paths: Path) -> Access:
    # In a thread, because a plugin, or the import of its library, would stall every request.
    return await asyncio.to_thread(_read_kubeconfig, paths)


def own_namespace() -> str:
    return (SERVICE_ACCOUNT / "namespace").read_text().strip()


def _tls(
    tls: TlsConfig, folder: Path, proxy: str | None, url: str
) -> ssl.SSLContext | Literal[True]:
    """Plain HTTP needs no context, and loading the system's CAs takes a tenth of a second."""
    is_plain = url.startswith("http://") and not proxy and not any(dict(tls).values())
    return True if is_plain else credentials.tls_context(tls, folder)


def _users_kubeconfigs() -> list[Path]:
    at_home = os.path.expanduser("~/.kube/config")  # noqa: PTH111 - a pod may have no home
    names = (os.environ.get("KUBECONFIG") or at_home).split(os.pathsep)
    return [Path(name) for name in names if os.access(name, os.F_OK)]


def _read_kubeconfig(paths: Sequence[Path]) -> Access:
    path = os.pathsep.join(map(str, paths))
    try:
        config = kubeconfig.merged(paths)
        cluster, user = kubeconfig.current(config)
        authorization, cert_file, key_file = _credentials(config, user)
        url = cluster["server"].rstrip("/")
        authorities = base64.b64decode(cluster.get("certificate-authority-data", "")).decode()
        tls = TlsConfig(
            ca=authorities or None,
            ca_file=None if authorities else cluster.get("certificate-authority"),
            cert_file=cert_file,
            key_file=key_file,
            insecure_skip_verify=bool(cluster.get("insecure-skip-tls-verify")),
        )
    except TimeoutError:
        raise ValueError(f"the credential plugin of {path} did not finish") from None
    except yaml.YAMLError:
        raise ValueError(f"{path} is not valid YAML") from None  # its text may quote a token
    except Exception as error:  # the library has no one type for a malformed file
        raise ValueError(f"{path} is not a usable kubeconfig: {error}") from None
    return Access(
        url,
        _tls(tls, Path(), cluster.get("proxy-url"), url),
        [("Authorization", authorization.strip())] if authorization else [],
        cluster.get("tls-server-name"),
        cluster.get("proxy-url"),
    )


def _credentials(
    config: dict[str, Any], user: dict[str, Any]
) -> tuple[str | None, str | None, str | None]:
    """The Authorization header, and the files of a client certificate and its key."""
    if user.keys() <= _READY_TO_USE:
        token = user.get("token") or ("tokenFile" in user and Path(user["tokenFile"]).read_text())
        header = f"Bearer {token}" if token else None
        return header, user.get("client-certificate"), user.get("client-key")

    # Plugins and the rest need the library, which takes 40 MB.
    from kubernetes_asyncio.client import Configuration
    from kubernetes_asyncio.config import load_kube_config_from_dict

    loaded = Configuration()
    loading = load_kube_config_from_dict(config, client_configuration=loaded)
    asyncio.run(asyncio.wait_for(loading, _PLUGIN_SECONDS))
    return loaded.api_key.get("BearerToken"), loaded.cert_file, loaded.key_file
