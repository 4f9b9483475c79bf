"""Gets tasks to Dask's workers, and each large parcel to each worker once."""

import asyncio
import os
import secrets
import threading
from collections.abc import Awaitable, Callable, Iterable, Sequence
from concurrent.futures import CancelledError
from time import monotonic_ns
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from distributed import Future, KilledWorker

from mlmc_stream.core.errors import Error, InputError
from mlmc_stream.runtime import wire
from mlmc_stream.runtime.cluster.line import Line
from mlmc_stream.runtime.cluster.order import Order, Receipt
from mlmc_stream.runtime.cluster.versions import mismatch
from mlmc_stream.runtime.keeper import Ending
from mlmc_stream.runtime.parcels import Parcel

# Frozen arrays up to this size ride with each task, which is cheaper than a task of their own.
_SMALL_BYTES = 16_384
_ATTEMPTS = 4

# One name for the whole process, so that each job clears away what those before it left.
_SENDER = secrets.token_hex(8)
_in_use: WeakSet[Parcel] = WeakSet()
_in_use_lock = threading.Lock()

Delivery = asyncio.Task[wire.Message]


class Post:
    def __init__(self, line: Line) -> None:
        self.line = line
        self.restarts = 0
        self._scattered: WeakKeyDictionary[Parcel, asyncio.Task[Future]] = WeakKeyDictionary()
        self._deliveries: dict[tuple[str, tuple[Parcel, ...]], Delivery] = {}

    def change_line(self, line: Line) -> None:
        self.line = line
        self._scattered.clear()

    async def exchange(
        self, parcels: list[Parcel], batches: Sequence[wire.Message], workers: Iterable[str]
    ) -> wire.Message:
        """Sources and their bindings alternate. A worker that lacks one says so, and is sent it."""
        small = [one for one in parcels[1::2] if len(one.frame) <= _SMALL_BYTES]
        large = list(
            dict.fromkeys(parcels[::2] + [one for one in parcels[1::2] if one not in small])
        )
        if new := [parcel for parcel in large if parcel not in self._scattered]:
            for worker in workers:
                self.deliver(worker, new)
        while True:
            receipt = await self._persist(lambda: self.line.relay(_order(parcels, batches, small)))
            if reply := _reply(receipt):
                return reply
            await asyncio.shield(self.deliver(receipt.worker, large))

    def deliver(self, worker: str, parcels: list[Parcel], *, loads: bool = False) -> Delivery:
        """Send parcels to a worker, unless they are on their way. With `loads`, it compiles."""
        key = worker, tuple(parcels)
        if key not in self._deliveries:
            for parcel in parcels:
                self._scatter(parcel)
            delivery = asyncio.create_task(self._deliver(worker, parcels, loads))
            delivery.add_done_callback(_heed)
            delivery.add_done_callback(lambda _: self._deliveries.pop(key))
            self._deliveries[key] = delivery
        return self._deliveries[key]

    def cancel_deliveries(self) -> None:
        for task in (*self._deliveries.values(), *self._scattered.values()):
            task.cancel()
        self._scattered.clear()

    async def _deliver(self, worker: str, parcels: list[Parcel], loads: bool) -> wire.Message:
        async def attempt() -> Any:
            frames = [await asyncio.shield(self._scatter(parcel)) for parcel in parcels]
            order = _order(parcels, () if loads else None, delivers=parcels)
            return await self.line.relay_to(worker, order, frames)

        reply = _reply(await self._persist(attempt))
        assert reply is not None
        return reply

    def _scatter(self, parcel: Parcel) -> "asyncio.Task[Future]":
        known = self._scattered.get(parcel)
        # It is lost if every worker that had it has gone.
        if known is None or (known.done() and (known.exception() or _is_lost(known.result()))):
            known = self._scattered[parcel] = asyncio.create_task(self.line.scatter(parcel.frame))
            known.add_done_callback(_heed)
        return known

    async def _persist(self, attempt: Callable[[], Awaitable[Any]]) -> Receipt:
        """Dask moves the task of a worker that dies, but gives up on it after a few."""
        cause = "a worker gave it up"
        for _ in range(_ATTEMPTS):
            try:
                if (fields := await attempt()) is not None:
                    break
            except ImportError as error:
                raise InputError(
                    f"A Dask worker cannot load mlmc-stream ({error}): "
                    "install the same version on every machine."
                ) from None
            except (CancelledError, KilledWorker, OSError) as error:
                cause = " ".join(str(error).split()).rstrip(".")
            except Exception as error:
                if self.line.client.status != "closed":
                    raise Error(f"Dask could not run a task: {error!r}.") from error
            if self.line.client.status == "closed":
                raise Error("The Dask client has closed, or has lost its scheduler.")
        else:
            raise Error(f"Dask lost a task {_ATTEMPTS} times: {cause}.")
        if fields[1] is not None:
            raise mismatch(*fields[:2])
        receipt = Receipt(*fields)
        self.restarts += receipt.restarts
        return receipt


def _order(
    parcels: list[Parcel],
    batches: Sequence[wire.Message] | None,
    enclosed: Sequence[Parcel] = (),
    delivers: Sequence[Parcel] = (),
) -> bytes:
    with _in_use_lock:
        _in_use.update(parcels)
        sent_at, in_use = monotonic_ns(), [parcel.key for parcel in _in_use]
    order = Order(
        keys=[parcel.key for parcel in parcels],
        batches=batches,
        sender=f"{_SENDER}-{os.getpid()}",
        sent_at=sent_at,
        in_use=in_use,
        enclosed=[(parcel.key, parcel.frame) for parcel in enclosed],
        delivers=[parcel.key for parcel in delivers],
    )
    return wire.pack(order)


def _reply(receipt: Receipt) -> wire.Message | None:
    if receipt.ending:
        return Ending(*receipt.ending)
    return None if receipt.reply is None else wire.decode(receipt.reply)


def _is_lost(frame: Future) -> bool:
    return bool(frame.status != "finished")


def _heed(task: "asyncio.Task[Any]") -> None:
    """Else asyncio logs an error that nobody waited for. A later task will meet it again."""
    if not task.cancelled():
        task.exception()
