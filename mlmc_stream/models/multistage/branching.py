"""Where the trees of a nested risk branch, and how widely."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from mlmc_stream.core.errors import InputError
from mlmc_stream.core.risk import CVaR, Risk

MAX_FIRST_LEAVES = 2**24
_LEAST_CHILDREN = 16
_TAIL_CHILDREN = 1.5


class Layer(NamedTuple):
    """From `period` to the next layer's, paths go on from each of at least `children`."""

    period: int
    children: int
    level: float
    weight: float

    @property
    def tilt(self) -> float:
        """How strongly samples crowd towards the tail. The mean needs the low losses too."""
        return self.level * math.sqrt(self.weight)


def layers_of(risks: Sequence[Risk], periods: Sequence[int]) -> tuple[Layer, ...]:
    """Layer 0 is the outer sample. A mean of a mean is one mean, and needs no branching."""
    tails = list(map(_tail, risks))
    layers = [Layer(0, 1, *tails[0])]
    for stage, ((_, above), (level, weight)) in enumerate(pairwise(tails), 1):
        if above or weight:
            wanted = max(_LEAST_CHILDREN, _TAIL_CHILDREN / (1 - level))
            layers.append(
                Layer(sum(periods[:stage]), 2 ** math.ceil(math.log2(wanted)), level, weight)
            )
    if (count := leaves(layers, 0)) > MAX_FIRST_LEAVES:
        raise InputError(
            f"This nested risk is out of reach: it branches at {len(layers) - 1} stages, so one "
            f"sample of its smallest tree has 2^{count.bit_length() - 1} leaves, over the limit of "
            f"2^{MAX_FIRST_LEAVES.bit_length() - 1}. Give a stage several periods, or use "
            "ms.Mean() for runs of stages."
        )
    return tuple(layers)


def leaves(layers: Sequence[Layer], doublings: int) -> int:
    """After doubling the children of every inner node that often."""
    return math.prod(layer.children << doublings for layer in layers[1:])


def _tail(risk: Risk) -> tuple[float, float]:
    return (risk.level, risk.weight) if isinstance(risk, CVaR) and risk.weight else (0.0, 0.0)
