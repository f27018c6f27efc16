"""The three kinds of resource, as written. docs/reference/metricsd.md describes each key."""

import importlib.util
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

import pydantic
from pydantic import AfterValidator, Field, PlainValidator, SecretStr, model_validator
from pydantic.alias_generators import to_camel

from metricsd import limits
from metricsd.config import cortex, patterns, promql, template
from steelyard.automaton import Automaton
from steelyard.daemon import schema
from steelyard.daemon.schema import InvalidKey, Name, PositiveDuration
from steelyard.decisions import ExcludeRule, Fallback, Scale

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
    # Even an empty query or fragment would swallow the path that is added to the URL.
    if not valid or "?" in url or "#" in url:
        raise ValueError("expected a base URL such as http://prometheus:9090")
    if "@" in url:
        raise ValueError("a URL must not hold a user or password; use the datasource's basicAuth")
    return url.rstrip("/")


def _check_token_url(url: str) -> str:
    try:
        check_url(url.partition("?")[0])
    except ValueError:
        raise ValueError("expected an http or https URL, with no user or password") from None
    return url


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
_AwsName = Annotated[str, Field(pattern="^[a-z0-9-]+$")]
_OneOrMore = Annotated[
    list[str],
    pydantic.BeforeValidator(
        lambda value: [value] if isinstance(value, str) else value,
        json_schema_input_type=str | float | bool | list[str | float | bool],
    ),
]
_Pattern = Annotated[
    Automaton,
    PlainValidator(
        lambda value: patterns.compile_anchored(schema.text(value)),
        json_schema_input_type=str | int,
    ),
]


class _Model(schema.Model):
    model_config = pydantic.ConfigDict(alias_generator=to_camel)


class Metadata(_Model):
    name: Name
    """Unique within its kind."""
    namespace: str = ""
    """Accepted because Kubernetes tools add it. It has no effect."""
    labels: dict[str, str] = Field(default_factory=dict)
    """Has no effect."""
    annotations: dict[str, str] = Field(default_factory=dict)
    """Has no effect."""
    uid: Any = None
    """Set by Kubernetes. It has no effect."""
    resource_version: Any = None
    """Set by Kubernetes. It has no effect."""
    generation: Any = None
    """Set by Kubernetes. It has no effect."""
    generate_name: Any = None
    """Set by Kubernetes. It has no effect."""
    self_link: Any = None
    """Set by Kubernetes. It has no effect."""
    creation_timestamp: Any = None
    """Set by Kubernetes. It has no effect."""
    deletion_timestamp: Any = None
    """Set by Kubernetes. It has no effect."""
    deletion_grace_period_seconds: Any = None
    """Set by Kubernetes. It has no effect."""
    finalizers: Any = None
    """Set by Kubernetes. It has no effect."""
    owner_references: Any = None
    """Set by Kubernetes. It has no effect."""
    managed_fields: Any = None
    """Set by Kubernetes. It has no effect."""


class Resource(_Model):
    api_version: Literal["steelyard.dev/v1", "cortex.cloud/v1alpha1"]
    """steelyard.dev/v1. A file may say cortex.cloud/v1alpha1, but gets the same keys.

    Cortex's built-in steps, datasource types and extractors do not exist here.
    """
    kind: str
    metadata: Metadata
    status: Any = None
    """What metricsd reports in a cluster. In a file, it has no effect."""


class _Spec(_Model):
    scheduling_domain: str = ""
    """Any word, such as nova or pods. A pipeline is served at /scheduler/DOMAIN/external."""
    description: str = ""
    """For people."""


class SecretKey(_Model):
    name: Annotated[str, Field(pattern="^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$", max_length=253)]
    """A Secret in the resource's namespace, whose annotation steelyard.dev/url allows the URL."""
    key: Name
    """The key within the Secret."""


def _at_most_one(settings: dict[str, object]) -> bool:
    """Returns whether one of the keys is set. Raises InvalidKey if two are."""
    given = [key for key, value in settings.items() if value]
    if len(given) > 1:
        raise InvalidKey(given[1], f"cannot be combined with {given[0]}")
    return bool(given)


