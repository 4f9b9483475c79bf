"""Arrays of nodes. An array is a rule for its element at any indices, so it is never unrolled."""

import itertools
import math
from bisect import bisect_right
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mlmc_stream.kernels.compiler.graph import (
    ZERO,
    Buffer,
    Node,
    Shape,
    apply,
    constant,
    indices,
    load,
    table,
    term,
    total,
    where,
)

Index = tuple[Node, ...]
# A sum of up to this many numbers is written out, which spares it a trip through memory.
_SHORT_SUM = 8


class Untraceable(Exception):
    """The user's function did something that cannot be compiled. The text says what to write."""


class _Elements(dict[Index, Node]):
    """Remembers a rule's answers. `functools.cache` takes longer to set up than most rules run."""

    def __init__(self, rule: Callable[[Index], Node]) -> None:
        self._rule = rule

    def __missing__(self, index: Index) -> Node:
        return self.setdefault(index, self._rule(index))


class Array:
    """`element` maps a tuple of indices, which are nodes, to a node."""

    def __init__(self, shape: Shape, element: Callable[[Index], Node], is_truth: bool = False):
        self.shape = shape
        # A number is built now, so that a long chain of them needs no deep recursion later.
        elements: dict[Index, Node] = _Elements(element) if shape else {(): element(())}
        self.element = elements.__getitem__
        self.is_truth = is_truth

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def nodes(self) -> tuple[Node, ...]:
        """Every element, row by row."""
        return tuple(map(self.element, _all_indices(self.shape)))


def _all_indices(shape: Shape) -> list[Index]:
    return list(itertools.product(*([constant(i) for i in range(size)] for size in shape)))


def _flat(index: Index, shape: Shape) -> Node:
    if len(shape) == 1:
        return index[0]
    return total(entry * math.prod(shape[axis + 1 :]) for axis, entry in enumerate(index))


def scalar(node: Node) -> Array:
    return Array((), lambda _: node)


def stored(source: Buffer | Node, shape: Shape) -> Array:
    return Array(shape, lambda index: load(source, _flat(index, shape)))


def lift(value: Any) -> Array:
    """A number, an array, or nested sequences of them, as an array."""
    if isinstance(value, Array):
        return value
    if isinstance(value, float) or type(value) is int:
        return scalar(constant(value))
    if isinstance(value, np.ndarray) and value.dtype == object:
        return lift(value.tolist())
    if isinstance(value, tuple | list) and value:
        rows = [lift(row) for row in value]
        if any(row.shape != rows[0].shape for row in rows):
            raise Untraceable("the rows of an array must all have the same length")
        return joined(rows, (len(rows), *rows[0].shape))
    numbers = np.asarray(value)
    if numbers.dtype.kind not in "biuf":
        raise Untraceable(f"a number or an array is needed here, not {type(value).__name__}")
    return _known(numbers.astype(float), numbers.dtype == bool)


def _known(numbers: Any, is_truth: bool) -> Array:
    buffer, flat = Buffer("known", numbers.tobytes(), numbers.size), numbers.ravel()

    def element(index: Index) -> Node:
        position = _flat(index, numbers.shape)
        if position.op == "constant":
            return constant(flat[int(position.value)])
        return load(buffer, position)

    return Array(numbers.shape, element, is_truth)


def joined(pieces: Sequence[Array], shape: Shape) -> Array:
    """The elements of the pieces, one piece after another, in a new shape."""
    starts = [0, *itertools.accumulate(piece.size for piece in pieces)]
    is_truth = all(piece.is_truth for piece in pieces)
    if all(not piece.shape and piece.element(()).op == "constant" for piece in pieces):
        return _known(np.reshape([piece.element(()).value for piece in pieces], shape), is_truth)

    def element(index: Index) -> Node:
        position = _flat(index, shape)
        if position.op == "constant":
            number = bisect_right(starts, position.value) - 1
            piece, offset = pieces[number], int(position.value) - starts[number]
            within = np.unravel_index(offset, piece.shape) if piece.shape else ()
            return piece.element(tuple(constant(int(i)) for i in within))
        terms = []
        for piece, start in zip(pieces, starts, strict=False):
            loop = indices(piece.shape)
            terms.append(term(piece.shape, start + _flat(loop, piece.shape), piece.element(loop)))
        return load(table(starts[-1], terms), position)

    return Array(shape, element, is_truth)


