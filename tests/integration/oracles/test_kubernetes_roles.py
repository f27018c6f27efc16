"""Each role's discovered labels, against a current promtool's on the same API server."""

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

CASES = {
    **{role: {"role": role} for role in ROLES},
    **{
        f"{role}-with-nodes": {"role": role, "attach_metadata": {"node": True}}
        for role in ("pod", "endpoints", "endpointslice")
    },
    **{
        f"{role}-with-namespaces": {"role": role, "attach_metadata": {"namespace": True}}
        for role in ROLES
        if role != "node"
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
    "pod-on-selected-nodes": {
        "role": "pod",
        "attach_metadata": {"node": True},
        "selectors": [{"role": "node", "label": "tier=front"}],
    },
    "pod-with-an-idle-node-selector": {
        "role": "pod",
        "selectors": [{"role": "node", "label": "tier=front"}],
    },
}
WORKLOADS = "deployment", "job", "cronjob"
# These run on the namespace of `workloads`.
WORKLOAD_CASES = {
    "pod-with-a-missing-node": {"role": "pod", "attach_metadata": {"node": True}},
    **{f"pod-with-{key}": {"role": "pod", "attach_metadata": {key: True}} for key in WORKLOADS},
    **{
        f"{role}-with-workloads": {"role": role, "attach_metadata": dict.fromkeys(WORKLOADS, True)}
        for role in ("pod", "endpoints", "endpointslice")
    },
    "dual-stack": {"role": "endpointslice"},
    "load-balancer": {"role": "service"},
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
        "headless": {
            "ports": [{"port": 9100}],
            "clusterIP": "None",
            "ipFamilyPolicy": "SingleStack",
        },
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
    role = yaml.safe_load(snippet("reference/discovery.md", "ClusterRole"))
    binding = {
        "metadata": role["metadata"],
        "roleRef": {"kind": "ClusterRole", "name": role["metadata"]["name"]},
        "subjects": [{"kind": "ServiceAccount", "name": "allocator", "namespace": home.name}],
    }
    api.call("POST", f"{rbac}/clusterroles", role)
    api.call("POST", f"{rbac}/clusterrolebindings", binding)
    return api.write_kubeconfig(tmp_path_factory.mktemp("account") / "kubeconfig", token)


@pytest.fixture(scope="module")
def workloads(control_plane):
    """A namespace of pods that have controllers, behind dual-stack services and load balancers."""
    space = Namespace(control_plane.api)

    def owned_by(kind, name):
        owner = {"apiVersion": "v1", "kind": kind, "name": name, "uid": name, "controller": True}
        return {"ownerReferences": [owner]}

    labels = {"app": "web"}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [container("app")]}}
    replicas = {"selector": {"matchLabels": labels}, "template": template}
    once = {"template": {"spec": template["spec"] | {"restartPolicy": "Never"}}}
    space.create("apps/v1/replicasets", "web-5d9", owned_by("Deployment", "web"), spec=replicas)
    space.create("batch/v1/jobs", "backup-1", owned_by("CronJob", "backup"), spec=once)
    space.pod("web", "198.51.100.1", owned_by("ReplicaSet", "web-5d9"), nodeName="roles-a")
    space.pod("backup", "198.51.100.2", owned_by("Job", "backup-1"), nodeName="gone")

    space.create("apps/v1/replicasets", "canary-1", owned_by("Rollout", "canary"), spec=replicas)
    space.pod("canary", "198.51.100.3", owned_by("ReplicaSet", "canary-1"), nodeName="roles-a")
    space.pod("orphan", "198.51.100.4", owned_by("Job", "deleted"), nodeName="roles-a")

    def pod(name):
        return {"targetRef": {"kind": "Pod", "namespace": space.name, "name": name}}

    # A service without a selector may have either family, whatever the cluster's own is.
    services = {
        "web": ("PreferDualStack", ["IPv4", "IPv6"]),
        "backup": ("RequireDualStack", ["IPv6", "IPv4"]),
        "canary": ("SingleStack", ["IPv4"]),
    }
    for n, (name, (policy, families)) in enumerate(services.items(), 1):
        spec = {"clusterIP": "None", "ipFamilyPolicy": policy, "ipFamilies": families}
        space.create("services", name, spec=spec)
        ports, four = [{"port": 9100}], f"198.51.100.{n}"
        subset = {"addresses": [{"ip": four, **pod(name)}], "ports": ports}
        space.create("endpoints", name, subsets=[subset])
        for family, address in ("IPv4", four), ("IPv6", f"2001:db8::{n}"):
            space.create(
                SLICES,
                f"{name}-{family.lower()}",
                {"labels": {"kubernetes.io/service-name": name}},
                addressType=family,
                endpoints=[{"addresses": [address], **pod(name)}],
                ports=ports,
            )

    for name, ingress in {
        "by-address": [{"ip": "203.0.113.7"}, {"hostname": "lb.example"}, {"ip": "203.0.113.8"}],
        "by-name": [{"hostname": "lb.example"}],
    }.items():
        spec = {"type": "LoadBalancer", "ports": [{"port": 80}], "loadBalancerIP": "203.0.113.9"}
        space.create("services", name, spec=spec)
        space.patch("services", f"{name}/status", status={"loadBalancer": {"ingress": ingress}})
    return space.name


