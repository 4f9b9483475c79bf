"""Cut the arithmetic done for each sample, by collecting factors that all samples share.

A Milstein step of geometric Brownian motion becomes s·(a + z·(b + c·z)), with a, b and c worked
out once for the block. Only sums that hold noise or seeds are multiplied out. The user wrote none
of those, so a difference such as s − strike keeps its accuracy.
"""

from collections import Counter
from collections.abc import Sequence

from mlmc_stream.kernels.compiler.graph import ONE, ZERO, Node, constant, term, walk

Polynomial = dict[tuple[int, ...], Node]
"""Shared coefficients, by the sorted numbers of the varying factors that they multiply."""

_MOST_TERMS = 24
_ARITHMETIC = ("add", "subtract", "multiply", "negative")


def factored(terms: Sequence[Node]) -> list[Node]:
    """Terms with the same values up to rounding, and with no more work for each sample."""
    atoms: list[Node] = []
    expanded: dict[Node, Polynomial] = {}
    for node in walk(part.args[1] for part in terms):
        if not node.varying:
            expanded[node] = {(): node}
        elif polynomial := _expansion(node, [expanded[arg] for arg in node.args]):
            expanded[node] = polynomial
        else:
            expanded[node] = {(len(atoms),): ONE}
            atoms.append(node)
    new = [term(part.value, part.args[0], _horner(expanded[part.args[1]], atoms)) for part in terms]
    return min(list(terms), new, key=lambda roots: sum(node.varying for node in walk(roots)))


def _expansion(node: Node, args: Sequence[Polynomial]) -> Polynomial | None:
    if node.op not in _ARITHMETIC:
        return None
    if node.op == "multiply":
        pairs = [(a + b, c * d) for a, c in args[0].items() for b, d in args[1].items()]
    elif node.op == "negative" or any(leaf.kind in ("noise", "seeds") for leaf in node.leaves):
        sign = constant(1 if node.op == "add" else -1)
        first = list(args[0].items()) if len(args) == 2 else []
        pairs = first + [(factors, sign * c) for factors, c in args[-1].items()]
    else:
        return None
    polynomial: Polynomial = {}
    for factors, coefficient in pairs:
        key = tuple(sorted(factors))
        polynomial[key] = polynomial.get(key, ZERO) + coefficient
    is_small = len(polynomial) <= _MOST_TERMS and max(map(len, polynomial)) <= _MOST_TERMS
    return polynomial if is_small else None


def _horner(polynomial: Polynomial, atoms: Sequence[Node]) -> Node:
    """Take out the factor that most terms have, again and again."""
    counts = Counter(atom for factors in polynomial for atom in dict.fromkeys(factors))
    if not counts:
        return polynomial.get((), ZERO)
    ((common, _),) = counts.most_common(1)
    quotient, rest = {}, {}
    for factors, coefficient in polynomial.items():
        if common in factors:
            at = factors.index(common)
            quotient[factors[:at] + factors[at + 1 :]] = coefficient
        else:
            rest[factors] = coefficient
    return _horner(rest, atoms) + atoms[common] * _horner(quotient, atoms)
