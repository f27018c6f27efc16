"""Converts a monitor's authentication, TLS and proxy settings to a job's, with secrets inlined."""

from collections.abc import Callable
from typing import Any

from allocator.config.monitors import KeyOf, MonitorAuthorization, ScrapeClass, Spec, Tls
from allocator.monitors import specs

Keys = dict[str, Any]  # part of a job, not yet validated; None stands for unset
Read = Callable[[KeyOf | None], str | None]


def same_names(spec: Spec, part: type[Spec]) -> Keys:
    """Copies from `spec` the fields that `part` declares, so unknown keys never reach a job."""
    return {name: getattr(spec, name) for name in part.model_fields}


def client(spec: specs.Client, read: Read, defaults: ScrapeClass | None = None) -> Keys:
    tls, authorization = spec.tls_config, spec.authorization
    if defaults:
        tls = _tls_with_defaults(tls, defaults.tls_config)
        authorization = _authorization_with_defaults(spec, defaults.authorization)
    basic = spec.basic_auth
    return proxy(spec, read) | {
        "tls_config": tls and _tls(tls, read),
        "basic_auth": basic
        and {"username": read(basic.username), "password": read(basic.password)},
        "authorization": authorization and _authorization(authorization, read),
        "oauth2": spec.oauth2 and _oauth2(spec.oauth2, read),
        "bearer_token": read(spec.bearer_token_secret),
        "bearer_token_file": spec.bearer_token_file,
        "follow_redirects": spec.follow_redirects,
        "enable_http2": spec.enable_http2,
    }


def proxy(spec: specs.Proxy, read: Read) -> Keys:
    headers = {name: list(map(read, keys)) for name, keys in spec.proxy_connect_header.items()}
    return same_names(spec, specs.Proxy) | {"proxy_connect_header": headers or None}


def _tls(spec: Tls, read: Read) -> Keys:
    keys = same_names(spec, Tls)
    key = keys.pop("key_secret")
    return keys | {"ca": read(spec.ca.source), "cert": read(spec.cert.source), "key": read(key)}


def _authorization(spec: MonitorAuthorization, read: Read) -> Keys:
    return {
        "type": spec.type.strip() or None,
        "credentials": read(spec.credentials),
        "credentials_file": spec.credentials_file,
    }


def _oauth2(spec: specs.OAuth2, read: Read) -> Keys:
    return proxy(spec, read) | {
        "client_id": read(spec.client_id.source) or None,
        "client_secret": read(spec.client_secret),
        "token_url": spec.token_url,
        "scopes": spec.scopes,
        "endpoint_params": spec.endpoint_params,
        "tls_config": spec.tls_config and _tls(spec.tls_config, read),
    }


def _tls_with_defaults(own: Tls | None, default: Tls | None) -> Tls | None:
    """A monitor with TLS settings of its own takes from its class only the files that it lacks."""
    if not (own and default):
        return own or default
    inlined = {"ca_file": own.ca.source, "cert_file": own.cert.source, "key_file": own.key_secret}
    lacking = [file for file, source in inlined.items() if not (source or getattr(own, file))]
    return own.model_copy(update={file: getattr(default, file) for file in lacking})


def _authorization_with_defaults(
    spec: specs.Client, default: MonitorAuthorization | None
) -> MonitorAuthorization | None:
    """A job can authenticate in only one way, and the monitor's comes first."""
    own = spec.authorization
    if spec.basic_auth or spec.oauth2 or spec.bearer_token_secret or spec.bearer_token_file:
        return own
    if own and default and not (own.credentials or own.credentials_file):
        return default.model_copy(update={"type": own.type})
    return own or default
