"""A cluster with prometheus-operator's real CRDs, and both programs started on it alike."""

import json
import string
from pathlib import Path
from typing import NamedTuple

import pytest

from lab.exporters import Exporter
from lab.processes import CHECKOUT, wait_until
from lab.servers import run
from lab.target_allocator import INSTALLER, TargetAllocator
from tests.support import monitors
from tests.support.daemons import Allocator
from tests.support.tools import require

pytest_plugins = ["tests.support.daemons", "tests.support.kubernetes", "tests.support.otelcol"]

HERE = Path(__file__).parent
COLLECTOR_LABELS = {"app.kubernetes.io/component": "opentelemetry-collector"}
ENVIRONMENT = {"OTELCOL_NAMESPACE": "monitoring", "GOMEMLIMIT": "1073741824", "GOMAXPROCS": "2"}


class Both(NamedTuple):
    theirs: TargetAllocator
    ours: Allocator


class Cluster:
    def __init__(self, control_plane, servers):
        self.api, self.kubeconfig = control_plane.api, control_plane.kubeconfig
        self._servers = servers
        listed = [{"targets": ["f0:80", "f1:80"], "labels": {"from": "file", "empty": ""}}]
        (list_file := servers.folder / "targets.json").write_text(json.dumps(listed))
        listing = servers.start(Exporter('[{"targets": ["h0:80"]}]', "application/json"))
        self._places = {
            "LIST_URL": listing.url,
            "LIST_FILE": list_file,
            "KUBECONFIG_FILE": self.kubeconfig,
        }

    def filled_in(self, name):
        return string.Template((HERE / name).read_text()).safe_substitute(self._places)

    def kubectl(self, *arguments, **settings):
        program = require("kubectl", "run scripts/get-kubernetes")
        cache = f"--cache-dir={self._servers.folder / 'kubectl'}"
        done = run(program, f"--kubeconfig={self.kubeconfig}", cache, *arguments, **settings)
        assert done.returncode == 0, done.stderr

    def add_pod(self, namespace, name, ip, node, labels, phase="Running"):
        ports = [
            {"name": "metrics", "containerPort": 9100},
            {"name": "admin", "containerPort": 9200},
        ]
        spec = {"nodeName": node, "containers": [{"name": "app", "image": "app:1", "ports": ports}]}
        path = f"/api/v1/namespaces/{namespace}/pods"
        self.api.call("POST", path, {"metadata": {"name": name, "labels": labels}, "spec": spec})
        status = {"phase": phase, "podIP": ip, "conditions": [{"type": "Ready", "status": "True"}]}
        self.api.call("PATCH", f"{path}/{name}/status", {"status": status})

    def delete_pod(self, namespace, name):
        path = f"/api/v1/namespaces/{namespace}/pods/{name}"
        self.api.call("DELETE", path, {"gracePeriodSeconds": 0})

    def start_theirs(self, servers, path, *flags, env=None):
        require("target-allocator", f"run {INSTALLER}")
        environment = ENVIRONMENT | (env or {})
        return servers.start(TargetAllocator(path, self.kubeconfig, *flags, env=environment))

    def start_ours(self, servers, path, *flags, env=None):
        flags = f"--kubeconfig-path={self.kubeconfig}", *flags
        return servers.start_allocator(path, *flags, env=ENVIRONMENT | (env or {}))

    def start_both(self, servers, more_keys, *flags):
        """On one file: targetallocator.yaml, followed by `more_keys`."""
        path = servers.folder / "targetallocator.yaml"
        path.write_text(self.filled_in("targetallocator.yaml") + more_keys)
        return Both(
            self.start_theirs(servers, path, *flags), self.start_ours(servers, path, *flags)
        )


def crd_folder():
    """In the version of prometheus-operator that the Target Allocator is built with."""
    module = "github.com/prometheus-operator/prometheus-operator"
    found = run("go", "mod", "download", "-json", module, cwd=CHECKOUT / "lab/go/target-allocator")
    assert found.returncode == 0, found.stdout + found.stderr
    return Path(json.loads(found.stdout)["Dir"], "example/prometheus-operator-crd")


@pytest.fixture(scope="module")
def cluster(control_plane, module_servers):
    """Collectors c0 to c2 are on node-0 to node-2, and node-3 has none."""
    cluster, folder = Cluster(control_plane, module_servers), crd_folder()
    for kind in monitors.VERSIONS:
        cluster.kubectl("create", "-f", folder / f"{monitors.GROUP}_{kind.lower()}s.yaml")
        wait_until(lambda kind=kind: cluster.api.get(f"/apis/{monitors.plural(kind)}").ok, kind)
    cluster.kubectl("create", "-f", "-", input=cluster.filled_in("cluster.yaml"))
    for n in range(4):
        status = {"addresses": [{"type": "InternalIP", "address": f"192.0.2.{100 + n}"}]}
        node = {"metadata": {"name": f"node-{n}", "labels": {"zone": "east"}}, "status": status}
        cluster.api.call("POST", "/api/v1/nodes", node)
    for n in range(3):
        cluster.add_pod("monitoring", f"c{n}", f"192.0.2.{50 + n}", f"node-{n}", COLLECTOR_LABELS)
    cluster.add_pod("monitoring", "bystander", "192.0.2.60", "node-0", {})
    for n in range(8):
        labels = {"app": "web", "app.kubernetes.io/version": "2"}
        phase = "Succeeded" if n == 2 else "Running"
        cluster.add_pod("shop", f"web-{n}", f"192.0.2.{10 + n}", f"node-{n % 4}", labels, phase)
    return cluster
