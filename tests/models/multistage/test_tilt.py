from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import norm

import mlmc_stream as ms
from mlmc_stream.kernels.node_risk import fill_weights
from mlmc_stream.kernels.tilt import mirror_onto, tilted_normals, tilted_share
from mlmc_stream.runtime.state import pack_state, unpack_state
from tests.models.multistage import examples

RUN = {"seed": 1, "workers": 0, "work": 2e8}


def directions(problem, previous=None):
    return problem.model.freeze(problem.x0, problem.data, previous or {})["directions"]


def linear(loss=lambda s, x: s, **settings):
    model = ms.Multistage(
        lambda x: 0.0, lambda t, s, z, x: s + x @ z, loss, stages=2, noise=3, **settings
    )
    return ms.Problem(model, [2.0, -1.0, 2.0], risk=[ms.CVaR(0.95), ms.CVaR(0.9)])


@settings(derandomize=True, deadline=None, max_examples=200)
@given(
    st.lists(
        st.tuples(st.integers(-5, 5) | st.floats(-9, 9), st.floats(0.01, 3)),
        min_size=1,
        max_size=70,
    ),
    st.floats(0.01, 0.99),
    st.floats(0, 1),
)
def test_unequal_masses_give_the_minimum_of_rockafellar_and_uryasev(children, level, weight):
    values, masses = np.array(children, dtype=float).T.copy()
    weights, chances = np.empty_like(values), masses / masses.sum()
    fill_weights(values, level, weight, np.empty(2 * values.size), weights, masses)
    cvar = min(u + chances @ np.maximum(values - u, 0) / (1 - level) for u in values)
    assert weights.sum() == pytest.approx(1)
    exact = (1 - weight) * chances @ values + weight * cvar
    assert weights @ values == pytest.approx(exact, abs=1e-9)


@pytest.mark.parametrize("direction", [[0.6, 0, -0.8], [-1.0, 0, 0], [1.0, 0, 0]])
def test_tilted_normals_crowd_along_the_direction_and_their_masses_undo_that(direction):
    noise = np.random.default_rng(0).standard_normal((3, 200_000))
    tilted, masses = tilted_normals(noise, 0.9, mirror_onto(np.array(direction)))
    is_in_tail = direction @ tilted > norm.ppf(0.95)
    assert is_in_tail.mean() == pytest.approx(tilted_share(0.05, 0.9), abs=0.005)
    assert np.mean(masses * is_in_tail) == pytest.approx(0.05, abs=1e-3)
    assert tilted @ masses / masses.size == pytest.approx(np.zeros(3), abs=0.015)
    assert (tilted * masses) @ tilted.T / masses.size == pytest.approx(np.eye(3), abs=0.03)


def test_the_tilt_follows_a_linear_loss_and_keeps_its_closed_form():
    assert directions(linear()) == pytest.approx(np.tile([2, -1, 2], 2) / 3)
    estimate = ms.estimate(linear(), 0.01, of="gradient", **RUN)
    factor = sum(norm.pdf(norm.ppf(level)) / (1 - level) for level in (0.95, 0.9))
    assert estimate.value == pytest.approx(3 * factor, abs=0.015)
    assert estimate.gradient == pytest.approx(factor * linear().x0 / 3, abs=0.025)
    assert estimate.outputs == pytest.approx([3 * norm.pdf(norm.ppf(0.9)) / 0.1], abs=0.05)


def test_nothing_is_tilted_with_random_points_or_a_tail_on_either_side():
    assert not directions(linear(sampling="random")).any()
    model = ms.Multistage(lambda x: 0.0, lambda t, s, z, x: s + (z[0] + 0.05) ** 2, lambda s, x: s)
    assert not directions(ms.Problem(model, risk=[ms.CVaR(0.95), ms.CVaR(0.9)])).any()


def test_the_tilt_is_renewed_only_when_x_has_turned():
    problem = linear()
    frozen = problem.model.freeze(problem.x0, {}, {})
    assert problem.model.freeze(problem.x0 + 0.1, {}, frozen) is frozen
    turned = problem.model.freeze(-problem.x0, {}, frozen)
    assert turned["directions"] == pytest.approx(-frozen["directions"])


def test_a_checkpoint_of_untilted_trees_goes_on_with_untilted_trees(tmp_path):
    def estimate(rmse):
        return ms.estimate(examples.volatility(), rmse, "gradient", checkpoint=path, **options)

    path, options = tmp_path / "state", RUN | {"seed": 3}
    estimate(1.0)
    # An identity covers the bytecode of the example, so the stored one fits only one Python.
    old = unpack_state(Path(__file__).with_name("untilted.checkpoint").read_bytes())
    path.write_bytes(pack_state(old._replace(identity=unpack_state(path.read_bytes()).identity)))
    stored, resumed = estimate(0.2), estimate(0.08)
    assert (stored.work, [level.samples for level in stored.levels]) == (0, [32768, 6272, 4096])
    assert resumed.levels[1].samples > 2 * stored.levels[1].samples
    # Tilted trees have corrections with a small part of this variance.
    assert resumed.levels[1].variance == pytest.approx(stored.levels[1].variance, rel=0.25)
    assert resumed.gradient == pytest.approx(examples.VOLATILITY["gradient"], abs=0.2)
