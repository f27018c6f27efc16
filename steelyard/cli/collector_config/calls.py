"""The two HTTP calls: asking the allocator, and having Prometheus reload."""

import ssl
from urllib.parse import unquote

import msgspec
import urllib3

from steelyard.cli.collector_config.model import CannotRender, Choices, Setup
from steelyard.daemon.redaction import without_password
from steelyard.daemon.tls import as_lenient_as_go

_TIMEOUT = urllib3.Timeout(connect=5, read=60)
_QUOTED = 300


class ReloadFailed(Exception):
    """Prometheus did not load the file."""


class ConfigRefused(ReloadFailed):
    """Prometheus read the file, and found fault with it."""


def fetch_setup(choices: Choices) -> Setup:
    place = f"the allocator at {choices.allocator_url}"
    try:
        with urllib3.PoolManager(ssl_context=_tls_context(choices), timeout=_TIMEOUT) as pool:
            reply = pool.request("GET", f"{choices.allocator_url}/collector_setup", retries=False)
    except urllib3.exceptions.HTTPError as error:
        hint = "check --allocator-url, which is its HTTP port"
        if choices.allocator_url.startswith("https:"):
            hint = "check --allocator-url, --ca-file, --cert-file and --key-file"
        raise CannotRender(f"no answer from {place}: {_cause(error)}; {hint}") from None
    if reply.status == 503:
        raise CannotRender(f"{place} is {_text(reply)}")
    if reply.status != 200:
        raise CannotRender(f"{place} answers {reply.status}: it is too old, or is something else")
    try:
        return msgspec.json.decode(reply.data, type=Setup)
    except msgspec.DecodeError as error:
        raise CannotRender(f"{place} gave a reply that is not an allocator's: {error}") from None


def reload(url: str) -> None:
    place = f"Prometheus at {without_password(url)}"
    login = urllib3.util.parse_url(url).auth
    headers = urllib3.make_headers(basic_auth=login and unquote(login))
    try:
        with urllib3.PoolManager(timeout=_TIMEOUT) as pool:
            reply = pool.request("POST", url, headers=headers, retries=False)
    except urllib3.exceptions.HTTPError as error:
        raise ReloadFailed(f"no answer from {place}: {_cause(error)}") from None
    if reply.status == 500:
        raise ConfigRefused(f"{place} refused the config: {_text(reply)}")
    if reply.status != 200:
        hint = "; start it with --web.enable-lifecycle" if reply.status == 403 else ""
        raise ReloadFailed(f"{place} answers {reply.status} to a reload: {_text(reply)}{hint}")


def _tls_context(choices: Choices) -> ssl.SSLContext:
    """Made for each call, so that rotated files take effect."""
    try:
        context = as_lenient_as_go(ssl.create_default_context(cafile=choices.ca_file))
        if choices.cert_file:
            context.load_cert_chain(choices.cert_file, choices.key_file, password="")
    except OSError as error:
        raise CannotRender(f"cannot use {', '.join(choices.tls_files.values())}: {error}") from None
    return context


def _cause(error: Exception) -> str:
    """Without urllib3's wrapping, which names an object by its address and so never repeats."""
    if isinstance(error.__cause__, OSError):
        return error.__cause__.strerror or str(error.__cause__)
    return str(error.args[-1])[:_QUOTED]


def _text(reply: urllib3.BaseHTTPResponse) -> str:
    return reply.data[:_QUOTED].decode(errors="replace").strip()
