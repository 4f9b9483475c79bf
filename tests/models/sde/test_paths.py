"""The compiled paths against NumPy, differences and exact solutions."""

import os
import pickle
import subprocess
import sys

import cloudpickle
import numpy as np
import pytest
from numba.core import event

import mlmc_stream as ms
from tests.kernels.compiler.expressions import SIZE, UNARY, differences, expression
from tests.models.sde.examples import START, assert_telescopes, black_scholes, call, sample

STRIKE = 100.0


def test_compiled_random_expressions_match_numpy_and_differences():
    functions = [expression(seed, 9) for seed in range(3)]
    functions.append(lambda s, x: sum(f(s * x[0]) for f in UNARY) + (1 + s * s) ** x[1])
    model = ms.SDE(
        lambda x: 0,
        lambda t, s, x: 0,
        lambda t, s, x: 1,
        lambda s, x: (*(function(s, x) for function in functions), s),
    )
    problem = ms.Problem(model, np.random.default_rng(1).normal(size=SIZE))
    pair = sample(problem, 0, 20, gradients=len(functions))
    for (*values, s), slopes in zip(pair.fine, pair.fine_gradient, strict=True):

        def expected(x, s=s):
            return np.array([function(s, x) for function in functions])

        np.testing.assert_allclose(values, expected(problem.x0), rtol=1e-10, atol=1e-11)
        np.testing.assert_allclose(slopes, differences(expected, problem.x0), rtol=1e-5, atol=1e-6)


def everything():
    """Non-commuting noise, a table in time, interpolation, a date, a jump and a track."""
    model = ms.SDE(
        initial=lambda x, mix: mix @ x[:9],
        drift=lambda t, s, x: (x[np.floor(3 * t)] - s[0], np.interp(s[0], [-2, 0, 3], x[3:6])),
        diffusion=lambda t, s, x: [[0.3, x[6] * np.cos(s[1])], [0, 0.4]],
        loss=lambda s, x, high: (s[0] * s[1] + high + (s[1] > x[7]), np.sum(x * s[0])),
        running=lambda t, s, x: x[8] * s[0] ** 2,
        dates=[0.4],
        at_date=lambda t, s, x, mix: s[:1] + (s[1] + t * (mix @ x)[0],),  # noqa: RUF005
        track={"high": ms.Maximum(1)},
        refinement=3,
    )
    return ms.Problem(model, np.linspace(0.2, 0.9, 9), data={"mix": np.eye(2, 9) + 0.1})


@pytest.mark.parametrize(("level", "sobol"), [(0, False), (2, False), (1, True)])
def test_gradients_are_those_of_the_paths(level, sobol):
    problem = everything()
    sampler = problem.model.bind(problem.data, problem.model.freeze(problem.x0, problem.data, {}))

    def pair(x, gradients=0):
        return sampler(x, level, 37, ms.Stream(1, sobol=sobol), gradients)

    both, first = pair(problem.x0, 2), pair(problem.x0, 1)
    for side in range(2 if level else 1):
        expected = differences(lambda x, side=side: pair(x)[side], problem.x0, 1e-7)
        np.testing.assert_allclose(both[2 + side], expected, rtol=1e-5, atol=1e-6)
        np.testing.assert_array_equal(first[2 + side], both[2 + side][..., 0, :])
        np.testing.assert_array_equal(first[side], pair(problem.x0)[side])
    assert pair(problem.x0).fine_gradient is None


def test_dates_tracks_and_jumps_telescope():
    problem = everything()
    below, above = sample(problem, 0, 200_000, 0), sample(problem, 1, 200_000, 0, step=1)
    np.testing.assert_allclose(above.coarse.mean(0), below.fine.mean(0), atol=0.02)
    assert [problem.model.cost(level) for level in (0, 2)] == [2, 18]


def test_dates_act_at_their_times_on_every_level():
    model = ms.SDE(
        lambda x: 1,
        lambda t, s, x: 1,
        lambda t, s, x: 0,
        lambda s, x: s,
        running=lambda t, s, x: s,
        horizon=2,
        dates=[2, 0, 0.7],
        at_date=lambda t, s, x: 2 * s + t,
    )
    middle = 2 * 2.7 + 0.7
    exact = 2 * (middle + 1.3) + 2 + 0.7 * (2 + 0.35) + 1.3 * (middle + 0.65)
    pair = sample(ms.Problem(model), 3, 2)
    np.testing.assert_allclose([pair.fine, pair.coarse], exact, rtol=1e-13)


