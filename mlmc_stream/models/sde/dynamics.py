"""Trace the functions of an SDE into graphs, and check that they fit together."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from mlmc_stream.core.errors import InputError, unknown_name
from mlmc_stream.kernels.compiler.arrays import stored
from mlmc_stream.kernels.compiler.graph import ZERO, Node, Shape, load
from mlmc_stream.kernels.compiler.program import TIME, Routine, state, variables
from mlmc_stream.kernels.compiler.traced import traced
from mlmc_stream.kernels.compiler.tracing import Result, trace, trace_value
from mlmc_stream.models.sde.tracks import Survival, Track

Function = Callable[..., Any]
MAX_COMPONENTS = 128


class Functions(NamedTuple):
    initial: Function
    drift: Function
    diffusion: Function
    loss: Function
    running: Function | None
    at_date: Function | None


class Tracked(NamedTuple):
    """`op` is "minimum", "maximum" or "survival"."""

    op: str
    component: int
    barrier: Node = ZERO


class Dynamics(NamedTuple):
    """An SDE as graphs. The full state is the user's, the tracks, and then any running cost."""

    initial: Routine
    drift: Routine
    diffusion: Routine
    loss: Routine
    running: Routine
    at_date: Routine
    tracks: tuple[Tracked, ...]
    is_matrix: bool
    """Whether `diffusion` holds a row for each component, rather than one coefficient."""
    dimension: int

    def coefficients(self) -> list[Routine]:
        """The diffusion as a matrix of components by drivers."""
        size = len(self.initial)
        if self.is_matrix:
            drivers = len(self.diffusion) // size
            return [self.diffusion[i * drivers : (i + 1) * drivers] for i in range(size)]
        return [
            tuple(entry if j == i else ZERO for j in range(size))
            for i, entry in enumerate(self.diffusion)
        ]


def components(count: int) -> Routine:
    """The state before a routine."""
    return tuple(load(state(i)) for i in range(count))


def trace_dynamics(
    functions: Functions, track: Mapping[str, Track], dimension: int, data: Mapping[str, Any]
) -> Dynamics:
    """`data` holds traced values."""
    x = traced(stored(variables(dimension), (dimension,)))
    shape, initial = trace("initial", functions.initial, [x], data)
    if len(shape) > 1 or len(initial) > MAX_COMPONENTS:
        raise InputError(
            f"initial must return a number or a tuple of up to {MAX_COMPONENTS} numbers, "
            f"not {_words(shape)}."
        )
    size = len(initial)
    full = components(size + len(track))
    arguments = [trace_value([load(TIME)]), trace_value(full[:size], shape), x]

    def traced_as(name: str, function: Function | None, like: Shape) -> Routine:
        return _fitting(name, trace(name, function, arguments, data), like) if function else ()

    drift = traced_as("drift", functions.drift, shape)
    diffusion = trace("diffusion", functions.diffusion, arguments, data)
    rows = diffusion.shape[:-1]
    is_matrix = bool(diffusion.shape) and (rows == (size,) or rows == shape == ())
    if not is_matrix:
        _fitting("diffusion", diffusion, shape, ", or a matrix with a row for each component")
    if clash := track.keys() & data.keys():
        raise InputError(f"{min(clash)!r} names both a track and an item of data: rename one.")
    statistics = {name: trace_value([node]) for name, node in zip(track, full[size:], strict=True)}
    loss = trace("loss", functions.loss, arguments[1:], {**data, **statistics})
    if len(loss.shape) > 1:
        raise InputError(f"loss must return a number or a tuple, not {_words(loss.shape)}.")
    return Dynamics(
        initial,
        drift,
        diffusion.nodes,
        loss.nodes,
        traced_as("running", functions.running, ()),
        traced_as("at_date", functions.at_date, shape),
        tuple(_tracked(name, item, size, [x], data) for name, item in track.items()),
        is_matrix,
        dimension,
    )


def _tracked(
    name: str, track: Any, size: int, arguments: Sequence[Any], data: Mapping[str, Any]
) -> Tracked:
    if track.component >= size:
        raise InputError(
            f"The track {name!r} follows component {track.component}, but the state has only "
            f"{size}, counted from 0."
        )
    if not isinstance(track, Survival):
        return Tracked(track.op, track.component)
    barrier: Any = track.barrier
    if isinstance(barrier, str):
        if barrier not in data:
            raise unknown_name("data key", barrier, data)
        barrier = data[barrier]
    label, function = (
        f"the barrier of {name!r}",
        barrier if callable(barrier) else lambda x: barrier,
    )
    (level,) = _fitting(label, trace(label, function, arguments, data), ())
    return Tracked("survival", track.component, level)


def _fitting(name: str, result: Result, shape: Shape, alternative: str = "") -> Routine:
    if result.shape != shape and {result.shape, shape} != {(), (1,)}:
        raise InputError(
            f"{name} must return {_words(shape)}{alternative}, not {_words(result.shape)}."
        )
    return result.nodes


def _words(shape: Shape) -> str:
    if len(shape) > 1:
        return f"an array of shape {shape}"
    return f"{shape[0]} numbers" if shape else "one number"
