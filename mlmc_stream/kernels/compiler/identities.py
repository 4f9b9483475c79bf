"""Prove that expressions are equal, by exact arithmetic at a random point (Schwartz and Zippel).

Numbers are taken modulo a large prime. A function that is not arithmetic gets an arbitrary value
for each argument, so an identity that holds here holds whatever that function is.
"""

import math
from collections.abc import Mapping, Sequence
from fractions import Fraction
from hashlib import blake2b

from mlmc_stream.kernels.compiler.graph import Node, apply, walk

PRIME = 2**127 - 1


def fingerprints(roots: Sequence[Node], fixed: Mapping[Node, int] | None = None) -> list[int]:
    """Numbers that are equal only for equal expressions, when the `fixed` nodes have those."""
    values = dict(fixed or {})
    for node in walk(roots, lambda node: node not in values):
        values[node] = _value(node, [values[arg] for arg in node.args]) % PRIME
    return [values[root] for root in roots]


def _value(node: Node, args: list[int]) -> int:
    match node.op, args:
        case "constant", _ if math.isfinite(node.value):
            # Rounded, so that 0.1 * 3 worked out by Python still equals 0.3.
            ratio = Fraction(f"{node.value:.14g}")
            return ratio.numerator * pow(ratio.denominator, -1, PRIME)
        case "add", [a, b]:
            return a + b
        case "subtract", [a, b]:
            return a - b
        case "multiply" | "gate", [a, b]:
            return a * b
        case "divide", [a, b] if b:
            return a * pow(b, -1, PRIME)
        case "negative", [a]:
            return -a
        case "where", [test, a, b] if test in (0, 1) or a == b:
            return a if test else b
        case "maximum" | "minimum", [a, b] if a == b:
            return a
        case "power", [0 | 1 as base, _]:
            return base
        case op, [0 | 1 as a] if op != "table" and (exact := apply(op, a).value) in (0, 1):
            return int(exact)
    return int.from_bytes(blake2b(repr((node.op, node.value, args)).encode()).digest())
