"""The Target Allocator's flags, spelt as Go spells them."""

from typing import Annotated, Any

from steelyard.daemon.documents import Problem
from steelyard.daemon.flags import address_option
from steelyard.daemon.listeners import Address
from steelyard.daemon.schema import suggest
from steelyard.terminal import Command, option, variable

_PANEL = "Target Allocator's flags, which beat the file's keys"
_BOOLEANS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}
_ZAP_LEVELS = {"debug": "debug", "info": "info", "error": "error", "panic": "error"}


def _switch(name: str, help: str, *more_variables: str) -> Any:
    variables = [variable(name), *more_variables]
    return option(
        f"{name}/--no-{name}", help, envvar=variables, rich_help_panel=_PANEL, show_default=False
    )


def _value(name: str, help: str) -> Any:
    return option(name, help, rich_help_panel=_PANEL)


def _file(name: str, help: str) -> Any:
    """Text, since an empty value means no file, and as a Path it would be the current folder."""
    return option(name, help, rich_help_panel=_PANEL, metavar="PATH")


Kubeconfig = Annotated[str | None, _file("kubeconfig-path", "Default: the user's, else the pod's.")]
EnableCrWatcher = Annotated[
    bool | None,
    _switch("enable-prometheus-cr-watcher", "Make jobs from ServiceMonitors and their kin."),
]
AllowInsecureSecrets = Annotated[
    bool | None,
    _switch(
        "allow-insecure-auth-secrets",
        "Serve jobs' secrets over plain HTTP.",
        "ALLOW_INSECURE_AUTH_SECRETS",
    ),
]
EnableHttps = Annotated[bool | None, _switch("enable-https-server", "Also serve over mutual TLS.")]
HttpsAddress = Annotated[
    Address | None, address_option("listen-addr-https", "Default: :8443.", rich_help_panel=_PANEL)
]
HttpsCaFile = Annotated[str | None, _file("https-ca-file", "The CA of collectors' certificates.")]
HttpsCertFile = Annotated[str | None, _file("https-tls-cert-file", "The server's certificate.")]
HttpsKeyFile = Annotated[str | None, _file("https-tls-key-file", "The server's private key.")]
HttpsMinVersion = Annotated[
    str | None, _value("https-min-version", "VersionTLS12 or VersionTLS13.")
]
HttpsCipherSuites = Annotated[
    list[str] | None, _value("https-cipher-suites", "For TLS 1.2, by Go's names, with commas.")
]
HttpsCurves = Annotated[
    list[str] | None, _value("https-curve-preferences", "By IANA number, with commas.")
]
FeatureGates = Annotated[
    list[str] | None, _value("feature-gates", "Gates to turn on, or with - off, with commas.")
]

REMAINING_BY_NAMESPACE = "targetallocator.targetsremainingattributes"


def listed(values: list[str] | None) -> list[str] | None:
    """The items of a flag that may be repeated, and may hold several. None if it is not given."""
    if not values:
        return None
    return list(filter(None, (item.strip() for value in values for item in value.split(","))))


def feature_gates(values: list[str] | None) -> tuple[set[str], list[Problem]]:
    """The gates that are on, and a warning for each unknown one. The last mention of one wins."""
    gates = {gate.lstrip("+-"): not gate.startswith("-") for gate in listed(values) or ()}
    known = [REMAINING_BY_NAMESPACE]
    warnings = [
        Problem("--feature-gates", None, (), f"unknown gate {gate!r}{suggest(gate, known)}")
        for gate in gates
        if gate not in known
    ]
    return {gate for gate, is_on in gates.items() if is_on}, warnings


class GoStyleCommand(Command):
    """Also takes `--switch=true`, and the logging flags that start with `--zap-`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        switches = {
            param.opts[0]: param.secondary_opts
            for param in self.params
            if getattr(param, "is_flag", False)
        }
        return super().parse_args(ctx, _translate(args, switches))


def _translate(arguments: list[str], switches: dict[str, list[str]]) -> list[str]:
    """`switches` gives each boolean flag's negative form, if it has one."""
    result: list[str] = []
    remaining = iter(arguments)
    for argument in remaining:
        name, equals, value = argument.partition("=")
        if name.startswith("--zap-"):
            if not equals and name != "--zap-devel":
                value = next(remaining, "")
            if name == "--zap-log-level":  # a number is a depth of debugging
                result.insert(0, f"--log-level={_ZAP_LEVELS.get(value.lower(), 'debug')}")
        elif name in switches and value.lower() in _BOOLEANS:
            result += [name] if _BOOLEANS[value.lower()] else switches[name]
        else:
            result.append(argument)
    return result
