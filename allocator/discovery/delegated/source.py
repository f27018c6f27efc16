"""One item of a job's `consul_sd_configs`, `ec2_sd_configs` and so on."""

import asyncio
from collections.abc import AsyncGenerator

from allocator.config.delegated import Delegated
from allocator.discovery.delegated.supervisor import Supervisor
from allocator.discovery.source import Update
from allocator.targets.relabel import Labels


class DelegatedSource:
    def __init__(self, key: tuple[str, int], config: Delegated, supervisor: Supervisor) -> None:
        self._config, self._supervisor = config, supervisor
        self._status = "{}[{}]".format(*key)  # a part with no targets, which carries the errors

    def part_of(self, labels: Labels) -> str | None:
        prefix = self._config.label_prefix
        return self._status if any(name.startswith(prefix) for name in labels) else None

    async def updates(self) -> AsyncGenerator[Update, None]:
        wakeup, listed, reported = asyncio.Event(), None, ""
        with self._supervisor.subscribe(self._config, wakeup) as pool:
            while True:
                if pool.believed and pool.believed is not listed:
                    listed, reported = pool.believed, ""
                    yield {"targets": listed, self._status: ()}
                elif pool.problem != reported and (pool.problem or listed):
                    reported = pool.problem
                    yield {self._status: ValueError(reported) if reported else ()}
                else:
                    await wakeup.wait()
                    wakeup.clear()
