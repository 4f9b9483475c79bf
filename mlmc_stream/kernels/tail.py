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
    shares: Floats,
    smoothing: float,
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
    `shares`, unless empty, weights the average. Within `smoothing` of u the indicator is a cubic
    ramp, and the value its integral. The histogram is never smoothed.
    """
    replicas, n, dimension = gradients.shape
    values = np.zeros((n, 2))
    centred = np.zeros((n, dimension))
    near_gradient = tail[NEAR_SHARE + 1 :]
    even = 1 / replicas
    for replica in range(replicas):
        for sample in range(n):
            part = shares[replica, sample] if shares.size else even
            if part == 0:
                continue
            loss, share = outputs[replica, sample, output], part / n
            excess = loss - threshold
            in_tail = 1.0 if excess > 0 else 0.0
            hinge = in_tail * excess
            if abs(excess) < smoothing:
                along = excess / smoothing
                in_tail = 0.5 + along * (0.75 - 0.25 * along**2)
                hinge = smoothing * (1 + along) ** 3 * (3 - along) / 16
            slope = 1 - weight + weight * in_tail / (1 - level)
            value = threshold + (1 - weight) * excess + weight * hinge / (1 - level)
            values[sample, VALUE] += part * value
            values[sample, IN_TAIL] += part * in_tail
            gradient, result = gradients[replica, sample], centred[sample]
            for i in range(dimension):
                result[i] += part * (centre[i] + slope * (gradient[i] - centre[i]))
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
