import numpy as np
import pytest

from mlmc_stream.kernels.elementary import exp, log, sin_cos_of_turns
from mlmc_stream.kernels.jit import kernel, reduction

TINY, HUGE = np.finfo(float).smallest_normal, np.finfo(float).max
SPECIAL = [0.0, -0.0, 1.0, -1.0, np.inf, -np.inf, np.nan, 5e-324, -5e-324, TINY, HUGE, -HUGE]


@kernel
def tabulate(x):
    table = np.empty((4, x.size))
    for i in range(x.size):
        table[0, i] = exp(x[i])
    for i in range(x.size):
        table[1, i] = log(x[i])
    for i in range(x.size):
        table[2, i], table[3, i] = sin_cos_of_turns(x[i])
    return table


@reduction
def sum_of_exponentials(x):
    total = 0.0
    for i in range(x.size):
        total += exp(x[i])
    return total


@pytest.mark.parametrize(("row", "reference"), [(0, np.exp), (1, np.log)])
def test_matches_numpy_over_all_floats(row, reference):
    rng = np.random.default_rng(1)
    x = np.concatenate(
        [
            np.tile(SPECIAL, 8),
            rng.integers(2**64, size=100_000, dtype=np.uint64).view(float),
            rng.uniform(-750, 715, 100_000),
            rng.uniform(0.5, 2, 100_000),
            1 + 1e-9 * rng.normal(size=1000),
            TINY * rng.random(1000),
            np.log(HUGE) + 1e-13 * np.arange(-9, 10),
            SPECIAL,
        ]
    )
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(tabulate(x)[row], reference(x), rtol=4.5e-16, atol=5e-324)


def test_exact_values_are_exact():
    table = tabulate(np.array([0.0, 1.0, -800.0, 0.25, 0.5, -0.25]))
    assert (table[0, 0], table[1, 1], table[0, 2]) == (1, 0, 0)
    assert table[2:].tolist() == [[0, 0, 0, 1, 0, -1], [1, 1, 1, 0, -1, 0]]


def test_sine_and_cosine_match_numpy():
    turns = np.random.default_rng(2).uniform(-1000, 1000, 100_000)
    angle = 2 * np.pi * (turns - np.rint(turns))
    expected = [np.sin(angle), np.cos(angle)]
    np.testing.assert_allclose(tabulate(turns)[2:], expected, rtol=0, atol=6e-16)


def test_sine_and_cosine_of_no_number_are_nan():
    assert np.isnan(tabulate(np.array([np.nan, np.inf, -np.inf]))[2:]).all()


def test_a_reduction_does_not_reorder_its_callees():
    x = np.random.default_rng(3).normal(size=1000)
    assert sum_of_exponentials(x) == pytest.approx(np.exp(x).sum(), rel=1e-14)
