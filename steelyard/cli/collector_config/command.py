"""The command's options, and the files and calls that they stand for."""

import difflib
import signal
import stat
import sys
import time
from dataclasses import replace
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated, Any, NoReturn
from urllib.parse import urlsplit

import typer

from steelyard import durations, terminal
from steelyard.cli.collector_config import calls, otel, prometheus, writing
from steelyard.cli.collector_config.model import CannotRender, Choices, Rendered, Setup
from steelyard.cli.collector_config.sidecar import Sidecar
from steelyard.cli.session import report
from steelyard.connection import read_token
from steelyard.daemon import documents
from steelyard.daemon.redaction import without_password, without_query_secrets
from steelyard.terminal import option

_NAMES_SHOWN = 5

app = typer.Typer()


class Format(StrEnum):
    OTEL = "otel"
    PROMETHEUS = "prometheus"


def _url(text: str) -> str:
    """Errors do not quote `text`, which may hold a password."""
    try:
        parts = urlsplit(text)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or " " in text or not text.isprintable():
        raise typer.BadParameter("write it like http://HOST:PORT")
    return text


def _allocator_url(text: str) -> str:
    if set(_url(text)) & set("@?#"):
        raise typer.BadParameter("it takes no user, password or query")
    return text.rstrip("/")


def _seconds(text: str) -> float:
    try:
        seconds = durations.parse(text)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None
    if seconds < 0.1:
        raise typer.BadParameter("it must be at least 100ms")
    return seconds


def _url_option(name: str, help: str, **settings: Any) -> Any:
    return option(name, help, metavar="URL", **{"parser": _url, **settings})


_access = partial(option, rich_help_panel="Access")
_IN_SIDECAR = {"rich_help_panel": "Sidecar"}


@app.command(
    "collector-config",
    cls=terminal.Command,
    rich_help_panel="allocator",
    epilog=terminal.examples(
        "steelyard collector-config",
        "--format otel --collector collector-0 --otlp-url https://otlp.example",
        "--format prometheus --collector collector-0 --output prometheus.yaml --watch",
    ),
)
def collector_config(
    format: Annotated[Format, option("format", "The kind of collector.")],
    collector: Annotated[str, option("collector", "Its name, as the allocator lists it.")],
    allocator_url: Annotated[
        str,
        _url_option("allocator-url", "The allocator's HTTP or HTTPS port.", parser=_allocator_url),
    ] = "http://127.0.0.1:8080",
    remote_write_url: Annotated[
        str | None, _url_option("remote-write-url", "Send the samples here, by remote write.")
    ] = None,
    otlp_url: Annotated[
        str | None, _url_option("otlp-url", "Or here, by OTLP/HTTP. Only for otel.")
    ] = None,
    no_external_label: Annotated[
        bool,
        option(
            "no-external-label",
            "Leave the collector's name off its series. The store must take out-of-order samples.",
        ),
    ] = False,
    base: Annotated[
        Path | None, option("base", "Add to this config of your own. Only for prometheus.")
    ] = None,
    refresh: Annotated[
        float, option("refresh", "Time between polls.", parser=_seconds, metavar="DURATION")
    ] = "10s",  # type: ignore[assignment]
    telemetry_port: Annotated[
        int, option("telemetry-port", "For otel's own metrics; 0 for none.", min=0, max=65535)
    ] = 8888,
    unlisted: Annotated[
        bool, option("unlisted", "Accept a name that the allocator does not list yet.")
    ] = False,
    output: Annotated[Path | None, option("output", "Write this file.", **_IN_SIDECAR)] = None,
    watch: Annotated[
        bool, option("watch", "Keep it current, and have Prometheus reload.", **_IN_SIDECAR)
    ] = False,
    reload_url: Annotated[
        str, _url_option("reload-url", "Where Prometheus reloads.", **_IN_SIDECAR)
    ] = "http://127.0.0.1:9090/-/reload",
    no_reload: Annotated[
        bool, option("no-reload", "Leave reloading to something else.", **_IN_SIDECAR)
    ] = False,
    reports_token_file: Annotated[
        Path | None, _access("reports-token-file", "Send reports with the token in this file.")
    ] = None,
    ca_file: Annotated[Path | None, _access("ca-file", "Trust this CA for HTTPS.")] = None,
    cert_file: Annotated[Path | None, _access("cert-file", "The collector's certificate.")] = None,
    key_file: Annotated[Path | None, _access("key-file", "The collector's private key.")] = None,
) -> None:
    """Print the config for a Prometheus or an OpenTelemetry collector."""
    is_otel = format is Format.OTEL
    mistakes = {
        "--collector needs a name": not collector,
        "--watch needs --output": watch and not output,
        "--watch is for prometheus: an otel collector follows the jobs itself": watch and is_otel,
        "--base is for prometheus: an otel collector merges each --config": base and is_otel,
        "--base and --output must differ": base and output and base.resolve() == output.resolve(),
        "--otlp-url is for otel": otlp_url and not is_otel,
        "give --otlp-url or --remote-write-url, not both": otlp_url and remote_write_url,
        "--cert-file and --key-file go together": bool(cert_file) != bool(key_file),
        "TLS files need an --allocator-url that starts with https": (
            (ca_file or cert_file) and urlsplit(allocator_url).scheme != "https"
        ),
    }
    if mistake := next((text for text, is_made in mistakes.items() if is_made), None):
        raise typer.BadParameter(mistake)

    files = (
        path and path.absolute() for path in (reports_token_file, ca_file, cert_file, key_file)
    )
    choices = Choices(
        collector,
        allocator_url,
        refresh,
        remote_write_url,
        otlp_url,
        telemetry_port,
        *files,
        external_label=not no_external_label,
    )
    # A sidecar may start before the allocator has seen its pod.
    render = partial(_render, format, choices, base, must_be_listed=not (unlisted or watch))
    if watch and output:
        reload = None if no_reload else partial(calls.reload, reload_url)
        _follow(Sidecar(output, render, reload), refresh)
    try:
        _put_out(render(), output)
    except BrokenPipeError:
        raise  # as after `| head`; typer ends quietly
    except (CannotRender, OSError) as error:
        report("error", str(error))
        raise typer.Exit(1) from None