@pytest.mark.parametrize(("scheme", "order"), [("euler", 0.5), ("milstein", 1.0)])
def test_strong_order_with_correlated_commuting_noise(scheme, order):
    model = ms.SDE(
        lambda x: (1, 0, 0),
        lambda t, s, x: (0, 0, 0),
        lambda t, s, x: [[0.3 * s[0], 0.4 * s[0]], [1, 0], [0, 1]],
        lambda s, x: s[0] - np.exp(0.3 * s[1] + 0.4 * s[2] - (0.25 + 0.24 * 0.6) / 2),
        correlation=[[1, 0.6], [0.6, 1]],
        scheme=scheme,
    )
    errors = [np.abs(sample(ms.Problem(model), level, 4000).fine).mean() for level in (3, 7)]
    assert np.log2(errors[0] / errors[1]) / 4 == pytest.approx(order, abs=0.07)


@pytest.mark.parametrize("level", [0, 3, 9])
def test_sobol_samples_depend_on_their_index_alone(level):
    problem = ms.Problem(black_scholes(call), START)
    whole, part = (sample(problem, level, n, sobol=True, offset=300 - n).fine for n in (300, 19))
    np.testing.assert_allclose(part, whole[-19:], atol=1e-9)


def test_random_samples_never_repeat():
    problem = ms.Problem(black_scholes(call), START)
    assert_telescopes(problem, level=3)
    values = np.concatenate([sample(problem, 2, 700, offset=at).fine for at in (0, 700)])
    assert len(set(values[values > 0])) == (values > 0).sum()


def test_new_data_compile_nothing():
    problem = everything()
    before = sample(problem, 1, 16).fine
    with event.install_recorder("numba:compile") as compiles:
        after = sample(problem.revised({"mix": np.ones((2, 9))}).problem, 1, 16).fine
    assert not compiles.buffer
    assert (before != after).all()


def test_an_edit_in_memory_is_not_missed(monkeypatch):
    problem = ms.Problem(black_scholes(lambda s, x: s - STRIKE), START)
    before = sample(problem, 0, 8).fine
    monkeypatch.setitem(globals(), "STRIKE", 90.0)
    np.testing.assert_allclose(sample(problem, 0, 8).fine, before + 10)


SCRIPT = """
import mlmc_stream as ms, numpy as np, payoff
from numba.core import event
with event.install_recorder("numba:run_pass") as passes:
    model = ms.SDE(lambda x: 1, lambda t, s, x: 1, lambda t, s, x: 0, lambda s, x: payoff.of(s))
    print(model.bind({}, {})(np.zeros(0), 0, 1, ms.Stream(1), 0).fine[0], bool(passes.buffer))
"""


def test_a_second_process_compiles_nothing_until_a_helper_is_edited(tmp_path):
    def run(factor):
        (tmp_path / "payoff.py").write_text(f"FACTOR = {factor}\ndef of(s): return FACTOR * s")
        environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
        output = subprocess.check_output(
            [sys.executable, "-Bc", SCRIPT], env=environment, text=True
        )
        return output.split()

    assert run(3)[0] == "6.0"
    assert run(3) == ["6.0", "False"]
    assert run(4)[0] == "8.0"


def test_workers_get_the_same_answer():
    problem = ms.Problem(black_scholes(lambda s, x: call(s, x) + (s > 100)), START)
    copy = pickle.loads(cloudpickle.dumps(problem))
    np.testing.assert_array_equal(sample(copy, 2, 50).fine, sample(problem, 2, 50).fine)
    here, there = (ms.estimate(problem, 0.1, seed=1, workers=workers) for workers in (0, 1))
    assert here.value == there.value


def test_a_state_that_is_nan_cannot_hide_behind_a_comparison():
    model = ms.SDE(lambda x: 1, lambda t, s, x: np.log(s), lambda t, s, x: 2, lambda s, x: s > 1)
    with pytest.raises(ms.ModelError, match="NaN"):
        ms.estimate(ms.Problem(model), 0.01, seed=1, workers=0)


def test_a_path_of_one_step_in_one_loop_equals_that_routine_by_routine():
    def loss(s, x):
        return (s - 1e8) ** 2 + np.where(s > 1e8, np.sqrt(s - 1e8), 0) * x[1], s

    model = ms.SDE(lambda x: 1e8 + x[0], lambda t, s, x: t * x[1], lambda t, s, x: x[2], loss)
    problem = ms.Problem(model, [0.1, 0.2, 0.3, 0.4])
    joined, apart = (sample(problem, 0, 300, wanted) for wanted in (1, 2))
    np.testing.assert_allclose(joined.fine, apart.fine, rtol=1e-12, atol=1e-6)
    np.testing.assert_allclose(joined.fine_gradient, apart.fine_gradient[:, 0], 1e-4, 1e-6)
