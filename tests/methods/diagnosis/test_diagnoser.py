import math
import time

import numpy as np
import pytest

import mlmc_stream as ms
from mlmc_stream.core.ledger import Ledger
from mlmc_stream.core.moments import SECONDS
from mlmc_stream.core.options import read_options
from mlmc_stream.methods.diagnosis.diagnoser import Diagnoser
from mlmc_stream.methods.requests import Requests
from mlmc_stream.models.evaluate import evaluate
from mlmc_stream.report.export import as_json
from tests import known
from tests.methods.diagnosis import models
from tests.methods.diagnosis.models import FAULTY, HEALTHY, problem_of, synthetic


def diagnose(problem, work=3e5, **options):
    return ms.diagnose(problem, work=work, **{"seed": 1, "workers": 0} | options)


def codes(diagnosis):
    return [finding.code for finding in diagnosis.findings]


@pytest.mark.parametrize("name", HEALTHY)
def test_a_sound_model_gets_no_finding(name):
    diagnosis = diagnose(HEALTHY[name](), work=2e4 if "dispatch" in name else 3e5)
    assert (diagnosis.findings, diagnosis.unchecked, diagnosis.status) == ((), (), "complete")


@pytest.mark.parametrize("name", FAULTY)
def test_a_fault_is_named_first(name):
    code, problem = FAULTY[name]
    diagnosis = diagnose(problem, work=5e3 if code == "overhead" else 2e6)
    assert codes(diagnosis)[0] == code
    assert f"Finding: {code}" in str(diagnosis)


@pytest.mark.parametrize(
    ("noise", "regime"), [(1.0, "beta > gamma"), (0.5, "beta = gamma"), (0.25, "beta < gamma")]
)
def test_rates_and_regime(noise, regime):
    diagnosis = diagnose(problem_of(synthetic(bias=0.75, noise=noise)))
    rates = diagnosis.alpha, diagnosis.beta, diagnosis.gamma
    assert rates == pytest.approx((0.75, 2 * noise, 1), abs=0.1)
    assert diagnosis.regime == regime
    assert codes(diagnosis) == ["slow_variance_decay"] * (noise < 0.5)


def test_the_gradient_of_a_kinked_loss_decays_at_half_the_rate():
    diagnosis = diagnose(HEALTHY["call, Euler"](), work=3e6)
    assert (diagnosis.beta, diagnosis.gradient_beta) == pytest.approx((1, 0.5), abs=0.15)


def test_differences_show_the_rates_of_a_gradient_that_is_not_given():
    smooth = models.option(lambda price, dt: (price**2, None))
    diagnosis = diagnose(problem_of(smooth, [100.0]), work=5e6)
    assert (diagnosis.gradient_alpha, diagnosis.gradient_beta) == pytest.approx((1, 2), abs=0.25)


def test_the_prediction_is_what_an_estimate_then_costs():
    diagnosis = diagnose(known.european(), rmse=0.02)
    estimate = ms.estimate(known.european(), 0.02, seed=2, workers=0)
    assert diagnosis.cost == pytest.approx(estimate.work, rel=0.3)
    # The payoff's variance is 216.7, and the bias 0.46/2^L is under 0.01 from L = 6 on.
    assert diagnosis.plain_cost == pytest.approx(216.7 / (0.02**2 - 0.007**2) * 64, rel=0.25)
    assert diagnosis.speedup == pytest.approx(diagnosis.plain_cost / diagnosis.cost)


def test_exact_and_single_levels_gain_nothing_and_that_is_no_fault():
    for name, regime in (("exact", "exact"), ("portfolio, one level", "single level")):
        diagnosis = diagnose(HEALTHY[name](), work=2e4)
        assert (diagnosis.regime, diagnosis.speedup) == (regime, pytest.approx(1))


def test_a_small_offset_draws_the_samples_to_its_level():
    diagnosis = diagnose(problem_of(models.offset(0.17), models.START), work=1e7, seed=2)
    assert codes(diagnosis) == ["not_telescoping"]
    assert "level 3" in diagnosis.findings[0].message
    assert diagnosis.levels[3].samples > diagnosis.levels[1].samples


