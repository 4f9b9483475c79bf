"""Coefficients that change with time, and periods counted at dates."""

import numpy as np
import pytest

import mlmc_stream as ms
from tests.models.sde.examples import assert_estimates, sample


def drifting(drift, **options):
    return ms.SDE(lambda x: 0, drift, lambda t, s, x: 0.3, lambda s, x: s, **options)


def seasonal(t, s, x, cycles):
    return x[0] * np.sin(2 * np.pi * cycles * t) ** 2


def test_a_season_that_the_first_levels_see_as_zero_counts():
    model = drifting(seasonal)
    problems = [ms.Problem(model, [1.0], data={"cycles": cycles}) for cycles in (12.0, 0.25)]
    for problem in problems:
        assert_estimates(problem, 0.003, 0.5)
    assert model.min_level == 2


def test_an_event_between_the_first_steps_counts():
    def drift(t, s, x):
        return np.where((t > 0.4) & (t < 0.44), x[0], 0) + 8 * t

    assert_estimates(ms.Problem(drifting(drift), [5.0]), 0.01, 4.2)


@pytest.mark.parametrize(
    ("drift", "steps"),
    [
        (lambda t, s, x: np.exp(-0.05 * t) * s, 1),
        (lambda t, s, x: x[np.floor(12 * t)] - s, 12),
        (lambda t, s, x: np.sum(np.cos(np.arange(12) * t) * x * s), 12),
    ],
)
def test_steps_that_follow_the_coefficients_need_no_more_levels(drift, steps):
    assert ms.Problem(drifting(drift, steps=steps), np.ones(12)).model.min_level == 2


def test_an_update_can_raise_the_levels_and_the_user_has_the_last_word():
    model = drifting(seasonal)
    problem = ms.Problem(model, [1.0], data={"cycles": 0.25})
    model.check(problem.x0, {"cycles": 12.0}, [ms.Mean()])
    assert 2**model.min_level > 2 * 24
    assert "min_level" not in vars(model)
    model.min_level = 3
    assert ms.Problem(model, [1.0], data={"cycles": 12.0}).model.min_level == 3


def test_each_date_falls_in_the_period_that_it_starts():
    dates = np.linspace(0, 1, 12, endpoint=False)
    assert np.floor(12 * dates[7]) == 6
    model = drifting(
        lambda t, s, x: 0, dates=dates, at_date=lambda t, s, x: s + x[np.floor(12 * t)]
    )
    np.testing.assert_array_equal(sample(ms.Problem(model, np.ones(12)), 0, 2).fine_gradient, 1)
