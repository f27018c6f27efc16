"""The kinds of discovery that a Prometheus runs for us, and the config file that it is given."""

import contextlib
import math
import re
import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import pydantic
import yaml

from steelyard import durations
from steelyard.daemon.documents import KeyPath, Unquoted
from steelyard.daemon.fields import Section
from steelyard.daemon.redaction import (
    names_a_secret,
    without_password,
    without_query_secrets,
    without_secrets,
)

SUFFIX = "_sd_configs"
USERS_OWN_KEYS = "node_meta", "endpoint_params"  # the keys below these are not Prometheus's
# The only rule drops every target. The scheme and path are such that their labels can be told from
# those that discovery sets, and that no request could be made with them.
_JOB = """\
- job_name: {pool}
  scheme: {pool}
  metrics_path: {pool}
  relabel_configs: [{{action: drop}}]
  {kind}_sd_configs:
  -
{settings}"""
_URL = re.compile(r'\b\w{1,20}://[^\s"]+')

_Configs = Annotated[tuple[dict[str, Any], ...], pydantic.Field(exclude=True, repr=False)]


@dataclass(frozen=True)
class Delegated:
    """One item of a job's `KIND_sd_configs`. Equal ones find the same targets."""

    kind: str
    settings: dict[str, Any] = field(compare=False, repr=False)
    text: str = field(repr=False)

    @property
    def refresh_interval(self) -> float:
        """Its own, or else no less than its kind's default."""
        with contextlib.suppress(ValueError):
            return durations.parse_prometheus(str(self.settings.get("refresh_interval")))
        return 300.0 if self.kind == "azure" else 60.0

    @property
    def label_prefix(self) -> str:
        return f"__meta_{self.settings.get('role') if self.kind == 'aws' else self.kind}_"

    def redacted(self, message: str) -> str:
        """Prometheus's errors may quote a value, or a server's reply."""
        secrets = (value for key, value in scalars(self.settings) if _is_secret(key))
        message = _URL.sub(lambda url: without_query_secrets(without_password(url[0])), message)
        return without_secrets(message, secrets)


class DelegatedKinds(Section):
    """Only Prometheus knows the keys of these, so they are passed to it as they were written."""

    aws_sd_configs: _Configs = ()
    azure_sd_configs: _Configs = ()
    consul_sd_configs: _Configs = ()
    digitalocean_sd_configs: _Configs = ()
    docker_sd_configs: _Configs = ()
    dockerswarm_sd_configs: _Configs = ()
    ec2_sd_configs: _Configs = ()
    ecs_sd_configs: _Configs = ()
    elasticache_sd_configs: _Configs = ()
    eureka_sd_configs: _Configs = ()
    gce_sd_configs: _Configs = ()
    hetzner_sd_configs: _Configs = ()
    ionos_sd_configs: _Configs = ()
    kuma_sd_configs: _Configs = ()
    lightsail_sd_configs: _Configs = ()
    linode_sd_configs: _Configs = ()
    marathon_sd_configs: _Configs = ()
    msk_sd_configs: _Configs = ()
    nerve_sd_configs: _Configs = ()
    nomad_sd_configs: _Configs = ()
    oci_sd_configs: _Configs = ()
    openstack_sd_configs: _Configs = ()
    outscale_sd_configs: _Configs = ()
    ovhcloud_sd_configs: _Configs = ()
    puppetdb_sd_configs: _Configs = ()
    rds_sd_configs: _Configs = ()
    scaleway_sd_configs: _Configs = ()
    serverset_sd_configs: _Configs = ()
    stackit_sd_configs: _Configs = ()
    triton_sd_configs: _Configs = ()
    uyuni_sd_configs: _Configs = ()
    vultr_sd_configs: _Configs = ()

    def delegated(self, folder: Path) -> Iterator[tuple[tuple[str, int], Delegated]]:
        """Each with its key in the job. Relative file names start from `folder`."""
        for key in DelegatedKinds.model_fields:
            for index, written in enumerate(getattr(self, key)):
                # Prometheus would start them from the folder of its own, temporary, config file.
                settings = with_absolute_paths(written, folder, key)
                text = yaml.dump(settings, Dumper=_Dumper, width=math.inf)
                yield (key, index), Delegated(key.removesuffix(SUFFIX), settings, text)


def config_file(pools: Mapping[str, Delegated]) -> str:
    """A Prometheus's whole configuration, with one job, or scrape pool, for each of `pools`."""
    return "scrape_configs:\n" + "".join(
        _JOB.format(pool=pool, kind=each.kind, settings=textwrap.indent(each.text, " " * 4))
        for pool, each in pools.items()
    )


def scalars(value: object, at: KeyPath = ()) -> Iterator[tuple[KeyPath, str]]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from scalars(item, (*at, key))
    elif value is not None:
        yield at, str(value)


def _is_secret(key: KeyPath) -> bool:
    names = (str(part) for part in key)
    return any(names_a_secret(name) or "header" in name or "passphrase" in name for name in names)


def with_absolute_paths(value: Any, folder: Path, key: str = "", in_discovery: bool = False) -> Any:
    """Starts discovery's file names from `folder`. The other files of a job are the collectors'."""
    if isinstance(value, list):
        return [with_absolute_paths(item, folder, key, in_discovery) for item in value]
    if isinstance(value, dict) and key not in USERS_OWN_KEYS:
        in_discovery |= key.endswith(SUFFIX)
        return {k: with_absolute_paths(item, folder, k, in_discovery) for k, item in value.items()}
    is_path = in_discovery and (key == "files" or key.endswith("_file"))
    return str(folder / value) if is_path and value and isinstance(value, str) else value


class _Dumper(yaml.SafeDumper):
    """Quotes what was quoted, so that Prometheus takes each value for what it would have."""

    def represent_data(self, data: Any) -> yaml.Node:
        if isinstance(data, Unquoted):
            tag = self.resolve(yaml.ScalarNode, data, (True, False))  # type: ignore[no-untyped-call]
            return yaml.ScalarNode(tag, str(data))
        if isinstance(data, str):
            return yaml.ScalarNode("tag:yaml.org,2002:str", data, style='"')
        return super().represent_data(data)

    def ignore_aliases(self, data: Any) -> bool:
        return True
