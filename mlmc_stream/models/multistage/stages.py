"""Trace the functions of a multistage model, and link them into a program."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from mlmc_stream.core.arrays import Ints
from mlmc_stream.core.errors import InputError
from mlmc_stream.kernels.compiler.arrays import stored
from mlmc_stream.kernels.compiler.graph import load
from mlmc_stream.kernels.compiler.jumps import find_jumps
from mlmc_stream.kernels.compiler.program import (
    Program,
    Routine,
    influenced,
    noise,
    state,
    variables,
)
from mlmc_stream.kernels.compiler.traced import Traced, traced
from mlmc_stream.kernels.compiler.tracing import Result, trace, trace_value

Function = Callable[..., Any]
MAX_COMPONENTS = 256


class Functions(NamedTuple):
    initial: Function
    step: Function
    loss: Function


class Stages(NamedTuple):
    """The routines are `initial`, a step for each period, and `loss`."""

    routines: tuple[Routine, ...]
    noise: int
    dimension: int

    @property
    def outputs(self) -> int:
        return len(self.routines[-1])

    def wanted(self, gradients: int) -> int:
        """How many outputs get a gradient when that many are asked for."""
        return min(int(gradients), self.outputs) if self.dimension else 0


def trace_stages(
    functions: Functions, periods: int, normals: int, dimension: int, data: Mapping[str, Any]
) -> Stages:
    """`data` holds traced values."""
    x = traced(stored(variables(dimension), (dimension,)))
    z = trace_value([load(noise(row)) for row in range(normals)], (normals,))
    results = [_flat("initial", trace("initial", functions.initial, [x], data))]
    for t in range(periods):
        name = f"step (t={t})"
        arguments = [t, _as_state(results[-1]), z, x]
        results.append(_flat(name, trace(name, functions.step, arguments, data)))
    results.append(_flat("loss", trace("loss", functions.loss, [_as_state(results[-1]), x], data)))
    return Stages(tuple(result.nodes for result in results), normals, dimension)


def require_no_jumps(stages: Stages, every_output: bool) -> None:
    """The derivative along a path would miss a jump that moves with x."""
    *updates, loss = stages.routines
    active = influenced(variables(stages.dimension), updates)
    named = {"step": dict.fromkeys(updates[1:]), "loss": [loss if every_output else loss[:1]]}
    for name, routines in ({"initial": updates[:1]} | named).items():
        for routine in routines:
            for jump in find_jumps(name, routine, active):
                raise jump.refusal(
                    name,
                    "the result jumps at a place that moves with x, and the gradient would miss "
                    "that: write a ramp with np.clip or scipy.special.expit",
                )


# Equal graphs are the same objects, so an edit that changes the trace changes the key.
@lru_cache(maxsize=32)
def linked(stages: Stages) -> Program:
    """Steps that are equal are linked once."""
    first, *steps, last = stages.routines
    return Program([first, *dict.fromkeys(steps), last], variables(stages.dimension))


def addresses_of(stages: Stages) -> Ints:
    """For each routine, its machine code and that of its adjoint. The first use compiles."""
    steps = stages.routines[1:-1]
    numbers = {step: number for number, step in enumerate(dict.fromkeys(steps), 1)}
    order = [0, *map(numbers.__getitem__, steps), -1]
    return np.ascontiguousarray(linked(stages).addresses[order][:, [0, -1]])


def _as_state(result: Result) -> Traced:
    return trace_value([load(state(i)) for i in range(len(result.nodes))], result.shape)


def _flat(name: str, result: Result) -> Result:
    if len(result.shape) > 1 or len(result.nodes) > MAX_COMPONENTS:
        raise InputError(
            f"{name} must return a number or a tuple of up to {MAX_COMPONENTS} numbers, "
            f"not an array of shape {result.shape}."
        )
    return result
