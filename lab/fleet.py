"""Write a synthetic Kubernetes fleet of scrape targets, for balance and speed benchmarks.

    python -m lab.fleet --targets 5000 --seed 1 --out DIR

DIR/targets.json  Prometheus file_sd groups with Kubernetes pod meta labels
DIR/samples.json  {address: samples per scrape}: the true load of each target
DIR/relabel.json  a typical annotation-driven relabel chain for them (JSON is YAML)

The sizes are a model, not a recording: many small pods and a few giants.
Addresses are in 127.0.0.0/8.
"""

import argparse
import json
import math
import random
from dataclasses import dataclass
from pathlib import Path

META = "__meta_kubernetes_"
SAMPLES_PER_WEIGHT = 2000


@dataclass(frozen=True)
class Target:
    address: str
    app: str
    pod: str
    node: str
    samples: int

    @property
    def annotation(self) -> int:
        """The weight that an operator who knew every size would write, within 1-100."""
        return min(100, max(1, round(self.samples / SAMPLES_PER_WEIGHT)))


def fleet(count: int, seed: int) -> list[Target]:
    rng = random.Random(seed)
    nodes = max(1, count // 25)
    shards = 1 + count // 10_000
    # (app, replicas, median samples per scrape)
    apps = [
        ("kube-state-metrics", shards, 30 * count / shards),
        ("kube-apiserver", 3, 60_000),
        ("ingress-nginx", 2 + count // 2000, 40_000),
        ("cadvisor", nodes, 6_000),
        ("kubelet", nodes, 2_000),
        ("node-exporter", nodes, 1_500),
    ]
    total = sum(replicas for _, replicas, _ in apps)
    while total < count:
        total += (replicas := math.ceil(rng.lognormvariate(1.2, 1.0)))
        apps.append((f"app-{len(apps)}", replicas, rng.lognormvariate(math.log(500), 1.3)))

    targets: list[Target] = []
    for app, replicas, median in apps:
        for replica in range(replicas):
            i = len(targets)
            targets.append(
                Target(
                    address=f"127.{1 + i // 62_500}.{i // 250 % 250}.{1 + i % 250}:9100",
                    app=app,
                    pod=f"{app}-{rng.getrandbits(40):010x}",
                    node=f"node-{replica if replicas == nodes else rng.randrange(nodes)}",
                    samples=max(5, round(median * rng.lognormvariate(0, 0.2))),
                )
            )
    targets = targets[:count]
    rng.shuffle(targets)
    return targets


def labels(target: Target, annotate: bool) -> dict[str, str]:
    revision = target.pod[-10:]
    found = {
        "namespace": f"team-{sum(target.app.encode()) % 40}",
        "pod_name": target.pod,
        "pod_ip": target.address.split(":")[0],
        "pod_uid": f"{revision[:8]}-0000-4000-8000-00{revision}",
        "pod_node_name": target.node,
        "pod_host_ip": "127.0.0.1",
        "pod_phase": "Running",
        "pod_ready": "true",
        "pod_controller_kind": "ReplicaSet",
        "pod_controller_name": f"{target.app}-6d4cf56db6",
        "pod_container_name": target.app,
        "pod_container_id": f"containerd://{revision * 6}0000",
        "pod_container_image": f"images.example/{target.app}:1.4.2",
        "pod_container_init": "false",
        "pod_container_port_name": "metrics",
        "pod_container_port_number": "9100",
        "pod_container_port_protocol": "TCP",
    }
    pod_labels = {
        "app_kubernetes_io_name": target.app,
        "app_kubernetes_io_instance": f"{target.app}-prod",
        "app_kubernetes_io_version": "1.4.2",
        "app_kubernetes_io_managed_by": "Helm",
        "pod_template_hash": "6d4cf56db6",
    }
    annotations = {
        "prometheus_io_scrape": "true",
        "prometheus_io_port": "9100",
        "prometheus_io_path": "/metrics",
    }
    if annotate and target.annotation > 1:
        annotations["opentelemetry_io_target_allocation_weight"] = str(target.annotation)
    for kind, pairs in (("label", pod_labels), ("annotation", annotations)):
        for name, value in pairs.items():
            found[f"pod_{kind}_{name}"] = value
            found[f"pod_{kind}present_{name}"] = "true"
    return {META + name: value for name, value in found.items()}


def relabel_chain() -> list[dict[str, object]]:
    note = META + "pod_annotation_prometheus_io_"
    copied = {
        "namespace": "namespace",
        "pod_name": "pod",
        "pod_node_name": "node",
        "pod_container_name": "container",
    }
    return [
        {"source_labels": [note + "scrape"], "action": "keep", "regex": "true"},
        {"source_labels": [note + "scrape_slow"], "action": "drop", "regex": "true"},
        {
            "source_labels": [META + "pod_phase"],
            "action": "drop",
            "regex": "Pending|Succeeded|Failed",
        },
        {"source_labels": [note + "scheme"], "regex": "(https?)", "target_label": "__scheme__"},
        {"source_labels": [note + "path"], "regex": "(.+)", "target_label": "__metrics_path__"},
        {
            "source_labels": ["__address__", note + "port"],
            "regex": r"([^:]+)(?::\d+)?;(\d+)",
            "replacement": "$1:$2",
            "target_label": "__address__",
        },
        {"action": "labelmap", "regex": note + "param_(.+)", "replacement": "__param_$1"},
        {"action": "labelmap", "regex": META + "pod_label_(.+)"},
        *({"source_labels": [META + old], "target_label": new} for old, new in copied.items()),
    ]


def write(targets: list[Target], out: Path, annotate: bool) -> None:
    out.mkdir(parents=True, exist_ok=True)
    groups = [{"targets": [t.address], "labels": labels(t, annotate)} for t in targets]
    documents = {
        "samples": {t.address: t.samples for t in targets},
        "relabel": relabel_chain(),
        "targets": groups,
    }
    for name, document in documents.items():
        temporary = out / f"{name}.tmp"
        temporary.write_text(json.dumps(document))
        temporary.replace(out / f"{name}.json")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--targets", type=int, default=5000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--annotate", action="store_true", help="add weight annotations")
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    write(fleet(args.targets, args.seed), args.out, args.annotate)
