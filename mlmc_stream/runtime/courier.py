"""What all executors share: batches go out as messages, and their answers come back as outcomes."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from mlmc_stream.core.batch import Batch
from mlmc_stream.core.errors import Error, InputError
from mlmc_stream.runtime import wire
from mlmc_stream.runtime.executor import Outcome, WorkerLost
from mlmc_stream.runtime.keeper import NO_BATCH, Ending
from mlmc_stream.runtime.parcels import Parcel, Parcels
from mlmc_stream.runtime.program import unsendable
from mlmc_stream.runtime.seat import CRASHES


class Courier(ABC):
    _parcels: Parcels

    @abstractmethod
    async def exchange(
        self, parcels: list[Parcel], batches: Sequence[wire.Message]
    ) -> wire.Message:
        """A worker's reply to one task, or the last `Ending` if the task keeps ending workers."""

    async def run(self, batches: Sequence[Batch]) -> list[Outcome]:
        """Evaluate one task on one worker. The answer has an outcome for each batch, in order."""
        if not batches:
            return []
        keys = {}
        parcels: list[Parcel] = []
        for binding in {term.binding: None for batch in batches for term in batch.terms}:
            source = await self._parcels.of_source(binding.source)
            parcels += source, self._parcels.of_binding(binding, source)
            keys[binding] = parcels[-1].key
        reply = checked(await self.exchange(parcels, wire.pack_batches(batches, keys)))
        if not isinstance(reply, Ending):
            return wire.unpack_outcomes(reply[1])
        culprit = batches[reply.batch]
        error = culprit.error(
            f"ran past its timeout of {culprit.model.timeout:g} s"
            if reply.timed_out
            else f"killed its worker {CRASHES} times ({reply.cause})"
        )
        lost = [WorkerLost(*error.args)] * (len(batches) - reply.batch)
        return [*await self.run(batches[: reply.batch]), *lost]


def checked(reply: wire.Message) -> wire.Message:
    """Raise for a reply which shows that no batch could be begun."""
    if isinstance(reply, Ending):
        if reply.batch == NO_BATCH:
            raise unsendable(f"unpickling it killed the worker with {reply.cause}")
    elif reply[0] == wire.REFUSED:
        raise InputError(reply[1])
    elif reply[0] == wire.BROKEN:
        raise Error(f"A worker failed outside the model.\n{reply[1]}")
    return reply
