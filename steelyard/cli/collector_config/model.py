"""What a collector's config is made from: the user's choices, and the allocator's setup."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote_plus

import msgspec

REPORTED_SERIES = (
    "up",
    "scrape_duration_seconds",
    "scrape_samples_scraped",
    "scrape_samples_post_metric_relabeling",
)


class Setup(msgspec.Struct, frozen=True):
    """The allocator's reply at /collector_setup."""

    jobs: dict[str, dict[str, Any]]
    collectors: list[str] = []
    jobs_with_secrets: list[str] = []
    secrets_are_masked: bool = False
    reports: bool = False
    reports_need_token: bool = False

    @property
    def masked_jobs(self) -> list[str]:
        return self.jobs_with_secrets if self.secrets_are_masked else []


@dataclass(frozen=True)
class Choices:
    """Paths are absolute, since each collector resolves a relative one in its own way."""

    collector: str
    allocator_url: str  # with no slash at its end
    refresh: float = 10.0
    remote_write_url: str | None = None
    otlp_url: str | None = None
    telemetry_port: int = 8888
    reports_token_file: Path | None = None
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None
    # Whether the collector puts its name on every series.
    external_label: bool = field(default=True, kw_only=True)

    def url(self, path: str) -> str:
        """A route of the allocator, as this collector calls it."""
        return f"{self.allocator_url}{path}?collector_id={quote_plus(self.collector)}"

    @property
    def tls_files(self) -> dict[str, str]:
        """By the keys that Prometheus and the OpenTelemetry collector share."""
        files = {"ca_file": self.ca_file, "cert_file": self.cert_file, "key_file": self.key_file}
        return {key: str(path) for key, path in files.items() if path}


@dataclass(frozen=True)
class Rendered:
    config: dict[str, Any]
    warnings: list[str]
    holds_secrets: bool


class CannotRender(Exception):
    """One line that says why there is no config to write."""


def masking_warning(jobs: list[str], consequence: str) -> str:
    return (
        f"the allocator masks secrets over plain HTTP, so these jobs {consequence}: "
        f"{', '.join(map(repr, jobs))}; use its HTTPS port, with --ca-file, --cert-file and "
        "--key-file, or set allow_insecure_auth_secrets"
    )
