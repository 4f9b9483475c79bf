"""Derivatives of a graph, as graphs."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence, Set

from mlmc_stream.kernels.compiler.graph import (
    ONE,
    ZERO,
    Buffer,
    Node,
    Operand,
    Shape,
    apply,
    constant,
    load,
    table,
    term,
    walk,
    where,
)


def _sign(a: Operand, b: Operand) -> Node:
    return apply("exceeds", a, b) - apply("exceeds", b, a)


def _shares(a: Node, b: Node) -> tuple[Node, Node]:
    """How much of a maximum each argument makes. They split a tie."""
    share = where(apply("exceeds", a, b), 1, where(apply("exceeds", b, a), 0, 0.5))
    return share, 1 - share


def _power_slopes(y: Node, base: Node, exponent: Node) -> tuple[Node, Node]:
    slope = exponent * apply("power", base, exponent - 1)
    is_cusp = apply("exceeds", 1, exponent) * (1 - apply("exceeds", apply("absolute", base), 0))
    return where(is_cusp, 0, slope), apply("gate", y, apply("log", base))


# By operation: (result, *arguments) -> the slope in each argument. The rest are flat.
# A root counts as flat at zero, which is where a state that left its domain sits.
_SLOPES: dict[str, Callable[..., tuple[Operand, ...]]] = {
    "add": lambda y, a, b: (1, 1),
    "subtract": lambda y, a, b: (1, -1),
    "multiply": lambda y, a, b: (b, a),
    "gate": lambda y, a, b: (b, a),
    "divide": lambda y, a, b: (1 / b, -y * (1 / b)),
    "negative": lambda y, a: (-1,),
    "absolute": lambda y, a: (_sign(a, 0),),
    "power": _power_slopes,
    "sqrt": lambda y, a: (where(y, 0.5 / y, 0),),
    "exp": lambda y, a: (y,),
    "expm1": lambda y, a: (y + 1,),
    "log": lambda y, a: (1 / a,),
    "log1p": lambda y, a: (1 / (1 + a),),
    "tanh": lambda y, a: (1 - y * y,),
    "sin": lambda y, a: (apply("cos", a),),
    "cos": lambda y, a: (-apply("sin", a),),
    "arctan": lambda y, a: (1 / (1 + a * a),),
    "arcsin": lambda y, a: (1 / apply("sqrt", 1 - a * a),),
    "arcsinh": lambda y, a: (1 / apply("sqrt", 1 + a * a),),
    "ndtr": lambda y, a: (apply("exp", -0.5 * a * a) * (2 * math.pi) ** -0.5,),
    "maximum": lambda y, a, b: _shares(a, b),
    "minimum": lambda y, a, b: _shares(b, a),
    "where": lambda y, test, a, b: (0, where(test, 1, 0), where(test, 0, 1)),
}
_CHOICES = {"maximum", "minimum", "where", "gate"}


def _slopes(node: Node) -> Iterable[tuple[Node, Node]]:
    slopes = _SLOPES[node.op](node, *node.args) if node.op in _SLOPES else ()
    return zip(node.args, map(constant, slopes), strict=False)


def _chained(node: Node, slope: Node, change: Node, may_be_unused: bool = False) -> Node:
    """slope × change, in which a branch that was not taken adds zero, never NaN."""
    if node.op in _CHOICES and not (node.op == "gate" and may_be_unused):
        return apply("gate", slope, change)
    return apply("gate", change, slope) if may_be_unused else change * slope


def derivative(outputs: Sequence[Node], variable: Buffer) -> tuple[Node, ...]:
    """The derivative of each output in one number, by the forward mode."""
    tangents: defaultdict[Node, Node] = defaultdict(lambda: ZERO)
    for node in walk(outputs, lambda node: variable in node.leaves):
        if node.op == "table":
            parts = (term(part.value, part.args[0], tangents[part.args[1]]) for part in node.args)
            tangents[node] = table(node.value, parts)
        elif node.op == "load":
            source, position = node.args
            if variable in source.leaves:
                tangents[node] = ONE if source.op == "buffer" else load(tangents[source], position)
        else:
            for arg, slope in _slopes(node):
                tangents[node] += _chained(node, slope, tangents[arg])
    return tuple(tangents[output] for output in outputs)


def adjoint(
    seeds: Sequence[tuple[Node, Node]], active: Set[Buffer], may_be_zero: bool = False
) -> dict[Buffer, list[Node]]:
    """For each active buffer, the terms of the gradient of Σ seed × output, by the reverse mode.

    `seeds` pairs each output with its seed. A table's seed is a term, whose position indexes it.
    `may_be_zero` says that an output whose seed is zero must not pass on a NaN.
    """
    sweep = _Sweep(active)
    order = walk((output for output, _ in seeds), sweep.is_active)
    choices = [node for node in order if node.op in _CHOICES]
    sweep.optional = set(order if may_be_zero else walk(a for c in choices for a in c.args))
    for output, seed in seeds:
        if output.op == "table":
            sweep.terms[output].append(seed)
        else:
            sweep.give(output, seed, ())
    for node in reversed(order):
        if node.op == "table":
            sweep.through_table(node)
        elif not node.is_open and node.op not in ("buffer", "term"):
            summed = load(table(1, sweep.terms.pop(node, ())))
            sweep.through(node, sweep.seeds.pop(node, ZERO) + summed, ())
    return {node.value: terms for node, terms in sweep.terms.items() if node.op == "buffer"}


class _Sweep:
    """What each node has received so far: directly, and as terms from loops that use it."""

    def __init__(self, active: Set[Buffer]) -> None:
        self._active = active
        self.optional: set[Node] = set()
        self.seeds: dict[Node, Node] = {}
        self.terms: defaultdict[Node, list[Node]] = defaultdict(list)

    def is_active(self, node: Node) -> bool:
        return not self._active.isdisjoint(node.leaves)

    def give(self, node: Node, seed: Node, loop: Shape) -> None:
        if seed is ZERO or not self.is_active(node):
            return
        if loop and not node.is_open:
            self.terms[node].append(term(loop, 0, seed))
        else:
            self.seeds[node] = self.seeds.get(node, ZERO) + seed

    def through(self, node: Node, seed: Node, loop: Shape) -> None:
        if node.op == "load" and seed is not ZERO and self.is_active(node.args[0]):
            self.terms[node.args[0]].append(term(loop, node.args[1], seed))
        for arg, slope in _slopes(node):
            self.give(arg, _chained(node, slope, seed, node in self.optional), loop)

    def through_table(self, node: Node) -> None:
        seeds = table(node.value, self.terms.pop(node, ()))
        for part in node.args:
            position, value = part.args
            self.give(value, load(seeds, position), part.value)
            for inner in reversed(walk([value], lambda inner: inner.is_open)):
                self.through(inner, self.seeds.pop(inner, ZERO), part.value)
