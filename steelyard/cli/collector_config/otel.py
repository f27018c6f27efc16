"""The config of an OpenTelemetry collector. It fetches its jobs itself, so none is listed."""

from typing import Any
from urllib.parse import quote_plus

from steelyard.cli.collector_config.model import (
    REPORTED_SERIES,
    Choices,
    Rendered,
    Setup,
    masking_warning,
)

DEFAULT_STORE = "http://127.0.0.1:9090/api/v1/write"

_TOKEN_VARIABLE = "STEELYARD_REPORTS_TOKEN"
_TELEMETRY_TLS_KEYS = {
    "ca_file": "certificate",
    "cert_file": "client_certificate",
    "key_file": "client_key",
}


class _Expanded(str):
    """Text in which the collector is meant to expand variables."""

    __slots__ = ()


def render(choices: Choices, setup: Setup, token: str | None) -> Rendered:
    """`token` is written out, because the collector's ${file:...} keeps a final line break."""
    config = _scraping(choices)
    warnings = []
    if not (choices.remote_write_url or choices.otlp_url):
        warnings.append(f"with no --remote-write-url or --otlp-url, samples go to {DEFAULT_STORE}")
    if setup.masked_jobs:
        warnings.append(masking_warning(setup.masked_jobs, "will fail"))
    if setup.reports:
        authorization = f"Bearer {token}" if token else None
        if setup.reports_need_token and not token:
            authorization = _Expanded(f"Bearer ${{env:{_TOKEN_VARIABLE}}}")
            warnings.append(
                f"reports need a credential: set {_TOKEN_VARIABLE} for the collector, "
                "or use the HTTPS port"
            )
        headers = {"Authorization": authorization} if authorization else {}
        _add_scrape_reports(config, choices, headers)
        _add_own_reports(config, choices, headers)
    metrics = config["service"]["telemetry"]["metrics"]
    if not metrics["readers"]:
        metrics["level"] = "none"
    return Rendered(_literal(config), warnings, holds_secrets=bool(setup.reports and token))


def _scraping(choices: Choices) -> dict[str, Any]:
    refresh = f"{round(choices.refresh * 1000)}ms"
    receiver: dict[str, Any] = {
        "target_allocator": {
            "endpoint": choices.allocator_url,
            "collector_id": quote_plus(choices.collector),  # the receiver puts it in URLs as it is
            "interval": refresh,
            "http_sd_config": {"refresh_interval": refresh},
            "timeout": "30s",
            **_tls(choices),
        }
    }
    exporters: dict[str, Any]
    if choices.otlp_url:
        exporters = {"otlp_http": {"endpoint": choices.otlp_url}}
        if choices.external_label:
            # The receiver's labels replace a series' own, and node_exporter has a `collector`.
            # It loads this section twice, and expands variables each time.
            labels = {"collector_id": choices.collector.replace("$", "$$$$")}
            receiver["config"] = {"global": {"external_labels": labels}}
    else:
        write: dict[str, Any] = {"endpoint": choices.remote_write_url or DEFAULT_STORE}
        if choices.external_label:
            write["external_labels"] = {"collector": choices.collector}
        exporters = {"prometheus_remote_write": write}
    limiter = {"check_interval": "1s", "limit_percentage": 80, "spike_limit_percentage": 15}
    pipeline = {
        "receivers": ["prometheus"],
        "processors": ["memory_limiter", "batch"],
        "exporters": list(exporters),
    }
    return {
        "receivers": {"prometheus": receiver},
        "processors": {"memory_limiter": limiter, "batch": {}},
        "exporters": exporters,
        "service": {
            "pipelines": {"metrics": pipeline},
            "telemetry": {"metrics": {"readers": _own_endpoint(choices.telemetry_port)}},
        },
    }


def _own_endpoint(port: int) -> list[dict[str, Any]]:
    """The collector's default reader, which it drops as soon as any other is listed."""
    plain = dict.fromkeys(("without_scope_info", "without_type_suffix", "without_units"), True)
    exporter = {"prometheus": {"host": "localhost", "port": port, **plain}}
    return [{"pull": {"exporter": exporter}}] if port else []


def _add_scrape_reports(config: dict[str, Any], choices: Choices, headers: dict[str, str]) -> None:
    """Routing copies only the four series, where a filter would clone every scrape."""
    route = {
        "context": "metric",
        "condition": " or ".join(f'name == "{name}"' for name in REPORTED_SERIES),
        "pipelines": ["metrics", "metrics/steelyard"],
    }
    config["connectors"] = {"routing": {"default_pipelines": ["metrics"], "table": [route]}}
    # The batch keeps errors from the receiver, and a full queue drops reports instead of waiting.
    config["processors"]["batch/steelyard"] = {"timeout": "5s", "send_batch_max_size": 8192}
    config["exporters"]["otlp_http/steelyard"] = {
        "metrics_endpoint": choices.url("/v1/metrics"),
        "timeout": "5s",
        "sending_queue": {"queue_size": 8, "num_consumers": 4, "block_on_overflow": False},
        "retry_on_failure": {
            "initial_interval": "1s",
            "max_interval": "5s",
            "max_elapsed_time": "30s",
        },
        **({"headers": headers} if headers else {}),
        **_tls(choices),
    }
    pipelines = config["service"]["pipelines"]
    pipelines["metrics"]["receivers"] = ["routing"]
    pipelines["metrics/scrapes"] = {"receivers": ["prometheus"], "exporters": ["routing"]}
    pipelines["metrics/steelyard"] = {
        "receivers": ["routing"],
        "processors": ["batch/steelyard"],
        "exporters": ["otlp_http/steelyard"],
    }


def _add_own_reports(config: dict[str, Any], choices: Choices, headers: dict[str, str]) -> None:
    """Only the collector's own metrics show that it refuses data: `up` stays 1."""
    # This exporter drops a URL's query, so the name goes in a header.
    headers = {"X-Steelyard-Collector": quote_plus(choices.collector), **headers}
    exporter = {
        "protocol": "http/protobuf",
        "endpoint": f"{choices.allocator_url}/v1/metrics",
        "compression": "gzip",
        "headers": [{"name": name, "value": value} for name, value in headers.items()],
        **{_TELEMETRY_TLS_KEYS[key]: path for key, path in choices.tls_files.items()},
    }
    reader = {"periodic": {"interval": 10_000, "timeout": 5000, "exporter": {"otlp": exporter}}}
    config["service"]["telemetry"]["metrics"]["readers"].append(reader)


def _tls(choices: Choices) -> dict[str, Any]:
    return {"tls": choices.tls_files} if choices.tls_files else {}


def _literal(value: Any) -> Any:
    """The collector expands ${...} in every text, and reads $$ as $."""
    if isinstance(value, dict):
        return {key: _literal(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_literal(item) for item in value]
    if isinstance(value, _Expanded):
        return str(value)
    return value.replace("$", "$$") if isinstance(value, str) else value
