"""Importance sampling that crowds samples towards the high losses.

The first coordinate's uniform u becomes p = (1 − tilt)·u + tilt·u³, and the sample's mass is dp/du.
No mass exceeds 3, so the wrong direction costs little. A mirror then turns that coordinate, which
Sobol points stratify best, into the direction in which the loss rises.
"""

import numpy as np

from mlmc_stream.core.arrays import Floats
from mlmc_stream.kernels.jit import borrowing, kernel
from mlmc_stream.kernels.normal import ndtr, to_far_quantiles
from mlmc_stream.kernels.random import Word

# As far into the tail as the quantile function goes.
_LEAST_CHANCE = 2.0**-33


@borrowing
def to_tilted_quantiles(points: Floats, tilt: float, masses: Floats, scratch: Floats) -> None:
    """Turn points of (−1, 1) into normals that crowd at the negative end, and give their masses."""
    for i in range(points.size):
        uniform = 0.5 + 0.5 * points[i]
        bend = tilt * uniform * uniform
        masses[i] = 1 - tilt + 3 * bend
        chance = min(max(uniform * (1 - tilt + bend), _LEAST_CHANCE), 1 - _LEAST_CHANCE)
        points[i] = 2 * chance - 1
    to_far_quantiles(points, scratch)


def tilted_share(chance: float, tilt: float) -> float:
    """The share of the samples that fall in a tail of that probability."""
    return float(np.roots([tilt, 0, 1 - tilt, -chance]).real.max())


def mirror_onto(direction: Floats) -> Floats:
    """The v for which z − v·(v·z) takes the negative end of the first axis to this unit vector."""
    normal = direction + np.eye(1, direction.size)[0]
    mirror: Floats = normal * np.sqrt(2 / max(normal @ normal, 1e-200))
    return mirror


@borrowing
def reflect(rows: Floats, pitch: int, count: int, mirror: Floats) -> None:
    """Reflect `count` columns, with a row for each entry of `mirror` and one more as scratch."""
    spare = mirror.size * pitch
    along = rows[spare : spare + count]
    for i in range(count):
        along[i] = 0.0
    for row in range(mirror.size):
        entry = mirror[row]
        for i in range(count):
            along[i] += entry * rows[Word(row * pitch + i)]
    for row in range(mirror.size):
        entry = mirror[row]
        for i in range(count):
            rows[Word(row * pitch + i)] -= entry * along[i]


@kernel
def tilted_normals(noise: Floats, tilt: float, mirror: Floats) -> tuple[Floats, Floats]:
    """Columns of independent normals after the tilt and the mirror, and their masses."""
    rows, count = noise.shape
    tilted, masses = np.empty((rows + 1, count)), np.empty(count)
    for row in range(rows):
        for i in range(count):
            tilted[row, i] = noise[row, i] if row else 2 * ndtr(noise[0, i]) - 1
    to_tilted_quantiles(tilted[0], tilt, masses, tilted[rows])
    reflect(tilted.reshape(-1), count, count, mirror)
    return tilted[:rows], masses