def _exactly_one(settings: dict[str, object]) -> None:
    if not _at_most_one(settings):
        in_file, in_cluster = settings
        raise InvalidKey(in_file, f"required, but missing; in a cluster, set {in_cluster}")


class BasicAuth(_Model):
    username: Name
    password_file: Path | None = None
    """Relative to this resource's file. It is read again for each query."""
    password_secret: SecretKey | None = None
    """In a cluster, holds the password."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        _exactly_one({"passwordFile": self.password_file, "passwordSecret": self.password_secret})
        return self


class OAuth2(_Model):
    token_url: Annotated[str, AfterValidator(_check_token_url)]
    """Where the client credentials grant is served."""
    client_id: Name
    """As the token server knows metricsd."""
    client_secret_file: Path | None = None
    """Relative to this resource's file. It is read again for each token."""
    client_secret_ref: SecretKey | None = None
    """In a cluster, holds the client's secret. It needs the annotation steelyard.dev/token-url."""
    scopes: list[Name] = Field(default_factory=list)
    """What to ask the token for."""
    endpoint_params: dict[Name, str] = Field(default_factory=dict)
    """More fields for the token request, such as audience."""
    auth_style: Literal["header", "body"] = "header"
    """Whether the client's id and secret go in a Basic header, or in the request's body."""
    ca_file: Path | None = None
    """Verifies the token server, in place of the public CAs."""
    ca_secret: SecretKey | None = None
    """In a cluster, holds the CA that verifies the token server."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        _exactly_one(
            {"clientSecretFile": self.client_secret_file, "clientSecretRef": self.client_secret_ref}
        )
        _at_most_one({"caFile": self.ca_file, "caSecret": self.ca_secret})
        return self


class SigV4(_Model):
    region: _AwsName
    """Such as eu-west-1."""
    service: _AwsName = "aps"
    """The name under which the service checks signatures. aps is Amazon's managed Prometheus."""
    profile: Name | None = None
    """A profile in AWS's config files, which may assume a role. By default, AWS's usual search."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not importlib.util.find_spec("botocore"):
            raise ValueError("needs botocore: install Steelyard with its extra, as '.[aws]'")
        return self


class PrometheusQuery(_Model):
    query: Name
    """PromQL that gives an instant vector. Averaging over time belongs here."""
    check_query: bool = True
    """false lets through a dialect such as MetricsQL. Filters must then set exclude."""
    alias: Name | None = None
    """A second name that steps may use."""
    type: Literal["generic"] = "generic"
    url: Annotated[str, AfterValidator(check_url)] | None = None
    """The server's base URL. By default, --prometheus-url."""
    interval: Annotated[PositiveDuration, Field(ge=0.1)] = 30.0
    """Time between queries; at least 100ms."""
    timeout: Annotated[PositiveDuration, Field(le=3600)] = 10.0
    """The time limit for the whole query; at most 1h, or 2m in a cluster."""
    max_age: PositiveDuration | None = None
    """How long the last result is used while queries fail. By default, three intervals."""
    basic_auth: BasicAuth | None = None
    """A user and password. Set at most one of this, a bearer token, oauth2 and sigv4."""
    bearer_token_file: Path | None = None
    """Holds a token. It is read again for each query."""
    bearer_token_secret: SecretKey | None = None
    """In a cluster, holds a token."""
    oauth2: OAuth2 | None = Field(None, alias="oauth2")
    """Obtains tokens by OAuth2's client credentials grant."""
    sigv4: SigV4 | None = Field(None, alias="sigv4")
    """Signs each query for AWS."""
    ca_file: Path | None = None
    """Verifies the server, in place of the public CAs."""
    cert_file: Path | None = None
    """A client certificate."""
    key_file: Path | None = None
    """The private key of certFile."""
    ca_secret: SecretKey | None = None
    """In a cluster, holds the CA that verifies the server, in place of the public CAs."""
    cert_secret: SecretKey | None = None
    """In a cluster, holds a client certificate."""
    key_secret: SecretKey | None = None
    """In a cluster, holds the private key of certSecret."""
    headers: dict[str, SecretStr] = Field(default_factory=dict)
    """For example X-Scope-OrgID. metricsd never shows the values."""
    header_secrets: dict[str, SecretKey] = Field(default_factory=dict)
    """In a cluster, headers whose values are in Secrets, such as an API key."""
    query_params: dict[Name, _OneOrMore] = Field(default_factory=dict)
    """Added to the URL of each query, such as partial_response: false. A list repeats the name."""
    allow_partial: bool = False
    """Use a reply that the server marks as partial. By default it counts as a failed query."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.max_age is not None and self.max_age <= self.interval:
            raise InvalidKey("maxAge", "must be longer than interval, or every result goes stale")
        ways: dict[str, object] = {
            "basicAuth": self.basic_auth,
            "bearerTokenFile": self.bearer_token_file,
            "bearerTokenSecret": self.bearer_token_secret,
            "oauth2": self.oauth2,
            "sigv4": self.sigv4,
        }
        _at_most_one(ways)
        _at_most_one({"caFile": self.ca_file, "caSecret": self.ca_secret})
        _at_most_one({"certFile": self.cert_file, "certSecret": self.cert_secret})
        for name in sorted(self.query_params.keys() & {"query", "timeout"}):
            raise InvalidKey(("queryParams", name), "set the datasource's own key of this name")
        if bool(self.cert_file) != bool(self.key_file):
            raise InvalidKey("certFile", "certFile and keyFile go together")
        if bool(self.cert_secret) != bool(self.key_secret):
            raise InvalidKey("certSecret", "certSecret and keySecret go together")
        self._check_headers()
        if self.check_query:
            try:
                promql.check(self.query)
            except ValueError as error:
                raise InvalidKey("query", str(error)) from None
        return self

    def _check_headers(self) -> None:
        for name, value in self.headers.items():
            if not (
                _HEADER_NAME.fullmatch(name) and _HEADER_VALUE.fullmatch(value.get_secret_value())
            ):
                raise InvalidKey(("headers", name), "not a valid HTTP header name and value")
        for name in self.header_secrets:
            if not _HEADER_NAME.fullmatch(name):
                raise InvalidKey(("headerSecrets", name), "not a valid HTTP header name")


class DatasourceSpec(_Spec):
    type: Literal["prometheus"] = "prometheus"
    prometheus: PrometheusQuery
    """The query, and where to send it. Steps that share a datasource share its query."""


class Datasource(Resource):
    kind: Literal["Datasource"]
    spec: DatasourceSpec


class KnowledgeSpec(_Spec):
    mapping: dict[str, Name] | None = None
    """From names in Prometheus to the scheduler's names."""
    datasource: Name | None = None
    """Instead of mapping: a query, such as node_uname_info, whose series make the table."""
    from_label: Name | None = Field(None, alias="from")
    """The label that holds the name in Prometheus, such as instance."""
    to_label: Name | None = Field(None, alias="to")
    """The label that holds the scheduler's name, such as nodename."""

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
    """The label that holds the subject's name. By default, instance."""
    labels: Annotated[list[Name], Field(min_length=1)] | None = None
    """Labels of a compound key, instead of the other options. Such a pipeline cannot rank."""
    transform: _Transform | None = None
    """Rewrites the name, by a Go template such as {{ .instance | stripPort }}."""
    knowledge_ref: Name | None = None
    """A Knowledge in which to look up the raw name, then the rewritten one."""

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


