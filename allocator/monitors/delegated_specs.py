"""A ScrapeConfig's `consulSDConfigs`, `ec2SDConfigs` and the other kinds that Prometheus runs."""

from typing import Annotated, Any

import pydantic
from pydantic.alias_generators import to_snake

from allocator.config.monitors import SecretKey, Spec
from allocator.monitors import specs
from steelyard.daemon.schema import text

_LowerCase = Annotated[str, pydantic.BeforeValidator(lambda value: text(value).lower())]
_SnakeCase = Annotated[str, pydantic.BeforeValidator(lambda value: to_snake(text(value)))]
# Client libraries make a host name of it.
_Region = Annotated[str, pydantic.Field(pattern=r"^[-a-zA-Z0-9_]+$")]


def _spelt(alias: str) -> Any:
    return pydantic.Field(None, alias=alias)


class Filter(Spec):
    name: str
    values: list[str] = []


class Settings(Spec):
    """The fields of all kinds together. Prometheus refuses one that its kind does not have."""

    # Where to ask
    server: str | None = None
    host: str | None = None
    url: str | None = None
    endpoint: str | None = None
    identity_endpoint: str | None = None
    api_url: str | None = _spelt("apiURL")
    scheme: specs.Scheme | None = None
    path_prefix: str | None = None
    region: _Region | None = None
    zone: _Region | None = None
    environment: str | None = None
    availability: _LowerCase | None = None
    refresh_interval: specs.RefreshInterval | None = None
    fetch_timeout: specs.RefreshInterval | None = None
    allow_stale: bool | None = None

    # Who asks
    token: SecretKey | None = _spelt("tokenRef")
    access_key: SecretKey | str | None = None
    secret_key: SecretKey | None = None
    role_arn: str | None = _spelt("roleARN")
    authentication_method: str | None = None
    tenant_id: str | None = _spelt("tenantID")
    client_id: str | None = _spelt("clientID")
    client_secret: SecretKey | None = None
    username: str | None = None
    userid: str | None = None
    password: SecretKey | None = None
    domain_name: str | None = None
    domain_id: str | None = _spelt("domainID")
    application_credential_name: str | None = None
    application_credential_id: str | None = None
    application_credential_secret: SecretKey | None = None
    application_key: str | None = None
    application_secret: SecretKey | None = None
    consumer_key: SecretKey | None = None

    # For what
    role: _LowerCase | None = None
    datacenter: str | None = None
    datacenter_id: str | None = _spelt("datacenterID")
    namespace: str | None = None
    partition: str | None = None
    project: str | None = None
    project_name: str | None = None
    project_id: str | None = _spelt("projectID")
    all_tenants: bool | None = None
    subscription_id: str | None = _spelt("subscriptionID")
    resource_group: str | None = None
    service: _SnakeCase | None = None
    services: list[str] | None = None
    tags: list[str] | None = None
    node_meta: dict[str, str] | None = None
    query: str | None = None
    filter: str | None = None
    filters: list[Filter] | None = None
    health_filter: str | None = None
    name_filter: str | None = None
    tags_filter: list[str] | None = None
    label_selector: str | None = None

    # How targets are written
    port: int | None = None
    tag_separator: str | None = None
    host_networking_host: str | None = None
    match_first_network: bool | None = None
    include_parameters: bool | None = None


class Discovery(Settings, specs.Client):
    pass


_Configs = Annotated[list[Discovery], pydantic.Field(max_length=100)]


class Kinds(Spec):
    azure_sd_configs: _Configs | None = _spelt("azureSDConfigs")
    consul_sd_configs: _Configs | None = _spelt("consulSDConfigs")
    digitalocean_sd_configs: _Configs | None = _spelt("digitalOceanSDConfigs")
    docker_sd_configs: _Configs | None = _spelt("dockerSDConfigs")
    dockerswarm_sd_configs: _Configs | None = _spelt("dockerSwarmSDConfigs")
    ec2_sd_configs: _Configs | None = _spelt("ec2SDConfigs")
    eureka_sd_configs: _Configs | None = _spelt("eurekaSDConfigs")
    gce_sd_configs: _Configs | None = _spelt("gceSDConfigs")
    hetzner_sd_configs: _Configs | None = _spelt("hetznerSDConfigs")
    ionos_sd_configs: _Configs | None = _spelt("ionosSDConfigs")
    kuma_sd_configs: _Configs | None = _spelt("kumaSDConfigs")
    lightsail_sd_configs: _Configs | None = _spelt("lightSailSDConfigs")
    linode_sd_configs: _Configs | None = _spelt("linodeSDConfigs")
    nomad_sd_configs: _Configs | None = _spelt("nomadSDConfigs")
    openstack_sd_configs: _Configs | None = _spelt("openstackSDConfigs")
    ovhcloud_sd_configs: _Configs | None = _spelt("ovhcloudSDConfigs")
    puppetdb_sd_configs: _Configs | None = _spelt("puppetDBSDConfigs")
    scaleway_sd_configs: _Configs | None = _spelt("scalewaySDConfigs")


class ScrapeConfig(specs.ScrapeConfig, Kinds):
    """With every kind of discovery that its CRD has."""
