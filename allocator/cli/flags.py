"""The Target Allocator's flags, spelt as Go spells them."""

from pathlib import Path
from typing import Annotated, Any

from steelyard.daemon.flags import address_option
from steelyard.daemon.listeners import Address
from steelyard.terminal import Command, option, variable

_PANEL = "Target Allocator's flags, which beat the file's keys"
_BOOLEANS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}
_ZAP_LEVELS = {"debug": "debug", "info": "info", "error": "error", "panic": "error"}


def _switch(name: str, help: str, *more_variables: str) -> Any:
    variables = [variable(name), *more_variables]
    return option(
        f"{name}/--no-{name}", help, envvar=variables, rich_help_panel=_PANEL, show_default=False
    )


def _file(name: str, help: str) -> Any:
    return option(name, help, rich_help_panel=_PANEL)


Kubeconfig = Annotated[
    Path | None, _file("kubeconfig-path", "Default: the user's, else the pod's.")
]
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
HttpsCaFile = Annotated[Path | None, _file("https-ca-file", "The CA of collectors' certificates.")]
HttpsCertFile = Annotated[Path | None, _file("https-tls-cert-file", "The server's certificate.")]
HttpsKeyFile = Annotated[Path | None, _file("https-tls-key-file", "The server's private key.")]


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
