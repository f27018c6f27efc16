"""Finds placeholders in a job that nothing will fill in.

A collector expands `${env:NAME}` and `$$` in its own file, so jobs that are moved from there often
hold them. In the jobs that it fetches, it replaces only `$(SHARD)`.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from allocator.config.rules import SHARD
from steelyard.daemon.documents import KeyPath

_PLACEHOLDER = re.compile(r"\$\{(?P<name>[a-zA-Z_]\w*)(:[^}]*)?\}|\$\([A-Z_][A-Z0-9_]*\)", re.ASCII)
_ESCAPED_GROUP = re.compile(r"\$\$\{?[0-9]")
_TEMPLATES = "replacement", "target_label"


def unfilled(job: Mapping[str, Any]) -> Iterator[tuple[KeyPath, str]]:
    """Takes the job as it was written. It quotes nothing, since the text may be a secret."""
    for key, text, regex in _texts(job, (), ""):
        # The allocator itself reads a job's name and its discovery settings.
        is_ours = key[0] in ("job_name", "static_configs") or str(key[0]).endswith("_sd_configs")
        is_template = key[-1] in _TEMPLATES
        for found in _PLACEHOLDER.finditer(text):
            names_a_group = is_template and f"<{found['name']}>" in regex
            if not names_a_group and (found[0] != SHARD or is_ours):
                yield key, "a placeholder, which neither the allocator nor a collector fills in"
        if is_template and _ESCAPED_GROUP.search(text):
            yield key, "$$, which is a plain dollar sign here; write $1 for a group"


def _texts(value: object, at: KeyPath, regex: str) -> Iterator[tuple[KeyPath, str, str]]:
    """Each text that has a dollar sign, with the regex of the rule that it is in."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _texts(item, (*at, key), str(value.get("regex", "")))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _texts(item, (*at, index), regex)
    elif isinstance(value, str) and "$" in value:
        yield at, value, regex
