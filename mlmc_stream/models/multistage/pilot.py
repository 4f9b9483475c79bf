"""Tune the trees to the neighbourhood of x: their tilt, and the size of their error."""

from typing import NamedTuple

import numpy as np

from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.protocols import Frozen, Stream
from mlmc_stream.models.multistage.branching import leaves
from mlmc_stream.models.multistage.directions import rising_directions
from mlmc_stream.models.multistage.trees import Trees

_PILOT_LEAVES, _LEAST_SAMPLES = 2**16, 16
# A tuning stays until its error is off by this factor, or its outer direction by this distance.
_REFIT_FACTOR, _REFIT_DISTANCE = 2.0, 0.4
# Tilted leaves take longer, and the mirror turns jumps away from the axes of the Sobol points.
_CLEAR_GAIN = 0.75


class Pilot(NamedTuple):
    """The error of the smallest tree's inner risk among the worse outer samples."""

    deviation: float
    shortfall: float


def run_pilot(trees: Trees, x: Floats, most: int = 256) -> Pilot:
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
    pilot, directions, outer = run_pilot(trees, x), rising_directions(trees, x), trees.spans[0]
    if directions[outer.stop :].any():
        tilted = run_pilot(trees.tilted(directions), x)
        if tilted.deviation < _CLEAR_GAIN * pilot.deviation:
            pilot = tilted
        else:
            directions[outer.stop :] = 0
    if previous and np.linalg.norm((previous["directions"] - directions)[outer]) < _REFIT_DISTANCE:
        errors = previous["pilot"][0], run_pilot(trees.tilted(previous["directions"]), x).deviation
        if all(old / _REFIT_FACTOR <= pilot.deviation <= old * _REFIT_FACTOR for old in errors):
            return previous
    return {"pilot": np.array(pilot), "directions": directions}


def untilted(trees: Trees, x: Floats) -> Frozen:
    """The tuning of edition 0."""
    return {"pilot": np.array(run_pilot(trees, x, most=512)), "directions": np.zeros(trees.normals)}
