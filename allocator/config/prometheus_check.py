"""Asks Prometheus whether it would load some discovery settings. Nothing is discovered."""

import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import msgspec

from allocator.config.delegated import SUFFIX, Delegated, config_file

DEFAULT_PROGRAM = "prometheus"
_WHERE = "(https://prometheus.io/download/), and put it on PATH or give --prometheus-path"
_ADVICE = f"install Prometheus 3 {_WHERE}"
_SECONDS = 60
# Prometheus has no flag to check a file, and promtool would double the size of the image. But an
# agent refuses rule files, and only after it has found nothing else to refuse.
_LAST_LINE, _LAST_REFUSAL = "rule_files: [none]\n", "rule_files is not allowed in agent mode"
# These speak of the temporary file, or quote a value.
_NOISE = re.compile(r"parsing YAML file \S+ |yaml: (unmarshal errors:\s+)?|line \d+: |`.*` ")


class _Exit(msgspec.Struct):
    err: str


def refusals(program: str, configs: Sequence[Delegated]) -> dict[Delegated, str]:
    """Why it refuses each one that it does. It blocks. Raises OSError if it cannot be asked."""
    if not configs or not (cause := _first_refusal(program, configs)):
        return {}
    if half := len(configs) // 2:
        return refusals(program, configs[:half]) | refusals(program, configs[half:])
    [config] = configs
    if f"field {config.kind}{SUFFIX} not found" in cause:
        advice = f"install the latest official build {_WHERE}"
        return {config: f"{_identified(program)} lacks this kind of discovery; {advice}"}
    return {config: config.redacted("; ".join(_NOISE.sub("", cause).split("\n  ")))}


def _identified(program: str) -> str:
    """Its path, and its version if it tells one."""
    path = shutil.which(program) or program
    try:
        ran = subprocess.run(
            [path, "--version"], stdin=subprocess.DEVNULL, capture_output=True, timeout=_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired):
        return path
    version = re.search(rb"version [0-9][\w.+~-]{0,40}", ran.stdout + ran.stderr)
    return f"{path} ({version[0].decode()})" if version else path


def _first_refusal(program: str, configs: Sequence[Delegated]) -> str | None:
    pools = {f"pool-{index}": each for index, each in enumerate(configs)}
    with tempfile.TemporaryDirectory(prefix="steelyard-") as folder:
        (path := Path(folder, "prometheus.yml")).write_text(config_file(pools) + _LAST_LINE)
        command = program, "--agent", "--log.format=json", f"--config.file={path}"
        try:
            ran = subprocess.run(
                command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_SECONDS
            )
            cause = msgspec.json.decode(ran.stderr.strip().rpartition(b"\n")[2], type=_Exit).err
        except OSError as error:
            raise OSError(f"cannot run {program} ({error.strerror}); {_ADVICE}") from None
        except subprocess.TimeoutExpired:
            raise OSError(f"{program} did not read its config file in {_SECONDS} s") from None
        except msgspec.DecodeError:
            raise OSError(f"{_identified(program)} is not Prometheus 3; {_ADVICE}") from None
    return None if cause.endswith(_LAST_REFUSAL) else cause
