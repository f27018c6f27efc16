"""The `telemetry:` section: where to push the allocator's own metrics by OTLP."""

import os
import re
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

import pydantic

from steelyard.daemon.fields import Secret, Section
from steelyard.daemon.schema import InvalidKey, MayHaveExponent

_VARIABLE = re.compile(r"\$\{env:([a-zA-Z_]\w*)\}", re.ASCII)

Milliseconds = Annotated[int, pydantic.Field(ge=0, le=2**31), MayHaveExponent]


def _expand(text: object) -> object:
    """A variable that is not set is empty, as in the Target Allocator."""
    if not isinstance(text, str):
        return text
    return _VARIABLE.sub(lambda reference: os.environ.get(reference[1], ""), text)


class OtlpHeader(Section):
    name: str = pydantic.Field(pattern=r"^[-\w.]+$")
    value: Annotated[Secret, pydantic.BeforeValidator(_expand)] | None = None
    """May hold ${env:NAME}."""

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        text = self.value.get_secret_value().strip() if self.value else ""
        if not (text.isascii() and text.isprintable()):
            raise InvalidKey("value", "must be one line of printable ASCII")
        return self


class OtlpExporter(Section):
    endpoint: Annotated[str, pydantic.BeforeValidator(_expand)]
    """A URL, or for gRPC also HOST:PORT. May hold ${env:NAME}."""
    headers: list[OtlpHeader] = []
    temporality_preference: Literal["", "cumulative", "delta", "low_memory"] = "cumulative"
    """The last two both send counters and histograms as changes since the last export."""

    @property
    def url(self) -> str:
        return self.endpoint

    @property
    def sends_deltas(self) -> bool:
        return self.temporality_preference in ("delta", "low_memory")

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        if not self.endpoint:
            raise InvalidKey("endpoint", "empty; if it names a variable, that is not set")
        try:
            url = urlsplit(self.url)
            is_valid = url.scheme in ("http", "https") and url.hostname and url.port != 0
        except ValueError:
            is_valid = False
        if not is_valid or url.username is not None:
            message = "write it like https://otel.example:4318, with any credentials in headers"
            raise InvalidKey("endpoint", message)
        return self


class OtlpHttp(OtlpExporter):
    @property
    def url(self) -> str:
        return self.endpoint.rstrip("/").removesuffix("/v1/metrics") + "/v1/metrics"


class GrpcTls(Section):
    insecure: bool = False


class OtlpGrpc(OtlpExporter):
    tls: GrpcTls = GrpcTls()

    @property
    def url(self) -> str:
        """Its scheme says whether to use TLS."""
        scheme, _, address = self.endpoint.rpartition("://")
        return f"{'http' if self.tls.insecure else scheme or 'https'}://{address}"


class PushExporter(Section):
    otlp_grpc: OtlpGrpc | None = None
    otlp_http: OtlpHttp | None = None

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        if bool(self.otlp_grpc) == bool(self.otlp_http):
            raise ValueError("needs exactly one of otlp_grpc and otlp_http")
        return self

    @property
    def chosen(self) -> OtlpExporter:
        exporter = self.otlp_grpc or self.otlp_http
        assert exporter
        return exporter


class PeriodicReader(Section):
    interval: Milliseconds = 0
    """Milliseconds between exports. 0 means 60,000."""
    timeout: Milliseconds = 0
    """Milliseconds that an export may take. 0 means 30,000."""
    exporter: PushExporter


class MetricReader(Section):
    periodic: PeriodicReader | None = None


class TelemetryMetrics(Section):
    readers: list[MetricReader] = pydantic.Field([], max_length=16)


class Telemetry(Section):
    metrics: TelemetryMetrics = TelemetryMetrics()

    @property
    def readers(self) -> list[PeriodicReader]:
        return [reader.periodic for reader in self.metrics.readers if reader.periodic]
