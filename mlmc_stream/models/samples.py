"""A model's answer, checked and brought to one layout."""

from typing import Any, NamedTuple

import numpy as np

from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.protocols import Pair


class Unusable(Exception):
    """The model's answer cannot be used. The text continues the words "The model"."""


class Side(NamedTuple):
    """The fine or the coarse samples: (replicas, n, k) outputs and (replicas, n, d) gradients."""

    outputs: Floats
    gradients: Floats | None


class Samples(NamedTuple):
    """The fine side, then the coarse one on levels above 0."""

    sides: tuple[Side, ...]
    certain: float
    certain_gradient: Floats | None


def read_pair(pair: Any, level: int, n: int, dimension: int, gradient: bool) -> Samples:
    """Check the shapes of `pair`. Gradients are left out unless `gradient` asks for them."""
    if not isinstance(pair, Pair):
        raise Unusable(f"returned {type(pair).__name__} instead of ms.Pair")
    fine = _numbers("fine", pair.fine)
    if fine.ndim not in (1, 2) or len(fine) != n or not fine.size:
        raise Unusable(f"returned fine with shape {fine.shape} instead of ({n},) or ({n}, k)")
    if not (gradient and dimension and pair.fine_gradient is not None):
        dimension = 0
    sides = [
        Side(fine.reshape(1, n, -1), _gradients("fine", pair.fine_gradient, fine, (), dimension))
    ]
    if level > 0:
        if pair.coarse is None:
            raise Unusable("returned no coarse samples (if it has one level, set max_level=0)")
        leading = () if pair.replicas is None else (pair.replicas,)
        coarse = _numbers("coarse", pair.coarse)
        if coarse.shape != leading + fine.shape:
            raise Unusable(
                f"returned coarse with shape {coarse.shape} instead of {leading + fine.shape}"
            )
        gradients = _gradients("coarse", pair.coarse_gradient, fine, leading, dimension)
        sides.append(Side(coarse.reshape(pair.replicas or 1, n, -1), gradients))
    certain_gradient = None
    if dimension and (pair.certain or pair.certain_gradient is not None):
        certain_gradient = _numbers("certain_gradient", pair.certain_gradient)
        if certain_gradient.shape != (dimension,):
            raise Unusable(
                f"returned certain_gradient with shape {certain_gradient.shape} "
                f"instead of {(dimension,)}"
            )
    return Samples(tuple(sides), float(pair.certain), certain_gradient)


def _gradients(
    side: str, given: Any, fine: Floats, leading: tuple[int, ...], dimension: int
) -> Floats | None:
    if not dimension:
        return None
    n = len(fine)
    gradients = _numbers(f"{side}_gradient", given)
    if gradients.shape == (*leading, n, fine.size // n, dimension):
        gradients = np.ascontiguousarray(gradients[..., 0, :])
    elif gradients.shape != (*leading, n, dimension):
        raise Unusable(
            f"returned {side}_gradient with shape {gradients.shape} "
            f"instead of {(*leading, *fine.shape, dimension)}"
        )
    return gradients.reshape(-1, n, dimension)


def _numbers(name: str, given: Any) -> Floats:
    if given is None:
        raise Unusable(f"returned no {name} samples")
    try:
        array = np.asarray(given).astype(np.float64, order="C", casting="same_kind", copy=False)
    except (TypeError, ValueError):
        raise Unusable(f"returned {name} samples that are not an array of real numbers") from None
    # A read-only array would make the kernels compile a second time.
    return array if array.flags.writeable else array.copy()


def count_failures_as(samples: Samples, loss: float) -> tuple[Samples, int]:
    """Give each sample that is not finite that loss, zero for the rest, and count them."""
    failed = np.zeros(samples.sides[0].outputs.shape[1], dtype=bool)
    sides = []
    for outputs, gradients in samples.sides:
        bad = np.asarray(~np.isfinite(outputs).all(axis=2))
        if gradients is not None:
            bad |= ~np.isfinite(gradients).all(axis=2)
            gradients = np.where(bad[..., None], 0.0, gradients)
        outputs = np.where(bad[..., None], 0.0, outputs)
        outputs[bad, 0] = loss - samples.certain
        failed |= bad.any(axis=0)
        sides.append(Side(outputs, gradients))
    return samples._replace(sides=tuple(sides)), int(failed.sum())
