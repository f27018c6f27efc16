"""A short name for the rules in force, by which replicas and past decisions can be compared."""

import hashlib
import json
from collections.abc import Mapping

from pydantic import BaseModel

from metricsd.config import resources, template
from steelyard.automaton import Automaton
from steelyard.daemon.redaction import names_a_secret

_DIGITS = 12
# These choose whose data a query reads. Any other header's value may be a secret.
_TENANT_HEADERS = frozenset(("x-scope-orgid", "thanos-tenant", "accountid", "projectid"))
# What is for people, and where credentials are kept, which differs between a file and a cluster.
_IGNORED = ("description", "_file", "_secret", "_secrets", "_secret_ref")


def digest(specs: Mapping[str, BaseModel]) -> str:
    """Depends on what the specs say, and not on how or in what order they were written."""
    text = json.dumps(_plain(specs), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:_DIGITS]


def _plain(value: object) -> object:
    match value:
        case BaseModel():
            return _plain(_settings(value))
        case Automaton():
            return value.pattern
        case template.Template():
            return value.source
        case Mapping():
            return {key: _plain(each) for key, each in value.items()}
        case list() | tuple():
            return [_plain(each) for each in value]
    return value


def _settings(section: BaseModel) -> dict[str, object]:
    """Defaults are left out, so that a release which adds a key does not change the hash."""
    settings = {
        name: value
        for name, field in type(section).model_fields.items()
        if not name.endswith(_IGNORED)
        and (value := getattr(section, name)) != field.get_default(call_default_factory=True)
    }
    if isinstance(section, resources.PrometheusQuery):
        settings["headers"] = {
            name.lower(): value.get_secret_value() if name.lower() in _TENANT_HEADERS else None
            for name, value in section.headers.items()
        }
    for key in settings.keys() & {"query_params", "endpoint_params"}:
        settings[key] = {
            name: None if names_a_secret(name) else value for name, value in settings[key].items()
        }
    return settings
