"""Sends records of decisions to metricsd from a background thread. The caller never waits."""

from __future__ import annotations

import os
from collections import deque

import grpc

from steelyard import _native
from steelyard.connection import Endpoint
from steelyard.v1 import metricsd_pb2 as pb
from steelyard.v1.metricsd_pb2_grpc import MetricsServiceStub

MOST_WAITING = 500
_PER_CALL = 100
_CALL_SECONDS = 5.0
_PAUSE_SECONDS = 0.5


class RecordSender:
    """It is safe to make one before a fork, and to share it between threads, green or native."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._queues: dict[int, _Queue] = {}

    def send(self, record: pb.DecisionRecord) -> None:
        """Drops the record if too many are waiting. metricsd is told how many, once it answers."""
        pid = os.getpid()
        if (queue := self._queues.get(pid)) is None:
            candidate = _Queue(self._endpoint)
            # setdefault is atomic, so of several first callers only one starts a thread.
            queue = self._queues.setdefault(pid, candidate)
            if queue is candidate:
                _native.start_thread("steelyard-records", queue.deliver)
        if len(queue.waiting) < MOST_WAITING:
            queue.waiting.append(record)
        else:
            queue.overflowed += 1


class _Queue:
    """One process's records. It has no lock, since a deque's ends are changed atomically."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.waiting: deque[pb.DecisionRecord] = deque()
        self.overflowed = 0
        self._failed = self._reported = 0
        self._replicas = deque(endpoint.replicas)

    def deliver(self, sleep: _native.Sleep) -> None:
        while True:
            if not (self.waiting and self._send_some()) or len(self.waiting) < _PER_CALL:
                sleep(_PAUSE_SECONDS)

    def _send_some(self) -> bool:
        records = [self.waiting.popleft() for _ in range(min(len(self.waiting), _PER_CALL))]
        replica, dropped = self._replicas[0], self.overflowed + self._failed
        try:
            request = pb.RecordDecisionsRequest(records=records, dropped=dropped - self._reported)
            with replica.channel() as channel:
                MetricsServiceStub(channel).RecordDecisions(
                    request, metadata=replica.metadata(), timeout=_CALL_SECONDS
                )
        except Exception as error:  # Nobody would notice if this thread died.
            self._replicas.rotate(-1)
            if isinstance(error, grpc.RpcError) and error.code() == grpc.StatusCode.UNAVAILABLE:
                self.waiting.extendleft(reversed(records))
            else:  # They were refused, or may have arrived after all.
                self._failed += len(records)
            return False
        self._reported = dropped
        return True
