"""A model's answer, checked and brought to one layout."""

from typing import Any, NamedTuple

import numpy as np

from mlmc_stream.core.arrays import Bools, Floats
from mlmc_stream.core.protocols import Pair

_FLOAT = np.dtype(np.float64)


class Unusable(Exception):
    """The model's answer cannot be used. The text continues the words "The model"."""


class Side(NamedTuple):
    """(replicas, n, k) outputs, and a (replicas, n, d) gradient for each of the first few."""

    outputs: Floats
    gradients: tuple[Floats, ...]
    failed: Bools | None = None
    """With a `failure_loss`, which of the (replicas, n) failed."""
    shares: Floats | None = None
    """The weight of each of the (replicas, n), if not equal."""
    smoothing: float = 0.0


class Samples(NamedTuple):
    """The fine side, then the coarse one on levels above 0."""

    sides: tuple[Side, ...]
    certain: float
    certain_gradient: Floats | None

    @property
    def failed(self) -> Bools | None:
        """Which of the n samples failed, on either side."""
        masks = [side.failed for side in self.sides if side.failed is not None]
        return np.asarray(np.concatenate(masks).any(axis=0)) if masks else None


def read_pair(pair: Any, level: int, n: int, dimension: int, wanted: int) -> Samples:
    """Check the shapes of `pair`, and keep the gradients of its first `wanted` outputs."""
    if not isinstance(pair, Pair):
        raise Unusable(f"returned {type(pair).__name__} instead of ms.Pair")
    twins = () if pair.fine_replicas is None else (pair.fine_replicas,)
    fines = _numbers("fine", pair.fine)
    if fines.shape[: len(twins)] != twins:
        raise Unusable(f"returned fine with shape {fines.shape} for {pair.fine_replicas} replicas")
    fine = fines[0] if twins else fines
    if fine.ndim not in (1, 2) or len(fine) != n or not fine.size:
        raise Unusable(f"returned fine with shape {fine.shape} instead of ({n},) or ({n}, k)")
    if not dimension or pair.fine_gradient is None:
        wanted = 0
    gradients = _gradients("fine", pair.fine_gradient, fine, twins, dimension, wanted)
    sides = [Side(fines.reshape(pair.fine_replicas or 1, n, -1), gradients)]
    wanted = len(gradients)
    if level > 0:
        if pair.coarse is None:
            raise Unusable("returned no coarse samples (if it has one level, set max_level=0)")
        leading = () if pair.replicas is None else (pair.replicas,)
        coarse = _numbers("coarse", pair.coarse)
        if coarse.shape != leading + fine.shape:
            raise Unusable(
                f"returned coarse with shape {coarse.shape} instead of {leading + fine.shape}"
            )
        gradients = _gradients("coarse", pair.coarse_gradient, fine, leading, dimension, wanted)
        if len(gradients) != wanted:
            raise Unusable("returned gradients of fewer outputs for coarse than for fine")
        sides.append(Side(coarse.reshape(pair.replicas or 1, n, -1), gradients))
    for at, side in enumerate(sides if pair.shares is not None or any(pair.smoothing) else ()):
        shares = None if pair.shares is None else _numbers("shares", pair.shares[at])
        if shares is not None and shares.shape != (shape := side.outputs.shape[:2]):
            raise Unusable(f"returned shares with shape {shares.shape} instead of {shape}")
        if shares is not None or pair.smoothing[at]:
            sides[at] = side._replace(shares=shares, smoothing=float(pair.smoothing[at]))
    certain_gradient = None
    if wanted and (pair.certain or pair.certain_gradient is not None):
        certain_gradient = _numbers("certain_gradient", pair.certain_gradient)
        if certain_gradient.shape != (dimension,):
            raise Unusable(
                f"returned certain_gradient with shape {certain_gradient.shape} "
                f"instead of {(dimension,)}"
            )
    return Samples(tuple(sides), float(pair.certain), certain_gradient)


def _gradients(
    side: str, given: Any, fine: Floats, leading: tuple[int, ...], dimension: int, wanted: int
) -> tuple[Floats, ...]:
    """One array for each wanted output; none at all if the model gives too few."""
    if not wanted:
        return ()
    n, outputs = len(fine), fine.size // len(fine)
    gradients = _numbers(f"{side}_gradient", given)
    shape = gradients.shape
    if shape == (*leading, n, dimension):
        return (gradients.reshape(-1, n, dimension),) if wanted == 1 else ()
    if shape[:-2] != (*leading, n) or shape[-1] != dimension or not 1 <= shape[-2] <= outputs:
        raise Unusable(
            f"returned {side}_gradient with shape {shape} "
            f"instead of {(*leading, *fine.shape, dimension)}"
        )
    gradients = gradients.reshape(-1, n, shape[-2], dimension)
    kept = range(wanted if wanted <= shape[-2] else 0)
    return tuple(np.ascontiguousarray(gradients[:, :, output]) for output in kept)


def _numbers(name: str, given: Any) -> Floats:
    if given is None:
        raise Unusable(f"returned no {name} samples")
    if type(given) is np.ndarray and given.dtype is _FLOAT and given.flags.carray:
        return given
    try:
        array = np.asarray(given).astype(np.float64, order="C", casting="same_kind", copy=False)
    except (TypeError, ValueError):
        raise Unusable(f"returned {name} samples that are not an array of real numbers") from None
    # A read-only array would make the kernels compile a second time.
    return array if array.flags.writeable else array.copy()


def count_failures_as(samples: Samples, loss: float) -> Samples:
    """Give each sample that is not finite that loss, and zero for its other entries."""
    sides = []
    for side in samples.sides:
        outputs, gradients = side.outputs, side.gradients
        bad = np.asarray(~np.isfinite(outputs).all(axis=2))
        for gradient in gradients:
            bad |= ~np.isfinite(gradient).all(axis=2)
        gradients = tuple(np.where(bad[..., None], 0.0, gradient) for gradient in gradients)
        outputs = np.where(bad[..., None], 0.0, outputs)
        outputs[bad, 0] = loss - samples.certain
        sides.append(side._replace(outputs=outputs, gradients=gradients, failed=bad))
    return samples._replace(sides=tuple(sides))
