"""The functions of NumPy that a traced function may use, on arrays of nodes."""

import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from mlmc_stream.kernels.compiler import graph
from mlmc_stream.kernels.compiler.arrays import (
    Array,
    Index,
    Untraceable,
    elementwise,
    joined,
    lift,
    subscript,
    summed,
)
from mlmc_stream.kernels.compiler.graph import ZERO, Node, Shape, apply, constant
from mlmc_stream.kernels.compiler.ufuncs import ARITHMETIC, BITWISE, COMPARISONS, LOGIC, equal


def ufunc(name: str, *operands: Any) -> Array:
    if name == "matmul":
        return _matmul(*operands)
    if name in BITWISE and all(lift(operand).is_truth for operand in operands):
        name = BITWISE[name]
    if name in BITWISE:
        raise Untraceable("&, | and ~ combine comparisons, each in brackets: (a > b) & (c > d)")
    if name in LOGIC:
        return elementwise(LOGIC[name], *map(_truth, operands), is_truth=True)
    if name in COMPARISONS:
        return elementwise(COMPARISONS[name], *operands, is_truth=True)
    if name not in ARITHMETIC:
        raise unsupported(name)
    return elementwise(ARITHMETIC[name], *operands)


def unsupported(name: str) -> Untraceable:
    return Untraceable(
        f"{name} cannot be compiled: write it with arithmetic, NumPy's elementary functions, "
        "np.where or np.interp on a table of its values, or use ms.Simulator"
    )


def _truth(value: Any) -> Array:
    array = lift(value)
    return array if array.is_truth else elementwise(lambda a: 1 - equal(a, ZERO), array)


def _where(condition: Any, chosen: Any, otherwise: Any) -> Array:
    is_truth = lift(chosen).is_truth and lift(otherwise).is_truth
    return elementwise(graph.where, _truth(condition), chosen, otherwise, is_truth=is_truth)


def _select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Array:
    result = lift(default)
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        result = _where(condition, choice, result)
    return result


def _clip(a: Any, a_min: Any = None, a_max: Any = None, min: Any = None, max: Any = None) -> Array:
    for op, limit in (("maximum", a_min), ("maximum", min), ("minimum", a_max), ("minimum", max)):
        a = a if limit is None else ufunc(op, a, limit)
    return lift(a)


def _split(a: Any, axis: int | None) -> tuple[Shape, Shape, Callable[[Index, Index], Node]]:
    """The shapes that a reduction keeps and removes, and the element for an index of each."""
    array = lift(a)
    if axis is None:
        return (), array.shape, lambda _, inner: array.element(inner)
    at = normalize_axis_index(axis, array.ndim)
    kept = array.shape[:at] + array.shape[at + 1 :]
    return kept, (array.shape[at],), lambda i, inner: array.element(i[:at] + inner + i[at:])


def _sum(a: Any, axis: int | None = None) -> Array:
    return summed(*_split(a, axis))


def _mean(a: Any, axis: int | None = None) -> Array:
    sums = _sum(a, axis)
    return ufunc("divide", sums, lift(a).size / sums.size)


def _fold(name: str, a: Any, axis: int | None = None) -> Array:
    """A reduction other than a sum, written out."""
    kept, over, element = _split(_truth(a) if name in LOGIC else a, axis)
    combine = LOGIC.get(name) or ARITHMETIC[name]
    return Array(
        kept, lambda i: reduce(combine, Array(over, partial(element, i)).nodes()), name in LOGIC
    )


def _cumsum(a: Any) -> Array:
    flat = _reshape(a, -1)
    return summed(
        flat.shape,
        flat.shape,
        lambda i, j: graph.where(apply("exceeds", j[0], i[0]), 0, flat.element(j)),
    )


def _matmul(a: Any, b: Any) -> Array:
    left, right = lift(a), lift(b)
    if not (0 < left.ndim < 3 and 0 < right.ndim < 3 and left.shape[-1] == right.shape[0]):
        raise Untraceable(f"shapes {left.shape} and {right.shape} have no matrix product")
    rows = left.ndim - 1
    return summed(
        left.shape[:-1] + right.shape[1:],
        right.shape[:1],
        lambda i, inner: left.element(i[:rows] + inner) * right.element(inner + i[rows:]),
    )


def _dot(a: Any, b: Any) -> Array:
    return _matmul(a, b) if lift(a).ndim and lift(b).ndim else ufunc("multiply", a, b)


def _reshape(a: Any, shape: Any) -> Array:
    array = lift(a)
    new_shape = np.empty(array.shape, dtype=bool).reshape(shape).shape
    return array if new_shape == array.shape else joined([array], new_shape)


def _transpose(a: Any) -> Array:
    array = lift(a)
    return Array(array.shape[::-1], lambda index: array.element(index[::-1]), array.is_truth)


def _concatenate(arrays: Sequence[Any]) -> Array:
    pieces = [lift(piece) for piece in arrays]
    return joined(pieces, np.concatenate([np.empty(piece.shape, bool) for piece in pieces]).shape)


