"""The config of a Prometheus, in agent or server mode, that is one of the collectors."""

import json
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote_plus

from steelyard import durations
from steelyard.cli.collector_config.model import (
    REPORTED_SERIES,
    CannotRender,
    Choices,
    Rendered,
    Setup,
    masking_warning,
)


def render(choices: Choices, setup: Setup, base: Mapping[str, Any]) -> Rendered:
    """`base` is the user's own config, to which the jobs, label and reports are added."""
    warnings = []
    # A masked TLS key would make Prometheus refuse the whole file.
    names = sorted(setup.jobs.keys() - set(setup.masked_jobs))
    if setup.masked_jobs:
        warnings.append(masking_warning(setup.masked_jobs, "are left out, and go unscraped"))

    own_jobs = _section(base, "scrape_configs", list)
    for job in own_jobs:
        if isinstance(job, dict) and (name := job.get("job_name")) in names:
            raise CannotRender(f"--base has the job {name!r}, and so has the allocator")

    writes = _section(base, "remote_write", list)
    if choices.remote_write_url:
        writes.append({"url": choices.remote_write_url})
    if not (writes or base):
        warnings.append(
            "with no --remote-write-url, the samples stay here, and an agent loses them"
        )
    if setup.reports:
        writes.append(_reports(choices, setup))

    settings = _section(base, "global", dict)
    if choices.external_label:
        # Prometheus expands variables in external labels, and nowhere else.
        label = {"collector": choices.collector.replace("$", "$$")}
        settings["external_labels"] = _section(settings, "external_labels", dict) | label
    config = {
        **base,
        "global": settings,
        "remote_write": writes,
        "scrape_configs": [*own_jobs, *(_job(choices, setup.jobs[name]) for name in names)],
    }
    return Rendered(config, warnings, holds_secrets=bool({*names} & {*setup.jobs_with_secrets}))


def _section(parent: Mapping[str, Any], key: str, kind: type) -> Any:
    """A copy of a part of the user's config."""
    value = parent.get(key) or kind()
    if not isinstance(value, kind):
        raise CannotRender(f"in --base, {key} must be a {'list' if kind is list else 'mapping'}")
    return kind(value)


def _job(choices: Choices, served: Mapping[str, Any]) -> dict[str, Any]:
    poll = {
        "url": choices.url(f"/jobs/{quote_plus(served['job_name'])}/targets"),
        "refresh_interval": durations.spell(choices.refresh),
        **_tls(choices),
    }
    rules = [rule for rule in served.get("relabel_configs", []) if not _picks_a_shard(rule)]
    job = {"job_name": served["job_name"], "http_sd_configs": [poll]}
    job |= dict(served) | {"relabel_configs": rules}
    # As the OpenTelemetry collector reads it, and so as the allocator does.
    filled: dict[str, Any] = json.loads(json.dumps(job).replace("$(SHARD)", "0"))
    return filled


def _picks_a_shard(rule: Mapping[str, Any]) -> bool:
    """Prometheus does not fill in $(SHARD), and the allocator has shared the targets out."""
    return rule.get("action") == "keep" and "$(SHARD)" in rule.get("regex", "")


def _reports(choices: Choices, setup: Setup) -> dict[str, Any]:
    keep = {"action": "keep", "source_labels": ["__name__"], "regex": "|".join(REPORTED_SERIES)}
    write = {
        "name": "steelyard",
        "url": choices.url("/api/v1/write"),
        "write_relabel_configs": [keep],
        "metadata_config": {"send": False},
        # After an outage, old reports would only delay the current ones.
        "queue_config": {"max_shards": 1, "sample_age_limit": "2m"},
        **_tls(choices),
    }
    if choices.reports_token_file:
        write["authorization"] = {"credentials_file": str(choices.reports_token_file)}
    elif setup.reports_need_token:
        raise CannotRender(
            "reports need a credential: set --reports-token-file, or use the HTTPS port"
        )
    return write


def _tls(choices: Choices) -> dict[str, Any]:
    return {"tls_config": choices.tls_files} if choices.tls_files else {}