def job(name, case, kubeconfig, namespaces):
    shared = {"kubeconfig_file": str(kubeconfig), "namespaces": {"names": namespaces}}
    # Otherwise targets that differ only in their meta labels would be served as one.
    rules = [{"action": "labelmap", "regex": "__meta_(.+)"}]
    return {"job_name": name, "kubernetes_sd_configs": [shared | case], "relabel_configs": rules}


@pytest.fixture(scope="module")
def jobs(kubeconfig, namespaces, workloads):
    return {
        name: job(name, case, kubeconfig, names)
        for cases, names in ((CASES, namespaces), (WORKLOAD_CASES, [workloads]))
        for name, case in cases.items()
    }


def write_config(folder, jobs):
    config = stack.allocator_config({}, ["c0"], "15s")
    config["config"]["scrape_configs"] = list(jobs)
    return stack.write_yaml(folder / "allocator.yaml", config)


@pytest.fixture(scope="module")
def ours(jobs, tmp_path_factory):
    path = write_config(tmp_path_factory.mktemp("roles"), jobs.values())
    with Daemon("allocator", path) as daemon:
        daemon.wait_ready()
        replies = {job: daemon.get(f"/jobs/{job}/targets", collector_id="c0") for job in jobs}
    return {job: comparable(g["labels"] for g in reply.json()) for job, reply in replies.items()}


@pytest.fixture
def discover(current_promtool, control_plane, tmp_path):
    def discover(job, at_least):
        """As the administrator, because Prometheus reads resources that Steelyard does not."""
        [found] = job["kubernetes_sd_configs"]
        found = found | {"kubeconfig_file": str(control_plane.kubeconfig)}
        config = {"scrape_configs": [job | {"kubernetes_sd_configs": [found]}]}
        path = stack.write_yaml(tmp_path / "prometheus.yaml", config)
        # promtool prints whatever it has found when its time is up.
        for timeout in ("1s", "10s"):
            arguments = f"--timeout={timeout}", path, job["job_name"]
            checked = run(current_promtool, "check", "service-discovery", *arguments)
            assert checked.returncode == 0, checked.stderr
            targets = json.loads(checked.stdout) or ()
            if len(targets) >= at_least:
                break
        return comparable(each["discoveredLabels"] for each in targets)

    return discover


def comparable(targets):
    def is_compared(name):
        return name.startswith(META) or name in ("__address__", "instance")

    pairs = (sorted(pair for pair in each.items() if is_compared(pair[0])) for each in targets)
    return [dict(each) for each in sorted(pairs)]


@pytest.mark.parametrize("case", CASES | WORKLOAD_CASES)
def test_discovered_labels_equal_promtools(case, discover, jobs, ours):
    theirs = discover(jobs[case], at_least=len(ours[case]))
    assert theirs
    assert ours[case] == theirs


def test_the_objects_give_the_rarer_labels(ours):
    for role in "endpoints", "endpointslice":
        assert {"true", "false"} <= {each.get(META + "pod_container_init") for each in ours[role]}
    assert {each[META + "node_condition_memorypressure"] for each in ours["node"]} == {"false"}
    tiers = {each[META + "namespace_label_tier"] for each in ours["service-with-namespaces"]}
    assert tiers == {"front"}
    on_selected = {each[META + "pod_name"] for each in ours["pod-on-selected-nodes"]}
    assert on_selected == {"web", "host-network"}


def values(targets, name):
    return {each.get(META + name) for each in targets}


def test_a_pod_behind_a_dual_stack_service_is_one_target(ours):
    addresses = {
        name: [t["__address__"] for t in ours["dual-stack"] if t[META + "pod_name"] == name]
        for name in ("web", "backup")
    }
    assert addresses == {"web": ["198.51.100.1:9100"], "backup": ["[2001:db8::2]:9100"]}


@pytest.mark.parametrize("role", ["pod", "endpoints", "endpointslice"])
def test_a_pods_workload_is_attached(role, ours):
    targets = ours[f"{role}-with-workloads"]
    assert values(targets, "pod_deployment_name") == {"web", None}
    assert values(targets, "pod_cronjob_name") == {"backup", None}
    assert "backup-1" in values(targets, "pod_job_name")


def test_a_load_balancers_addresses_come_from_its_status_first(ours):
    addresses = values(ours["load-balancer"], "service_loadbalancer_ip")
    assert addresses == {"203.0.113.7,203.0.113.8", "203.0.113.9"}


def test_a_pod_whose_node_cannot_be_attached_is_left_out(ours):
    assert values(ours["pod-with-a-missing-node"], "pod_name") == {"web", "canary", "orphan"}
