"""Tune the trees to the neighbourhood of x: their tilt, and the size of their error."""

from typing import NamedTuple

import numpy as np
from numpy.linalg import norm

from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.protocols import Frozen, Stream
from mlmc_stream.models.multistage.branching import leaves
from mlmc_stream.models.multistage.directions import rising_directions
from mlmc_stream.models.multistage.trees import Trees

_PILOT_LEAVES, _LEAST_SAMPLES = 2**16, 16
# A tuning stays until its error is off by this factor, or a direction by this distance.
_REFIT_FACTOR, _REFIT_DISTANCE = 2.0, 0.4
# Tilted leaves take longer, and the mirror turns jumps away from the axes of the Sobol points.
_CLEAR_GAIN = 0.75


class Pilot(NamedTuple):
    """The error of the smallest tree's inner risk among the worse outer samples."""

    deviation: float
    shortfall: float


def run_pilot(trees: Trees, x: Floats, most: int = 128) -> Pilot:
    n = int(np.clip(_PILOT_LEAVES // leaves(trees.layers, 0), _LEAST_SAMPLES, most))
    noise, names = trees.outer_noise(n, Stream(0)), np.arange(n)
    rough, finer = (trees.risks(x, i, i > 0, noise, names, Stream(0), 0).values for i in (0, 1))
    worse = np.argsort(rough[0, :, 0] + finer[0, :, 0])[-max(n // 4, _LEAST_SAMPLES) :]
    rough, whole, halves = rough[0, worse, 0], finer[0, worse, 0], finer[1:, worse, 0]
    deviation = np.sqrt(np.mean((halves - rough) ** 2) / 2)
    # Twice the first correction is the sum of all, if each is half of the one before.
    shortfall = 2 * np.mean(whole - halves)
    return Pilot(*np.nan_to_num([deviation, max(shortfall, 0.0)], posinf=0.0).tolist())


def tuned(trees: Trees, x: Floats, previous: Frozen) -> Frozen:
    """The inner nodes are tilted only if that clearly lowers the pilot's error."""
    directions, inner = rising_directions(trees, x), slice(trees.spans[0].stop, None)
    if previous and _still_fits(trees, x, previous, directions):
        return previous
    pilot = run_pilot(trees, x)
    if directions[inner].any():
        tilted = run_pilot(trees.tilted(directions), x)
        if tilted.deviation < _CLEAR_GAIN * pilot.deviation:
            pilot = tilted
        else:
            directions[inner] = 0
    return {"pilot": np.array(pilot), "directions": directions}


def _still_fits(trees: Trees, x: Floats, tuning: Frozen, directions: Floats) -> bool:
    old, turns = tuning["directions"], tuning["directions"] - directions
    if any(old[span].any() and norm(turns[span]) > _REFIT_DISTANCE for span in trees.spans):
        return False
    before, now = tuning["pilot"][0], run_pilot(trees.tilted(old), x).deviation
    return bool(before / _REFIT_FACTOR <= now <= before * _REFIT_FACTOR)


def untilted(trees: Trees, x: Floats) -> Frozen:
    """The tuning of edition 0."""
    return {"pilot": np.array(run_pilot(trees, x, most=512)), "directions": np.zeros(trees.normals)}
