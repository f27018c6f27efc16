"""Loads an API server's address and credentials. Loading again picks up rotated ones."""

import asyncio
import os
import ssl
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from steelyard.daemon import credentials
from steelyard.daemon.http_client import Authorization, HttpClient, TlsConfig
from steelyard.kubernetes import kubeconfig

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_PLUGIN_SECONDS = 60.0


class ClusterConfig(HttpClient):
    api_server: str | None = None
    kubeconfig_file: str | None = None


@dataclass(frozen=True, repr=False)
class Access:
    url: str
    tls: ssl.SSLContext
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
        await asyncio.to_thread(credentials.tls_context, tls, folder),
        credentials.headers(client, folder),
        tls.server_name,
        client.proxy_url,
    )


async def from_kubeconfig(*paths: Path) -> Access:
    # In a thread, because the import alone would stall every request for a second.
    return await asyncio.to_thread(_read_kubeconfig, paths)


def own_namespace() -> str:
    return (SERVICE_ACCOUNT / "namespace").read_text().strip()


def _users_kubeconfigs() -> list[Path]:
    at_home = os.path.expanduser("~/.kube/config")  # noqa: PTH111 - a pod may have no home
    names = (os.environ.get("KUBECONFIG") or at_home).split(os.pathsep)
    return [Path(name) for name in names if os.access(name, os.F_OK)]


def _read_kubeconfig(paths: Sequence[Path]) -> Access:
    from kubernetes_asyncio.client import Configuration
    from kubernetes_asyncio.config import load_kube_config_from_dict

    path, loaded = os.pathsep.join(map(str, paths)), Configuration()
    try:
        loading = load_kube_config_from_dict(kubeconfig.merged(paths), client_configuration=loaded)
        asyncio.run(asyncio.wait_for(loading, _PLUGIN_SECONDS))
    except TimeoutError:
        raise ValueError(f"the credential plugin of {path} did not finish") from None
    except yaml.YAMLError:
        raise ValueError(f"{path} is not valid YAML") from None  # its text may quote a token
    except Exception as error:  # the library has no one type for a malformed file
        raise ValueError(f"{path} is not a usable kubeconfig: {error}") from None
    tls = TlsConfig(
        ca_file=loaded.ssl_ca_cert,
        cert_file=loaded.cert_file,
        key_file=loaded.key_file,
        insecure_skip_verify=not loaded.verify_ssl,
    )
    token = loaded.api_key.get("BearerToken")
    return Access(
        loaded.host or "",
        credentials.tls_context(tls, Path()),
        [("Authorization", token.strip())] if token else [],
        loaded.tls_server_name,
        loaded.proxy,
    )
