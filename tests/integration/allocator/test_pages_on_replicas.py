"""A follower's pages in Chromium, with targets and collectors that are pods in a real cluster."""

import signal
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from lab import stack
from lab.failover_trial import election_flags
from lab.processes import wait_until
from steelyard.v1 import allocator_pb2 as pb
from tests.support.browser import figure, follow, problem, rows
from tests.support.kubernetes import Namespace

POD = "__meta_kubernetes_pod_name"
SHARED = "198.51.100.1"  # as on the host's network
COLLECTORS = {"c0": ("a", "small"), "c1": ("b", "small"), "c2": ("a", "big"), "c3": ("b", "small")}


def collector_status(restarts):
    exit_ = {"terminated": {"exitCode": 137, "reason": "OOMKilled"}} if restarts else {}
    status = {"name": "app", "image": "app:1", "imageID": "", "ready": True}
    return {"containerStatuses": [status | {"restartCount": restarts, "lastState": exit_}]}


def add_collectors(api, namespace):
    for zone in "ab":
        labels = {"topology.kubernetes.io/zone": f"zone-{zone}"}
        api.call("POST", "/api/v1/nodes", {"metadata": {"name": zone, "labels": labels}})
    container = {"name": "app", "image": "app:1", "resources": {"limits": {"memory": "512Mi"}}}
    for n, (name, (node, size)) in enumerate(COLLECTORS.items()):
        namespace.pod(
            name,
            f"192.0.2.{n + 1}",
            {"labels": {"role": "collector", "size": size}},
            status=collector_status(3 if name == "c2" else 0),
            nodeName=node,
            containers=[container],
        )


@pytest.fixture(scope="module")
def cluster(browser, control_plane, module_servers):
    apps, own = Namespace(control_plane.api), Namespace(control_plane.api)
    add_collectors(control_plane.api, own)
    for name in "web-0", "canary-0", "canary-1":
        apps.pod(name, SHARED, nodeName="b")
    for n in range(1, 5):
        apps.pod(f"web-{n}", f"198.51.100.{n + 1}", nodeName="b")
    apps.pod("db-0", "198.51.100.9", nodeName="a")
    pods = {
        "role": "pod",
        "kubeconfig_file": str(control_plane.kubeconfig),
        "namespaces": {"names": [apps.name]},
    }
    config = stack.allocator_config(
        {"app": []},
        [],
        "1m",
        lost_after="1h",
        zones={"enabled": True, "tolerance": 100},
        pools=[{"name": "big", "targets": {"pod": "db-.*"}, "collectors": {"size": "big"}}],
        sizing={"target_load": 100, "spare": 1},
    )
    del config["steelyard"]["collectors"]
    config["collector_namespace"] = own.name
    config["collector_selector"] = {"matchLabels": {"role": "collector"}}
    config["config"]["scrape_configs"][0] |= {
        "kubernetes_sd_configs": [pods],
        "relabel_configs": [
            {"source_labels": [POD], "regex": "canary.*", "action": "drop"},
            {"source_labels": [POD], "target_label": "pod"},
        ],
    }
    flags = election_flags(control_plane.kubeconfig, own.name, "5m")
    leader = module_servers.start_allocator(config, *flags)
    follower = module_servers.start_allocator(config, *flags)
    wait_until(lambda: leader.get("/sizing").ok, "the advice")
    return SimpleNamespace(leader=leader, url=follower.url, apps=apps, own=own)


def fact(desk, name):
    return desk.locator(".facts div", has=desk.get_by_text(name, exact=True)).locator("dd")


@pytest.mark.parametrize("pod", ["web-0", "canary-0", "canary-1"])
def test_each_of_the_pods_that_share_an_address_has_its_own_page(desk, cluster, pod):
    desk.goto(f"{cluster.url}/ui/targets?search={SHARED}:")
    desk.locator("td.name", has_text=pod).get_by_role("link").click()
    expect(fact(desk, "Pod")).to_have_text(pod)
    expect(desk.locator("h1 small")).to_have_text("Target" if "web" in pod else "Dropped target")