def test_merging_inner_samples_does_not_telescope():
    def sample(x, level, n, rng):
        inner = rng.standard_normal((n, 2 ** (level + 1)))
        merged = inner.reshape(n, -1, 2).mean(axis=2)
        return ms.Pair(inner.max(axis=1), merged.max(axis=1))

    assert codes(diagnose(problem_of(sample, max_level=2), work=2e4))[0] == "not_telescoping"


def test_a_wrong_gradient_names_its_variable():
    problem = ms.Problem(FAULTY["vega 10% too large"][1].model, models.START, names=["spot", "vol"])
    (finding,) = diagnose(problem).findings
    assert "Along vol" in finding.message and "spot" not in finding.message


def test_many_variables_are_checked_in_few_directions_inside_their_bounds():
    points = set()

    def sample(x, level, n, rng):
        points.add(x.tobytes())
        miss = x - 2 - rng.standard_normal((n, 1))
        return ms.Pair((miss**2).sum(axis=1), fine_gradient=miss)

    problem = ms.Problem(ms.Simulator(sample, max_level=0), np.arange(200) % 2, [(0, 1)] * 200)
    assert codes(diagnose(problem, work=1e4)) == ["wrong_gradient"]
    seen = np.array([np.frombuffer(point) for point in points])
    assert len(seen) < 100 and seen.min() == 0 and seen.max() == 1


@pytest.mark.parametrize("work", [5, 7, 20, 100, 700, 5000])
@pytest.mark.parametrize("name", ["call", "call, CVaR", "call, no gradients", "exact", "digital"])
def test_a_tiny_pilot_keeps_to_its_work_and_admits_what_it_missed(name, work):
    diagnosis = diagnose(HEALTHY[name](), work=work)
    assert diagnosis.work <= work
    assert diagnosis.findings == ()
    if work <= 100:
        assert diagnosis.status == "budget" and "heavy_tails" in diagnosis.unchecked
        assert "too small" in diagnosis.message


def test_work_and_seed_fix_the_result_for_any_number_of_workers():
    here, there = (diagnose(known.european(), work=5e4, workers=count) for count in (0, 1))
    assert (here.levels, here.speedup, here.work) == (there.levels, there.speedup, there.work)


def test_with_no_options_the_pilot_ends_by_itself():
    diagnosis = ms.diagnose(problem_of(synthetic()), seed=1, workers=0)
    assert (diagnosis.status, diagnosis.findings) == ("complete", ())
    assert '"findings": []' in as_json(diagnosis)


def test_a_dear_model_keeps_to_its_budget_and_has_no_overhead():
    def sample(x, level, n, rng):
        time.sleep(0.002 * 2**level)
        return known.european_sample(x, level, n, rng)

    problem = problem_of(sample, models.START, batch_size=1)
    diagnosis = diagnose(problem, work=None, budget=0.5)
    assert diagnosis.findings == () and diagnosis.work <= 0.5 / 0.002 * 1.5


def test_measured_costs_ignore_the_moments_when_the_machine_was_busy():
    problem = problem_of(synthetic(), cost=None)
    requests = Requests(problem, Ledger(problem.model, 1e5), seed=1)
    diagnoser = Diagnoser(requests, problem.x0, read_options(None, work=1e5), call_seconds=1e-5)
    stalls = np.random.default_rng(0)
    while requests.ledger.outbox:
        batch = requests.ledger.outbox.popleft()
        moments = evaluate(batch)
        stall = 10 if batch.stream.level < 3 and stalls.random() < 0.4 else 1
        moments.tally[SECONDS] = 1e-6 * batch.n * 4**batch.stream.level * stall
        diagnoser.tell(batch, moments)
    assert diagnoser.result.gamma == pytest.approx(2)
    assert diagnoser.result.levels[1].cost == pytest.approx(4)


def test_a_bias_that_stays_has_no_finite_cost():
    assert diagnose(FAULTY["a sum without its step size"][1]).cost == math.inf


@pytest.mark.parametrize(
    ("options", "words"),
    [({"work": 2}, "too little"), ({"rmse": -1}, "rmse"), ({"x": [1.0]}, "2 numbers")],
)
def test_bad_options(options, words):
    with pytest.raises(ms.InputError, match=words):
        diagnose(known.european(), **options)
