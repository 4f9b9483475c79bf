"""A model written as a state that takes one random step at each stage."""

import copy
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, cast
from weakref import WeakKeyDictionary

import numpy as np

from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.checks import whole_number
from mlmc_stream.core.errors import InputError
from mlmc_stream.core.protocols import Data, Frozen, Model, Pair, Sampler, Stream
from mlmc_stream.core.risk import Mean, Risk
from mlmc_stream.kernels.compiler.tracing import trace_data
from mlmc_stream.kernels.tilt import tilted_share
from mlmc_stream.models.multistage.branching import layers_of
from mlmc_stream.models.multistage.nesting import nominal_cost, sample_nested
from mlmc_stream.models.multistage.paths import sample_paths
from mlmc_stream.models.multistage.pilot import Pilot, tuned, untilted
from mlmc_stream.models.multistage.stages import (
    Function,
    Functions,
    Stages,
    linked,
    require_no_jumps,
    trace_stages,
)
from mlmc_stream.models.multistage.trees import Trees
from mlmc_stream.models.sde.settings import read_choice

MAX_STEPS, MAX_NOISE, MAX_NORMALS = 1000, 1000, 50_000
_LEAST_LEAVES, _BATCH_LEAVES, _BATCH_TREES = 2**17, 2**21, 2**13

Tracer = Callable[[int], tuple[Stages, Floats]]
# Each solve traces afresh, so that an edit is never missed, but only once: it takes milliseconds.
_tracers: WeakKeyDictionary[Model, tuple[Data, Tracer]] = WeakKeyDictionary()


