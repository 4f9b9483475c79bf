"""The direction of each stage's noise in which the loss rises, where the risk looks."""

from statistics import NormalDist

import numpy as np

from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.protocols import Stream
from mlmc_stream.kernels.sobol import DIMENSIONS
from mlmc_stream.models.multistage.trees import Trees

_LEAST_PAIRS, _PAIRS_PER_NORMAL = 128, 3
_LEAST_TAIL, _LEAST_DEPTH = 12, 0.5


def rising_directions(trees: Trees, x: Floats) -> Floats:
    """A unit vector for each layer's span of normals, or zeros where a tilt has nothing to aim at.

    The loss of plain paths is regressed on their normals: first around the middle, then around
    the point that this puts at each layer's threshold.
    """
    centre, directions = np.zeros((2, trees.normals))
    if not trees.is_sobol or trees.normals > DIMENSIONS:
        return directions
    pairs = max(_LEAST_PAIRS, _PAIRS_PER_NORMAL * trees.normals)
    noise = Stream(0).generator().standard_normal((trees.normals, pairs))
    fit = np.linalg.solve(noise @ noise.T, noise)
    for _ in range(2):
        # Opposite paths cancel the even part of the loss, which would only blur the slope.
        losses = trees.path_losses(x, centre[:, None] + np.hstack([noise, -noise]))
        if not np.isfinite(losses).all():
            return np.zeros(trees.normals)
        slopes = fit @ (losses[:pairs] - losses[pairs:])
        for layer, span in zip(trees.layers, trees.spans, strict=True):
            if length := np.linalg.norm(slopes[span]):
                directions[span] = slopes[span] / length
            depth = NormalDist().inv_cdf(max(layer.level, 0.5))
            centre[span] = layer.weight * depth * directions[span]
    for layer, span in zip(trees.layers, trees.spans, strict=True):
        paths = np.repeat(centre[:, None], 2 * pairs, axis=1)
        paths[span] = np.hstack([noise[span], -noise[span]])
        losses, depths = trees.path_losses(x, paths), directions[span] @ paths[span]
        directions[span] *= bool(layer.weight) and _leads_to_tail(depths, losses, layer.level)
    return directions


def _leads_to_tail(depths: Floats, losses: Floats, level: float) -> bool:
    """Whether the worst paths lie well along the direction. Two tails would not."""
    count = max(round((1 - level) * len(losses)), _LEAST_TAIL)
    reached, deepest = depths[np.argsort(losses)[-count:]], np.sort(depths)[-count:]
    return bool(reached.sum() > _LEAST_DEPTH * deepest.sum())
