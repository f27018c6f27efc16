"""A real Kubernetes control plane on loopback. Pods run only if `lab.kubelet` is started."""

import contextlib
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import requests
import trustme
import yaml

from lab import loopback
from lab.processes import Process, free_port, wait_until
from lab.servers import HttpServer

PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler")


class Etcd(HttpServer):
    probe = "/health"

    def __init__(self, folder: Path) -> None:
        self.url, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        super().__init__(
            "etcd",
            f"--data-dir={folder / 'etcd'}",
            f"--listen-client-urls={self.url}",
            f"--advertise-client-urls={self.url}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
            "--unsafe-no-fsync",
            # Without it a quiet watch gets no bookmarks, and one with no resourceVersion fails.
            "--experimental-watch-progress-notify-interval=1s",
            log=folder / "etcd.log",
        )


class ApiServer(HttpServer):
    """After `stop` and `start` it has the same address, credentials and objects."""

    probe = "/readyz"

    def __init__(self, folder: Path, etcd: Etcd) -> None:
        port = free_port()
        self.url = f"https://127.0.0.1:{port}"
        self.token = secrets.token_hex()
        self.ca_file = folder / "ca.pem"
        cert, key, tokens = folder / "server.pem", folder / "server.key", folder / "tokens.csv"
        authority = trustme.CA()
        issued = authority.issue_cert("127.0.0.1")
        authority.cert_pem.write_to_path(self.ca_file)
        issued.cert_chain_pems[0].write_to_path(cert)
        issued.private_key_pem.write_to_path(key)
        tokens.write_text(f"{self.token},admin,1,system:masters\n")
        super().__init__(
            "kube-apiserver",
            f"--etcd-servers={etcd.url}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={port}",
            "--endpoint-reconciler-type=none",
            f"--tls-cert-file={cert}",
            f"--tls-private-key-file={key}",
            f"--token-auth-file={tokens}",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://127.0.0.1",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            "--service-cluster-ip-range=10.96.0.0/16",
            # Both wait for controllers, and none runs.
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
            # Otherwise open watches hold up a stop for a minute.
            "--shutdown-watch-termination-grace-period=1s",
            log=folder / "kube-apiserver.log",
        )

    def start(self) -> None:
        super().start()
        wait_until(lambda: self.answers("/api/v1/namespaces/default"), "the default namespace")

    def get(self, path: str, **params: str) -> requests.Response:
        return self._send("GET", path, params=params)

    def call(self, method: str, path: str, body: object = None, allow: tuple[int, ...] = ()) -> Any:
        """Calls as an administrator, and raises on a refusal not in `allow`. PATCH merges."""
        kind = "merge-patch+json" if method == "PATCH" else "json"
        reply = self._send(method, path, json=body, headers={"Content-Type": f"application/{kind}"})
        if not (reply.ok or reply.status_code in allow):
            raise RuntimeError(f"{method} {path} gave {reply.status_code}: {reply.text}")
        return reply.json()

    def write_kubeconfig(self, path: Path, token: str | None = None) -> Path:
        """For the holder of `token`, or else the administrator."""
        cluster = {"server": self.url, "certificate-authority": str(self.ca_file)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "lab", "cluster": cluster}],
            "users": [{"name": "lab", "user": {"token": token or self.token}}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
            "current-context": "lab",
        }
        path.write_text(yaml.safe_dump(config))
        return path

    def session(self) -> requests.Session:
        """The administrator's. It saves a caller that polls a TLS handshake each time."""
        session = loopback.session()
        session.verify = str(self.ca_file)
        session.headers["Authorization"] = f"Bearer {self.token}"
        return session

    def _send(self, method: str, path: str, **settings: Any) -> requests.Response:
        with self.session() as session:
            return session.request(method, self.url + path, timeout=30, **settings)


class ControlPlane:
    """etcd and kube-apiserver, with their files and logs under `folder`."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.etcd = Etcd(folder)
        self.api = ApiServer(folder, self.etcd)
        self.kubeconfig = self.api.write_kubeconfig(folder / "kubeconfig")

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            stack.enter_context(self.etcd)
            stack.enter_context(self.api)
            self._running = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._running.close()


class ControllerManager(Process):
    def __init__(self, folder: Path, kubeconfig: Path, *controllers: str) -> None:
        super().__init__(
            "kube-controller-manager",
            f"--kubeconfig={kubeconfig}",
            f"--controllers={','.join(controllers)}",
            "--secure-port=0",
            "--leader-elect=false",
            log=folder / "kube-controller-manager.log",
        )


class Scheduler(Process):
    def __init__(self, folder: Path, kubeconfig: Path, config: Mapping[str, Any]) -> None:
        """`config` is a KubeSchedulerConfiguration, to which the connection is added."""
        connection = {
            "clientConnection": {"kubeconfig": str(kubeconfig)},
            "leaderElection": {"leaderElect": False},
        }
        path = folder / "kube-scheduler.yaml"
        path.write_text(yaml.safe_dump({**config, **connection}))
        log = path.with_suffix(".log")
        super().__init__("kube-scheduler", f"--config={path}", "--secure-port=0", log=log)
