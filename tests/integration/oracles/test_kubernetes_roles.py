"""Each role's discovered labels, against promtool's on the same API server."""

import json

import pytest
import yaml

from lab import stack
from lab.servers import Daemon, run
from tests.support.kubernetes import Namespace
from tests.support.pages import snippet

META = "__meta_kubernetes_"
SLICES, INGRESSES = "discovery.k8s.io/v1/endpointslices", "networking.k8s.io/v1/ingresses"
ROLES = "pod", "service", "endpoints", "endpointslice", "node", "ingress"
ODD = {
    "labels": {"app.kubernetes.io/name": "web", "empty": "", "tier": "front"},
    "annotations": {"example.com/note": 'ü "quoted"\nlines', "prometheus.io/scrape": "true"},
}

# Prometheus 3 added these, and 3.5 is the release that the labels are compared with.
ADDED_IN_3 = {"endpoints": "pod_container_init", "endpointslice": "pod_container_init"}
# These came after 3.5, so they are left out of the comparison and have a test of their own.
ADDED_LATER = META + "node_condition_", META + "namespace_"

CASES = {
    **{role: {"role": role} for role in ROLES},
    **{
        f"{role}-with-nodes": {"role": role, "attach_metadata": {"node": True}}
        for role in ("pod", "endpoints", "endpointslice")
    },
    "pod-selected": {
        "role": "pod",
        "selectors": [
            {"role": "pod", "label": "tier in (front)", "field": "spec.nodeName=roles-a"}
        ],
    },
    "endpoints-selected": {
        "role": "endpoints",
        "selectors": [
            {"role": "endpoints", "field": "metadata.name=web"},
            {"role": "pod", "label": "!tier"},
            {"role": "service", "label": "tier=back"},
        ],
    },
}
NEWER_CASES = {
    "with-namespaces": {"role": "service", "attach_metadata": {"namespace": True}},
    "on-selected-nodes": {
        "role": "pod",
        "attach_metadata": {"node": True},
        "selectors": [{"role": "node", "label": "tier=front"}],
    },
}


def container(name, *ports, **more):
    return {"name": name, "image": f"{name}:1", "ports": list(ports), **more}


def port(number, name=None, protocol="TCP"):
    return {"containerPort": number, "name": name, "protocol": protocol}


def add_nodes(api):
    def addresses(*pairs):
        return [{"type": kind, "address": address} for kind, address in pairs]

    nodes = {
        "roles-a": addresses(
            ("Hostname", "a"),
            ("ExternalIP", "203.0.113.1"),
            ("InternalIP", "192.0.2.1"),
            ("InternalIP", "2001:db8::a"),
        ),
        "roles-b": addresses(("InternalIP", "2001:db8::b")),
        "roles-c": addresses(("ExternalIP", "203.0.113.3"), ("InternalDNS", "c.example")),
        "roles-no-address": [],
    }
    for name, found in nodes.items():
        node = {
            "metadata": {"name": name, **(ODD if name == "roles-a" else {})},
            "spec": {"providerID": "lab://a"} if name == "roles-a" else {},
            "status": {
                "addresses": found,
                "daemonEndpoints": {"kubeletEndpoint": {"Port": 10250}},
                "conditions": [{"type": "MemoryPressure", "status": "False"}],
            },
        }
        api.call("POST", "/api/v1/nodes", node)
    return list(nodes)


def add_pods(space):
    def owner(kind, name, **more):
        return {"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": name, **more}

    def status(name):
        return {"name": name, "containerID": f"containerd://{name}", "image": "", "imageID": ""}

    owners = [owner("Other", "bystander"), owner("ReplicaSet", "web-5d9", controller=True)]
    space.pod(
        "web",
        "198.51.100.1",
        ODD | {"ownerReferences": owners},
        nodeName="roles-a",
        containers=[
            container("app", port(8080, "http"), port(9100, "metrics"), port(53, None, "UDP")),
            container("same-port", port(8080)),
            container("portless"),
        ],
        initContainers=[
            container("setup"),
            container("sidecar", port(15090, "proxy"), port(15021), restartPolicy="Always"),
        ],
        status={
            "hostIP": "192.0.2.1",
            "containerStatuses": [status("app")],
            "initContainerStatuses": [status("sidecar")],
        },
    )
    space.pod("not-ready", "198.51.100.2", ready=False, nodeName="roles-b")
    space.pod("host-network", "192.0.2.1", hostNetwork=True, nodeName="roles-a")
    space.pod("six", "2001:db8::6", containers=[container("a", port(9100)), container("b")])
    space.pod("no-conditions", "198.51.100.4", nodeName="gone", status={"conditions": []})
    space.pod("finished", "198.51.100.5", status={"phase": "Succeeded"})
    space.pod("pending", None, status={"phase": "Pending"})


