import math
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mlmc_stream as ms
from mlmc_stream.runtime.load import Load
from mlmc_stream.runtime.signs import read_signs
from mlmc_stream.runtime.watch import Watch

MODEL = ms.Simulator(lambda *_: None, lambda level: 2.0**level)
PROBLEM = ms.Problem(MODEL, [0.0])


def ladder(alpha=1.0, beta=2.0, first=1.0, kurtosis=3.0, base=0):
    """The fine term has variance 1 on each of five levels, and level l costs 2^l."""
    levels = []
    for at in range(5):
        mean, variance = 2 ** (-alpha * at), first * 2 ** (-beta * at) if at else 1.0
        figures = mean, variance, 2.0**at, 1.0, kurtosis, 1.0, 1.0, at == base
        levels.append(ms.Level(at, 10**6, 0, *figures))
    return tuple(levels)


def found(levels, problem=PROBLEM):
    return {code for code, is_found in read_signs(levels, problem).findings.items() if is_found}


@pytest.mark.parametrize("base", [0, 2, 4])
def test_rates_and_speedup_of_an_exact_ladder(base):
    signs = read_signs(ladder(base=base), PROBLEM)
    assert signs[:3] == pytest.approx((1, 2, 1), abs=1e-3)
    efforts = 2 ** (base / 2) + sum(2 ** (-level / 2) for level in range(base + 1, 5))
    assert signs.speedup == pytest.approx(16 / efforts**2)
    assert len(signs.findings) == 4
    assert not any(signs.findings.values())


def test_each_fault_has_its_finding():
    assert found(ladder(beta=0, first=2)) == {"uncoupled", "slow_variance_decay"}
    assert found(ladder(beta=0.3, first=0.1)) == {"slow_variance_decay"}
    assert found(ladder(alpha=0)) == {"bias_not_decaying"}
    assert found(ladder(kurtosis=300)) == {"heavy_tails"}


def test_the_kurtosis_that_cvar_brings_is_no_fault():
    problem = ms.Problem(MODEL, [0.0], risk=ms.CVaR(0.99))
    assert found(ladder(kurtosis=500), problem) == set()
    assert found(ladder(kurtosis=50_000), problem) == {"heavy_tails"}


def test_what_cannot_be_looked_for_is_absent():
    assert read_signs([replace(level, samples=2) for level in ladder()], PROBLEM) is None
    assert read_signs(ladder()).findings == {"uncoupled": False}
    single = read_signs(ladder()[:1], PROBLEM)
    assert (single.findings, single.speedup) == ({"heavy_tails": False}, 1)
    assert all(map(math.isnan, single[:3]))


SIZES = st.sampled_from([0.0, 1e-300, 1.0, 7.0, 1e300, math.inf, math.nan])
ROWS = st.tuples(st.sampled_from([1, 16, 10**9]), st.just(0), *[SIZES] * 7, st.booleans())


@pytest.mark.filterwarnings("error")
@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.dictionaries(st.integers(0, 5), ROWS))
def test_no_levels_can_make_a_report_fail_its_run(rows):
    levels = [ms.Level(level, *rows[level]) for level in sorted(rows)]
    assert (read_signs(levels, PROBLEM) is None) == all(level.samples < 16 for level in levels)


def test_totals_grow_and_signs_last_across_solves():
    now = [0.0]
    watch, first = Watch(lambda: now[0]), ms.Progress(0, 0, 0, ladder(), steps=5, work=10)
    watch.record(first)
    watch.record(replace(first, steps=8, work=30))
    now[0] = 5.0
    watch.record(replace(first, steps=1, work=40, version=1, levels=()))
    assert (watch.steps, watch.work, watch.signs().beta) == (9, 70, pytest.approx(2))
    watch.record(replace(first, steps=2, work=50, version=1, levels=ladder(beta=1)))
    watch.record(replace(first, steps=3, work=60, version=1, levels=ladder(beta=3)))
    assert watch.signs().beta == pytest.approx(1)
    watch.read_levels()
    assert (watch.steps, watch.work, watch.signs().beta) == (11, 90, pytest.approx(3))
    now[0] = 9.0
    watch.record(replace(first, version=2, levels=ladder()[:1]))
    assert (watch.signs().beta, watch.signs().speedup) == (pytest.approx(3), 1)


def test_load_averages_the_busy_workers_and_counts_the_rest_as_waiting():
    now = [0.0]
    load = Load(2, lambda: now[0])
    with load.task():
        now[0] = 15.0
        assert (load.waiting, load.utilisation) == (0, pytest.approx((1 - 1 / math.e) / 2))
        with load.task(), load.task():
            now[0] = 1000.0
            assert (load.waiting, load.utilisation) == (1, pytest.approx(1))
    now[0] = 1015.0
    assert load.utilisation == pytest.approx(1 / math.e)
    assert math.isnan(Load(0).utilisation)
