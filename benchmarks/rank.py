"""Rank over a socket, beside a gRPC server that sends the hosts straight back."""

import asyncio
import random
import sys
import time
from statistics import median
from typing import Any

import grpc
import grpc.aio

from benchmarks import skipping
from benchmarks.scored_hosts import PIPELINE, RESERVING_PIPELINE, host_names, metricsd_for
from lab.processes import Process, free_port
from lab.usage import cpu_seconds
from steelyard import terminal
from steelyard.connection import Endpoint
from steelyard.v1 import metricsd_pb2 as pb
from steelyard.v1 import metricsd_pb2_grpc as rpc

GOAL = 3
HOSTS = 1000
RESERVATIONS = 20
ROUNDS = 60
CALLS_PER_ROUND = 30


class Case:
    """One kind of call to one server, and what its calls have cost."""

    def __init__(self, name: str, server: Process, channel: grpc.Channel, **fields: Any) -> None:
        self.name = name
        self.waits: list[float] = []
        self.server_cpu: list[float] = []
        self.reply_bytes = 0
        self._server = server
        self._cpu_at_start = 0.0
        self._stub = rpc.MetricsServiceStub(channel)
        self._fields = {"pipeline": PIPELINE, **fields}

    def cpu_so_far(self) -> float:
        """The server's, since the first round began."""
        return cpu_seconds(self._server) - self._cpu_at_start

    def run_round(self, requests: list[list[str]]) -> None:
        cpu_before = cpu_seconds(self._server)
        self._cpu_at_start = self._cpu_at_start or cpu_before
        for hosts in requests:
            began = time.perf_counter()
            request = pb.RankRequest(hosts=hosts, **self._fields)
            reply = self._stub.Rank(request, timeout=30)
            self.waits.append(time.perf_counter() - began)
        self.server_cpu.append((cpu_seconds(self._server) - cpu_before) / len(requests))
        self.reply_bytes = reply.ByteSize()


def main() -> bool:
    print(f"\nRank on {HOSTS:,} hosts, with two filters and three weighers")
    skipping.require_prometheus()
    echo, rank, *others = _measure()
    columns = "Reply bytes", "Median ms", "Server's CPU, ms", "Ratio"
    table = terminal.table("Call", *columns, numeric=columns)
    for each in (echo, rank, *others):
        wait = median(each.waits)
        figures = wait * 1e3, median(each.server_cpu) * 1e3, wait / median(echo.waits)
        table.add_row(each.name, f"{each.reply_bytes:,}", *(f"{f:.2f}" for f in figures))
    terminal.console().print(table, f"The goal for Rank is a ratio of {GOAL} at most.", sep="\n")
    return median(rank.waits) <= GOAL * median(echo.waits)


def _measure() -> list[Case]:
    hosts, chance = host_names(HOSTS), random.Random(0)
    weights = [chance.random() for _ in hosts]
    address = f"127.0.0.1:{free_port()}"
    with (
        metricsd_for(hosts) as metricsd,
        Process(
            sys.executable, "-m", __name__, address, log=metricsd.log.with_name("echo")
        ) as echo,
        Endpoint(metricsd.grpc_address).channel() as to_metricsd,
        Endpoint(address).channel() as to_echo,
    ):
        grpc.channel_ready_future(to_echo).result(60)
        reserving = {"pipeline": RESERVING_PIPELINE}
        cases = [
            Case("echo", echo, to_echo),
            Case("Rank", metricsd, to_metricsd),
            Case("Rank, with reservations", metricsd, to_metricsd, **reserving),
            Case("Rank, with weights", metricsd, to_metricsd, weights=weights),
        ]
        for n in range(RESERVATIONS):
            request = pb.RankRequest(hosts=hosts, reserve_id=f"vm-{n}", **reserving)
            rpc.MetricsServiceStub(to_metricsd).Rank(request, timeout=30)
        for _ in range(ROUNDS):
            # A new order each time, so that neither a cache nor the CPU can learn the answer.
            requests = [chance.sample(hosts, HOSTS) for _ in range(CALLS_PER_ROUND)]
            for each in cases:
                each.run_round(requests)
    return cases


class _Echo(rpc.MetricsServiceServicer):
    async def Rank(self, request: pb.RankRequest, context: object) -> pb.RankResponse:
        return pb.RankResponse(hosts=request.hosts, scores=[0.5] * len(request.hosts))


async def _serve_echo(address: str) -> None:
    server = grpc.aio.server()
    rpc.add_MetricsServiceServicer_to_server(_Echo(), server)
    server.add_insecure_port(address)
    await server.start()
    await server.wait_for_termination()


if __name__ == "__main__":
    asyncio.run(_serve_echo(sys.argv[1]))
