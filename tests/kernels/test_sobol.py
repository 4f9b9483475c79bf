import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

from mlmc_stream import Stream
from mlmc_stream.core.batch import SCRAMBLES
from mlmc_stream.kernels import normal, sobol


def normals(key, dimension, first, n):
    out = np.empty(n)
    sobol.fill_sobol_normals(sobol.direction_table(), key, dimension, first, out)
    return out


def by_scramble(key, dimension, first, n):
    return normals(key, dimension, SCRAMBLES * first, SCRAMBLES * n).reshape(n, SCRAMBLES).T


def increments(key, steps, drivers, n):
    out, places = np.empty(steps * drivers * n), n * np.arange(steps * drivers)
    bridge = sobol.brownian_bridge(steps)
    table = sobol.direction_table()
    sobol.fill_increments(table, bridge, key, 0, n, places.reshape(steps, drivers), out)
    return out.reshape(steps, drivers, n)


def test_the_sequence_is_scipys():
    directions = sobol.direction_table()[:, -32:]
    index = np.arange(2**12)
    gray = index ^ (index >> 1)
    digits = np.bitwise_xor.reduce([(gray[:, None] >> b & 1) * directions[:, b] for b in range(12)])
    points = sum((digits >> bit & 1) * 0.5 ** (bit + 1) for bit in range(32))
    expected = stats.qmc.Sobol(sobol.DIMENSIONS, scramble=False).random_base2(12)
    np.testing.assert_array_equal(points, expected)


@pytest.mark.parametrize("first", [0, 3 * 1024, 2**32 + 1024])
def test_scrambled_points_are_a_net(first):
    dimensions = 0, 1, sobol.DIMENSIONS - 1
    a, b, last = (special.ndtr(by_scramble(7, d, first, 1024)[5]) for d in dimensions)
    assert len(set((1024 * last).astype(int))) == 1024
    for bits in range(11):
        assert (
            len(set(zip((a * 2**bits).astype(int), (b * 1024).astype(int) >> bits, strict=True)))
            == 1024
        )


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.integers(0, 300), st.integers(0, 2**33), st.integers(0, 600), st.integers(1, 600))
def test_a_number_depends_on_its_index_alone(dimension, first, skipped, n):
    whole = normals(3, dimension, first, skipped + n)
    np.testing.assert_allclose(normals(3, dimension, first + skipped, n), whole[skipped:], 0, 1e-13)


@pytest.mark.parametrize("dimension", [0, 5, sobol.DIMENSIONS + 1])
def test_each_point_is_normal_over_scrambles(dimension):
    sample = [normals(key, dimension, 0, 2) for key in range(4000)]
    assert all(stats.kstest(column, "norm").pvalue > 1e-3 for column in np.transpose(sample))


def test_error_falls_like_that_of_owens_scramble():
    def error(n):
        means = [(special.ndtr(by_scramble(key, 2, 0, n)) ** 2).mean(axis=1) for key in range(10)]
        return np.sqrt(np.mean((np.array(means) - 1 / 3) ** 2))

    assert np.log(error(16) / error(4096)) / np.log(256) == pytest.approx(1.5, abs=0.1)


@pytest.mark.parametrize("n", [1, 64])
def test_the_scrambles_of_a_key_are_independent(n):
    means = np.array([by_scramble(key, 1, 0, n).mean(axis=1) for key in range(4000)])
    for power in (1, 2):
        np.testing.assert_allclose(np.corrcoef(means.T**power), np.eye(SCRAMBLES), atol=0.08)


@pytest.mark.parametrize("steps", [1, 6, 150])
def test_bridge_increments_are_independent_standard_normals(steps):
    sample = increments(1, steps, 2, 2**15)
    np.testing.assert_allclose(np.cov(sample.reshape(2 * steps, -1)), np.eye(2 * steps), atol=0.13)
    np.testing.assert_allclose(
        sample[:, 1].sum(0), steps**0.5 * normals(1, 1, 0, 2**15), atol=1e-11
    )


def test_the_scramble_ignores_the_offset_only():
    keys = [
        sobol.scramble_key(Stream(1, replicate=r, offset=o)) for r, o in [(0, 0), (0, 9), (1, 0)]
    ]
    assert keys[0] == keys[1] != keys[2]


def test_the_normal_distribution_and_its_inverse():
    points = np.linspace(-37, 9, 2001)
    np.testing.assert_allclose([normal.ndtr(x) for x in points], special.ndtr(points), rtol=1e-12)
    np.testing.assert_equal([normal.ndtr(x) for x in (-np.inf, np.inf, np.nan)], [0, 1, np.nan])
    shares = np.geomspace(2.0**-33, 0.5, 2001)
    quantiles = [normal.quantile(2 * share - 1) for share in shares]
    in_place = 2 * shares - 1
    normal.to_quantiles(in_place, np.empty(shares.size))
    for found in (quantiles, in_place):
        np.testing.assert_allclose(found, special.ndtri(shares), atol=1e-7, rtol=0)