def test_a_link_to_a_dropped_pod_that_has_gone_does_not_show_another(desk, cluster):
    cluster.apps.pod("canary-2", SHARED)
    address = "/ui/dropped?search=canary-2"
    wait_until(lambda: "<small>canary-2" in cluster.leader.get(address).text, "the pod")
    desk.goto(cluster.url + address)
    cluster.apps.delete("pods", "canary-2")
    wait_until(lambda: "<small>canary-2" not in cluster.leader.get(address).text, "it to go")
    follow(desk, f"{SHARED}:9100")
    expect(desk.locator(".notice")).to_contain_text("no such dropped target")


def test_pools_zones_and_the_advised_count_appear(desk, cluster):
    advice = cluster.leader.get("/sizing").json()
    advised = {name: str(pool["desired_collectors"]) for name, pool in advice["pools"].items()}
    desk.goto(cluster.url)
    expect(figure(desk, "Advised")).to_contain_text(f"{advice['desired_collectors']} collectors")
    assert [row[:4] for row in rows(desk, "Pools")] == [
        ["default", "3 of 3", advised["default"], "5"],
        ["big", "1 of 1", advised["big"], "1"],
    ]
    assert [row[:3] for row in rows(desk, "Zones")] == [
        ["zone-b", "2 of 2", "5"],
        ["zone-a", "2 of 2", "1"],
    ]
    expect(desk.locator(".bars tr", has_text="c2")).to_contain_text("pool big, zone-a")
    desk.goto(f"{cluster.url}/ui/target?job=app&name=db-0")
    expect(fact(desk, "Pool")).to_have_text("big")
    expect(fact(desk, "Zone")).to_have_text("zone-a")


def test_a_collectors_page_shows_its_pods_restarts_and_limit(desk, cluster):
    desk.goto(cluster.url)
    follow(desk, "c2")
    expect(figure(desk, "Restarts")).to_have_text("3 the last: OOMKilled")
    expect(figure(desk, "Memory")).to_contain_text("a limit of 512 MiB")


def test_a_collector_whose_pod_is_deleted_keeps_a_page_with_its_history(desk, cluster):
    cluster.own.delete("pods", "c3")
    wait_until(lambda: cluster.leader.call("ListMoves", pb.ListMovesRequest()).losses, "the loss")
    desk.goto(cluster.url)
    [loss] = rows(desk, "Recent losses")
    assert (loss[:2], " to c1" in loss[4]) == (["c3", "removed"], True)
    follow(desk, "c3")
    expect(desk.locator(".notice")).to_contain_text("no longer in the fleet")
    assert rows(desk, "Recent moves")[0][3].startswith("c3 → c1")


def test_with_no_leader_a_follower_shows_its_copy_and_says_what_it_lacks(desk, cluster):
    desk.goto(cluster.url)
    expect(figure(desk, "Targets")).to_contain_text("2 dropped")
    expect(desk.locator(".plots figure").first).not_to_contain_text("not known")

    cluster.leader.stop(signal.SIGKILL)
    desk.goto(f"{cluster.url}/ui/jobs")
    expect(desk.locator("tbody")).to_contain_text("known only to the leader")
    follow(desk, "app")
    expect(desk.locator("main")).to_contain_text(f"{SHARED}:9100")
    desk.goto(f"{cluster.url}/ui/targets?search=canary")
    expect(desk.locator(".notice")).to_contain_text("Dropped targets were not searched")
    follow(desk, "Overview")
    expect(problem(desk, "It is not known whether targets are scraped")).to_be_visible()
    expect(desk.locator(".plots figcaption")).to_contain_text(["not known", "peak", "peak"])
    expect(figure(desk, "Imbalance")).to_contain_text("not known")
    expect(desk.locator("main")).not_to_contain_text("pool default")
