"""What generated code may name, and how a hand-written kernel calls a generated routine."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types

from mlmc_stream.kernels import elementary, normal
from mlmc_stream.kernels.elementary import as_intrinsic

WIDTH = 256
"""The most samples in a block, and the distance between rows of noise."""
STRIDE = WIDTH + 8
"""The distance between other rows. A power of two would map them all to a few cache sets."""
LANE_MULTIPLE = 16

POINTERS = ("shared", "before", "after", "noise", "seeds", "gradient", "spills", "tables")
_FLOAT = types.float64


def argument_types() -> tuple[Any, ...]:
    """A routine takes the pointers, and then the number of samples."""
    return (*[types.CPointer(_FLOAT)] * len(POINTERS), types.int64)


def _holds(builder: Any, a: Any, b: Any, symbol: str) -> Any:
    return builder.fcmp_ordered(symbol, a, b)


def _binary(emit: Callable[[Any, Any, Any], Any]) -> Any:
    return _FLOAT(_FLOAT, _FLOAT), lambda context, builder, signature, args: emit(builder, *args)


def _extreme(symbol: str) -> Any:
    def emit(builder: Any, a: Any, b: Any) -> Any:
        keeps = builder.or_(_holds(builder, a, b, symbol), builder.fcmp_unordered("uno", a, a))
        return builder.select(keeps, a, b)

    return _binary(emit)


def _comparison(symbol: str) -> Any:
    return _binary(
        lambda builder, a, b: builder.select(_holds(builder, b, a, symbol), a.type(1), a.type(0))
    )


# As intrinsics these add no branches, which are what numba is slowest to compile.
@as_intrinsic
def maximum(typing_context: Any, a: Any, b: Any) -> Any:
    return _extreme(">")


@as_intrinsic
def minimum(typing_context: Any, a: Any, b: Any) -> Any:
    return _extreme("<")


@as_intrinsic
def greater(typing_context: Any, a: Any, b: Any) -> Any:
    return _comparison("<")


@as_intrinsic
def greater_equal(typing_context: Any, a: Any, b: Any) -> Any:
    return _comparison("<=")


@as_intrinsic
def where(typing_context: Any, test: Any, chosen: Any, otherwise: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_unordered("!=", args[0], args[0].type(0)), *args[1:])

    return _FLOAT(_FLOAT, _FLOAT, _FLOAT), emit


@as_intrinsic
def assume_no_overlap(typing_context: Any) -> Any:
    """Promise that nothing written through one pointer argument is reached through another."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        for argument in context.call_conv.get_arguments(builder.function)[: len(POINTERS)]:
            argument.add_attribute("noalias")
        return context.get_dummy_value()

    return types.none(), emit


@as_intrinsic
def call_routine(typing_context: Any, address: Any, places: Any, lanes: Any) -> Any:
    """Run a routine on `lanes` samples. `places` is a tuple of the addresses of `POINTERS`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        arguments = argument_types()
        kind = context.call_conv.get_function_type(types.none, arguments)
        function = builder.inttoptr(args[0], kind.as_pointer())
        pointers = [
            builder.inttoptr(
                builder.extract_value(args[1], i), context.get_value_type(arguments[i])
            )
            for i in range(len(POINTERS))
        ]
        context.call_conv.call_function(
            builder, function, types.none, arguments, [*pointers, args[2]]
        )
        return context.get_dummy_value()

    return types.none(types.int64, types.UniTuple(types.int64, len(POINTERS)), types.int64), emit


def namespace() -> dict[str, Any]:
    """The globals of a generated routine."""
    functions = ("exp", "expm1", "log", "log1p", "tanh", "power", "sin_cos_of_turns")
    intrinsics = (maximum, minimum, greater, greater_equal, where, assume_no_overlap)
    return {
        "__name__": __name__,
        "math": math,
        "np": np,
        "TURNS": 0.5 / math.pi,
        "ndtr": normal.ndtr,
        **{name: getattr(elementary, name) for name in functions},
        **{intrinsic.__name__: intrinsic for intrinsic in intrinsics},
    }
