"""Components of the state that are only ever 0 or 1, such as whether a barrier has been hit.

Smoothing turns one that depends on x into a share. A comparison with it is then written as
arithmetic, which keeps that share, since a ramp on a ramp converges too slowly to see its bias.
"""

from collections.abc import Sequence, Set
from itertools import product

from mlmc_stream.kernels.compiler.graph import (
    ONE,
    ZERO,
    Buffer,
    Node,
    rewrite,
    substitute,
    walk,
)
from mlmc_stream.kernels.compiler.jumps import COMPARISONS
from mlmc_stream.models.sde.dynamics import Dynamics, components

_MOST_TESTS = 8


def find_flags(dynamics: Dynamics, active: Set[Buffer]) -> set[Node]:
    """Those that x has an influence on."""
    before = components(len(dynamics.initial))
    moves = zip(dynamics.drift, dynamics.coefficients(), strict=True)
    still = [i for i, (drift, noises) in enumerate(moves) if {drift, *noises} == {ZERO}]
    values = {before[i]: (dynamics.initial[i], (dynamics.at_date or before)[i]) for i in still}
    flags = set(values)
    while others := {flag for flag in flags if not _are_binary(values[flag], flags)}:
        flags -= others
    return {flag for flag in flags if flag.leaves & active}


def without_tests_of(flags: Set[Node], outputs: Sequence[Node]) -> tuple[Node, ...]:
    """The same outputs, with no comparison between one of the flags and a number."""

    def rule(node: Node, _: list[Node]) -> Node | None:
        if node.op not in COMPARISONS or len(node.leaves) != 1:
            return None
        for flag in flags & set(walk([node])):
            unset, is_set = (substitute([node], {flag: value})[0] for value in (ZERO, ONE))
            return unset + (is_set - unset) * flag
        return None

    return rewrite(outputs, rule)


def _are_binary(nodes: Sequence[Node], flags: Set[Node]) -> bool:
    """Whether they come to 0 or 1, however the flags are set and the other comparisons go."""
    nodes = without_tests_of(flags, nodes)
    tests = [node for node in walk(nodes) if node in flags or node.op in COMPARISONS]
    return len(tests) <= _MOST_TESTS and all(
        set(substitute(nodes, dict(zip(tests, outcome, strict=True)))) <= {ZERO, ONE}
        for outcome in product((ZERO, ONE), repeat=len(tests))
    )
