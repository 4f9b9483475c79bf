"""Coupled samples of a nested risk: smoothing tied to the level, and few trees off the tail."""

from typing import NamedTuple

import numpy as np

from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.protocols import Pair, Stream
from mlmc_stream.models.multistage.branching import Layer, leaves
from mlmc_stream.models.multistage.pilot import Pilot
from mlmc_stream.models.multistage.trees import Risks, Trees

# The half-width of the outer hinge's ramp on the smallest tree, in deviations of the inner risk's
# error, and its decay in log₂ per level, which follows that error's.
_WIDTH = 2.5
_SOBOL_DECAY, _RANDOM_DECAY = 0.75, 0.5
# A tilted tree errs so little that too few samples would fall on so narrow a ramp.
_TILTED_WIDTH = 6.0
_LEAST_CHANCE, _CAUTION = 0.03, 1.5
_HEAD_START = 2
# Above level 0 a scout is cheap beside the real tree, so roulette does more of the thinning.
_CORRECTION_TILT = 0.7
# A model may well be undefined where its noise is exactly zero.
_NEAR_ZERO = 0.01
# Keys of noise that no request uses.
_SCOUT, _COIN = 2**40, 2**41


def least_chance(outer: Layer, noise_ratio: float = 1.0) -> float:
    """Outside the tail a sample counts through the mean alone, and is kept in that proportion."""
    flat = noise_ratio * (1 - outer.weight)
    return max(_LEAST_CHANCE, flat / (flat + outer.weight / (1 - outer.level)))


def kept_share(outer: Layer) -> float:
    """The samples that roulette is expected to keep: thrice the tail, and a few of the rest."""
    return min(least_chance(outer) + 3 * (1 - outer.level), 1.0)


def doublings(layers: tuple[Layer, ...], level: int) -> int:
    """Of the smallest tree. Where that is a cheap scout, level 0 starts well above it."""
    return level + _HEAD_START * (len(layers) == 2 and kept_share(layers[0]) < 0.5)


def nominal_cost(layers: tuple[Layer, ...], level: int) -> float:
    """Leaves for one outer sample."""
    size, kept = doublings(layers, level), kept_share(layers[0])
    if size == 0 or kept == 1:
        return float(leaves(layers, size))
    return leaves(layers, 0) + kept * leaves(layers, size)


class _Weighted(NamedTuple):
    """Trees by (replica, sample), and their shares of each sample if those are not equal."""

    risks: Risks
    shares: Floats | None = None


def sample_nested(
    trees: Trees,
    pilot: Pilot,
    x: Floats,
    level: int,
    n: int,
    stream: Stream,
    gradients: int,
    floor: float | None,
) -> Pair:
    """Samples whose risk lies well below `floor` are thinned out, by the tilt and by roulette."""
    noise, masses = trees.outer_noise(n, stream), None
    if floor is not None:
        noise, masses = trees.crowded(noise, _CORRECTION_TILT if level else 1.0)
    size = doublings(trees.layers, level)
    deviations = _TILTED_WIDTH if trees.has_inner_tilt else _WIDTH
    width = deviations * pilot.deviation * 2 ** (-_decay(trees) * size)
    smoothing = width, width * 2 ** _decay(trees)
    if size == 0 or floor is None or kept_share(trees.layers[0]) == 1:
        values, slopes = trees.risks(x, size, level > 0, noise, np.arange(n), stream, gradients)
        fine, coarse = (_Weighted(Risks(values[own], slopes[own])) for own in np.s_[:1, 1:])
    else:
        ramp = smoothing[level > 0]
        fine, coarse = _roulette(trees, pilot, x, level, noise, stream, gradients, floor, ramp)
    if masses is not None:
        middle = np.full((len(noise), 1), _NEAR_ZERO)
        anchor = trees.risks(x, 0, False, middle, np.arange(1), Stream(0), gradients)
        fine = _with_masses(fine, masses, anchor)
        coarse = _with_masses(coarse, masses, anchor) if level else coarse
    return _pair(fine, coarse, smoothing)