def add_services(space):
    ports = [{"name": "http", "port": 80}, {"name": "dns", "port": 53, "protocol": "UDP"}]
    for name, spec in {
        "web": {"ports": ports},
        "headless": {"ports": [{"port": 9100}], "clusterIP": "None"},
        "portless": {"clusterIP": "None"},
        "external": {"ports": ports, "type": "ExternalName", "externalName": "db.example"},
        "balanced": {"ports": ports[:1], "type": "LoadBalancer", "loadBalancerIP": "203.0.113.9"},
    }.items():
        space.create("services", name, ODD if name == "web" else {}, spec=spec)


def add_endpoints(space):
    def pod(name):
        return {"targetRef": {"kind": "Pod", "namespace": space.name, "name": name}}

    node = {"targetRef": {"kind": "Node", "name": "roles-a"}}
    ports = [
        {"name": "http", "port": 8080, "appProtocol": "h2c"},
        {"name": "proxy", "port": 15090},
        {"name": "dns", "port": 53, "protocol": "TCP"},
    ]
    web = {
        "addresses": [
            {"ip": "198.51.100.1", "nodeName": "roles-a", "hostname": "web-0", **pod("web")},
            {"ip": "198.51.100.7", **pod("deleted")},
            {"ip": "198.51.100.8", **pod("pending")},
            {"ip": "198.51.100.9"},
        ],
        "notReadyAddresses": [{"ip": "198.51.100.2", "nodeName": "roles-b", **pod("not-ready")}],
        "ports": ports,
    }
    six = {"addresses": [{"ip": "2001:db8::6", **pod("six")}], "ports": [{"port": 9100}]}
    kubelets = {"addresses": [{"ip": "192.0.2.1", **node}], "ports": [{"port": 10250}]}
    space.create("endpoints", "web", ODD, subsets=[web])
    space.create("endpoints", "headless", subsets=[six, {"addresses": [{"ip": "198.51.100.3"}]}])
    space.create("endpoints", "no-service", subsets=[kubelets])
    space.create("endpoints", "empty")

    def add_slice(name, service, family, endpoints, ports):
        labels = ODD["labels"] | {"kubernetes.io/service-name": service} if service else {}
        body = {"addressType": family, "endpoints": endpoints, "ports": ports}
        space.create(SLICES, name, ODD | {"labels": labels}, **body)

    ending = {"ready": False, "serving": True, "terminating": True}
    placed = {"nodeName": "roles-a", "zone": "z1", "hostname": "web-0"}
    endpoints = [
        {"addresses": ["198.51.100.1"], "conditions": {"ready": True}, **placed, **pod("web")},
        {"addresses": ["198.51.100.2"], "conditions": ending, **pod("not-ready")},
        {"addresses": ["198.51.100.7", "198.51.100.9"], **pod("deleted")},
        {"addresses": ["192.0.2.1"], "nodeName": "roles-b", **node},
    ]
    add_slice("web-4", "web", "IPv4", endpoints, ports)
    six = [{"addresses": ["2001:db8::6"], **pod("six")}]
    add_slice("headless-6", "headless", "IPv6", six, [{"port": 9100}])
    add_slice("any-port", None, "FQDN", [{"addresses": ["db.example.com"]}], [{"name": "all"}])
    add_slice("empty", "portless", "IPv4", None, None)


def add_ingresses(space):
    backend = {"service": {"name": "web", "port": {"number": 80}}}
    paths = [
        {"path": path, "pathType": "ImplementationSpecific", "backend": backend}
        for path in ("/api", "")
    ]
    hosts = "a.example.com", "b.wild.example", "c.b.wild.example", "*.wild.example", "plain.example"
    rules = [{"host": host, "http": {"paths": paths}} for host in hosts]
    tls = [{"hosts": ["a.example.com"]}, {"hosts": ["*.wild.example"]}]
    space.create(INGRESSES, "web", ODD, spec={"ingressClassName": "x", "rules": rules, "tls": tls})
    space.create(INGRESSES, "no-paths", spec={"rules": [{"host": "bare.example"}]})
    space.create(INGRESSES, "no-rules", spec={"defaultBackend": backend})