def elementwise(function: Callable[..., Node], *operands: Any, is_truth: bool = False) -> Array:
    arrays = [lift(operand) for operand in operands]
    shapes = {array.shape for array in arrays}
    if shapes == {()}:
        return Array((), lambda index: function(*[a.element(index) for a in arrays]), is_truth)
    shape = shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*(a.shape for a in arrays))

    def spread(array: Array, index: Index) -> Node:
        own = zip(index[len(shape) - array.ndim :], array.shape, strict=True)
        return array.element(tuple(entry if size > 1 else ZERO for entry, size in own))

    return Array(shape, lambda index: function(*(spread(a, index) for a in arrays)), is_truth)


def summed(shape: Shape, over: Shape, element: Callable[[Index, Index], Node]) -> Array:
    """The array whose element at `index` is the sum of `element(index, inner)` over `inner`."""
    if math.prod(over) <= (_SHORT_SUM if math.prod(shape) <= _SHORT_SUM else 1):
        return Array(shape, lambda index: total(element(index, i) for i in _all_indices(over)))
    loop = indices(shape + over)
    outer, inner = loop[: len(shape)], loop[len(shape) :]
    part = term(shape + over, _flat(outer, shape), element(outer, inner))
    return stored(table(math.prod(shape), [part]), shape)


def subscript(array: Array, key: Any) -> Array:
    """array[key], for whole numbers, slices, None, `...` and arrays of positions."""
    if type(key) is int and array.shape and 0 <= key < array.shape[0]:
        place = constant(key)  # By far the commonest case.
        return Array(array.shape[1:], lambda index: array.element((place, *index)), array.is_truth)
    keys = list(key) if isinstance(key, tuple) else [key]
    missing = array.ndim - sum(part is not None and part is not ... for part in keys)
    if missing < 0:
        raise IndexError(f"too many indices for an array with {array.ndim} axes")
    gap = next((place for place, part in enumerate(keys) if part is ...), len(keys))
    keys[gap : gap + 1] = [slice(None)] * missing
    if sum(not isinstance(part, slice | None) and lift(part).ndim > 0 for part in keys) > 1:
        raise Untraceable("only one axis at a time can be indexed by an array")
    picked = [place for place, part in enumerate(keys) if not isinstance(part, slice | None)]
    vectors = [place for place in picked if lift(keys[place]).ndim]
    is_split = bool(vectors) and picked[-1] - picked[0] >= len(picked)
    if is_split and vectors[0] > picked.index(vectors[0]):
        raise Untraceable(
            "NumPy moves the axis of an index like a[0, :, list]: write a[0][:, list]"
        )
    axis = 0
    for part in keys:
        before = array.ndim
        array = _along(array, axis, part)
        axis += 1 + array.ndim - before - (part is None)
    return array


def _along(array: Array, axis: int, key: Any) -> Array:
    head, tail = array.shape[:axis], array.shape[axis:]
    if key is None:
        shape = (*head, 1, *tail)
        return Array(shape, lambda i: array.element(i[:axis] + i[axis + 1 :]), array.is_truth)
    size = tail[0]
    if isinstance(key, slice):
        chosen = range(size)[key]
        places = Array((len(chosen),), lambda i: chosen.start + chosen.step * i[0])
    elif isinstance(key, Array):
        if key.is_truth:
            raise Untraceable("a mask cannot pick elements: use np.where(mask, values, 0)")
        places = key
    else:
        places = lift(np.arange(size)[key])

    def element(index: Index) -> Node:
        place = places.element(index[axis : axis + places.ndim])
        is_inside = constant(1)
        if isinstance(key, Array):
            place = apply("floor", place)
            is_inside = apply("exceeds", size, place) * apply("exceeds", place, -size - 1)
            place = apply("position", place + size * apply("exceeds", 0, place), size - 1)
        value = array.element((*index[:axis], place, *index[axis + places.ndim :]))
        return where(is_inside, value, math.nan)

    return Array(head + places.shape + tail[1:], element, array.is_truth)
