"""The executor that evaluates batches on the workers of a Dask cluster."""

import asyncio
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from time import monotonic
from typing import Self

import anyio
from distributed import Client

from mlmc_stream.core.batch import Source
from mlmc_stream.core.errors import Error, InputError
from mlmc_stream.core.options import SchedulerAddress
from mlmc_stream.runtime import wire
from mlmc_stream.runtime.cluster.line import Line
from mlmc_stream.runtime.cluster.post import Post
from mlmc_stream.runtime.courier import Courier, checked
from mlmc_stream.runtime.parcels import Parcel, Parcels

FIRST_WORKER_SECONDS = 10.0
"""How long a cluster may have no workers at the start."""
ABSENCE_SECONDS = 30.0
"""How long it may have none, or its scheduler be silent, later on."""
_CENSUS_SECONDS = 0.5
# The time of one task in Dask's client or scheduler, each of which handles one at a time.
_HANDLING_SECONDS = 0.0008
_LATENCY_SECONDS = 0.02
_TASK_SECONDS = 0.5


class Cluster(Courier):
    """Each thread of a Dask worker counts as a worker. Entering waits for the first."""

    crumb_seconds = 0.15

    def __init__(self, cluster: Client | SchedulerAddress) -> None:
        self.workers = 0
        self._cluster = cluster
        self._threads: dict[str, int] = {}
        self._parcels = Parcels(is_local=False)
        self._waiting: set[anyio.CancelScope] = set()
        self._trouble = ""
        self._post: Post

    @property
    def restarts(self) -> int:
        return self._post.restarts

    async def __aenter__(self) -> Self:
        if isinstance(self._cluster, SchedulerAddress):
            self._post = Post(await Line.dial(self._cluster.address))
        elif self._cluster.status in ("running", "connecting"):
            self._post = Post(Line(self._cluster))
        else:
            raise InputError(f"The Dask client is {self._cluster.status}: pass a running one.")
        self._address = self._post.line.client.scheduler.address
        try:
            started = monotonic()
            while trouble := await self._take_census(FIRST_WORKER_SECONDS):
                if monotonic() > started + FIRST_WORKER_SECONDS:
                    raise InputError(trouble)
                await anyio.sleep(_CENSUS_SECONDS)
        except BaseException:
            await self._hang_up()
            raise
        self._watching = asyncio.create_task(self._watch())
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._watching.cancel()
        self._give_up("The cluster is used outside its `async with`.")
        await self._hang_up()

    def task_seconds(self, backlog: float) -> float:
        """Long enough to hide Dask's latency, but shorter near the end of a round."""
        workers = max(self.workers, 1)
        wave = workers * _HANDLING_SECONDS
        # k tasks end after about k·handling + backlog/k.
        least = max(min(wave, math.sqrt(backlog * _HANDLING_SECONDS)), _LATENCY_SECONDS)
        return min(max(backlog / (1.5 * workers), least), max(_TASK_SECONDS, 8 * wave))

    async def prepare(self, source: Source) -> None:
        """Return once the workers hold the source, or the first has waited as long again."""
        parcels, started = [await self._parcels.of_source(source)], monotonic()
        with self._while_alive():
            while not self._threads:
                await anyio.sleep(_CENSUS_SECONDS)
            loads = [self._post.deliver(worker, parcels, loads=True) for worker in self._threads]
            await asyncio.wait(loads, return_when=asyncio.FIRST_COMPLETED)
            done, _ = await asyncio.wait(loads, timeout=monotonic() - started)
            for load in done:
                checked(load.result())

    async def exchange(
        self, parcels: list[Parcel], batches: Sequence[wire.Message]
    ) -> wire.Message:
        with self._while_alive():
            return await self._post.exchange(parcels, batches, self._threads)

    @contextmanager
    def _while_alive(self) -> Iterator[None]:
        with anyio.CancelScope() as scope:
            self._waiting.add(scope)
            try:
                yield
            finally:
                self._waiting.remove(scope)
        if scope.cancelled_caught:
            raise Error(self._trouble)

    def _give_up(self, trouble: str) -> None:
        self._trouble = trouble
        self._post.cancel_deliveries()
        for scope in self._waiting:
            scope.cancel()

    async def _take_census(self, seconds: float) -> str:
        """Count the workers. Returns what is wrong, if anything."""
        with suppress(OSError, RuntimeError, Error), anyio.move_on_after(seconds):
            if self._post.line.client.status == "closed":
                if not isinstance(self._cluster, SchedulerAddress):
                    raise ConnectionError
                self._post.change_line(await Line.dial(self._cluster.address))
            self._threads = await self._post.line.threads()
            self.workers = sum(self._threads.values())
            advice = f"start some with `dask worker {self._address}`"
            return "" if self.workers else f"The Dask cluster has no workers: {advice}."
        self._threads, self.workers = {}, 0
        return f"Cannot reach the Dask scheduler at {self._address!r}."

    async def _watch(self) -> None:
        seen = monotonic()
        while True:
            await anyio.sleep(_CENSUS_SECONDS)
            if not (trouble := await self._take_census(ABSENCE_SECONDS)):
                seen = monotonic()
            elif monotonic() > seen + ABSENCE_SECONDS:
                self._give_up(trouble)

    async def _hang_up(self) -> None:
        if isinstance(self._cluster, SchedulerAddress):
            with suppress(OSError), anyio.CancelScope(shield=True):
                await self._post.line.client.close()
