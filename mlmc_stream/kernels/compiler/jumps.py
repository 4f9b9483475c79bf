"""Jumps that depend on x. A pathwise derivative would miss them, so they are smoothed or refused.

A comparison becomes a ramp whose width shrinks as the level grows, so the limit is exact.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from typing import NamedTuple

from mlmc_stream.core.errors import InputError
from mlmc_stream.kernels.compiler.graph import (
    Buffer,
    Node,
    apply,
    clip,
    rebuilt,
    rewrite,
    walk,
    where,
)
from mlmc_stream.kernels.compiler.identities import PRIME, fingerprints
from mlmc_stream.kernels.compiler.traced import JUMPS, origins

COMPARISONS = ("greater", "greater_equal")
_KINKS = {"maximum", "minimum", "absolute", "where", *JUMPS}
_DEEPEST_SOLVE = 4


class Jump(NamedTuple):
    """The comparisons between the same two values, which switch together."""

    comparisons: tuple[Node, ...]

    @property
    def margin(self) -> Node:
        left, right = self.comparisons[0].args
        return left - right

    def refusal(self, name: str, reason: str) -> InputError:
        return InputError(f"In {name}{origins.get(self.comparisons[0], '')}: {reason}.")


class Ramp(NamedTuple):
    """Half a ramp's width, and whether it lies to one side of the jump (1) or across it (0).

    A ramp to one side is exact when the two values are equal, as in `np.maximum(a, 0) > 0`.
    """

    width: Node
    is_one_sided: Node


def find_jumps(name: str, outputs: Sequence[Node], active: Set[Buffer]) -> list[Jump]:
    """The comparisons at which the outputs jump as x moves. Those that only kink are left out."""
    groups: dict[frozenset[Node], list[Node]] = {}
    for node in walk(outputs, lambda node: node.leaves & active):
        if node.op in COMPARISONS:
            groups.setdefault(frozenset(node.args), []).append(node)
        elif node.op in JUMPS:
            raise Jump((node,)).refusal(
                name,
                "a value that depends on x is rounded or used as an index, and the gradient would "
                "miss those jumps: use np.interp, or comparisons, which are smoothed",
            )
    jumps = [Jump(tuple(group)) for group in groups.values()]
    return [jump for jump in jumps if not _is_continuous(jump, outputs)]


def has_kink(node: Node) -> bool:
    """Whether it may stay at one value while its random inputs move."""
    return any(inner.op in _KINKS for inner in walk([node], lambda inner: inner.varying))


def _is_continuous(jump: Jump, outputs: Sequence[Node]) -> bool:
    left, right = jump.comparisons[0].args

    def agrees(meeting: dict[Node, int]) -> bool:
        if len(set(fingerprints([left, right], meeting))) > 1:
            return False
        answers = []
        for side in (-1, 0, 1):
            margins = {node: side if node.args[0] is left else -side for node in jump.comparisons}
            truths = {node: int(apply(node.op, at, 0).value) for node, at in margins.items()}
            answers.append(fingerprints(outputs, meeting | truths))
        return answers[0] == answers[1] == answers[2]

    at_left, at_right = fingerprints([left, right])
    return _holds_at(left, at_right, agrees) or _holds_at(right, at_left, agrees)


def _holds_at(
    node: Node, value: int, test: Callable[[dict[Node, int]], bool], depth: int = 0
) -> bool:
    """Whether the test holds wherever the node has this value. Tries solving for its parts too."""
    if node.op == "constant" or depth > _DEEPEST_SOLVE:
        return False
    if test({node: value % PRIME}):
        return True
    if node.op == "absolute":
        return all(
            _holds_at(node.args[0], signed, lambda at: test(at | {node: value % PRIME}), depth + 1)
            for signed in (value, -value)
        )
    return any(_holds_at(*solved, test, depth + 1) for solved in _solutions(node, value % PRIME))


def _solutions(node: Node, value: int) -> Iterator[tuple[Node, int]]:
    """Each argument, with the one value of it that gives the node this value."""
    if node.op == "negative":
        yield node.args[0], -value
    elif node.op in ("add", "subtract", "multiply", "divide"):
        (first, second), (a, b) = node.args, fingerprints(node.args)
        if node.op == "add":
            yield from ((first, value - b), (second, value - a))
        elif node.op == "subtract":
            yield from ((first, value + b), (second, a - value))
        elif node.op == "divide":
            yield first, value * b
        else:
            # A product is also zero where its other factor is.
            for part, other, factor in ((first, second, b), (second, first, a)):
                if factor and (value or other.op == "constant"):
                    yield part, value * pow(factor, -1, PRIME)


def smooth(
    outputs: Sequence[Node], ramps: Mapping[Jump, Ramp], shares: Set[Node]
) -> tuple[Node, ...]:
    """The outputs with those comparisons as ramps, and the choices that they make as blends.

    `shares` are inputs that earlier ramps have set.
    """
    ramp_of = {node: ramp for jump, ramp in ramps.items() for node in jump.comparisons}
    graded = set(shares)

    def rule(node: Node, args: list[Node]) -> Node | None:
        if node in ramp_of:
            graded.add(node)
            width, is_one_sided = ramp_of[node]
            shift = -is_one_sided if node.op == "greater" else is_one_sided
            along = clip((args[0] - args[1]) * (1 / width) + shift, -1, 1)
            return 0.5 + along * (0.75 - 0.25 * along * along)
        if graded.isdisjoint(node.args) or node.op in (*JUMPS, "exceeds", "isfinite", "position"):
            return None
        graded.add(node)
        return (
            _blend(*args) if node.op == "where" and node.args[0] in graded else rebuilt(node, args)
        )

    return rewrite(outputs, rule)


def _blend(share: Node, chosen: Node, otherwise: Node) -> Node:
    """On the ramp, a branch that is not defined leaves the value to the other."""
    mixed = otherwise + share * (chosen - otherwise)
    mixed = where(apply("isfinite", otherwise), mixed, chosen)
    mixed = where(apply("isfinite", chosen), mixed, otherwise)
    return where(share, where(1 - share, mixed, chosen), otherwise)
