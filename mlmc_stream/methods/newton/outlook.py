"""What the next round should sample, given what the search knows."""

import math

import numpy as np

from mlmc_stream.core.arrays import Floats
from mlmc_stream.methods.growth import LEAST_SAMPLES
from mlmc_stream.methods.newton import pace
from mlmc_stream.methods.newton.certificate import Certificate
from mlmc_stream.methods.newton.desk import Desk
from mlmc_stream.methods.newton.rounds import Round
from mlmc_stream.methods.newton.search import Search


def next_round(desk: Desk, search: Search, counts: Floats) -> tuple[Floats, bool]:
    """The samples by level, and whether they are to be differences from the anchor."""
    certificate, pool, evidence = search.certificate, search.pool, search.evidence
    assert certificate is not None and pool is not None
    if not search.may_grow and not evidence.anchor:
        return counts, False
    ledger, errors, size = desk.ledger, certificate.errors, search.x.size
    costs = np.array([ledger.cost(level) for level in range(len(pool.counts))])
    last_work = sum(n * ledger.cost(level) for level, n in enumerate(counts))
    growth = _growth(search, certificate, pool, last_work < desk.requests.spare_work)
    effort = growth**0.7 if pool.is_sobol else growth

    # What the pool's precision would cost if its samples were spread at their best.
    have, own_costs = pool.counts[search.base], costs[search.base :]
    worth = pool.counts[search.base :] @ own_costs
    if 0 < errors.noise < math.inf:
        worth = min(worth, np.sqrt(errors.variances * own_costs).sum() ** 2 / errors.noise)
    weight = (effort - 1) * have if search.may_grow else search.plain.counts[search.base]
    if differences := evidence.differences_wanted(have + weight):
        so_far = sum(one.counts[search.base] for one in evidence.differences)
        weight = max(min(differences, 30 * so_far), 4 * size, 32)
        wanted = pace.counts_for(certificate, costs, search.base, worth * weight / have)
        return evidence.difference_counts(wanted), True

    work = worth * weight / have
    if evidence.anchor:
        wanted = pace.counts_for(certificate, costs, search.base, work)
    else:
        # Sobol points need a large round to make up for a change of base.
        if not pool.is_sobol or (effort > 2 and ledger.cap > 2 * ledger.spent):
            evidence.move_base(errors.best_base(costs), pool, certificate.mix)
        errors.base = base = search.base
        # Wild variances can promise the same precision for less work, round after round.
        work = max(work, (growth >= 2) * min(effort - 1, 1.5) * last_work)
        wanted = pace.counts_for(certificate, costs, base, work)
        wanted[base] = max(wanted[base], min(counts[base], 64 + 8 * size))

    room = desk.requests.problem.model.deepest_level + 1 - len(wanted)
    if room > 0 and search.may_grow:
        # Where a level costs little more than the last, several at once spare rounds.
        most = min(room, 3 if pool.is_sobol and costs[-1] < 3 * costs[-2:][0] else 1)
        possible = min(growth, ledger.cap / ledger.spent)
        further = np.arange(pace.new_levels(certificate, possible, search.tol, most))
        wanted = np.append(wanted, np.maximum(wanted[-1] / 3 / 3**further, LEAST_SAMPLES))
    return wanted, False


def _growth(search: Search, certificate: Certificate, pool: Round, is_quick: bool) -> float:
    """The factor by which the pool's variance is to fall."""
    is_anchored = search.evidence.anchor is not None
    if search.tol is None and pool.counts[search.base] > 1e6:
        return 2.0  # Shorter rounds keep a long run's plans fresh.
    may_anchor = search.may_anchor and not (search.is_kinked or pool.is_sobol)
    aim = pace.ANCHORED_AIM if is_anchored else pace.ANCHOR_AIM if may_anchor else pace.AIM
    growth = pace.growth_for(
        certificate,
        None if search.is_constant else search.tol and aim * search.tol,
        pace.most_growth(is_anchored, is_quick, search.curvature_error),
        1.03 if is_anchored else 1.2 if search.settled_rounds else 2.0,
    )
    if search.curvature_error > 0.2 and search.settled_rounds > 2 and not is_anchored:
        return min(growth, 2.0)  # A rough Hessian is safer over short steps.
    return growth
