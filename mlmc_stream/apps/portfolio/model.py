"""The model. Its loss is minus final wealth; with a target, output 1 is the shortfall from it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from mlmc_stream import CVaR, Model, Pair, Stream
from mlmc_stream.apps.portfolio.growth import (
    Factor,
    compound,
    period_factor,
    risk_adjusted,
    steadied,
)
from mlmc_stream.apps.portfolio.returns import Bootstrap, Gaussian, Returns
from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.protocols import Data, Frozen, Sampler

_TAIL_SAMPLES = 8
_STEP_SAMPLES = 256
_STALE_AXIS = 1e-3
# Numbers in one array of a batch: small enough to stay in the cache.
_BATCH_NUMBERS = 2**17
# Python's time for each period of a batch would outweigh the arithmetic on fewer.
_PERIOD_NUMBERS = 2**12
_KEPT_DRAWS = 2


@dataclass(eq=False)
class Wealth(Model):
    """Without `risks`, a sample is one path. With one a period, a sample is the nested risk from
    a run of draws for each period, and each level doubles the run.
    """

    periods: int
    varies: bool
    risks: Sequence[CVaR]
    basis: Floats
    """The history to bootstrap from, or the root of the correlation matrix."""
    returns: str

    def __post_init__(self) -> None:
        self.max_level = None if self.risks else 0
        self.step_samples = None if self.risks else _STEP_SAMPLES

    @property
    def least_batch(self) -> int:  # type: ignore[override]
        """Not stored, because a checkpoint knows the model by its attributes."""
        return max(Model.least_batch, _BATCH_NUMBERS // self._numbers(0))

    def compile(self, data: Data) -> None:
        x = np.ones(self.basis.shape[1] * (self.periods if self.varies else 1))
        self.bind(data, self.freeze(x, data, {}))(x, 0, 1, Stream(0), 0)

    def cost(self, level: int) -> float:
        """Draws of one period's returns."""
        return self.periods * self._run(level) * (2 if self._mirrors else 1)

    def batch_size(self, level: int) -> int:
        return max(max(_BATCH_NUMBERS, _PERIOD_NUMBERS * self.periods) // self._numbers(level), 1)

    def market(self, data: Data) -> Returns:
        if self.returns == "bootstrap":
            return Bootstrap(self.basis)
        return Gaussian(data["mean"], self.basis * data["volatility"], self.returns == "lognormal")

    def weights(self, x: Floats) -> Floats:
        """(periods, assets)."""
        return x.reshape(self.periods, -1) if self.varies else x[None].repeat(self.periods, axis=0)

    def freeze(self, x: Floats, data: Data, previous: Frozen) -> Frozen:
        """Each period's axis along which the portfolio's return varies.

        A path and its mirror image about these axes end with nearly the same wealth, so they enter
        the tail together, and most of the noise in their gradients cancels.
        """
        if not self._mirrors:
            return previous
        axes = (self.weights(x) * data["volatility"]) @ self.basis.T
        axes[~axes.any(axis=1)] = 1.0
        axes /= np.linalg.norm(axes, axis=1, keepdims=True)
        is_near = previous and np.abs(axes - previous["axes"]).max() < _STALE_AXIS
        return previous if is_near else {"axes": axes}

    def bind(self, data: Data, frozen: Frozen) -> Sampler:
        market, cost, target = self.market(data), data["trading_cost"], data.get("target")
        expected = market.expected

        def losses(factors: list[Factor], first: Floats) -> tuple[Floats, Floats]:
            trades = first - data["holdings"]
            fees = cost * np.sign(trades)
            start = -data["wealth"] * (1 - fees @ trades)
            loss, gradient = compound(
                factors, start, data["wealth"] * fees[: factors[0].slope.shape[1]]
            )
            is_flat = self.varies or self.periods == 1
            return loss, gradient.reshape(len(loss), -1) if is_flat else gradient.sum(axis=1)

        # Probes and trials ask for the same noise at many points.
        @lru_cache(maxsize=_KEPT_DRAWS)
        def draw(count: int, stream: Stream) -> list[Floats]:
            if frozen and isinstance(market, Gaussian):
                axes = enumerate(frozen["axes"])
                return [market.draw_mirrored(count, stream, t, axis) for t, axis in axes]
            return [market.draw(count, stream, t) for t in range(self.periods)]

        def sampler(x: Floats, level: int, n: int, stream: Stream, gradients: int) -> Pair:
            weights, run = self.weights(x), self._run(level)
            fine, halves, means = [], [], []
            for t, (now, gains) in enumerate(zip(weights, draw(n * run, stream), strict=True)):
                after = weights[t + 1] if t + 1 < self.periods else None
                factor = period_factor(gains, now, after, cost)
                factor = factor if gradients else factor.without_slopes()
                fine.append(risk_adjusted(factor, self.risks[t], run) if self.risks else factor)
                if level:
                    halves.append(risk_adjusted(factor, self.risks[t], run // 2))
                if target is not None:
                    mean = steadied(factor, gains, expected, now)
                    means.append(mean.weighted(np.full((n, run), 1 / run)) if run > 1 else mean)
            sides = [losses(fine, weights[0])]
            if level:
                # Averaged period by period, the product is the mean over every choice of halves.
                evenly = np.full((n, 2), 0.5)
                sides.append(losses([each.weighted(evenly) for each in halves], weights[0]))
            if target is not None:
                loss, slope = losses(means, weights[0])
                sides = [_joined(side, (target + loss, slope)) for side in sides]
            if frozen:
                loss, slope = (each.reshape(2, n, *each.shape[1:]) for each in sides[0])
                return Pair(loss, None, slope if gradients else None, fine_replicas=2)
            coarse: Any = sides[1] if level else (None, None)
            slopes = (sides[0][1], coarse[1]) if gradients else (None, None)
            return Pair(sides[0][0], coarse[0], *slopes)

        return sampler

    @property
    def _mirrors(self) -> bool:
        return not self.risks and self.returns != "bootstrap"

    def _numbers(self, level: int) -> int:
        """The returns that one sample draws."""
        return int(self.cost(level) * self.basis.shape[1])

    def _run(self, level: int) -> int:
        if not self.risks:
            return 1
        share = min(1 - risk.level for risk in self.risks)
        return 1 << (math.ceil(math.log2(_TAIL_SAMPLES / share)) + level)


def _joined(first: tuple[Floats, Floats], second: tuple[Floats, Floats]) -> tuple[Floats, Floats]:
    return np.stack([first[0], second[0]], axis=1), np.stack([first[1], second[1]], axis=1)
