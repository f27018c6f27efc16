"""Turns HTTP client settings into what a request needs, reading the files that they name.

Relative file names start from `folder`, which is the config file's.
"""

import base64
import ssl
from pathlib import Path

import pydantic

from steelyard.daemon.http_client import HttpClient, TlsConfig
from steelyard.daemon.tls import as_lenient_as_go


def headers(client: HttpClient, folder: Path) -> list[tuple[str, str]]:
    found = []
    if basic := client.basic_auth:
        user = _text(basic.username, basic.username_file, folder)
        pair = f"{user}:{_text(basic.password, basic.password_file, folder)}"
        found.append(("Authorization", f"Basic {base64.b64encode(pair.encode()).decode()}"))
    if auth := client.effective_authorization:
        credentials = _text(auth.credentials, auth.credentials_file, folder)
        found.append(("Authorization", f"{auth.type} {credentials}"))
    for name, header in (client.http_headers or {}).items():
        found += [(name, value) for value in header.values or ()]
        found += [(name, secret.get_secret_value()) for secret in header.secrets or ()]
        found += [(name, _text(None, file, folder)) for file in header.files or ()]
    return found


def tls_context(tls: TlsConfig, folder: Path) -> ssl.SSLContext:
    # Bundles name their authorities in comments, and the library takes only ASCII.
    authorities = _text(tls.ca, tls.ca_file, folder).encode("ascii", "replace").decode()
    context = as_lenient_as_go(ssl.create_default_context(cadata=authorities or None))
    if tls.cert_file and tls.key_file:
        context.load_cert_chain(folder / tls.cert_file, folder / tls.key_file, "")
    # Python offers nothing below 1.2, so these are the only limits that change anything.
    if tls.min_version == "TLS13":
        context.minimum_version = ssl.TLSVersion.TLSv1_3
    elif tls.max_version == "TLS12":
        context.maximum_version = ssl.TLSVersion.TLSv1_2
    if tls.insecure_skip_verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def _text(inline: pydantic.SecretStr | str | None, file: str | None, folder: Path) -> str:
    if file:
        return (folder / file).read_text(encoding="utf-8-sig").strip()
    return inline.get_secret_value() if isinstance(inline, pydantic.SecretStr) else inline or ""
