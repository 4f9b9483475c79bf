"""Call a user's function on traced values, and explain whatever goes wrong."""

import inspect
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.errors import InputError
from mlmc_stream.core.protocols import Data
from mlmc_stream.kernels.compiler.arrays import Untraceable, lift, scalar, stored
from mlmc_stream.kernels.compiler.graph import Buffer, Node, Shape, walk
from mlmc_stream.kernels.compiler.traced import Traced, TracedTuple, traced, users_line

MAX_RESULTS = 4096
MAX_NODES = 5000
KEEP_LOOPS = "write Python loops as operations on whole arrays, such as np.sum and @"


class Result(NamedTuple):
    """What a function returned: its shape, and its numbers row by row."""

    shape: Shape
    nodes: tuple[Node, ...]


def trace_data(data: Data) -> tuple[dict[str, Any], dict[Buffer, Floats]]:
    """The keywords for a function, and the numbers behind them. Other data pass as they are."""
    keywords, inputs = dict(data), {}
    for name, value in data.items():
        with suppress(ValueError):
            numbers = np.asarray(value)
            if numbers.dtype.kind in "biuf":
                buffer = Buffer("data", name, numbers.size)
                keywords[name] = traced(stored(buffer, numbers.shape))
                keywords[name].is_truth = numbers.dtype == bool
                inputs[buffer] = numbers.astype(float)
    return keywords, inputs


def trace_value(nodes: Sequence[Node], shape: Shape = ()) -> Traced:
    """One node as a number, or several as the tuple that a state is."""
    return traced(list(map(scalar, nodes)), TracedTuple) if shape else traced(scalar(nodes[0]))


def trace(
    name: str, function: Callable[..., Any], arguments: Sequence[Any], keywords: Mapping[str, Any]
) -> Result:
    """Call `function` with the arguments, and with those of the keywords that it takes."""
    try:
        answer = function(*arguments, **_accepted(function, len(arguments), keywords))
        if answer is None:
            raise Untraceable("it must return a value, not None")
        array = lift(list(answer) if inspect.isgenerator(answer) else answer)
        if not 0 < array.size <= MAX_RESULTS:
            raise Untraceable(f"it must return 1 to {MAX_RESULTS:,} numbers, not {array.size:,}")
        if len(walk(nodes := array.nodes())) > MAX_NODES:
            raise Untraceable(f"it comes to over {MAX_NODES:,} operations: {KEEP_LOOPS}")
        return Result(array.shape, nodes)
    except Exception as error:
        raise _explained(name, error) from error


def _accepted(
    function: Callable[..., Any], positional: int, keywords: Mapping[str, Any]
) -> Mapping[str, Any]:
    if not keywords:
        return keywords
    parameters = list(inspect.signature(function).parameters.values())
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        return keywords
    names = {
        p.name for i, p in enumerate(parameters) if i >= positional or p.kind is p.KEYWORD_ONLY
    }
    return {name: value for name, value in keywords.items() if name in names}


def _explained(name: str, error: Exception) -> InputError:
    frames = list(traceback.walk_tb(error.__traceback__))[::-1]
    # NumPy reports a failed conversion as an error of its own.
    cause = error.__cause__ if isinstance(error.__cause__, Untraceable) else error
    reason = " ".join(str(cause).split()).rstrip(".")
    if not isinstance(cause, Untraceable):
        reason = f"{type(error).__name__}: {reason}"
        if str(frames[0][0].f_globals.get("__name__")).startswith("scipy."):
            reason += " (of SciPy only scipy.special.ndtr, erf, erfc, expit and logit compile)"
        elif isinstance(error, IndexError) and "integer" in reason:
            reason += " (to index an array by time, put the array in data)"
        elif isinstance(error, TypeError) and "ufunc" in reason:
            reason += " (make an array of traced values with np.stack)"
    return InputError(f"In {name}{users_line(frames)}: {reason}.")
