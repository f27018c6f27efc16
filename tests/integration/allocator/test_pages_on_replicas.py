"""A follower's pages, on pods in a real cluster, with and without a leader."""

import signal

from lab import stack
from lab.failover_trial import election_flags
from lab.processes import wait_until


def test_a_follower_shows_what_the_leader_knows_and_says_when_there_is_none(
    control_plane, namespace, start_allocator
):
    namespace.pod("web", "198.51.100.1")
    namespace.pod("canary", "198.51.100.2")
    pods = {
        "role": "pod",
        "kubeconfig_file": str(control_plane.kubeconfig),
        "namespaces": {"names": [namespace.name]},
    }
    rule = {"source_labels": ["__meta_kubernetes_pod_name"], "regex": "web", "action": "keep"}
    config = stack.allocator_config({"app": []}, ["c0"], "1m")
    config["config"]["scrape_configs"][0] |= {
        "kubernetes_sd_configs": [pods],
        "relabel_configs": [rule],
    }
    flags = election_flags(control_plane.kubeconfig, namespace.name, "5m")
    leader = start_allocator(config, *flags)
    follower = start_allocator(config, *flags)

    def shows(address, text):
        wait_until(lambda: text in follower.get(address).text, f"{text!r} at {address}")

    shows("/", "1 dropped")
    shows("/ui/targets?search=canary", "198.51.100.2:9100")
    shows("/ui/target?job=app&name=canary", "dropped by relabel_configs[0]")

    leader.stop(signal.SIGKILL)
    shows("/ui/jobs", "known only to the leader")
    shows("/ui/job?name=app", "198.51.100.1:9100")
    shows("/ui/targets?search=canary", "Dropped targets were not searched")
    shows("/", "Load by job")