class RequestSize(_Model):
    attribute: Name
    """A numeric attribute of the request, such as vcpus or memory_mb."""
    factor: Annotated[_Weight, Field(gt=0)] = 1.0
    """The attribute is multiplied by this."""


class _Params(_Model):
    datasource: Name
    """A Datasource's name or alias."""
    mapping: SubjectMapping = SubjectMapping()
    """Says which subject each series is about."""
    match: dict[Name, Name] = Field(default_factory=dict)
    """From a label to an attribute of the request. Only series in which they are equal are used."""
    subtract: RequestSize | None = None
    """Takes the request's size off each value, before the filter or the scale."""


class FilterParams(_Params):
    exclude: ExcludeRule | None = None
    """Which values exclude. By default present if the query is like x > 5, else nonzero.

    With subtract, it is negative.
    """
    on_missing: Literal["keep", "exclude"] = "keep"
    """What to do with a subject for which the query gives no finite value."""
    on_stale: Literal["keep", "exclude"] = "keep"
    """What to do with every subject while there is no result younger than maxAge."""
    soft: bool = False
    """Skip the filter, and say so, if it would leave no candidate."""
    max_excluded: Annotated[float, Field(gt=0, lt=1)] | None = None
    """The filter is suspended while it would exclude more than this share of the known hosts."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.subtract and self.exclude not in (None, "negative"):
            raise InvalidKey("exclude", "must be negative in a filter that has subtract")
        if self.match and self.max_excluded:
            raise InvalidKey(
                "maxExcluded", "cannot be combined with match, where each request has its own share"
            )
        return self


class WeigherParams(_Params):
    scale: _Scaling = "minmax"
    """minmax over all subjects with data, [low, high] clamped to 0..1, or raw."""
    reduce: Literal["mean", "min", "max", "sum"] = "mean"
    """How to combine the values of a subject that has several series."""
    on_missing: Fallback = "neutral"
    """How to score a subject with no finite value. neutral is the median."""
    on_stale: Fallback = "neutral"
    """How to score every subject while there is no result younger than maxAge."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.subtract and self.scale == "minmax":
            raise InvalidKey(
                "scale",
                "must be [low, high] or raw in a weigher that has subtract: "
                "minmax, the default, would cancel the subtraction",
            )
        return self


