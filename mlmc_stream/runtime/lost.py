"""Samples that take their worker with them, for a model that has a `failure_loss`."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import anyio.to_thread
import numpy as np

from mlmc_stream.core.batch import Batch, Binding, Source
from mlmc_stream.core.errors import ModelError
from mlmc_stream.core.moments import OUTPUTS, Moments
from mlmc_stream.core.protocols import Pair
from mlmc_stream.models.evaluate import evaluate
from mlmc_stream.models.simulator import Simulator
from mlmc_stream.runtime.executor import Outcome, WorkerLost

_SPARE_DRAWS = 5
_ADVICE = "To count such a sample as the failure_loss, set batch_size=1."


class Forgiving:
    """Runs tasks, and counts a batch of one that timed out or crashed as a failed sample."""

    def __init__(self, run: Callable[[Sequence[Batch]], Awaitable[list[Outcome]]]) -> None:
        self._run = run
        self._examples: dict[tuple[bool, bool, int], Moments] = {}

    async def __call__(self, batches: Sequence[Batch]) -> list[Outcome]:
        outcomes = await self._run(batches)
        for index, batch in enumerate(batches):
            outcome = outcomes[index]
            if isinstance(outcome, Moments):
                self._examples[_layout(batch)] = outcome
            elif not isinstance(outcome, WorkerLost):
                break
            elif batch.n > 1:
                outcomes[index] = batch.error(outcome.reason, _ADVICE)
                break
            elif (example := await self._example(batch)) is None:
                break
            else:
                outcomes[index] = await anyio.to_thread.run_sync(_failed, batch, example)
                outcomes[index + 1 :] = await self._run(batches[index + 1 :])
        return outcomes

    async def _example(self, batch: Batch) -> Moments | None:
        """An answer of the same shape, from spare noise if none has come yet."""
        for replicate in range(1, 1 + _SPARE_DRAWS):
            if _layout(batch) in self._examples:
                break
            spare = batch._replace(stream=batch.stream._replace(replicate=replicate))
            (outcome,) = await self._run([spare])
            if not isinstance(outcome, ModelError):
                self._examples[_layout(batch)] = outcome
        return self._examples.get(_layout(batch))


def _layout(batch: Batch) -> tuple[bool, bool, int]:
    return bool(batch.gradient), batch.probes is None, batch.last_output


def _failed(batch: Batch, example: Moments) -> Moments:
    """The moments that the batch would have had if the model had returned NaN."""
    values = np.full((1, int(example.tally[OUTPUTS])), np.nan)
    gradients = np.zeros((*values.shape, batch.terms[0].x.size)) if example.has_gradient else None

    def sample(*_: Any) -> Pair:
        return Pair(values, values, gradients, gradients)

    binding = Binding(Source(Simulator(sample, failure_loss=batch.model.failure_loss), {}), {})
    terms = tuple(term._replace(binding=binding) for term in batch.terms)
    return evaluate(batch._replace(terms=terms))
