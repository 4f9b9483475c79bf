"""Calls of a model's sampler: retries, failing samples, and gradients by differences."""

import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.batch import Batch, Source, Term
from mlmc_stream.core.errors import ModelError
from mlmc_stream.core.moments import NEAR_BINS
from mlmc_stream.core.protocols import Stream
from mlmc_stream.models.samples import Samples, Side, Unusable, count_failures_as, read_pair

T = TypeVar("T")
R = TypeVar("R")
V = TypeVar("V", float, Floats)
Watch = Callable[[float | None], None]

_SHAPE_ATTEMPTS = 30
# The fourth power of anything larger would overflow.
_HUGE = 1e70
_layouts: WeakKeyDictionary[Source, dict[int, Samples]] = WeakKeyDictionary()


class Raised(Exception):
    """The sampler raised the exception that is this one's cause."""

    def error(self, batch: Batch) -> ModelError:
        cause = self.__cause__
        assert cause is not None and cause.__traceback__ is not None
        lines = traceback.format_exception(type(cause), cause, cause.__traceback__.tb_next)
        return batch.error(f"raised {type(cause).__name__}", "".join(lines))


@dataclass(slots=True)
class Calls:
    """Who watches the calls of one evaluation, and how many samples they have drawn."""

    watch: Watch | None
    drawn: int = 0
    first: Samples | None = None
    """In a pilot, the samples at the first term."""


def draw(batch: Batch, term: Term, calls: Calls) -> Samples:
    """The samples at one term of a batch."""
    if batch.handling.skips_failed and batch.model.failure_loss is None:
        return _scout(batch, term, calls)
    samples = _draw_at(batch, term, term.x, calls)
    if batch.probes is None:
        return samples
    wanted = min(batch.last_output + 1, samples.sides[0].outputs.shape[2])
    gradients = [np.empty((wanted, *side.outputs.shape[:2], term.x.size)) for side in samples.sides]
    failed = [side.failed for side in samples.sides]
    certain_gradient = np.zeros(term.x.size)
    for i, ends in enumerate(batch.probes.T):
        points = np.tile(term.x, (2, 1))
        points[:, i] += ends
        below, above = (_draw_at(batch, term, point, calls) for point in points)
        steps = term.x[i] - points[0, i], points[1, i] - term.x[i]
        if not (_has_only_failures(below) or _has_only_failures(above)):
            certain_gradient[i] = (above.certain - below.certain) / (sum(steps) or np.inf)
            certain_gradient[i] -= _tilt(below.certain, samples.certain, above.certain, *steps)
        for at, sides in enumerate(zip(below.sides, samples.sides, above.sides, strict=True)):
            gradients[at][..., i] = np.moveaxis(_slopes(*sides, *steps), 2, 0)[:wanted]
            masks = [m for m in (failed[at], sides[0].failed, sides[2].failed) if m is not None]
            failed[at] = np.logical_or.reduce(masks) if masks else None
    joined = tuple(
        side._replace(gradients=tuple(own), failed=mask)
        for side, own, mask in zip(samples.sides, gradients, failed, strict=True)
    )
    return Samples(joined, samples.certain, certain_gradient)


def _scout(batch: Batch, term: Term, calls: Calls) -> Samples:
    """Beyond its first term, a pilot may stray to where the model is not defined."""
    if term is batch.terms[0]:
        calls.first = count_failures_as(_draw_at(batch, term, term.x, calls), 0.0)
        if np.any(calls.first.failed):
            raise Unusable("returned values that are NaN or infinite")
        return calls.first
    assert calls.first is not None
    try:
        with np.errstate(all="ignore"):
            samples = retry(lambda x: _draw_at(batch, term, x, calls), term.x)
        is_defined = abs(samples.certain) < _HUGE
    except (Raised, Unusable):
        samples, is_defined = calls.first, False
    sides = tuple(
        side._replace(
            outputs=np.where(is_defined & (np.abs(side.outputs) < _HUGE), side.outputs, np.nan)
        )
        for side in samples.sides
    )
    return count_failures_as(Samples(sides, samples.certain if is_defined else 0.0, None), 0.0)


def _has_only_failures(samples: Samples) -> bool:
    return samples.failed is not None and bool(samples.failed.all())


def _slopes(low: Side, centre: Side, high: Side, down: float, up: float) -> Floats:
    """The centre stands in for a probe that failed. Where it failed itself, the loss is flat."""
    tilt = _tilt(low.outputs, centre.outputs, high.outputs, down, up)
    if low.failed is None or centre.failed is None or high.failed is None:
        return (high.outputs - low.outputs) / (down + up or np.inf) - tilt
    below = np.where(low.failed[..., None], centre.outputs, low.outputs)
    above = np.where(high.failed[..., None], centre.outputs, high.outputs)
    widths = (down * ~low.failed + up * ~high.failed) * ~centre.failed
    slopes: Floats = (above - below) / np.where(widths != 0, widths, np.inf)[..., None]
    slopes -= tilt * ~(low.failed | centre.failed | high.failed)[..., None]
    return slopes


def _tilt(low: V, centre: V, high: V, down: float, up: float) -> V | float:
    """With both probes on one side, what a parabola adds to the slope between them."""
    if down * up >= 0:
        return 0.0
    return ((high - centre) / up - (centre - low) / down) * ((up - down) / (up + down))


def _draw_at(batch: Batch, term: Term, x: Floats, calls: Calls) -> Samples:
    model, stream, watch = term.binding.source.model, batch.stream, calls.watch
    timeout = None if watch is None else model.timeout
    gradient = batch.last_output + 1 if batch.gradient and batch.probes is None else 0

    def call(stream: Stream) -> Samples:
        # Whether spare noise is needed depends on the process, and work must not.
        calls.drawn += batch.n * (stream is batch.stream)
        try:
            sampler = term.binding.sampler
            if (tail := batch.tail) and batch.probes is None and not batch.constraints:
                sampler = model.focused(sampler, tail.threshold - NEAR_BINS * tail.bin_width)
            if watch and timeout:
                watch(timeout)
            pair = sampler(x, stream.level, batch.n, stream, gradient)
        except Unusable:
            raise
        except (Exception, SystemExit) as error:
            raise Raised from error
        finally:
            if watch and timeout:
                watch(None)
        return read_pair(pair, stream.level, batch.n, x.size, gradient)

    if model.failure_loss is None:
        return call(stream)
    layouts = _layouts.setdefault(term.binding.source, {})
    try:
        samples = layouts[gradient] = call(stream) if batch.handling.once else retry(call, stream)
        layouts[0] = samples._replace(sides=(Side(samples.sides[0].outputs, ()),))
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
    outputs, gradients, *_ = layout.sides[0]
    side = Side(
        np.full_like(outputs[:, :1], np.nan), tuple(gradient[:, :1] for gradient in gradients)
    )
    return Samples((side,) * (2 if level else 1), 0.0, None)
