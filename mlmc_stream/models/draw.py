"""Calls of a model's sampler: retries, failing samples, and gradients by differences."""

import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.batch import Batch, Source, Term
from mlmc_stream.core.errors import ModelError
from mlmc_stream.core.protocols import Stream
from mlmc_stream.models.samples import Samples, Side, Unusable, count_failures_as, read_pair

T = TypeVar("T")
R = TypeVar("R")
Watch = Callable[[float | None], None]

_SHAPE_ATTEMPTS = 30
_layouts: WeakKeyDictionary[Source, dict[int, Samples]] = WeakKeyDictionary()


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
    wanted = min(batch.last_output + 1, samples.sides[0].outputs.shape[2])
    gradients = [np.empty((wanted, *side.outputs.shape[:2], term.x.size)) for side in samples.sides]
    certain_gradient = np.empty(term.x.size)
    for i, ends in enumerate(batch.probes.T):
        points = np.tile(term.x, (2, 1))
        points[:, i] += ends
        (below, _), (above, _) = (_draw_at(batch, term, point, watch) for point in points)
        width = (points[1, i] - points[0, i]) or np.inf
        for gradient, low, high in zip(gradients, below.sides, above.sides, strict=True):
            gradient[..., i] = np.moveaxis(high.outputs - low.outputs, 2, 0)[:wanted] / width
        certain_gradient[i] = (above.certain - below.certain) / width
    sides = map(Side, (side.outputs for side in samples.sides), map(tuple, gradients))
    return Samples(tuple(sides), samples.certain, certain_gradient), failed


def _draw_at(batch: Batch, term: Term, x: Floats, watch: Watch | None) -> tuple[Samples, int]:
    model, stream = term.binding.source.model, batch.stream
    timeout = None if watch is None else model.timeout
    gradient = batch.last_output + 1 if batch.gradient and batch.probes is None else 0

    def call(stream: Stream) -> Samples:
        try:
            sampler = term.binding.sampler
            if watch and timeout:
                watch(timeout)
            pair = sampler(x, stream.level, batch.n, stream, gradient)
        except (Exception, SystemExit) as error:
            raise Raised from error
        finally:
            if watch and timeout:
                watch(None)
        return read_pair(pair, stream.level, batch.n, x.size, gradient)

    if model.failure_loss is None:
        return call(stream), 0
    layouts = _layouts.setdefault(term.binding.source, {})
    try:
        samples = layouts[gradient] = retry(call, stream)
    except Raised:
        if batch.n > 1:
            raise
        samples = _all_failed(layouts.get(gradient) or _any_success(call, stream), stream.level)
    return count_failures_as(samples, model.failure_loss)


def retry(function: Callable[[T], R], argument: T) -> R:
    """Call once more, with the same noise, if the model fails: the fault may be a passing one."""
    try:
        return function(argument)
    except (Raised, Unusable):
        return function(argument)


def _any_success(call: Callable[[Stream], Samples], stream: Stream) -> Samples:
    """A sample from spare noise, drawn only to learn the shape of the model's answer."""
    for replicate in range(1, _SHAPE_ATTEMPTS):
        with suppress(Raised):
            return call(stream._replace(replicate=replicate))
    return call(stream)


def _all_failed(layout: Samples, level: int) -> Samples:
    outputs, gradients = layout.sides[0]
    side = Side(
        np.full_like(outputs[:, :1], np.nan), tuple(gradient[:, :1] for gradient in gradients)
    )
    return Samples((side,) * (2 if level else 1), 0.0, None)
