"""The side of a Dask worker, which passes each task to a pool with a process for each thread.

The processes give a model there all that it has here: timeouts, crashes that end nothing else, one
BLAS thread, modules of its own, and an interpreter's lock that Dask's heartbeat does not need.
"""

import asyncio
from concurrent.futures import wait
from time import monotonic
from typing import Any, NamedTuple

import anyio
from distributed import Status, Worker, get_worker

from mlmc_stream.core.errors import Error
from mlmc_stream.runtime import wire
from mlmc_stream.runtime.cluster.order import Order, Receipt
from mlmc_stream.runtime.cluster.versions import own_versions
from mlmc_stream.runtime.keeper import Ending
from mlmc_stream.runtime.parcels import Parcel
from mlmc_stream.runtime.pool import ProcessPool

# Long enough for a service whose data change every few minutes.
_IDLE_SECONDS = 600.0
_LOOK_SECONDS = 0.25


class _Held(NamedTuple):
    parcel: Parcel
    sender: str
    sent_at: int


class Depot:
    """One Dask worker's pool and parcels. It lives on that worker's event loop until it is idle."""

    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._pool = ProcessPool(worker.state.nthreads)
        self._held: dict[int, _Held] = {}
        self._heard: dict[str, float] = {}
        self._tasks = self._reported_restarts = 0
        self._opened = asyncio.Event()
        self._life = asyncio.create_task(self._live())

    async def fill(self, order: Order, frames: tuple[bytes, ...]) -> Receipt:
        self._tasks += 1
        try:
            await self._opened.wait()
            self._take_stock(order, frames)
            if not all(key in self._held for key in order.keys):
                return Receipt(self._worker.address, None)
            reply = await self._reply([self._held[key].parcel for key in order.keys], order)
        finally:
            self._tasks -= 1
            self._heard[order.sender] = monotonic()
        restarts = self._pool.restarts - self._reported_restarts
        self._reported_restarts += restarts
        receipt = Receipt(self._worker.address, None, restarts)
        if isinstance(reply, Ending):
            return receipt._replace(ending=tuple(reply))
        return receipt._replace(reply=wire.pack(reply))

    async def _reply(self, parcels: list[Parcel], order: Order) -> wire.Message:
        try:
            if order.batches is None:
                return wire.ANSWER, ()
            if order.batches:
                return await self._pool.exchange(parcels, order.batches)
            return await self._pool.load(parcels)
        except Error as error:
            return wire.BROKEN, f"On {self._worker.address}: {error}"

    def _take_stock(self, order: Order, frames: tuple[bytes, ...]) -> None:
        for key, frame in (*order.enclosed, *zip(order.delivers, frames, strict=True)):
            if key not in self._held:
                self._held[key] = _Held(Parcel(key, frame), order.sender, order.sent_at)
        in_use = set(order.in_use)
        for key, held in list(self._held.items()):
            if key not in in_use and held.sender == order.sender and held.sent_at < order.sent_at:
                self._drop(key)

    def _drop(self, key: int) -> None:
        del self._held[key]
        self._pool.drop(key)

    async def _live(self) -> None:
        async with self._pool:
            self._opened.set()
            try:
                while (self._tasks or self._heard) and self._worker.status != Status.closed:
                    await anyio.sleep(1.0)
                    self._forget_silent_senders()
            finally:
                del _depots[self._worker]

    def _forget_silent_senders(self) -> None:
        since = monotonic() - _IDLE_SECONDS
        for sender in [sender for sender, heard in self._heard.items() if heard < since]:
            del self._heard[sender]
            for key in [key for key, held in self._held.items() if held.sender == sender]:
                self._drop(key)


_depots: dict[Worker, Depot] = {}


def relay(versions: dict[str, str], order: bytes, *frames: bytes) -> tuple[Any, ...] | None:
    """The Dask task. It gives the fields of a `Receipt`, or None if it was cancelled."""
    worker = get_worker()
    if versions != own_versions():
        return worker.address, own_versions()
    task = worker.state.tasks[worker.get_current_task()]
    filling = _fill(worker, Order(*wire.decode(order)), frames)
    receipt = asyncio.run_coroutine_threadsafe(filling, worker.loop.asyncio_loop)
    while wait([receipt], _LOOK_SECONDS).not_done:
        # Dask cannot end a running task, but the pool can end a model that hangs.
        if task.state == "cancelled" or worker.status in (Status.closing, Status.closed):
            receipt.cancel()
            return None
    return tuple(receipt.result())


async def _fill(worker: Worker, order: Order, frames: tuple[bytes, ...]) -> Receipt:
    if worker not in _depots:
        _depots[worker] = Depot(worker)
    return await _depots[worker].fill(order, frames)
