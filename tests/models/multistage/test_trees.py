import itertools
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mlmc_stream as ms
from mlmc_stream.kernels.node_risk import fill_weights
from tests.models.multistage import examples


def sample(problem, level, n, x=None, floor=None, seed=1):
    model, x = problem.model, problem.x0 if x is None else x
    sampler = model.bind(problem.data, model.freeze(problem.x0, problem.data, {}))
    sampler = sampler if floor is None else model.focused(sampler, floor)
    return sampler(x, level, n, ms.Stream(seed, level=level), 1)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(
    st.lists(st.integers(-5, 5) | st.floats(-9, 9), min_size=1, max_size=70),
    st.floats(0.01, 0.99),
    st.floats(0, 1),
)
def test_a_nodes_weights_give_the_minimum_of_rockafellar_and_uryasev(numbers, level, weight):
    values = np.array(numbers, dtype=float)
    weights = np.empty_like(values)
    fill_weights(values, level, weight, np.empty(2 * values.size), weights)
    cvar = min(u + np.maximum(values - u, 0).mean() / (1 - level) for u in values)
    assert weights.sum() == pytest.approx(1)
    assert weights @ values == pytest.approx((1 - weight) * values.mean() + weight * cvar, abs=1e-9)


@pytest.mark.parametrize(("stages", "level"), [(2, 5), (3, 1)])
def test_gradients_of_trees_and_half_trees_are_those_of_their_values(stages, level):
    problem = examples.three_assets(stages)
    direction = np.random.default_rng(0).standard_normal(problem.x0.size)
    pair, above, below = (
        sample(problem, level, 3, problem.x0 + step * direction) for step in (0, 1e-7, -1e-7)
    )
    assert pair.replicas == 2 ** (stages - 1)
    for side in ("fine", "coarse"):
        slope = (getattr(above, side) - getattr(below, side)) / 2e-7
        assert getattr(pair, f"{side}_gradient") @ direction == pytest.approx(slope, abs=1e-4)


def test_half_trees_are_distributed_like_the_level_below():
    problem = examples.three_assets(3)
    # Dividing by the first stage's growth leaves the inner trees' noise alone.
    trees, n = problem.model.trees(problem.x0.size, {}), 2000
    arguments = np.zeros((3, n)), np.arange(n), ms.Stream(1), 0
    below = trees.risks(problem.x0, 0, False, *arguments).values[0, :, 0]
    for half in trees.risks(problem.x0, 1, True, *arguments).values[1:, :, 0]:
        assert half.mean() == pytest.approx(below.mean(), abs=4 * below.std() * np.sqrt(2 / n))
        assert half.std() == pytest.approx(below.std(), rel=0.1)


def test_the_ramp_of_a_coarse_sample_is_that_of_the_level_below():
    pairs = [sample(examples.volatility(), level, 1) for level in range(3)]
    for lower, upper in itertools.pairwise(pairs):
        assert upper.smoothing[0] < upper.smoothing[1] == pytest.approx(lower.smoothing[0])


@pytest.mark.parametrize("floor", [-75.0, 0.0])
def test_roulette_skips_most_trees_and_keeps_the_mean_even_with_a_wrong_threshold(floor):
    problem, n = examples.volatility(), 40_000
    full, thinned = sample(problem, 1, n), sample(problem, 1, n, floor=floor)
    assert (thinned.shares[0][1] > 0).mean() < 0.3
    for shares, side in zip(thinned.shares, ("fine", "coarse"), strict=True):
        assert shares.sum(axis=0) == pytest.approx(1)
        errors = (shares * getattr(thinned, side)[..., 0]).sum(axis=0)
        errors -= getattr(full, side)[..., 0].mean(axis=0)
        assert abs(errors.mean()) < 4 * errors.std() / np.sqrt(n)


def test_memory_holds_a_node_for_each_stage_and_not_the_tree():
    problem = examples.three_assets(3)
    trees = problem.model.trees(problem.x0.size, {})
    arguments = np.zeros((3, 1)), np.arange(1), ms.Stream(1), 1
    trees.risks(problem.x0, 0, True, *arguments)
    tracemalloc.start()
    try:
        trees.risks(problem.x0, 7, True, *arguments)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 * 2048**2 / 16


def test_a_run_of_means_does_not_branch():
    model = ms.Multistage(lambda x: 0.0, lambda t, s, z, x: s + z[0], lambda s, x: s, stages=5)
    assert ms.Problem(model, risk=[ms.Mean()] * 5).model.max_level == 0
    assert ms.Problem(model, risk=[ms.CVaR(0.5), *[ms.Mean()] * 4]).model.cost(1) == 32


def test_x_outlives_scratch_memory_of_its_own_size():
    # The clock and x take 48 numbers, as does the scratch for a node of 16 children.
    model = ms.Multistage(lambda x: 0.0, lambda t, s, z, x: s + x[t], lambda s, x: s)
    problem = ms.Problem(model, np.arange(1.0, 46), risk=[ms.CVaR(0.9)] * 2)
    trees = problem.model.trees(45, {})
    found = trees.risks(problem.x0, 0, False, np.zeros((1, 8)), np.arange(8), ms.Stream(0), 0)
    assert found.values.ravel() == pytest.approx([1 + 2] * 8)