@pytest.fixture(scope="module")
def namespaces(control_plane):
    first, second, unlisted = (Namespace(control_plane.api, **ODD) for _ in range(3))
    nodes = add_nodes(control_plane.api)
    for add in (add_pods, add_services, add_endpoints, add_ingresses):
        add(first)
    second.pod("web", "198.51.100.20")
    unlisted.pod("web", "198.51.100.21")
    yield [first.name, second.name]
    for name in nodes:
        control_plane.api.call("DELETE", f"/api/v1/nodes/{name}")


@pytest.fixture(scope="module")
def kubeconfig(control_plane, tmp_path_factory):
    """For an account that has just the permissions that the manual lists."""
    api, rbac = control_plane.api, "/apis/rbac.authorization.k8s.io/v1"
    home = Namespace(api)
    token = home.account("allocator")
    role = yaml.safe_load(snippet("discovery.md", "ClusterRole"))
    binding = {
        "metadata": role["metadata"],
        "roleRef": {"kind": "ClusterRole", "name": role["metadata"]["name"]},
        "subjects": [{"kind": "ServiceAccount", "name": "allocator", "namespace": home.name}],
    }
    api.call("POST", f"{rbac}/clusterroles", role)
    api.call("POST", f"{rbac}/clusterrolebindings", binding)
    return api.write_kubeconfig(tmp_path_factory.mktemp("account") / "kubeconfig", token)


@pytest.fixture(scope="module")
def jobs(kubeconfig, namespaces):
    shared = {"kubeconfig_file": str(kubeconfig), "namespaces": {"names": namespaces}}
    # Otherwise targets that differ only in their meta labels would be served as one.
    rules = [{"action": "labelmap", "regex": "__meta_(.+)"}]
    return {
        name: {"job_name": name, "kubernetes_sd_configs": [shared | case], "relabel_configs": rules}
        for name, case in (CASES | NEWER_CASES).items()
    }


@pytest.fixture(scope="module")
def served(jobs, tmp_path_factory):
    config = stack.allocator_config({}, ["c0"], "15s")
    config["config"]["scrape_configs"] = list(jobs.values())
    path = stack.write_yaml(tmp_path_factory.mktemp("roles") / "allocator.yaml", config)
    with Daemon("allocator", path) as daemon:
        daemon.wait_ready()
        replies = {job: daemon.get(f"/jobs/{job}/targets", collector_id="c0") for job in jobs}
        return {job: [group["labels"] for group in reply.json()] for job, reply in replies.items()}


def comparable(targets):
    def is_compared(name):
        discovered = name.startswith(META) or name in ("__address__", "instance")
        return discovered and not name.startswith(ADDED_LATER)

    return sorted(sorted(pair for pair in each.items() if is_compared(pair[0])) for each in targets)


@pytest.mark.parametrize("case", CASES)
def test_discovered_labels_equal_promtools(case, promtool_3, jobs, served, tmp_path):
    path = stack.write_yaml(tmp_path / "prometheus.yaml", {"scrape_configs": [jobs[case]]})
    ours = comparable(served[case])
    # promtool prints whatever it has found when its time is up.
    for timeout in ("1s", "10s"):
        checked = run(promtool_3, "check", "service-discovery", f"--timeout={timeout}", path, case)
        assert checked.returncode == 0, checked.stderr
        theirs = comparable(each["discoveredLabels"] for each in json.loads(checked.stdout) or ())
        if len(theirs) >= len(ours):
            break

    assert theirs
    assert ours == theirs
    if added := ADDED_IN_3.get(case):
        assert {"true", "false"} <= {each.get(META + added) for each in served[case]}


def test_labels_and_selectors_from_after_prometheus_3_5(served):
    assert {each[META + "node_condition_memorypressure"] for each in served["node"]} == {"false"}
    assert served["with-namespaces"]
    for each in served["with-namespaces"]:
        assert each[META + "namespace_label_tier"] == "front"
        assert each[META + "namespace_annotationpresent_prometheus_io_scrape"] == "true"
    on_selected = {each[META + "pod_name"] for each in served["on-selected-nodes"]}
    assert on_selected == {"web", "host-network"}
