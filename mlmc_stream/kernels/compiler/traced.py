"""The values that a user's function sees while it is traced. They behave like NumPy arrays."""

import inspect
import linecache
import traceback
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from types import FrameType
from typing import Any, NoReturn
from weakref import WeakKeyDictionary

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from mlmc_stream.kernels.compiler.arrays import Array, Index, Untraceable, lift, subscript
from mlmc_stream.kernels.compiler.functions import FUNCTIONS, ufunc, unsupported
from mlmc_stream.kernels.compiler.graph import Node, walk
from mlmc_stream.kernels.compiler.ufuncs import ARITHMETIC, COMPARISONS

JUMPS = ("greater", "greater_equal", "floor", "rint")
origins: WeakKeyDictionary[Node, str] = WeakKeyDictionary()
"""Where the user wrote each jump."""

_NOT_THE_USERS = (__package__ or "", "mlmc_stream.models", "numpy", "scipy", "numba", "functools")
_MAY_JUMP = {*COMPARISONS, "sign", "heaviside", "floor", "ceil", "trunc", "rint", "round"}
_MAY_JUMP |= {"floor_divide", "remainder", "searchsorted", "take"}
_signature = cache(inspect.signature)


def users_line(frames: Iterable[tuple[FrameType, int]]) -> str:
    """The first of the frames that is not a library's, as words to follow a function's name."""
    for frame, number in frames:
        module = f"{frame.f_globals.get('__name__')}."
        if not module.startswith(tuple(f"{name}." for name in _NOT_THE_USERS)):
            file = frame.f_code.co_filename
            text = linecache.getline(file, number, frame.f_globals).strip()
            return f" at {file}, line {number}" + (f" (`{text}`)" if text else "")
    return ""


def _result(name: str, array: Array) -> "Traced":
    if name not in _MAY_JUMP:
        return Traced(array.shape, array.element, array.is_truth)
    line = users_line(traceback.walk_stack(inspect.currentframe()))

    def element(index: Index) -> Node:
        node = array.element(index)
        for inner in walk([node], lambda inner: inner not in origins):
            if inner.op in JUMPS:
                origins[inner] = line
        return node

    return Traced(array.shape, element, array.is_truth)


def _call(name: str, *args: Any, **options: Any) -> Any:
    if name in ("shape", "ndim", "size"):
        return getattr(np, name)(np.broadcast_to(0, args[0].shape), *args[1:], **options)
    if name not in FUNCTIONS:
        raise unsupported(f"np.{name}")
    try:
        _signature(FUNCTIONS[name]).bind(*args, **options)
    except TypeError:
        raise unsupported(f"np.{name} with these arguments") from None
    return _result(name, FUNCTIONS[name](*args, **options))


def _apply(name: str, *operands: Any) -> "Traced":
    return _result(name, ufunc(name, *operands))


class Traced(Array, NDArrayOperatorsMixin):
    """A number or an array whose value is known only when the compiled model runs."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        # `a += b` arrives with out=(a,), and only has to return the new a.
        if any(not isinstance(out, Traced) for out in options.pop("out", ())):
            raise Untraceable("a NumPy array cannot be changed in place: write a = a + b")
        if method != "__call__" or options:
            raise unsupported(f"{ufunc.__name__}.{method} with these arguments")
        return _apply(ufunc.__name__, *operands)

    def __array_function__(self, function: Any, _: Any, args: Any, options: Any) -> Any:
        return _call(function.__name__, *args, **options)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        if dtype is not None and np.dtype(dtype).kind != "O":
            raise Untraceable("traced values cannot fill a NumPy array: use np.stack([a, b])")
        elements = np.empty(self.shape, dtype=object)
        for index in np.ndindex(self.shape):
            elements[index] = self[index]
        return elements

    def __getattr__(self, name: str) -> Callable[..., Any]:
        # On an array of objects, np.exp calls the method `exp` of each.
        if name in FUNCTIONS or name in ARITHMETIC:
            return partial(_call if name in FUNCTIONS else _apply, name, self)
        raise AttributeError(f"a traced value has no attribute {name!r}")

    @property
    def T(self) -> Any:
        return _call("transpose", self)

    def reshape(self, *shape: Any) -> Any:
        return _call("reshape", self, shape[0] if len(shape) == 1 else shape)

    def astype(self, kind: Any) -> "Traced":
        if np.dtype(kind).kind == "b":
            return _apply("not_equal", self, 0)
        return _apply("positive" if self.is_truth or np.dtype(kind).kind == "f" else "trunc", self)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a number has no length and cannot be unpacked")
        return self.shape[0]

    def __iter__(self) -> Iterator["Traced"]:
        return iter([self[i] for i in range(len(self))])

    def __getitem__(self, key: Any) -> "Traced":
        array = subscript(self, key)
        if any(isinstance(part, Traced) for part in (key if isinstance(key, tuple) else [key])):
            return _result("take", array)
        return (type(self) if array.shape else Traced)(array.shape, array.element, array.is_truth)

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise Untraceable("a traced array cannot be changed: build a new one, as a tuple")

    def __floor__(self) -> "Traced":
        return _apply("floor", self)

    def __ceil__(self) -> "Traced":
        return _apply("ceil", self)

    def __round__(self, digits: int = 0) -> Any:
        return _call("round", self, digits)

    def __bool__(self) -> NoReturn:
        raise Untraceable(
            "Python cannot branch on a value that changes while the model runs: write "
            "np.where(test, a, b) for `if`, np.maximum and np.minimum for max and min, "
            "& and | for `and` and `or`, and np.stack for np.array"
        )

    def __float__(self) -> NoReturn:
        raise Untraceable(
            "a traced value cannot become a Python float: write np.exp for math.exp and the like, "
            "scipy.special.ndtr for the normal CDF, and np.stack([a, b]) to make an array"
        )

    def __index__(self) -> NoReturn:
        raise Untraceable(
            "a traced value cannot become a Python int: to index by time write "
            "x[np.floor(12 * t)], on x or an array in data, and keep sizes out of data"
        )

    def __repr__(self) -> str:
        return f"<traced value of shape {self.shape}>"


class TracedTuple(Traced):
    """A state of several numbers. It is a vector, except that adding a tuple appends it."""

    def __add__(self, other: Any) -> Any:
        return (*self, *other) if isinstance(other, tuple) else super().__add__(other)

    def __radd__(self, other: Any) -> Any:
        return (*other, *self) if isinstance(other, tuple) else super().__radd__(other)

    __iadd__ = __add__


def traced(value: Any, kind: type[Traced] = Traced) -> Traced:
    array = lift(value)
    return kind(array.shape, array.element, array.is_truth)
