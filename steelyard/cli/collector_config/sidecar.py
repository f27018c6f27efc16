"""Keeps a Prometheus's config file current, and Prometheus in step with the file."""

from collections.abc import Callable
from pathlib import Path

from steelyard.cli.collector_config import writing
from steelyard.cli.collector_config.calls import ConfigRefused, ReloadFailed
from steelyard.cli.collector_config.model import CannotRender, Rendered
from steelyard.cli.session import report


class Sidecar:
    def __init__(
        self, output: Path, render: Callable[[], Rendered], reload: Callable[[], None] | None
    ) -> None:
        self._output, self._render, self._reload = output, render, reload
        self._written: Rendered | None = None
        # None at first, since an earlier run may have ended between its write and its reload.
        self._loaded: Rendered | None = None
        self._problems: list[str] = []

    def step(self) -> None:
        """One round. Whatever fails is said once, and tried again in the next round."""
        problems = []
        try:
            rendered = self._render()
            problems += rendered.warnings
            self._write(rendered)
        except (CannotRender, OSError) as error:
            problems.append(f"{error}; {self._output} stays as it is")
        try:
            self._have_it_loaded()
        except (ReloadFailed, OSError) as error:
            problems.append(f"{error}; trying again")
        for problem in problems:
            if problem not in self._problems:
                report("warning", problem)
        if self._problems and not problems:
            report("info", f"{self._output} is up to date")
        self._problems = problems

    def _write(self, rendered: Rendered) -> None:
        text = writing.as_yaml(rendered)
        if writing.write(self._output, text, private=rendered.holds_secrets) and not self._reload:
            report("info", f"wrote {self._output}")
        self._written = rendered

    def _have_it_loaded(self) -> None:
        if not self._reload or self._written == self._loaded:
            return
        try:
            self._reload()
        except ConfigRefused:
            if self._loaded:  # Prometheus could not restart with the refused file
                self._write(self._loaded)
            raise
        self._loaded = self._written
        report("info", f"Prometheus has loaded {self._output}")
