import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from mlmc_stream.core.moments import COUNT, MEAN, SQUARED_WEIGHT, TALLY_SIZE, WEIGHT, Moments, Stack
from mlmc_stream.kernels.moments import merge, summarise


def moments_of(samples):
    tally = np.zeros(TALLY_SIZE)
    tally[[COUNT, WEIGHT, SQUARED_WEIGHT]] = len(samples)
    moments = Moments(tally, np.zeros((1, 4, samples.shape[1])), *np.zeros((2, 1, 0, 0)))
    assert summarise(samples, moments.table, 0, 0)
    return moments


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    sizes=st.lists(st.integers(1, 200), min_size=1, max_size=6),
    columns=st.sampled_from([1, 2, 3, 7, 64, 70]),
    keep=st.sampled_from([1.0, 0.6]),
    offset=st.sampled_from([0.0, 1e6]),
)
def test_merged_moments_equal_those_of_all_the_weighted_samples(sizes, columns, keep, offset):
    rng = np.random.default_rng(sizes)
    blocks = [offset + rng.lognormal(size=(size, columns)) for size in sizes]
    merged = None
    for block in blocks:
        merged = merge(merged, moments_of(block), keep)
    samples = np.vstack(blocks)
    weights = np.repeat(keep ** np.arange(len(sizes))[::-1], sizes)
    mean = np.average(samples, axis=0, weights=weights)
    np.testing.assert_allclose(merged.table[0, MEAN], mean, rtol=1e-13)
    for power in (2, 3, 4):
        expected = weights @ (samples - mean) ** power
        np.testing.assert_allclose(merged.table[0, power - 1], expected, rtol=1e-6, atol=1e-6)
    assert merged.samples == len(samples)
    assert np.isclose(Stack.of([merged]).counts[0], weights.sum() ** 2 / (weights**2).sum())


def test_a_constant_has_no_variance_at_all():
    merged = merge(moments_of(np.full((777, 1), 0.1)), moments_of(np.full((33, 1), 0.1)))
    assert merged.table[0, :, 0].tolist() == [0.1, 0, 0, 0]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(n=st.integers(1, 200), columns=st.sampled_from([1, 3, 5, 70]), first=st.integers(0, 40))
def test_samples_are_dealt_to_the_groups_in_turn(n, columns, first):
    samples, table = np.random.default_rng(n).normal(size=(n, columns)), np.zeros((1, 20, columns))
    assert summarise(samples, table, 0, 0, first)
    sums = np.zeros((16, columns))
    np.add.at(sums, (first + np.arange(n)) % 16, samples)
    np.testing.assert_allclose(table[0, 4:], sums, atol=1e-12)
    np.testing.assert_allclose(table[0, :4], moments_of(samples).table[0], atol=1e-10)
