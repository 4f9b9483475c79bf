"""How large the programme of a tree is, known before it is built, and how large it may be."""

import math
from collections.abc import Sequence
from itertools import accumulate
from operator import mul
from typing import NamedTuple

from mlmc_stream.core.errors import InputError

MAX_SCENARIOS = 2**18


class Size(NamedTuple):
    scenarios: int
    coefficients: int

    @classmethod
    def of(cls, branches: Sequence[int], node_sizes: Sequence[int]) -> "Size":
        """`node_sizes` has the coefficients of a node at each depth, from the root on."""
        nodes = accumulate(branches, mul, initial=1)
        return cls(math.prod(branches), sum(map(mul, nodes, node_sizes)))

    def copies_within(self, limit: "Size") -> int:
        return min(most // max(own, 1) for own, most in zip(self, limit, strict=True))

    def require_small(self, trees: str, remedy: str) -> None:
        for name, own, most in zip(self._fields, self, LARGEST, strict=True):
            if own > most:
                raise InputError(f"{trees} {own:,} {name}, and the limit is {most:,}: {remedy}.")


# With HiGHS's own arrays, a coefficient takes about 550 bytes.
BATCH = Size(2**13, 2**17)
GROWN = Size(MAX_SCENARIOS, 1_000_000)
"""The largest tree that a method moves on to by itself."""
LARGEST = Size(MAX_SCENARIOS, 20_000_000)
