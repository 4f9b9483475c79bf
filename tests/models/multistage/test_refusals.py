import re

import numpy as np
import pytest

import mlmc_stream as ms
from tests.models.multistage import examples


def model(step=lambda t, s, z, x: s + x[0] * z[0], **settings):
    return ms.Multistage(lambda x: 1.0, step, lambda s, x: s, **settings)


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: model(stages=0), "stages must be"),
        (lambda: model(step=3), "step must be a function"),
        (lambda: model(sampling="sobel"), "sobol"),
        (lambda: model(periods=[1, 2, 3]), "one for each of the 2 stages"),
        (lambda: ms.Problem(model(), [1], risk=[ms.Mean()] * 3), "each of the 2 stages, not 3"),
        (lambda: ms.Problem(model(), [1], risk=[ms.Mean(), 0.9]), "not 0.9"),
        (lambda: ms.Problem(model(), [1], risk=[]), "risk must be"),
        (lambda: ms.Problem(ms.Simulator(print), risk=[ms.Mean()] * 2), "Simulator has none"),
        (lambda: ms.Problem(model(stages=12), [1], risk=[ms.CVaR(0.9)] * 12), "2\\^44 leaves"),
        (lambda: ms.Problem(model(lambda t, s, z, x: s + z[1]), [1]), "In step \\(t=0\\)"),
        (lambda: ms.Problem(model(lambda t, s, z, x: np.random.default_rng().random())), "from z"),
        (lambda: ms.Problem(model(lambda t, s, z, x: s + (z[0] > x[0])), [1]), "jumps"),
    ],
)
def test_bad_input_is_named(build, words):
    with pytest.raises(ms.InputError, match=words):
        build()


def test_a_leaf_that_is_not_a_number_is_an_error_even_outside_the_tail():
    broken = model(lambda t, s, z, x: s + (np.sqrt(z[0] + 2.5) if t else z[0]))
    with pytest.raises(ms.ModelError, match="NaN"):
        ms.estimate(ms.Problem(broken, risk=[ms.CVaR(0.9)] * 2), work=1e6, seed=1, workers=0)


@pytest.mark.parametrize("caps", [{}, {"work": 1e9}, {"budget": 600}])
def test_an_rmse_that_is_out_of_reach_is_reported_with_its_cost(caps):
    estimate = ms.estimate(examples.three_assets(3), 1e-6, seed=1, workers=0, **caps)
    assert (estimate.status, estimate.success) == ("out_of_reach", False)
    assert "predicted cost" in estimate.message
    assert estimate.work < 1e7


def test_a_gap_that_is_out_of_reach_is_reported_with_the_plan_so_far():
    plan = ms.minimize(examples.volatility(), 1e-12, work=1e9, seed=1, workers=0)
    assert plan.status == "out_of_reach"
    assert "predicted cost" in plan.message
    assert plan.x == pytest.approx(examples.VOLATILITY_OPTIMUM["x"], abs=0.1)


def test_a_model_without_trees_spends_its_cap_and_then_predicts_the_cost():
    noise = ms.Simulator(lambda x, level, n, rng: ms.Pair(rng.standard_normal(n)), max_level=0)
    capped = ms.estimate(ms.Problem(noise), 1e-6, work=1e5, seed=1, workers=0)
    assert (capped.status, capped.work) == ("budget", pytest.approx(1e5, rel=0.02))
    assert "work=1.0e+12" in capped.message or "work=9.9e+11" in capped.message
    assert ms.estimate(ms.Problem(noise), 1e-9, seed=1, workers=0).status == "out_of_reach"


@pytest.mark.parametrize(("stages", "rmse"), [(2, 0.004), (3, 0.015)])
def test_the_cost_predicted_early_is_within_ten_times_the_real_one(stages, rmse):
    problem, options = examples.three_assets(stages), {"seed": 1, "workers": 0}
    real = ms.estimate(problem, rmse, **options).work
    message = ms.estimate(problem, rmse, work=real / 10, **options).message
    assert real / 10 < float(re.search(r"work=(\S+)\.$", message)[1]) < 10 * real