class Multistage(Model):
    """s = initial(x), then s = step(t, s, z, x) for t = 0 to stages − 1, scored by loss(s, x).

    The functions are scalar Python, which is traced and compiled with its exact gradient. Each
    also gets, as keywords, the data that it names. t is a Python int, z holds `noise` independent
    standard normals, the state s is a number or a tuple, and `loss` may return a tuple of outputs.

    One risk measure applies to the final loss. In a list, measure t is over the noise of stage t,
    given all before it. Further outputs are then replaced by their means, given the first stage.
    `periods` gives every stage, or each, that many steps, and t then counts the steps.
    """

    bias_rate = 1.0
    edition = 1

    def __init__(
        self,
        initial: Function,
        step: Function,
        loss: Function,
        stages: int = 2,
        noise: int = 1,
        sampling: str = "auto",
        periods: int | Sequence[int] = 1,
    ) -> None:
        self._functions = Functions(initial, step, loss)
        for name, function in self._functions._asdict().items():
            if not callable(function):
                raise InputError(f"{name} must be a function, not {function!r}.")
        self.stages = whole_number("stages", stages, least=1, most=MAX_STEPS) or 2
        self.noise = whole_number("noise", noise, least=1, most=MAX_NOISE) or 1
        self.sampling = read_choice("sampling", sampling, ("auto", "random", "sobol"))
        self.periods = _read_periods(periods, self.stages)
        if (normals := self.noise * sum(self.periods)) > MAX_NORMALS:
            raise InputError(
                f"A path takes {normals:,} normals, over the limit of {MAX_NORMALS:,}."
            )
        self.max_level = 0
        self._layers = layers_of([Mean()], self.periods)
        self._dimensions: set[int] = set()

    def nested(self, risks: tuple[Risk, ...]) -> "Multistage":
        if len(risks) != self.stages:
            raise InputError(
                f"risk must list one measure for each of the {self.stages} stages, "
                f"not {len(risks)}."
            )
        model = copy.copy(self)
        model._layers, model._dimensions = layers_of(risks, self.periods), set()
        model.has_trees = len(model._layers) > 1
        model.max_level = None if model.has_trees else 0
        model.least_batch = max(1, int(_LEAST_LEAVES / max(model.cost(0), 16)))
        return model

    def check(self, x0: Floats, data: Data, risks: Sequence[Risk]) -> None:
        stages, _ = self._trace(x0.size, data)
        if stages != self._trace(x0.size, data)[0]:
            raise InputError(
                "The model's functions give another result each time they run: "
                "randomness must come from z, not from np.random."
            )
        require_no_jumps(stages, every_output=len(risks) > 1)
        self._dimensions.add(x0.size)

    def compile(self, data: Data) -> None:
        _tracers[self] = data, cache(partial(copy.copy(self)._trace, data=data))
        for dimension in sorted(self._dimensions):
            try:
                sampler = self.bind(data, {"pilot": np.zeros(2)})
                sampler(np.zeros(dimension), 0, 1, Stream(0, sobol=self.sampling != "random"), 0)
            except InputError:
                # These data may belong to a problem with another number of variables.
                if len(self._dimensions) == 1:
                    raise

    def cost(self, level: int) -> float:
        return nominal_cost(self._layers, level)

    def batch_size(self, level: int) -> int | None:
        if not self.has_trees:
            return None
        return max(1, min(int(_BATCH_LEAVES / self.cost(level)), _BATCH_TREES))

    def freeze(self, x: Floats, data: Data, previous: Frozen) -> Frozen:
        if not self.has_trees:
            return previous
        return tuned(self.trees(x.size, data), np.array(x, dtype=float), previous)

    def freeze_as(self, edition: int, x: Floats, data: Data) -> Frozen:
        if not self.has_trees:
            return {}
        return untilted(self.trees(x.size, data), np.array(x, dtype=float))

    def bind(self, data: Data, frozen: Frozen) -> Sampler:
        traced = self._tracer(data)

        @cache
        def trees(dimension: int) -> Trees:
            return self.trees(dimension, data).tilted(frozen.get("directions"))

        def sampler(
            x: Floats,
            level: int,
            n: int,
            stream: Stream,
            gradients: int,
            floor: float | None = None,
        ) -> Pair:
            x = np.array(x, dtype=float)
            if not self.has_trees:
                return sample_paths(*traced(x.size), x, n, stream, gradients)
            if not frozen:
                tuned_sampler: Any = self.bind(data, self.freeze(x, data, {}))
                return cast(Pair, tuned_sampler(x, level, n, stream, gradients, floor))
            pilot = Pilot(*frozen["pilot"])
            return sample_nested(trees(x.size), pilot, x, level, n, stream, gradients, floor)

        return sampler

    def focused(self, sampler: Any, floor: float) -> Sampler:
        return partial(sampler, floor=floor)

    def focused_share(self, frozen: Frozen) -> float | None:
        if not frozen or not frozen["directions"][: self._layers[1].period * self.noise].any():
            return None
        return tilted_share(1 - self._layers[0].level, self._layers[0].tilt)

    def trees(self, dimension: int, data: Data) -> Trees:
        stages, shared = self._tracer(data)(dimension)
        return Trees(stages, self._layers, shared, is_sobol=self.sampling != "random")

    def _tracer(self, data: Data) -> Tracer:
        compiled_for, tracer = _tracers.get(self, (None, None))
        return tracer if tracer and compiled_for is data else cache(partial(self._trace, data=data))

    def _trace(self, dimension: int, data: Data) -> tuple[Stages, Floats]:
        keywords, inputs = trace_data(data)
        stages = trace_stages(self._functions, sum(self.periods), self.noise, dimension, keywords)
        return stages, linked(stages).shared(inputs)


def _read_periods(periods: Any, stages: int) -> tuple[int, ...]:
    given = [periods] * stages if np.ndim(periods) == 0 else periods
    counts = tuple(whole_number("periods", count, least=1) or 1 for count in given)
    if len(counts) != stages:
        raise InputError(f"periods must be one number, or one for each of the {stages} stages.")
    if sum(counts) > MAX_STEPS:
        raise InputError(f"There can be at most {MAX_STEPS:,} steps in all, not {sum(counts):,}.")
    return counts
