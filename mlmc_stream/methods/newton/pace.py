"""How much to sample next: for the gradient on each level, and for the Hessian."""

import math

import numpy as np

from mlmc_stream.core.allocation import optimal_samples
from mlmc_stream.core.arrays import Floats
from mlmc_stream.methods.newton.certificate import Certificate
from mlmc_stream.methods.newton.desk import Desk

# The share of tol that a round aims at. A future anchor leaves room for the noise of differences.
AIM, ANCHOR_AIM, ANCHORED_AIM = 0.85, 0.55, 0.93
# Under a cap on work, a fast model's first samples may be this small a share of it.
_SPARE_ROUNDS = 3
# A fast model starts with levels up to this one, if it can spare this many samples of each.
_FIRST_TOP, _LEAST_FINE_WORK = 4, 128
_LEAST_SAMPLES, _OPENING_SAMPLES = 8, 256
_CURVATURE_ERROR = 0.1
# A level is added when its bias would be this share of the next round's noise.
_BIAS_SHARE = 0.3
# The Hessian is measured on the finest level that costs at most this many coarse samples.
_DEAREST_CURVATURE = 8.0


def first_counts(desk: Desk, dimension: int, top: int, is_ample: bool) -> Floats:
    """With `is_ample`, a fast model gets as many samples and levels as cost no time."""
    ledger, first = desk.ledger, _first_samples(desk, dimension)
    spare = _spare_work(desk) if is_ample else 0.0
    last = min(desk.requests.problem.model.deepest_level, _FIRST_TOP)
    while top < last and _LEAST_FINE_WORK * ledger.price(top + 1) <= spare:
        top += 1
    prices = np.array([ledger.price(level) for level in range(top + 1)])
    thinning = (prices[0] / prices) ** 1.5
    counts: Floats = max(first, spare / 2 / (thinning @ prices)) * thinning
    return np.maximum(counts, _LEAST_SAMPLES)


def opening_samples(desk: Desk, dimension: int, top: int) -> tuple[int, int]:
    """The level and the count. A fast model affords a finer level, whose optimum is nearer."""
    ledger, level = desk.ledger, 0
    spare = _spare_work(desk) / 8
    # With fewer, the steps would fit a heavy tail's absence.
    n = max(_first_samples(desk, dimension) / 2, _OPENING_SAMPLES, 20 / desk.measures.tail_share)
    while level < top and n * ledger.price(level + 1) <= spare:
        level += 1
    return level, math.ceil(n)


def _spare_work(desk: Desk) -> float:
    return min(desk.requests.spare_work / 4, desk.ledger.cap / _SPARE_ROUNDS)


def _first_samples(desk: Desk, dimension: int) -> float:
    share = desk.measures.tail_share
    return max(64, 8 * dimension, (20 + 8 * dimension * (share < 1)) / share)


def least_probe_samples(variables: int, tail_share: float) -> float:
    """Each sample on a CVaR's kink adds curvature in one direction only."""
    return _LEAST_SAMPLES if tail_share == 1 else (_LEAST_SAMPLES + variables) / tail_share


def most_growth(is_anchored: bool, is_quick: bool, curvature_error: float) -> float:
    """A longer leap spares rounds, but needs a better Hessian to pool them."""
    return 16.0 if is_anchored or is_quick else 8.0 if curvature_error < 0.2 else 4.0


def growth_for(certificate: Certificate, aim: float | None, most: float, least: float) -> float:
    """The next round's factor on the pooled work, on the way to a bound of `aim`."""
    if aim is None or math.isinf(certificate.bound):
        return most
    # curved/g + linear/√g = aim is a quadratic in √g.
    linear, curved = certificate.linear, certificate.statistical
    growth = ((linear + math.sqrt(linear**2 + 4 * aim * curved)) / (2 * aim)) ** 2
    # Equal rounds to the goal, so that the last one is not a sliver.
    rounds = max(math.ceil(math.log(max(growth, 1)) / math.log(most)), 1)
    return float(max(growth ** (1 / rounds), least))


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


def new_levels(certificate: Certificate, growth: float, tol: float | None, most: int) -> int:
    """How many to add, if each halves the bias."""
    errors = certificate.errors
    allowed = max(_BIAS_SHARE * errors.noise / growth, 0.03 * (tol or 0.0))
    if errors.bias**2 <= allowed:
        return 0
    halvings = math.log2(errors.clear_bias**2 / (allowed + 1e-300) + 1) / 2 if most > 1 else 1
    return int(min(max(halvings + 0.5, 1), most))


def curvature_level(desk: Desk, base: int, top: int, is_kinked: bool) -> int:
    """Kinks, a CVaR's among them, need many samples more than fine ones."""
    if desk.measures.focused_share:
        return base  # It has the most samples on the kink, and tilted trees have little bias.
    ledger, is_kinked = desk.ledger, is_kinked or desk.measures.tail_share < 1
    dearest = ledger.price(0) * (2 if is_kinked else _DEAREST_CURVATURE)
    cheap = [level for level in range(base, top + 1) if ledger.price(level) <= dearest]
    return max([*cheap, min(max(base, 1), top)])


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
