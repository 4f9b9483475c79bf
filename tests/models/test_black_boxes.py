"""Models without gradients: the step of their differences, their failures and their calls."""

import subprocess
import sys

import numpy as np
import pytest
from scipy import stats

import mlmc_stream as ms

X = np.array([1.3, 40.0])
SCALES = np.array([1.0, 30.0])


def smooth(x, z):
    return 100 + np.exp(0.5 * (x / SCALES + z).sum(axis=1))


SMOOTH_GRADIENT = 0.5 * np.exp(0.5 * (X / SCALES).sum() + 0.25) / SCALES


def printed(x, z):
    return np.array([float(f"{value:.6g}") for value in smooth(x, z)])


def with_solver_noise(x, z):
    return smooth(x, z) + 1e-3 * np.sin(1e9 * (x.sum() + z[:, 0]))


def kinked(x, z):
    return np.maximum(x / SCALES - z, 0).sum(axis=1)


def jumping(x, z):
    return (3 * z * x / SCALES + (z < x / SCALES)).sum(axis=1)


def problem_of(loss, **options):
    def sample(x, level, n, rng):
        return ms.Pair(loss(x, rng.standard_normal((n, 2))))

    return ms.Problem(ms.Simulator(sample, lambda level: 1, max_level=0, **options), X)


@pytest.mark.parametrize(
    ("loss", "gradient", "most_work"),
    [
        (smooth, SMOOTH_GRADIENT, 4e5),
        (printed, SMOOTH_GRADIENT, 4e5),
        (with_solver_noise, SMOOTH_GRADIENT, 4e5),
        (kinked, stats.norm.cdf(X / SCALES) / SCALES, 5e4),
        (jumping, stats.norm.pdf(X / SCALES) / SCALES, 5e6),
    ],
)
def test_the_step_suits_the_roughness_of_the_model(loss, gradient, most_work):
    for seed in range(3):
        result = ms.estimate(problem_of(loss), 0.01, "gradient", seed=seed, work=5e6, workers=0)
        assert result.success and result.work <= most_work
        assert (np.abs(result.gradient - gradient) <= 4 * result.gradient_error).all()


def test_newton_certifies_a_model_that_prints_six_digits():
    def loss(x, z):
        values = 100 + np.cosh(x / SCALES - 1 - 0.3 * z).sum(axis=1)
        return values.round(3)

    plan = ms.minimize(problem_of(loss), tol=1e-4, seed=1, work=1e6, workers=0)
    assert plan.success
    assert np.exp(0.045) * (np.cosh(plan.x / SCALES - 1) - 1).sum() <= 2e-4


def scaled(loss, start, scales, **options):
    """A problem in x, of a loss in u = x / scales and one normal for each variable."""

    def sample(x, level, n, rng):
        return ms.Pair(loss(x / scales, rng.standard_normal((n, x.size))).sum(axis=1))

    model = ms.Simulator(sample, lambda level: 1, max_level=0)
    return ms.Problem(model, np.atleast_1d(np.multiply(start, scales)), **options)


def six_digits(values):
    unit = 10.0 ** (np.floor(np.log10(np.abs(values) + 1e-300)) - 5)
    return (values / unit).round() * unit


def newsvendor(u, z):
    return (2 * u - 5 * np.minimum(u, np.exp(3 + 0.4 * z))).round(2)


def newsvendor_gap(u):
    def mean(order):
        z = (np.log(order) - 3) / 0.4
        return 2 * order - 5 * (np.exp(3.08) * stats.norm.cdf(z - 0.4) + order * stats.norm.sf(z))

    return mean(u) - mean(np.exp(3 + 0.4 * stats.norm.ppf(0.6)))


SHAPES = {
    "jump": (lambda u, z: 1.0 * (z > u), lambda u: -stats.norm.pdf(u)),
    "trend and jump": (lambda u, z: u * (1 + z) + (z > u), lambda u: 1 - stats.norm.pdf(u)),
    "kink": (lambda u, z: np.maximum(u - z, 0), stats.norm.cdf),
    "six digits": (lambda u, z: six_digits(np.exp(u + 0.3 * z)), lambda u: np.exp(u + 0.045)),
    "heavy tail": (lambda u, z: np.exp(u + 1.2 * z), lambda u: np.exp(u + 0.72)),
    "logarithm": (lambda u, z: np.log(u + 0.5) * (1 + z), lambda u: 1 / (u + 0.5)),
    "two decimals": (
        lambda u, z: newsvendor(u + 15, z),
        lambda u: 2 - 5 * stats.norm.sf((np.log(u + 15) - 3) / 0.4),
    ),
}


def assert_gradient(problem, gradient, work, precision):
    for seed in range(2):
        result = ms.estimate(problem, of="gradient", seed=seed, work=work, workers=0)
        assert (np.abs(result.gradient - gradient) <= 4 * result.gradient_error).all()
        assert (result.gradient_error <= precision * np.abs(gradient)).all()


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("start", "scale"), [(0.5, 1e-4), (0.5, 1e-8), (0, 1e-8), (1e-8, 1)])
def test_the_step_follows_the_scale_of_a_variable_wherever_it_starts(shape, start, scale):
    loss, slope = SHAPES[shape]
    assert_gradient(scaled(loss, start, scale), slope(start) / scale, 1e5, 0.1)


