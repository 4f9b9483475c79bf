"""The phase that measures the Hessian, if x has moved far or what is known of it is too rough."""

import math
from collections.abc import Callable

import numpy as np

from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.protocols import Stream
from mlmc_stream.methods.method import Purpose
from mlmc_stream.methods.newton import pace
from mlmc_stream.methods.newton.curvature import Curvature, Probes
from mlmc_stream.methods.newton.desk import Desk
from mlmc_stream.methods.newton.search import Search

NARROW = 1e-2
# Shares of the curvature by which narrow and wide probes may differ.
_SMOOTH, _KINKED = 0.05, 0.4
_KINK_SAMPLES, _QUICK_SAMPLES = 4, 64
# Probes that cost less than this share of a round are always worth repeating.
_CHEAP = 0.05
_FEW_VARIABLES = 8


def measure(
    desk: Desk,
    probes: Probes,
    streams: list[Stream],
    n: int,
    then: Callable[[Curvature, Floats], None],
) -> None:
    """One half of the Hessian from each stream, and the outputs at each end of each pair."""
    # A point that pairs share is sampled once.
    ends = np.concatenate([probes.below, probes.above])
    seen: dict[bytes, int] = {}
    places = np.array([seen.setdefault(end.tobytes(), len(seen)) for end in ends])
    points = np.empty((len(seen), ends.shape[1]))
    points[places] = ends

    def record(sums: Floats) -> None:
        pairs = places.reshape(2, -1).T
        curvature = probes.curvature(sums[:, pairs, :, 1:], n, streams[0].level)
        then(curvature, desk.outputs[:, pairs])

    desk.compare(points, streams, n, record)


def probe(
    desk: Desk, search: Search, top: int, round_work: float, then: Callable[[], None]
) -> None:
    known, level, size = search.curvature, search.base, search.x.size
    if search.is_near or search.is_opened:
        level = pace.curvature_level(desk, search.base, top, search.is_kinked)
    level = max(level, search.least_level)
    each = (4 * size if search.is_kinked else 2 * size + 2) * desk.ledger.price(level)
    least = pace.least_probe_samples(size, desk.measures.tail_share)
    so_far = each * known.weight if known else 0.0
    wanted = pace.curvature_work(search.curvature_error, so_far, round_work) / each
    is_stale = not known or not search.is_settled or search.is_wild or known.level < level
    # A small Hessian is measured again before a first bound, lest its halves agreed by chance.
    is_due = search.settled_rounds == 1 or (not search.settled_rounds and size <= _FEW_VARIABLES)
    is_stale |= search.is_refuted or (is_due and not search.evidence.anchor)
    n = math.ceil(max(wanted, least))
    is_enough = search.certificate and search.certificate.bound <= (search.tol or 0.0)
    is_worthwhile = is_stale or each * least < _CHEAP * round_work
    is_worthwhile |= wanted >= least and not is_enough
    if not (is_worthwhile and desk.affords({level: (4 * size + 4 * _KINK_SAMPLES) * n})):
        then()
        return

    def run(probes: Probes, level: int, n: int) -> None:
        def record(curvature: Curvature, outputs: Floats) -> None:
            share = search.add_curvature(curvature, probes)
            if desk.prices:
                desk.prices.add_slopes(probes.slopes(outputs.mean(axis=0)), share)
            then()

        measure(desk, probes, [desk.stream(Purpose.CURVATURE, level) for _ in range(2)], n, record)

    def run_kinked() -> None:
        """Kinks take many samples to see, which a fast model can spare."""
        own = min(level, pace.curvature_level(desk, search.base, top, is_kinked=True))
        own = max(own, search.least_level)
        work = min(desk.requests.spare_work / 128, 0.05 * desk.ledger.cap / size)
        spare = work / desk.ledger.price(own)
        spare = max(spare, _QUICK_SAMPLES) if spare > _QUICK_SAMPLES / 8 else spare
        count = int(spare) if spare > n and desk.affords({own: 8 * size * spare}) else n
        run(search.plan_probes(count), own, count)

    if search.is_kinked:
        run_kinked()
        return
    wide = search.plan_probes(n)
    narrow = wide.narrowed(search.x, NARROW).one_sided(search.x)

    def choose(is_seen: bool) -> None:
        run_kinked() if search.is_kinked else run(narrow if is_seen else wide, level, n)

    if search.is_near and search.curvature_error < 0.2 and each * n > _CHEAP * round_work:
        run(narrow, level, n)
    else:
        _look_for_kinks(desk, search, wide, level, n, choose)


def _look_for_kinks(
    desk: Desk, search: Search, wide: Probes, level: int, n: int, then: Callable[[bool], None]
) -> None:
    """Tell `then` whether narrow probes see the curvature, which they miss in kinks."""
    pair = wide.combined(search.x)
    close = pair.narrowed(search.x, NARROW)
    points = np.concatenate([pair.below, pair.above, close.below, close.above])

    def judge(sums: Floats) -> None:
        slopes = sums[0, ..., 1:] @ (points[1] - points[0])
        broad, narrow = slopes[1] - slopes[0], (slopes[3] - slopes[2]) / NARROW
        rounding = 1e-9 * np.abs(slopes).max(axis=0) / NARROW
        excess = np.maximum(np.abs(broad - narrow) - rounding, 0)
        misfit = float((excess / (np.abs(broad) + 1e-9 * excess + 1e-300)).max())
        search.is_kinked = misfit > _KINKED
        # Many small kinks can pass for smooth here, and still be too few for narrow probes.
        is_seen = misfit <= (_SMOOTH if desk.measures.tail_share == 1 else _KINKED)
        then(is_seen and bool((np.abs(broad) > rounding).any()))

    # One direction needs fewer samples on a CVaR's kink than all of them do.
    sizes = min(search.x.size, 4), search.x.size
    few, many = (pace.least_probe_samples(size, desk.measures.tail_share) for size in sizes)
    count = _KINK_SAMPLES * n * few / many
    desk.compare(points, [desk.stream(Purpose.CURVATURE, level)], count, judge)
