"""The Nova plugin's link to metricsd: it follows decisions, sends records, and logs what is wrong.

This is loaded into Nova, so it keeps to Python 3.9.
"""

from __future__ import annotations

import gc
import math
import operator
import time
from collections.abc import Callable
from typing import Any, TypeVar

from oslo_log import log as logging

from steelyard import _trace, attributes
from steelyard._record_sender import RecordSender
from steelyard._trace import Trace
from steelyard.client import Decisions, Endpoint, Follower

LOG = logging.getLogger("steelyard.nova")  # Operators set its level by this name.
_REPEAT_WARNING_SECONDS = 60

_T = TypeVar("_T")


class Pipeline:
    """The configured pipeline. Nova makes this before it forks, so nothing connects until use."""

    def __init__(self, conf: Any) -> None:
        # oslo.config accepts nan and inf, and nan passes its bounds too.
        for option in ("weight_multiplier", "max_age"):
            if not math.isfinite(conf[option]):
                raise ValueError(f"[steelyard] {option} must be finite, not {conf[option]}")
        self.name_of = operator.attrgetter(conf.host_key)
        files = conf.ca_file, conf.cert_file, conf.key_file, conf.token_file
        try:
            endpoint = Endpoint(conf.address, *files, conf.server_name)
        except ValueError as error:
            raise ValueError(f"[steelyard] {error}") from None
        self._follower = Follower(endpoint, conf.pipeline, max_age=conf.max_age)
        self._sender = RecordSender(endpoint)
        self._name: str = conf.pipeline
        self.has_weigher = False
        self._source = f"pipeline {conf.pipeline!r} at {conf.address}"
        self._outage = RepeatedWarning()
        self._staleness = RepeatedWarning()
        self._suspension = RepeatedWarning()
        self._fault = RepeatedWarning()
        self._unusable = RepeatedWarning()
        self._unusable_count = 0
        # Collect garbage before Nova forks. Otherwise each worker may start with a full collection,
        # which on a busy machine takes longer than the wait for the first decisions.
        gc.collect()

    def decide(
        self, how: Callable[[Decisions, list[Any]], _T], hosts: list[Any], trace: Trace
    ) -> _T | None:
        """None if there are no usable decisions, or `how` fails. The log and `trace` say why."""
        try:
            if (decisions := self._decisions()) is not None:
                return how(decisions, hosts)
            why = f"the plugin had no decisions ({self._why_unavailable()})"
        except Exception:  # Nova's handlers catch nothing, so it would fail the boot.
            self._fault.log("Steelyard failed, and acts as if it had no decisions", exc_info=True)
            trace.decisions, why = None, "the plugin failed"
        trace.note = trace.note or why
        return None

    def record(self, trace: Trace, spec: Any) -> None:
        # After a multi-create Nova ranks the last instance again, only to list alternate hosts.
        if trace.is_recorded:
            return
        trace.is_recorded = True
        try:
            record = trace.record(self._name, spec)
            LOG.info("Steelyard decided for instance %s: %s", record.id, _trace.summary(record))
            self._sender.send(record)
        except Exception:
            self._fault.log("Steelyard could not record a decision", exc_info=True)

    def for_request(self, decisions: Decisions, spec: Any) -> Decisions:
        resolved = decisions.for_request(attributes.of_request_spec(spec))
        for step, reason, _, by_when in resolved.skipped_steps or ():
            if by_when:
                LOG.debug("Steelyard did not apply %r, because %s", step, reason)
                continue
            self._unusable_count += 1
            self._unusable.log(
                "Steelyard could not apply %r, because %s. Such cases in this worker: %d",
                step,
                reason,
                self._unusable_count,
            )
        return resolved

    def _decisions(self) -> Decisions | None:
        decisions = self._follower.latest()
        if decisions is not None and len(decisions.key_labels) == 1:
            if self._outage.clear():
                LOG.info("Steelyard has decisions from %s again", self._source)
            self._log_staleness(decisions.stale_steps)
            if suspended := decisions.suspended_filters:
                self._suspension.log(
                    "Steelyard does not apply filters %r, which are past their maxExcluded. "
                    "`steelyard status` says more",
                    suspended,
                )
            return decisions
        why = self._why_unavailable()
        self._outage.log("Steelyard has no decisions from %s: %r", self._source, why)
        return None

    def _why_unavailable(self) -> str | None:
        has_decisions = self._follower.latest() is not None
        return "its subjects have compound keys" if has_decisions else self._follower.error

    def _log_staleness(self, steps: list[str]) -> None:
        if steps:
            self._staleness.log(
                "Steelyard has stale data in %s, so steps %r follow their onStale. "
                "`steelyard status` says why",
                self._source,
                steps,
            )
        elif self._staleness.clear():
            LOG.info("Steelyard has fresh data in %s again", self._source)


class RepeatedWarning:
    """A condition that every request would report, logged once a minute at most."""

    def __init__(self) -> None:
        self._logged_at: float | None = None

    def log(self, message: str, *arguments: object, exc_info: bool = False) -> None:
        now, last = time.monotonic(), self._logged_at
        if last is None or now - last >= _REPEAT_WARNING_SECONDS:
            self._logged_at = now
            LOG.warning(message, *arguments, exc_info=exc_info)

    def clear(self) -> bool:
        """Ends the condition, and says whether it had been logged."""
        logged, self._logged_at = self._logged_at is not None, None
        return logged
