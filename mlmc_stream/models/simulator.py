"""A model written as any Python function."""

import math
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any

from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.checks import finite_number, positive_number, whole_number
from mlmc_stream.core.errors import InputError
from mlmc_stream.core.protocols import Data, Frozen, Model, Pair, Sampler, Stream


def read_controls(controls: Any) -> dict[int, float | Callable[..., float]]:
    if not (controls is None or isinstance(controls, Mapping)):
        raise InputError(
            f"controls must map outputs to their known means, like {{1: 0.0}}, not {controls!r}."
        )
    return dict(controls or {})


class BlackBox(Model):
    """A model whose cost, levels and limits its user declares."""

    def __init__(
        self,
        cost: Callable[[int], float] | None,
        max_level: int | None,
        batch_size: int | None,
        failure_loss: float | None,
        controls: Mapping[int, float | Callable[..., float]] | None,
    ) -> None:
        if not (cost is None or callable(cost)):
            raise InputError(f"cost must be a function of the level, not {cost!r}.")
        self._cost = cost
        self.max_level = whole_number("max_level", max_level, least=0)
        self._batch_size = whole_number("batch_size", batch_size, least=1)
        self.failure_loss = finite_number("failure_loss", failure_loss)
        self.controls = read_controls(controls)

    def cost(self, level: int) -> float | None:
        if self._cost is None:
            return None
        try:
            cost = self._cost(level)
        except Exception as error:
            raise InputError(
                f"cost({level}) raised {error!r}; if the model has a last level, set max_level."
            ) from error
        if not (isinstance(cost, Real) and 0 < cost < math.inf):
            raise InputError(f"cost({level}) must be a positive number, not {cost!r}.")
        return float(cost)

    def batch_size(self, level: int) -> int | None:
        return self._batch_size


class Simulator(BlackBox):
    """Wraps `sample(x, level, n, rng, **data) -> Pair`, which draws n coupled samples from `rng`.

    `cost(level)` is the relative cost of a pair; without it the library measures. `batch_size`
    caps n, and `timeout` is seconds for one call. With `failure_loss`, a sample that is not finite
    or that raises counts as that loss. `controls` gives outputs of known mean: see `Model`.
    """

    def __init__(
        self,
        sample: Callable[..., Pair],
        cost: Callable[[int], float] | None = None,
        max_level: int | None = None,
        batch_size: int | None = None,
        timeout: float | None = None,
        failure_loss: float | None = None,
        controls: Mapping[int, float | Callable[..., float]] | None = None,
    ) -> None:
        if not callable(sample):
            raise InputError(f"sample must be a function of (x, level, n, rng), not {sample!r}.")
        super().__init__(cost, max_level, batch_size, failure_loss, controls)
        self.sample = sample
        self.timeout = positive_number("timeout", timeout)

    def bind(self, data: Data, frozen: Frozen) -> Sampler:
        def sampler(x: Floats, level: int, n: int, stream: Stream, gradients: int) -> Pair:
            return self.sample(x.copy(), level, n, stream.generator(), **data)

        return sampler
