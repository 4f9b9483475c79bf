"""Calls of a model's sampler: retries, failing samples, and gradients by differences."""

import traceback
from collections.abc import Callable

import numpy as np

from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.batch import Batch, Term
from mlmc_stream.core.errors import ModelError
from mlmc_stream.core.protocols import Stream
from mlmc_stream.models.samples import Samples, Side, Unusable, count_failures_as, read_pair

Watch = Callable[[float | None], None]


class Raised(Exception):
    """The sampler raised the exception that is this one's cause."""

    def error(self, batch: Batch) -> ModelError:
        cause = self.__cause__
        assert cause is not None and cause.__traceback__ is not None
        lines = traceback.format_exception(type(cause), cause, cause.__traceback__.tb_next)
        return batch.error(f"raised {type(cause).__name__}", "".join(lines))


def draw(batch: Batch, term: Term, watch: Watch | None) -> tuple[Samples, int]:
    """The samples at one term of a batch, and how many of them failed."""
    samples, failed = _draw_at(batch, term, term.x, watch)
    if batch.probes is None:
        return samples, failed
    gradients = [np.empty((*side.outputs.shape[:2], term.x.size)) for side in samples.sides]
    certain_gradient = np.empty(term.x.size)
    for i, ends in enumerate(batch.probes.T):
        points = np.tile(term.x, (2, 1))
        points[:, i] += ends
        (below, _), (above, _) = (_draw_at(batch, term, point, watch) for point in points)
        width = (points[1, i] - points[0, i]) or np.inf
        for gradient, low, high in zip(gradients, below.sides, above.sides, strict=True):
            gradient[..., i] = (high.outputs[..., 0] - low.outputs[..., 0]) / width
        certain_gradient[i] = (above.certain - below.certain) / width
    sides = map(Side, (side.outputs for side in samples.sides), gradients)
    return Samples(tuple(sides), samples.certain, certain_gradient), failed


def _draw_at(batch: Batch, term: Term, x: Floats, watch: Watch | None) -> tuple[Samples, int]:
    model, stream = term.binding.source.model, batch.stream
    timeout = None if watch is None else model.timeout
    gradient = batch.gradient and batch.probes is None

    def call(n: int, stream: Stream) -> Samples:
        try:
            sampler = term.binding.sampler
            if watch and timeout:
                watch(timeout)
            pair = sampler(x, stream.level, n, stream, gradient)
        except (Exception, SystemExit) as error:
            raise Raised from error
        finally:
            if watch and timeout:
                watch(None)
        return read_pair(pair, stream.level, n, x.size, gradient)

    if model.failure_loss is None:
        return call(batch.n, stream), 0
    try:
        samples = call(batch.n, stream)
    except Raised:
        samples = call(batch.n, stream)
    return count_failures_as(samples, model.failure_loss)
