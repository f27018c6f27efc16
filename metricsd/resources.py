"""The three kinds of resource, as they are written. docs/metricsd.md describes each key."""

import re
from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

import pydantic
from pydantic import AfterValidator, Field, PlainValidator, SecretStr, model_validator
from pydantic.alias_generators import to_camel

from metricsd import limits, promql, template
from steelyard.daemon import schema
from steelyard.daemon.schema import InvalidKey, Name, PositiveDuration
from steelyard.decisions import Scale

_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_HEADER_VALUE = re.compile(r"[!-~][ -~]*")
_SCALE_FORMS = "expected minmax, raw, or two rising numbers such as [0, 1]"


def check_url(url: str) -> str:
    """Returns a server's base URL with no final slash. Errors do not quote it: it may be secret."""
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or parts.query or parts.fragment:
        raise ValueError("expected a base URL such as http://prometheus:9090")
    if "@" in url:
        raise ValueError("a URL must not hold a user or password; use the datasource's basicAuth")
    return url.rstrip("/")


def _scale(value: object) -> object:
    if value in ("minmax", "raw"):
        return value
    try:
        low, high = (float(schema.text(bound)) for bound in value)  # type: ignore[attr-defined]
    except (TypeError, ValueError):
        raise ValueError(_SCALE_FORMS) from None
    if not (
        isinstance(value, list) and -limits.VALUE_MAGNITUDE < low < high < limits.VALUE_MAGNITUDE
    ):
        raise ValueError(_SCALE_FORMS)
    return Scale(low, high)


_Weight = Annotated[float, Field(ge=-limits.WEIGHT_MAGNITUDE, le=limits.WEIGHT_MAGNITUDE)]
_Transform = Annotated[
    template.Template,
    PlainValidator(lambda value: template.parse(schema.text(value)), json_schema_input_type=str),
]
_Scaling = Annotated[
    Literal["minmax", "raw"] | Scale,
    PlainValidator(_scale, json_schema_input_type=Literal["minmax", "raw"] | tuple[float, float]),
]
ExcludeRule = Literal["nonzero", "present", "zero"]
Fallback = Literal["neutral", "worst", "best"]


class _Model(schema.Model):
    model_config = pydantic.ConfigDict(alias_generator=to_camel)


class Metadata(_Model):
    name: Name
    # Accepted because Kubernetes tools add them. They have no effect.
    namespace: str = ""
    labels: dict[str, str] = Field(default_factory=dict)
    annotations: dict[str, str] = Field(default_factory=dict)


class Resource(_Model):
    api_version: Literal["steelyard.dev/v1", "cortex.cloud/v1alpha1"]
    kind: str
    metadata: Metadata


class _Spec(_Model):
    scheduling_domain: str = ""
    description: str = ""


class BasicAuth(_Model):
    username: Name
    password_file: Path


class PrometheusQuery(_Model):
    query: Name
    check_query: bool = True
    alias: Name | None = None
    type: Literal["generic"] = "generic"
    url: Annotated[str, AfterValidator(check_url)] | None = None
    interval: Annotated[PositiveDuration, Field(ge=0.1)] = 30.0
    timeout: Annotated[PositiveDuration, Field(le=3600)] = 10.0
    max_age: PositiveDuration | None = None
    basic_auth: BasicAuth | None = None
    bearer_token_file: Path | None = None
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None
    headers: dict[str, SecretStr] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.max_age is not None and self.max_age <= self.interval:
            raise InvalidKey("maxAge", "must be longer than interval, or every result goes stale")
        if self.basic_auth and self.bearer_token_file:
            raise InvalidKey("bearerTokenFile", "cannot be combined with basicAuth")
        if bool(self.cert_file) != bool(self.key_file):
            raise InvalidKey("certFile", "certFile and keyFile go together")
        for name, value in self.headers.items():
            if not (
                _HEADER_NAME.fullmatch(name) and _HEADER_VALUE.fullmatch(value.get_secret_value())
            ):
                raise InvalidKey(("headers", name), "not a valid HTTP header name and value")
        if self.check_query:
            try:
                promql.check(self.query)
            except ValueError as error:
                raise InvalidKey("query", str(error)) from None
        return self


class DatasourceSpec(_Spec):
    type: Literal["prometheus"] = "prometheus"
    prometheus: PrometheusQuery


class Datasource(Resource):
    kind: Literal["Datasource"]
    spec: DatasourceSpec


class KnowledgeSpec(_Spec):
    mapping: dict[str, Name] | None = None
    datasource: Name | None = None
    from_label: Name | None = Field(None, alias="from")
    to_label: Name | None = Field(None, alias="to")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.mapping is None) == (self.datasource is None):
            raise ValueError("set either mapping, or datasource with from and to")
        for key, label in (("from", self.from_label), ("to", self.to_label)):
            if (label is None) != (self.datasource is None):
                raise InvalidKey(key, "datasource, from and to go together")
        return self


class Knowledge(Resource):
    kind: Literal["Knowledge"]
    spec: KnowledgeSpec


class SubjectMapping(_Model):
    label: Name | None = None
    labels: Annotated[list[Name], Field(min_length=1)] | None = None
    transform: _Transform | None = None
    knowledge_ref: Name | None = None

    @property
    def key_labels(self) -> tuple[str, ...]:
        return tuple(self.labels or [self.label or "instance"])

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.label and self.labels:
            raise InvalidKey("labels", "cannot be combined with label")
        if len(self.key_labels) > 1 and (self.transform or self.knowledge_ref):
            raise InvalidKey("labels", "a compound key cannot have a transform or a knowledgeRef")
        return self


class _Params(_Model):
    datasource: Name
    mapping: SubjectMapping = SubjectMapping()


class FilterParams(_Params):
    exclude: ExcludeRule | None = None
    on_missing: Literal["keep", "exclude"] = "keep"
    on_stale: Literal["keep", "exclude"] = "keep"
    soft: bool = False


class WeigherParams(_Params):
    scale: _Scaling = "minmax"
    reduce: Literal["mean", "min", "max", "sum"] = "mean"
    on_missing: Fallback = "neutral"
    on_stale: Fallback = "neutral"


class _Step(_Model):
    name: Literal["generic"] = "generic"
    id: Name | None = None
    description: str = ""


class FilterStep(_Step):
    params: FilterParams


class WeigherStep(_Step):
    weight: _Weight = 1.0
    params: WeigherParams


class PlacementPenalty(_Model):
    amount: Annotated[_Weight, Field(gt=0)]
    window: PositiveDuration


class PipelineSpec(_Spec):
    type: Literal["filter-weigher"] = "filter-weigher"
    filters: list[FilterStep] = Field(default_factory=list)
    weighers: list[WeigherStep] = Field(default_factory=list)
    input_weight: _Weight = 1.0
    placement_penalty: PlacementPenalty | None = None


class Pipeline(Resource):
    kind: Literal["Pipeline"]
    spec: PipelineSpec
