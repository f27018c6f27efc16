"""A real control plane for each test file, and ways to put objects on it.

Each test takes a `namespace` of its own. Nodes, CRDs and other cluster-wide objects are shared
only within a file, so the order in which files run does not matter.

PYTEST_DONT_REWRITE, since a module may import this one before it names it as a plugin.
"""

import itertools

import pytest

from lab import kubernetes
from tests.support.tools import require

_numbers = itertools.count()


@pytest.fixture(scope="module")
def control_plane(tmp_path_factory):
    for program in kubernetes.PROGRAMS:
        require(program, "run scripts/get-kubernetes")
    with kubernetes.ControlPlane(tmp_path_factory.mktemp("kubernetes")) as control_plane:
        yield control_plane


@pytest.fixture
def namespace(control_plane):
    return Namespace(control_plane.api)


class Namespace:
    """A new namespace. `plural` is a core resource, or `group/version/plural`."""

    def __init__(self, api, **metadata):
        self.api, self.name = api, f"test-{next(_numbers)}"
        api.call("POST", "/api/v1/namespaces", {"metadata": {"name": self.name, **metadata}})

    def path(self, plural, *rest):
        group, _, plural = plural.rpartition("/")
        root = f"/apis/{group}" if group else "/api/v1"
        return "/".join([root, "namespaces", self.name, plural, *rest])

    def create(self, plural, name, metadata=None, **body):
        metadata = {"name": name, **(metadata or {})}
        return self.api.call("POST", self.path(plural), {"metadata": metadata, **body})

    def patch(self, plural, name, **body):
        return self.api.call("PATCH", self.path(plural, name), body)

    def delete(self, plural, name):
        """Deletes with no grace period, since there is no kubelet to complete a pod's deletion."""
        self.api.call("DELETE", self.path(plural, name), {"gracePeriodSeconds": 0})

    def pod(self, name, ip, metadata=None, *, ready=True, status=None, **spec):
        """A running pod, by default with one container that has the port `metrics`, 9100."""
        ports = [{"name": "metrics", "containerPort": 9100}]
        spec.setdefault("containers", [{"name": "app", "image": "app:1", "ports": ports}])
        self.create("pods", name, metadata, spec=spec)
        running = {"phase": "Running", "conditions": [{"type": "Ready", "status": str(ready)}]}
        address = {"podIP": ip, "podIPs": [{"ip": ip}]} if ip else {}
        return self.patch("pods", f"{name}/status", status=running | address | (status or {}))

    def account(self, name, *resources):
        """Makes a service account that may read these resources here, and returns its token."""
        self.create("serviceaccounts", name)
        self.create("rbac.authorization.k8s.io/v1/roles", name, rules=_may_read(resources))
        self.create(
            "rbac.authorization.k8s.io/v1/rolebindings",
            name,
            subjects=[{"kind": "ServiceAccount", "name": name, "namespace": self.name}],
            roleRef={"kind": "Role", "name": name},
        )
        reply = self.api.call("POST", self.path("serviceaccounts", name, "token"), {"spec": {}})
        return reply["status"]["token"]

    def allow(self, account, *resources, verbs=("get", "list", "watch")):
        """Replaces what the account may do."""
        self.patch("rbac.authorization.k8s.io/v1/roles", account, rules=_may_read(resources, verbs))


def _may_read(resources, verbs=("get", "list", "watch")):
    return [{"apiGroups": ["*"], "resources": [each], "verbs": list(verbs)} for each in resources]
