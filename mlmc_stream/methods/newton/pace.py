"""How much to sample next: for the gradient on each level, and for the Hessian."""

import math

import numpy as np

from mlmc_stream.core.allocation import optimal_samples
from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.ledger import Ledger
from mlmc_stream.methods.newton.certificate import Certificate

# The share of tol that a round aims at. A future anchor leaves room for the noise of differences.
AIM, ANCHOR_AIM, ANCHORED_AIM = 0.85, 0.55, 0.93
_MOST_GROWTH, _LEAST_GROWTH = 4.0, 1.2
_LEAST_SAMPLES = 8
_CURVATURE_ERROR = 0.1
# A level is added when its bias would be this share of the next round's noise.
_BIAS_SHARE = 0.3
# The Hessian is measured on the finest level that costs at most this many coarse samples.
_DEAREST_CURVATURE = 8.0


def first_counts(ledger: Ledger, top: int, dimension: int, tail_share: float) -> Floats:
    first = max(64, 8 * dimension, (20 + 8 * dimension * (tail_share < 1)) / tail_share)
    prices = np.array([ledger.price(level) for level in range(top + 1)])
    counts: Floats = np.maximum(first * (prices[0] / prices) ** 1.5, _LEAST_SAMPLES)
    return counts


def growth_for(certificate: Certificate, aim: float | None, is_anchored: bool) -> float:
    """The next round's factor on the pooled work, on the way to a bound of `aim`."""
    most = _MOST_GROWTH**2 if is_anchored else _MOST_GROWTH
    if aim is None or math.isinf(certificate.bound):
        return most
    # curved/g + linear/√g = aim is a quadratic in √g.
    linear = certificate.linear
    growth = ((linear + math.sqrt(linear**2 + 4 * aim * certificate.curved)) / (2 * aim)) ** 2
    # Equal rounds to the goal, so that the last one is not a sliver.
    rounds = max(math.ceil(math.log(max(growth, 1)) / math.log(most)), 1)
    return float(max(growth ** (1 / rounds), 1.03 if is_anchored else _LEAST_GROWTH))


def counts_for(certificate: Certificate, costs: Floats, base: int, work: float) -> Floats:
    """Split `work` by the variances in units of the gap. Every level keeps a few samples."""
    variances = certificate.errors.variances
    if not variances.any():
        variances = (costs[base] / costs[base:]) ** 2
    counts = np.zeros(len(costs))
    counts[base:] = optimal_samples(variances / variances.max(), costs[base:], 1.0)
    counts *= work / (counts @ costs)
    counts[base] = max(counts[base], 0.05 * work / costs[base])
    return np.maximum(counts, _LEAST_SAMPLES)


def needs_level(certificate: Certificate, growth: float, tol: float | None) -> bool:
    errors = certificate.errors
    return errors.bias**2 > max(_BIAS_SHARE * errors.noise / growth, 0.03 * (tol or 0.0))


def curvature_level(ledger: Ledger, base: int, top: int, is_kinked: bool) -> int:
    dearest = ledger.price(0) * (2 if is_kinked else _DEAREST_CURVATURE)
    cheap = [level for level in range(base, top + 1) if ledger.price(level) <= dearest]
    return max([*cheap, min(base + 1, top)])


def curvature_work(error: float, so_far: float, round_work: float) -> float:
    """The work to add to that already in the Hessian, given its relative error."""
    needed = so_far * ((error / _CURVATURE_ERROR) ** 2 - 1)
    # Its error costs the gap about as much as a share error² of the gradient's samples would.
    worthwhile = round_work * min(error**2, 0.5)
    return max(min(needed, max(worthwhile, so_far * (error > 0.4))), 0.0)


def next_width(width: float, error: float) -> float:
    """Narrow the probes of a kinked problem while that costs no precision."""
    if error > 0.2:
        return min(2 * width, 1.0)
    return width / (2 if error < 0.02 else 1)