class _Step(_Model):
    name: Literal["generic"] = "generic"
    id: Name | None = None
    """Its name in replies and metrics. By default, its datasource's."""
    description: str = ""
    """For people."""
    when: dict[Name, _Pattern] = Field(default_factory=dict)
    """From an attribute of the request to an anchored RE2. The step applies only if all match."""
    shadow: bool = False
    """Evaluate the step on real requests and count what it would change, but give it no effect."""


class FilterStep(_Step):
    params: Annotated[FilterParams, cortex.or_listed(FilterParams)]
    """What it reads, and what it excludes."""


class WeigherStep(_Step):
    weight: _Weight = 1.0
    """The scaled value's factor in the score. Negative prefers low values."""
    multiplier: _Weight | None = None
    """Cortex's word for weight."""
    params: Annotated[WeigherParams, cortex.or_listed(WeigherParams)]
    """What it reads, and how it scales."""

    @model_validator(mode="after")
    def _read_multiplier(self) -> Self:
        if self.multiplier is None:
            return self
        if "weight" in self.model_fields_set:
            raise InvalidKey("multiplier", "cannot be combined with weight, which means the same")
        return self.model_copy(update={"weight": self.multiplier, "multiplier": None})


class PlacementPenalty(_Model):
    amount: Annotated[_Weight, Field(gt=0)]
    """Taken off a host's score for each placement."""
    window: PositiveDuration
    """How long a placement counts: the time that it takes to show in the query."""
    size: RequestSize | None = None
    """A placement counts as this many. By default, each counts as one."""


class PipelineSpec(_Spec):
    type: Literal["filter-weigher"] = "filter-weigher"
    filters: list[FilterStep] = Field(default_factory=list)
    """Exclude subjects. Hard ones run first, then soft ones in order."""
    weighers: list[WeigherStep] = Field(default_factory=list)
    """Score the subjects that are left."""
    input_weight: _Weight = 1.0
    """The factor for the caller's own weights, which are min-max scaled."""
    placement_penalty: PlacementPenalty | None = None
    """Spreads a burst of placements."""


class Pipeline(Resource):
    kind: Literal["Pipeline"]
    spec: PipelineSpec
