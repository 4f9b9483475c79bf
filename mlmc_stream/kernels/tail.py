"""The CVaR transform of samples: u + (L − u)₊/(1 − level), with its gradient."""

import numpy as np

from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.moments import BINS, IN_TAIL, NEAR_BINS, NEAR_SHARE, VALUE
from mlmc_stream.kernels.jit import kernel


@kernel
def transform_tail(
    outputs: Floats,
    output: int,
    gradients: Floats,
    level: float,
    weight: float,
    threshold: float,
    bin_width: float,
    centre: Floats,
    tail: Floats,
) -> tuple[Floats, Floats]:
    """The (value, tail indicator) and gradient of each sample, averaged over the leading axis.

    Adds the samples' histogram to `tail`. The gradient is centred,
    c + 1(L > u)·(G − c)/(1 − level), so that an error in u has no first-order effect on it.
    """
    replicas, n, dimension = gradients.shape
    values = np.zeros((n, 2))
    centred = np.zeros((n, dimension))
    near_gradient = tail[NEAR_SHARE + 1 :]
    share = 1 / (replicas * n)
    for replica in range(replicas):
        for sample in range(n):
            loss = outputs[replica, sample, output]
            excess = loss - threshold
            in_tail = 1.0 if excess > 0 else 0.0
            slope = 1 - weight + weight * in_tail / (1 - level)
            values[sample, VALUE] += (threshold + slope * excess) / replicas
            values[sample, IN_TAIL] += in_tail / replicas
            gradient, result = gradients[replica, sample], centred[sample]
            for i in range(dimension):
                result[i] += (centre[i] + slope * (gradient[i] - centre[i])) / replicas
            # Bins are closed on the right, and the outer two are unbounded.
            position = np.ceil(excess / bin_width) + (BINS // 2 - 1)
            index = int(min(position, BINS - 1)) if position > 0 else 0
            tail[index] += share
            tail[BINS + index] += share * excess
            if abs(excess) <= NEAR_BINS * bin_width:
                tail[NEAR_SHARE] += share
                for i in range(dimension):
                    near_gradient[i] += share * (gradient[i] - centre[i])
    return values, centred
