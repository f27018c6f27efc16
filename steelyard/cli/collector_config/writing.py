"""Turns a config into YAML that Go reads as it was meant, and puts it on disk."""

import os
import re
import sys
import tempfile
from pathlib import Path
from typing import Any

import yaml

from steelyard.cli.collector_config.model import Rendered
from steelyard.daemon.documents import Unquoted
from steelyard.terminal import printable

# Go takes more for numbers and booleans than PyYAML does, such as 1e3, 0o7 and y.
_WORD = re.compile(r"(?![yYnN]$)[A-Za-z_/][A-Za-z0-9_/.-]*")


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def text(self, value: str) -> yaml.Node:
        return self.represent_scalar(
            "tag:yaml.org,2002:str", value, None if _WORD.fullmatch(value) else '"'
        )

    def as_written(self, value: Unquoted) -> yaml.Node:
        tag = self.resolve(yaml.ScalarNode, value, (True, False))  # type: ignore[no-untyped-call]
        return self.represent_scalar(tag, str(value))


_Dumper.add_representer(str, _Dumper.text)
_Dumper.add_representer(Unquoted, _Dumper.as_written)


def as_yaml(rendered: Rendered) -> str:
    notes = ["Written by steelyard collector-config."]
    notes += [f"Warning: {printable(warning)}" for warning in rendered.warnings]
    body = yaml.dump(rendered.config, Dumper=_Dumper, sort_keys=False, width=sys.maxsize)
    return "".join(f"# {note}\n" for note in notes) + body


def write(path: Path, text: str, *, private: bool) -> bool:
    """Replaces the file in one step, unless it is already right. Returns whether it did."""
    content, mode = text.encode(), 0o600 if private else 0o644
    if path.exists():
        if not path.is_file():
            raise OSError(f"{path} is not a regular file")
        if path.stat().st_mode & 0o777 == mode and path.read_bytes() == content:
            return False
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    draft = Path(name)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(descriptor)
        draft.chmod(mode)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    return True
