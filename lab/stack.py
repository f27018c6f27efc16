"""The whole loop on loopback: exporters, collectors, a central Prometheus, and their configs."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote_plus

import yaml

from lab.processes import CHECKOUT
from lab.servers import Prometheus

RECEIVER_FLAG = "--web.enable-remote-write-receiver"


def write_yaml(path: Path, *documents: Any) -> Path:
    """Replaces the file in one step, so that no reader sees half of it."""
    draft = path.with_name(f".{path.name}.tmp")
    draft.write_text(yaml.safe_dump_all(documents, sort_keys=False))
    return draft.replace(path)


def allocator_config(
    jobs: Mapping[str, Sequence[str]], collectors: Sequence[str], interval: str, **settings: Any
) -> dict[str, Any]:
    """`jobs` gives each job's addresses. `settings` are keys of the `steelyard:` section."""
    return {
        "allocation_strategy": "least-weighted",
        "config": {
            "global": {"scrape_interval": interval},
            "scrape_configs": [
                {"job_name": job, "static_configs": [{"targets": list(addresses)}]}
                for job, addresses in jobs.items()
            ],
        },
        "steelyard": {"collectors": [{"name": name} for name in collectors], **settings},
    }


def collector_config(
    name: str,
    allocator_url: str,
    jobs: Sequence[str],
    central: Prometheus,
    interval: str,
    *,
    refresh: str = "1s",
    forward: str = ".*",
    reports: bool = False,
) -> dict[str, Any]:
    """A stock Prometheus that polls the allocator, and forwards the metrics that match."""
    query = f"collector_id={name}"
    kept_by_url = {f"{central.url}/api/v1/write": forward}
    if reports:
        kept_by_url[f"{allocator_url}/api/v1/write?{query}"] = "up|scrape_.*"
    return {
        "global": {"scrape_interval": interval, "external_labels": {"collector": name}},
        "scrape_configs": [
            {
                "job_name": job,
                "http_sd_configs": [
                    {
                        "url": f"{allocator_url}/jobs/{quote_plus(job)}/targets?{query}",
                        "refresh_interval": refresh,
                    }
                ],
            }
            for job in jobs
        ],
        "remote_write": [
            {
                "url": url,
                "queue_config": {"batch_send_deadline": "200ms"},
                "write_relabel_configs": [
                    {"source_labels": ["__name__"], "regex": kept, "action": "keep"}
                ],
            }
            for url, kept in kept_by_url.items()
        ],
    }


def example_resources(name: str, interval: str = "1s") -> list[dict[str, Any]]:
    """One of the shipped metricsd examples, with its queries run more often."""
    resources = list(yaml.safe_load_all((CHECKOUT / "examples" / name).read_text()))
    for resource in resources:
        if resource["kind"] == "Datasource":
            resource["spec"]["prometheus"] |= {"interval": interval, "maxAge": "30s"}
            resource["spec"]["prometheus"].pop("timeout", None)
    return resources


def scrapers(lists: Mapping[str, Any]) -> dict[str, set[str]]:
    """From the allocator's reply for a whole job: the collectors that are served each address."""
    found: dict[str, set[str]] = {}
    for name, listing in lists.items():
        for group in listing["targets"]:
            found.setdefault(group["targets"][0], set()).add(name)
    return found


def scraped_sizes(collector: Prometheus) -> dict[str, int]:
    """The samples in this collector's last scrape of each target that it is scraping now."""
    active = collector.get("/api/v1/targets", state="active").json()["data"]["activeTargets"]
    sizes = collector.values("scrape_samples_scraped", by="instance")
    instances = (target["labels"]["instance"] for target in active)
    return {instance: int(sizes.get(instance, 0)) for instance in instances}
