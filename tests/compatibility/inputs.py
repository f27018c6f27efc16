"""What `record` gives to a release. Tests read only the copies in that release's folder."""

from lab import stack
from tests.metricsd.builders import constant, datasource, pipeline, step

_POD = "__meta_kubernetes_pod_"


def state_config():
    jobs = {"nodes": [f"node-{n}:9100" for n in range(10)], "pods": []}
    collectors = [f"c{n}" for n in range(8)]
    config = stack.allocator_config(jobs, collectors, "1s", lost_after="3s")
    config["steelyard"] |= {"metricsd": {"load_pipeline": "p"}, "rebalance": {"enabled": False}}
    config["config"]["scrape_configs"][1] = {
        "job_name": "pods",
        "file_sd_configs": [{"files": ["pods.json"]}],
    }
    return config


def pods(generation):
    """A Deployment, a StatefulSet and a DaemonSet. Each generation has new addresses."""
    controllers = {"ReplicaSet": f"web-{generation}", "StatefulSet": "db", "DaemonSet": "agent"}
    return [
        {
            "targets": [f"{kind.lower()}-{generation}-{n}:80"],
            "labels": {
                "__meta_kubernetes_namespace": "shop",
                f"{_POD}controller_kind": kind,
                f"{_POD}controller_name": name,
                f"{_POD}container_name": "app",
                f"{_POD}name": f"{name}-{n}",
                f"{_POD}node_name": f"node-{n}",
            },
        }
        for kind, name in controllers.items()
        for n in range(4)
    ]


def load_rules():
    """Three nodes and one pod are left unmeasured."""
    names = [f"node-{n}:9100" for n in range(7)] + [g["targets"][0] for g in pods(1)[1:]]
    loads = {name: 1000 + 37 * n for n, name in enumerate(names)}
    return [datasource("loads", constant(**loads)), pipeline(weighers=[step("loads", scale="raw")])]


def varied_groups():
    """Each tries one way in which hashing or encoding labels could change."""
    label_sets = [
        {},
        {"b": "2", "a": "1", "B": "3", "_c": "4", "a1": "5"},
        {"empty": "", "zone": "east"},
        {"text": 'quote " backslash \\ slash / <&> tab \t line \n nul \0 del \x7f'},
        {"text": "é ß 日本 \u2028 \U0001f600", "utf8.name": "x"},
        {"instance": "named", "job": "other"},
        {"__scheme__": "https", "__metrics_path__": "/x", "__param_module": "icmp"},
        {"__scrape_interval__": "90s", "__scrape_timeout__": "1500ms"},
        {"__tmp_kept": "1", "__private": "2"},
        {f"{_POD}name": "db-0", f"{_POD}label_app": "Db", f"{_POD}node_name": "node-1"},
    ]
    groups = [{"targets": [f"t{n}:80"], "labels": each} for n, each in enumerate(label_sets)]
    return [*groups, {"targets": ["no-port", "[::1]:9100", "UPPER.example:443"], "labels": {}}]


def ids_config():
    def rule(action, source, target, **more):
        return {"action": action, "source_labels": [source], "target_label": target, **more}

    jobs = {
        "plain": {},
        "serviceMonitor/shop/wéb app/0": {
            "scheme": "https",
            "metrics_path": "/probe",
            "params": {"module": ["http_2xx", "second"]},
            "scrape_interval": "1m30s",
            "scrape_timeout": "2500ms",
        },
        "relabeled": {
            "relabel_configs": [
                {"action": "labelmap", "regex": f"{_POD}label_(.+)"},
                rule("replace", "__address__", "__param_target"),
                rule("replace", "__address__", "__address__", regex="(.*):80", replacement="$1:81"),
                rule("lowercase", "app", "lower"),
                rule("uppercase", "zone", "upper"),
                rule("hashmod", "__address__", "shard", modulus=7),
                {"action": "labeldrop", "regex": "a1|b"},
            ]
        },
        # prometheus-operator's sharding, which the allocator turns off.
        "sharded": {
            "relabel_configs": [
                rule("hashmod", "__address__", "__tmp_hash", modulus=2),
                {
                    "action": "keep",
                    "source_labels": ["__tmp_hash", "__tmp_disable_sharding"],
                    "regex": "0;|.+;.+",
                },
            ]
        },
    }
    # No strategy and no interval, because the defaults decide ids and owners too.
    return {
        "config": {
            "scrape_configs": [
                {"job_name": name, "file_sd_configs": [{"files": ["groups.json"]}], **settings}
                for name, settings in jobs.items()
            ]
        },
        "steelyard": {"collectors": [{"name": f"collector-{n}"} for n in range(5)]},
    }
