"""Expressions as graphs. Equal expressions are the same object, so shared work is done once.

A node is a number, except for two kinds that `load` reads from: a buffer, which is an input, and a
table, which adds up terms. A term is a loop that adds a value at a position, so sums, matrix
products and their adjoints are all tables, and stay loops however long they are.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from mlmc_stream.kernels.compiler.operations import OPERATIONS

Shape = tuple[int, ...]


class Buffer(NamedTuple):
    """An input of `size` numbers. One that is `varying` differs from sample to sample."""

    kind: str
    item: int | str | bytes = 0
    size: int = 1
    varying: bool = False


@dataclass(eq=False, repr=False)
class Node:
    """`leaves` are the buffers that it reads. It is open if it needs the index of a loop."""

    op: str
    args: tuple["Node", ...]
    value: Any
    leaves: frozenset[Buffer]
    is_open: bool
    varying: bool

    def __add__(self, other: "Operand") -> "Node":
        return apply("add", self, other)

    def __sub__(self, other: "Operand") -> "Node":
        return apply("subtract", self, other)

    def __rsub__(self, other: float) -> "Node":
        return apply("subtract", other, self)

    def __mul__(self, other: "Operand") -> "Node":
        return apply("multiply", self, other)

    def __truediv__(self, other: "Operand") -> "Node":
        return apply("divide", self, other)

    def __rtruediv__(self, other: float) -> "Node":
        return apply("divide", other, self)

    def __neg__(self) -> "Node":
        return apply("negative", self)

    __radd__ = __add__
    __rmul__ = __mul__


Operand = Node | float
_nodes: WeakValueDictionary[object, Node] = WeakValueDictionary()


def _node(op: str, args: tuple[Node, ...] = (), value: Any = None) -> Node:
    key = op, args, value.hex() if op == "constant" else value
    if (node := _nodes.get(key)) is not None:
        return node
    leaves = frozenset([value] if op == "buffer" else []).union(*(arg.leaves for arg in args))
    is_open = op == "index" or (op != "term" and any(arg.is_open for arg in args))
    varying = value.varying if op == "buffer" else any(arg.varying for arg in args)
    return _nodes.setdefault(key, Node(op, args, value, leaves, is_open, varying))


def constant(value: Operand) -> Node:
    return value if isinstance(value, Node) else _number(float(value) + 0.0)


@lru_cache(maxsize=4096)
def _number(value: float) -> Node:
    return _node("constant", value=value)


ZERO, ONE = constant(0), constant(1)


def indices(shape: Shape) -> tuple[Node, ...]:
    """The loop indices of a term of this shape."""
    return tuple(_node("index", value=axis) for axis in enumerate(shape))


def term(shape: Shape, position: Operand, value: Node) -> Node:
    """Add `value` at `position`, for every combination of `indices(shape)`."""
    return _node("term", (constant(position), value), shape)


def table(size: int, terms: Iterable[Node]) -> Node:
    return _node("table", tuple(part for part in terms if part.args[1] is not ZERO), size)


def load(source: Node | Buffer, position: Operand = 0) -> Node:
    """The entry at a position, which must be a whole number within the source's size."""
    position = constant(position)
    if isinstance(source, Buffer):
        source = _node("buffer", value=source)
    if source.op == "table" and not source.args:
        return ZERO
    if source.op == "table" and position.op == "constant":
        terms = source.args
        if all(not part.value and part.args[0].op == "constant" for part in terms):
            return total(part.args[1] for part in terms if part.args[0] is position)
    return _node("load", (source, position))


def total(parts: Iterable[Node]) -> Node:
    return sum(parts, ZERO)


def apply(op: str, *operands: Operand) -> Node:
    """One of `OPERATIONS`, or something simpler that equals it."""
    args = tuple(map(constant, operands))
    # Every solve traces its model again, so most nodes are there already.
    if (known := _nodes.get((op, args, None))) is not None:
        return known
    if all(arg.op == "constant" for arg in args):
        with np.errstate(all="ignore"):
            return constant(float(OPERATIONS[op].evaluate(*(np.float64(a.value) for a in args))))
    return _simplified(op, args) or _node(op, args)


def _simplified(op: str, args: tuple[Node, ...]) -> Node | None:
    first, last = args[0], args[-1]
    match op:
        case "add" if ZERO in args:
            return last if first is ZERO else first
        case "subtract" if ZERO in args:
            return first if last is ZERO else -last
        case "multiply" | "gate" if ZERO in args:
            return ZERO
        case "multiply" | "gate" if ONE in args:
            return last if first is ONE else first
        case "gate" if any(arg.op == "constant" and math.isfinite(arg.value) for arg in args):
            return first * last
        case "divide" if last is ONE or first is ZERO:
            return first
        case "negative" if first.op == "negative":
            return first.args[0]
        case "where" if first.op == "constant" or args[1] is last:
            return last if first is ZERO else args[1]
    return None


def where(condition: Node, chosen: Operand, otherwise: Operand) -> Node:
    return apply("where", condition, chosen, otherwise)


def clip(value: Node, low: Operand, high: Operand) -> Node:
    return apply("minimum", apply("maximum", value, low), high)


def walk(roots: Iterable[Node], enter: Callable[[Node], object] = bool) -> list[Node]:
    """The nodes under the roots, each after its arguments. Leaves out those it may not enter."""
    order: dict[Node, None] = {}
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, is_ready = stack.pop()
        if is_ready:
            order[node] = None
        elif node not in order and enter(node):
            stack.append((node, True))
            stack.extend((arg, False) for arg in reversed(node.args))
    return list(order)


def rebuilt(node: Node, args: Sequence[Node]) -> Node:
    """The same operation on other arguments."""
    if tuple(args) == node.args:
        return node
    if node.op == "load":
        return load(*args)
    if node.op == "table":
        return table(node.value, args)
    return term(node.value, *args) if node.op == "term" else apply(node.op, *args)


def rewrite(
    roots: Sequence[Node], rule: Callable[[Node, list[Node]], Node | None]
) -> tuple[Node, ...]:
    """Rebuild from the leaves up. `rule(node, new arguments)` may give a node's replacement."""
    new: dict[Node, Node] = {}
    for node in walk(roots):
        args = [new[arg] for arg in node.args]
        new[node] = rule(node, args) or rebuilt(node, args)
    return tuple(new[root] for root in roots)


def substitute(roots: Sequence[Node], replacements: Mapping[Node, Node]) -> tuple[Node, ...]:
    return rewrite(roots, lambda node, _: replacements.get(node))
