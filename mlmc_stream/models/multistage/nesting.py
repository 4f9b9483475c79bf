"""Coupled samples of a nested risk: smoothing tied to the level, and roulette far from the tail."""

from typing import NamedTuple

import numpy as np

from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.protocols import Pair, Stream
from mlmc_stream.models.multistage.branching import Layer, leaves
from mlmc_stream.models.multistage.trees import Risks, Trees

# The half-width of the outer hinge's ramp on the smallest tree, in deviations of the inner risk's
# error, and its decay in log₂ per level, which follows that error's.
_WIDTH = 2.5
_SOBOL_DECAY, _RANDOM_DECAY = 0.75, 0.5
_LEAST_CHANCE, _CAUTION = 0.03, 1.5
_HEAD_START = 2
_PILOT_LEAVES, _PILOT_SAMPLES = 2**16, (16, 512)
# Keys of noise that no request uses.
_SCOUT, _COIN = 2**40, 2**41


class Pilot(NamedTuple):
    """The error of the smallest tree's inner risk among the worse outer samples."""

    deviation: float
    shortfall: float


def run_pilot(trees: Trees, x: Floats) -> Pilot:
    n = int(np.clip(_PILOT_LEAVES // leaves(trees.layers, 0), *_PILOT_SAMPLES))
    noise, names = trees.outer_noise(n, Stream(0)), np.arange(n)
    rough, finer = (trees.risks(x, i, i > 0, noise, names, Stream(0), 0).values for i in (0, 1))
    worse = np.argsort(rough[0, :, 0] + finer[0, :, 0])[-max(n // 4, _PILOT_SAMPLES[0]) :]
    rough, whole, halves = rough[0, worse, 0], finer[0, worse, 0], finer[1:, worse, 0]
    deviation = np.sqrt(np.mean((halves - rough) ** 2) / 2)
    # Twice the first correction is the sum of all, if each is half of the one before.
    shortfall = 2 * np.mean(whole - halves)
    return Pilot(*np.nan_to_num([deviation, max(shortfall, 0.0)], posinf=0.0).tolist())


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
    """Roulette thins out the samples whose risk lies well below `floor`."""
    noise, names = trees.outer_noise(n, stream), np.arange(n)
    outer, size = trees.layers[0], doublings(trees.layers, level)
    decay = _SOBOL_DECAY if trees.is_sobol else _RANDOM_DECAY
    width = _WIDTH * pilot.deviation * 2 ** (-decay * size)
    smoothing = width, width * 2**decay
    if size == 0 or floor is None or kept_share(outer) == 1:
        values, slopes = trees.risks(x, size, level > 0, noise, names, stream, gradients)
        return _pair(Risks(values[:1], slopes[:1]), Risks(values[1:], slopes[1:]), None, smoothing)

    # A smallest tree scouts each sample. Weights 1 − w on it and w on the real tree, where w is
    # 1/chance or else 0, leave the mean of any function as it was.
    scouted = gradients if outer.weight < 1 else 0
    scout = trees.risks(x, 0, False, noise, names, _aside(stream, _SCOUT), scouted)
    margins = floor - scout.values[0, :, 0]
    distances = np.maximum(margins - pilot.shortfall, 0) / max(pilot.deviation, 1e-100)
    # In a correction the scout's noise cancels. On level 0 it stays, and exceeds the real tree's.
    least = least_chance(outer, 1.0 if level else 2 ** (decay * size))
    chances = np.clip(_CAUTION * np.exp(-(distances**2) / 4), least, 1)
    # A scout on the ramp has a slope, so it must get no weight: its gradient may be unknown.
    chances[~(margins > smoothing[level > 0])] = 1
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
    fine, coarse = Risks(values[:2], slopes[:2]), Risks(values[halves], slopes[halves])
    return _pair(fine, coarse, (shares[:2], shares[halves]), smoothing)


def _aside(stream: Stream, use: int) -> Stream:
    return stream._replace(purpose=stream.purpose + use + (stream.level << 32))


def _pair(
    fine: Risks, coarse: Risks, shares: tuple[Floats, Floats] | None, smoothing: tuple[float, float]
) -> Pair:
    has_gradient, replicas = bool(fine.gradients.shape[2]), len(coarse.values)
    return Pair(
        fine.values,
        coarse.values if replicas else None,
        fine.gradients if has_gradient else None,
        coarse.gradients if has_gradient and replicas else None,
        replicas=replicas or None,
        fine_replicas=len(fine.values),
        shares=shares,
        smoothing=smoothing,
    )