def _hstack(tup: Sequence[Any]) -> Array:
    pieces = [lift(piece) if lift(piece).ndim else _column(piece) for piece in tup]
    if any(piece.ndim > 2 for piece in pieces):
        raise unsupported("np.hstack of arrays with over two axes")
    return _transpose(_concatenate([_transpose(piece) for piece in pieces]))


def _round(a: Any, decimals: int = 0) -> Array:
    scale = 10.0 ** operator.index(decimals)
    return ufunc("divide", ufunc("rint", ufunc("multiply", a, scale)), scale)


def _diag(v: Any) -> Array:
    array = lift(v)
    if array.ndim == 2:
        return Array((min(array.shape),), lambda index: array.element(index * 2))
    identity = lift(np.eye(array.size))
    return elementwise(lambda is_diagonal, entry: graph.where(is_diagonal, entry, 0), identity, v)


def _searchsorted(a: Any, v: Any, side: str = "left") -> Array:
    if side not in ("left", "right"):
        raise Untraceable(f'side must be "left" or "right", not {side!r}')
    return _sum(ufunc("less" if side == "left" else "less_equal", a, _column(v)), axis=-1)


def _column(a: Any) -> Array:
    return subscript(lift(a), (..., None))


def _interp(x: Any, xp: Any, fp: Any) -> Array:
    knots, values = lift(xp), lift(fp)
    if knots.ndim != 1 or knots.shape != values.shape or not knots.size:
        raise Untraceable("np.interp needs xp and fp of one length")
    last = knots.size - 1
    known = np.array([k.value if k.op == "constant" else np.nan for k in knots.nodes()])
    if (np.diff(known) <= 0).any():
        raise Untraceable("the xp of np.interp must increase")
    first, spacing = float(known[0]), float(known[-1] - known[0]) / max(last, 1)
    is_even = np.allclose(np.diff(known), spacing, rtol=1e-12, atol=0)

    def segment(point: Node) -> Node:
        if is_even:
            return apply("position", (point - first) * (1 / spacing), last - 1)
        found = ZERO
        for bit in reversed(range((last - 1).bit_length())):
            trial = apply("minimum", found + 2**bit, last - 1)
            found = graph.where(apply("exceeds", knots.element((trial,)), point), found, trial)
        return found

    def element(point: Node) -> Node:
        point = graph.clip(point, knots.element((ZERO,)), knots.element((constant(last),)))
        low = segment(point)
        start, end = knots.element((low,)), knots.element((low + 1,))
        if is_even:
            share = (point - first) * (1 / spacing) - low
        else:
            share = (point - start) / (end - start)
            if np.isnan(known).any():
                # Knots that are data may repeat. Only the last segment is then found empty.
                share = graph.where(end - start, share, 1)
        return values.element((low,)) + share * (
            values.element((low + 1,)) - values.element((low,))
        )

    return elementwise(element if last else lambda _: values.element((ZERO,)), x)


def _polyval(p: Any, x: Any) -> Array:
    if lift(p).ndim != 1:
        raise Untraceable("np.polyval needs one vector of coefficients")
    coefficients = lift(p).nodes()
    return elementwise(lambda point: reduce(lambda y, c: y * point + c, coefficients), x)


def _filled(value: float, a: Any) -> Array:
    return Array(lift(a).shape, lambda _: constant(value))


FUNCTIONS: dict[str, Callable[..., Array]] = {
    "where": _where,
    "select": _select,
    "clip": _clip,
    "sum": _sum,
    "mean": _mean,
    "cumsum": _cumsum,
    "prod": partial(_fold, "multiply"),
    "max": partial(_fold, "maximum"),
    "amax": partial(_fold, "maximum"),
    "min": partial(_fold, "minimum"),
    "amin": partial(_fold, "minimum"),
    "all": partial(_fold, "logical_and"),
    "any": partial(_fold, "logical_or"),
    "dot": _dot,
    "inner": lambda a, b: _dot(a, _transpose(b)),
    "outer": lambda a, b: ufunc("multiply", _column(_reshape(a, -1)), _reshape(b, -1)),
    "norm": lambda x: ufunc("sqrt", _sum(ufunc("square", x))),
    "diff": lambda a: ufunc("subtract", *(subscript(a, np.s_[..., s]) for s in np.s_[1:, :-1])),
    "reshape": _reshape,
    "ravel": lambda a: _reshape(a, -1),
    "transpose": _transpose,
    "copy": lift,
    "stack": lift,
    "concatenate": _concatenate,
    "hstack": _hstack,
    "append": lambda arr, values: _concatenate([_reshape(arr, -1), _reshape(values, -1)]),
    "diag": _diag,
    "take": lambda a, indices: subscript(_reshape(a, -1), indices),
    "searchsorted": _searchsorted,
    "interp": _interp,
    "polyval": _polyval,
    "round": _round,
    "zeros_like": partial(_filled, 0.0),
    "ones_like": partial(_filled, 1.0),
}