def _put_out(rendered: Rendered, output: Path | None) -> None:
    for warning in rendered.warnings:
        report("warning", warning)
    if output:
        writing.write(output, writing.as_yaml(rendered), private=rendered.holds_secrets)
    else:
        typer.echo(writing.as_yaml(rendered), nl=False)


def _follow(sidecar: Sidecar, pause: float) -> NoReturn:
    # A container's first process ignores the signals that it has no handler for.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    while True:
        sidecar.step()
        time.sleep(pause)


def _render(
    format: Format, choices: Choices, base: Path | None, *, must_be_listed: bool
) -> Rendered:
    setup = calls.fetch_setup(choices)
    warnings = []
    if choices.collector not in setup.collectors:
        unknown = f"the allocator lists no collector named {choices.collector!r}"
        if must_be_listed:
            raise CannotRender(f"{unknown}; {_known(choices.collector, setup)}")
        warnings.append(f"{unknown}, so it gets no targets yet")
    if format is Format.OTEL:
        token_file = choices.reports_token_file if setup.reports else None
        rendered = otel.render(choices, setup, read_token(token_file) if token_file else None)
    else:
        rendered = prometheus.render(choices, setup, _read_base(base) if base else {})
    store = choices.remote_write_url or choices.otlp_url or ""
    holds_secrets = (
        rendered.holds_secrets
        or without_query_secrets(without_password(store)) != store
        or bool(base and not base.stat().st_mode & stat.S_IROTH)
    )
    return replace(rendered, warnings=warnings + rendered.warnings, holds_secrets=holds_secrets)


def _known(name: str, setup: Setup) -> str:
    names = ", ".join(setup.collectors[:_NAMES_SHOWN]) or "none"
    more = ", ..." if len(setup.collectors) > _NAMES_SHOWN else ""
    nearest = difflib.get_close_matches(name, setup.collectors, n=1)
    hint = f"; did you mean {nearest[0]!r}?" if nearest else "."
    return f"it has {names}{more}{hint} For one that is yet to be added, pass --unlisted"


def _read_base(path: Path) -> dict[str, Any]:
    try:
        found = [document.data for document in documents.read(path)]
    except documents.ConfigError as error:
        raise CannotRender(str(error.problems[0])) from None
    if len(found) != 1 or not isinstance(found[0], dict):
        raise CannotRender(f"{path}: expected one Prometheus config")
    return found[0]
