"""The trust region: how far each variable may move in one step."""

import math

import numpy as np

from mlmc_stream.core.arrays import Floats
from mlmc_stream.methods.newton.step import Local, Step

_GROWTH = 4.0


def next_reach(
    reach: Floats, local: Local, step: Step, share: float, first: Floats, spans: Floats
) -> Floats:
    """After `share` of the step was accepted. Only a clear push at the edge widens the region."""
    if share < 1:
        return np.maximum(share * reach, 1e-12 * np.abs(local.x) * (reach > 0))
    pushes = np.abs(step.forces[: reach.size]) > 2 * (step.weights @ local.errors[:, 1:])
    at_edge = np.abs(step.move) >= 0.999 * reach
    # Variables that move together must widen together.
    is_held = (pushes & at_edge & (reach > 0)).any() or not step.weights[0]
    wanted = np.abs(step.move) * (_GROWTH if is_held else 1.0)
    wider: Floats = np.minimum(
        np.maximum(np.maximum(reach, wanted), np.minimum(2 * reach, first)), spans
    )
    return wider


def believed_slope(local: Local, step: Step) -> float:
    """The step's slope, less the part that fitting the gradient's noise explains (James-Stein)."""
    if len(local.sums) > 1 or step.slope >= 0:
        return min(step.slope, 0.0)
    free = max(step.move.size - int(np.count_nonzero(step.forces[step.move.size :])), 1)
    variance = float(step.move @ local.covariance[1:, 1:] @ step.move)
    return min(step.slope - free * variance / step.slope, 0.0)


def next_share(
    share: float, slope: float, believed: float, remainder: float, harmless: float
) -> float | None:
    """None if a trial at `share` of the step gained enough; else the share to try next.

    `remainder` is the measured change beyond first order. A step that may be mere noise is taken
    only as far as it can cost a `harmless` amount, or x would wander where the noise is wilder.
    """
    allowed = min(-0.9 * share * slope, -0.9 * share * believed + harmless)
    if remainder <= allowed:
        return None
    best = -share * believed / (2 * remainder)
    best = max(best, min(-share * slope / (2 * remainder), 0.7 * math.sqrt(harmless / remainder)))
    return share * min(max(best, 0.1), 0.5)
