"""The phase that measures the Hessian, if x has moved far or what is known of it is too rough."""

import math
from collections.abc import Callable

import numpy as np

from mlmc_stream.core.arrays import Floats
from mlmc_stream.methods.method import Purpose
from mlmc_stream.methods.newton import pace
from mlmc_stream.methods.newton.curvature import Probes
from mlmc_stream.methods.newton.desk import Desk
from mlmc_stream.methods.newton.search import Search

_LEAST_SAMPLES = 8
_NARROW = 1e-2
_KINK_SAMPLES = 4
# Probes that cost less than this share of a round are always worth repeating.
_CHEAP = 0.05


def least_probe_samples(variables: int, tail_share: float) -> float:
    """Each sample on a CVaR's kink adds curvature in one direction only."""
    return _LEAST_SAMPLES if tail_share == 1 else (_LEAST_SAMPLES + variables) / tail_share


def probe(
    desk: Desk, search: Search, top: int, round_work: float, then: Callable[[], None]
) -> None:
    known, level = search.curvature, search.base
    if search.is_near:
        level = pace.curvature_level(desk.ledger, search.base, top, search.is_kinked)
    points = 4 * search.x.size if search.is_kinked else 2 * search.x.size + 2
    each = points * desk.ledger.price(level)
    least = least_probe_samples(search.x.size, desk.measures.tail_share)
    so_far = each * known.weight if known else 0.0
    wanted = pace.curvature_work(search.curvature_error, so_far, round_work) / each
    is_stale = not known or not search.is_settled or known.level < level
    is_stale |= search.settled_rounds == 1 and not search.evidence.anchor
    n = math.ceil(max(wanted, least))
    is_worthwhile = is_stale or wanted >= least or each * least < _CHEAP * round_work
    if not (is_worthwhile and desk.affords({level: (4 * search.x.size + 4 * _KINK_SAMPLES) * n})):
        then()
        return
    wide = search.plan_probes(n)
    narrow = wide.narrowed(search.x, _NARROW).one_sided(search.x)

    def measure(probes: Probes) -> None:
        points, places = np.unique(np.vstack(probes), axis=0, return_inverse=True)

        def record(sums: Floats) -> None:
            gradients = sums[:, places.reshape(2, -1).T, :, 1:]
            search.add_curvature(probes.curvature(gradients, n, level), probes)
            then()

        desk.compare(points, [desk.stream(Purpose.CURVATURE, level) for _ in range(2)], n, record)

    if search.is_kinked:
        measure(wide)
    elif search.is_near and search.curvature_error < 0.2 and each * n > _CHEAP * round_work:
        measure(narrow)
    else:
        _look_for_kinks(
            desk, search, wide, level, n, lambda seen: measure(narrow if seen else wide)
        )


def _look_for_kinks(
    desk: Desk, search: Search, wide: Probes, level: int, n: int, then: Callable[[bool], None]
) -> None:
    """Tell `then` whether narrow probes see the curvature, which they miss in kinks."""
    pair = wide.combined(search.x)
    points = np.vstack([*pair, *pair.narrowed(search.x, _NARROW)])

    def judge(sums: Floats) -> None:
        slopes = sums[0, ..., 1:] @ (points[1] - points[0])
        broad, narrow = slopes[1] - slopes[0], (slopes[3] - slopes[2]) / _NARROW
        rounding = 1e-9 * np.abs(slopes).max(axis=0) / _NARROW
        search.is_kinked = bool((np.abs(broad - narrow) > 0.4 * np.abs(broad) + rounding).any())
        then(not search.is_kinked and bool((np.abs(broad) > rounding).any()))

    desk.compare(points, [desk.stream(Purpose.CURVATURE, level)], _KINK_SAMPLES * n, judge)