@pytest.mark.parametrize("shape", ["jump", "six digits"])
def test_variables_of_very_different_scales_get_their_own_steps(shape):
    (loss, slope), scales = SHAPES[shape], np.resize([1e-8, 1, 1e-4, 1e3], 10)
    start = np.resize([0.5, 0, 1e-9], 10)
    assert_gradient(scaled(loss, start, scales), slope(start) / scales, 4e5, 0.2)


@pytest.mark.parametrize(("start", "scale"), [(0.5, 1e-4), (0, 1e-4), (1e-8, 1)])
def test_a_few_calls_tell_a_small_variable_from_one_that_passes_zero(start, scale):
    loss, slope = SHAPES["six digits"]
    assert_gradient(scaled(loss, start, scale), slope(start) / scale, 300, 0.05)


def test_the_pilot_may_stray_to_where_the_model_raises():
    def loss(u, z):
        if u[0] < 0:
            raise ValueError("A thickness is not negative.")
        return u * (1 + z)

    assert_gradient(scaled(loss, 1, 1e-6), 1e6, 1e4, 0.05)


@pytest.mark.parametrize("bounds", [(0, None), (None, 0)])
def test_a_wide_step_at_a_bound_is_of_second_order(bounds):
    problem = scaled(lambda u, z: np.exp(u + 0.3 * z).round(2), 0, 1, bounds=[bounds])
    assert_gradient(problem, np.exp(0.045), 1e5, 0.005)


@pytest.mark.parametrize(("start", "scale"), [(5, 1), (0, 1), (60, 1e-4), (0, 1e-8)])
def test_newton_sees_through_a_rounding_that_all_samples_share(start, scale):
    problem = scaled(newsvendor, start, scale)
    for seed in range(2):
        plan = ms.minimize(problem, tol=0.02, seed=seed, work=3e5, workers=0)
        assert plan.success and newsvendor_gap(plan.x[0] / scale) <= 0.04


@pytest.mark.parametrize("method", ["newton", "descent"])
def test_optimisers_take_variables_of_very_different_scales(method):
    scales = np.array([1e-8, 1, 1e-4])
    problem = scaled(lambda u, z: six_digits(np.cosh(u - 1 - 0.3 * z)), [0, 1e-8, -1], scales)
    plan = ms.minimize(problem, tol=2e-3, method=method, seed=1, work=1e5, workers=0)
    assert np.exp(0.045) * (np.cosh(plan.x / scales - 1) - 1).sum() <= 2e-3


@pytest.mark.parametrize("raises", [False, True])
def test_a_failure_at_some_probe_points_leaves_the_gradient_alone(raises):
    def loss(x, z):
        failed = np.sin(1e9 * (x.sum() + z[:, 0])) > np.cos(0.03 * np.pi)
        if raises and failed.any():
            raise RuntimeError("The mesh is tangled.")
        return np.where(failed, np.nan, smooth(x, z))

    problem = problem_of(loss, failure_loss=1e4)
    result = ms.estimate(problem, of="gradient", work=10_000, seed=1, workers=0)
    # The 3% of samples that fail at x itself have a flat loss.
    assert (np.abs(result.gradient - 0.97 * SMOOTH_GRADIENT) <= 4 * result.gradient_error).all()
    assert result.rmse < 0.1


def test_under_a_cap_passing_faults_are_repeated_and_paid_for():
    calls = []

    def sample(x, level, n, rng):
        calls.append(n)
        if len(calls) % 10 == 0:
            raise OSError("The licence server is busy.")
        return ms.Pair(rng.random(n))

    problem = ms.Problem(ms.Simulator(sample, max_level=0, failure_loss=100))
    result = ms.estimate(problem, work=400, seed=1, workers=0)
    assert 360 <= sum(calls) == result.work <= 400
    assert result.levels[0].failed == 0


PROGRAM = """
import random, sys
random.seed(int(sys.argv[1]))
if random.random() < 0.03:
    sys.exit("no convergence")
a, b = map(float, sys.argv[2:])
print(f"{10 + (a - random.gauss(1, 0.3)) ** 2 + 2 * (b - random.gauss(-0.5, 0.3)) ** 2:.6g}")
"""


def test_an_external_program_that_fails_is_optimised_in_500_calls(tmp_path):
    script, codes = tmp_path / "plant.py", []
    script.write_text(PROGRAM)

    def run(x, seed):
        command = [sys.executable, "-IS", script, str(seed), *(f"{value:.6g}" for value in x)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=30)
        codes.append(done.returncode)
        done.check_returncode()
        return float(done.stdout)

    def sample(x, level, n, rng):
        return ms.Pair([run(x, seed) for seed in rng.integers(2**31, size=n)])

    model = ms.Simulator(sample, max_level=0, failure_loss=30)
    plan = ms.minimize(ms.Problem(model, [-2, 2], [(-3, 3)] * 2), work=500, seed=1, workers=0)
    assert 450 <= len(codes) <= 500 and any(codes)
    # The start is 21.5 above the optimum.
    assert (plan.x - [1, -0.5]) ** 2 @ [1, 2] < 0.1


def test_descent_takes_steps_of_a_tiny_variable_s_size():
    def sample(x, level, n, rng):
        order = 1e6 * x[0]
        return ms.Pair(np.cosh(min(abs(order - 1), 30)) + 0.1 * order * rng.standard_normal(n))

    problem = ms.Problem(ms.Simulator(sample, max_level=0), [0.0])
    plan = ms.minimize(problem, method="descent", work=1e5, seed=1, workers=0)
    assert plan.x == pytest.approx([1e-6], rel=0.05)