def _decay(trees: Trees) -> float:
    return _SOBOL_DECAY if trees.is_sobol else _RANDOM_DECAY


def _roulette(
    trees: Trees,
    pilot: Pilot,
    x: Floats,
    level: int,
    noise: Floats,
    stream: Stream,
    gradients: int,
    floor: float,
    ramp: float,
) -> tuple[_Weighted, _Weighted]:
    """A smallest tree scouts each sample. Weights 1 − w on it and w on the real tree, where w is
    1/chance or else 0, leave the mean of any function as it was.
    """
    outer, size, n = trees.layers[0], doublings(trees.layers, level), noise.shape[1]
    scouted = gradients if outer.weight < 1 else 0
    scout = trees.risks(x, 0, False, noise, np.arange(n), _aside(stream, _SCOUT), scouted)
    margins = floor - scout.values[0, :, 0]
    distances = np.maximum(margins - pilot.shortfall, 0) / max(pilot.deviation, 1e-100)
    # In a correction the scout's noise cancels. On level 0 it stays, and exceeds the real tree's.
    least = least_chance(outer, 1.0 if level else 2 ** (_decay(trees) * size))
    # Beyond the cut the chance is the least anyway, and an exponential that underflows is slow.
    chances = np.clip(_CAUTION * np.exp(-(np.minimum(distances, 10) ** 2) / 4), least, 1)
    # A scout on the ramp has a slope, so it must get no weight: its gradient may be unknown.
    chances[~(margins > ramp)] = 1
    kept = np.flatnonzero(_aside(stream, _COIN).generator().random(n) < chances)
    real = trees.risks(x, size, level > 0, noise[:, kept], kept, stream, gradients)
    values = np.repeat(scout.values, 1 + len(real.values), axis=0)
    slopes = np.zeros((len(values), n, *real.gradients.shape[2:]))
    if scouted:
        slopes[:] = scout.gradients
    values[1:, kept], slopes[1:, kept] = real
    shares = np.zeros((len(values), n))
    shares[1:, kept] = 1 / chances[kept]
    shares[0] = 1 - shares[1]
    shares[2:] /= max(len(values) - 2, 1)
    halves = [0, *range(2, len(values))] if level else []
    return (
        _Weighted(Risks(values[:2], slopes[:2]), shares[:2]),
        _Weighted(Risks(values[halves], slopes[halves]), shares[halves]),
    )


def _with_masses(trees: _Weighted, masses: Floats, anchor: Risks) -> _Weighted:
    """The masses have mean 1, so giving the rest to one fixed tree keeps the mean of any function,
    and keeps the size of the losses out of the noise.
    """
    values, slopes = (
        np.concatenate([own, np.broadcast_to(fixed, own[:1].shape)])
        for own, fixed in zip(trees.risks, anchor, strict=True)
    )
    even = np.full((len(values) - 1, 1), 1 / (len(values) - 1))
    shares = masses * (even if trees.shares is None else trees.shares)
    return _Weighted(Risks(values, slopes), np.vstack([shares, 1 - masses]))


def _aside(stream: Stream, use: int) -> Stream:
    return stream._replace(purpose=stream.purpose + use + (stream.level << 32))


def _pair(fine: _Weighted, coarse: _Weighted, smoothing: tuple[float, float]) -> Pair:
    has_gradient, replicas = bool(fine.risks.gradients.shape[2]), len(coarse.risks.values)
    shares = None
    if fine.shares is not None:
        shares = fine.shares, np.empty((0, 0)) if coarse.shares is None else coarse.shares
    return Pair(
        fine.risks.values,
        coarse.risks.values if replicas else None,
        fine.risks.gradients if has_gradient else None,
        coarse.risks.gradients if has_gradient and replicas else None,
        replicas=replicas or None,
        fine_replicas=len(fine.risks.values),
        shares=shares,
        smoothing=smoothing,
    )
