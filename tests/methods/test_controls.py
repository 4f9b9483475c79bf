import numpy as np
import pytest

import mlmc_stream as ms
from tests.known import black_scholes, coupled, doubling


def call_with_price(controls, **options):
    """A call under Euler's scheme, and the final price as a second output."""

    def sample(x, level, n, rng):
        def path(increments, dt):
            price = 100 * (1 + 0.05 * dt + 0.2 * increments).prod(axis=0)
            return np.column_stack([np.exp(-0.05) * np.maximum(price - 80, 0), price]), None

        return coupled(path, level, n, rng)

    return ms.Problem(ms.Simulator(sample, doubling, controls=controls), **options)


@pytest.mark.parametrize(
    "mean",
    [100 * np.exp(0.05), lambda x, level: 100 * (1 + 0.05 / 2**level) ** 2**level],
    ids=["in the limit", "on each level"],
)
def test_controls_cut_the_work_without_bias(mean):
    runs = [ms.estimate(call_with_price({1: mean}), 0.03, seed=s, workers=0) for s in range(20)]
    errors = np.array([run.value for run in runs]) - black_scholes(strike=80)[0]
    assert np.sqrt(np.mean(errors**2)) < 0.04
    plain = ms.estimate(call_with_price(None), 0.03, seed=0, workers=0)
    assert np.median([run.work for run in runs]) < plain.work / 4


def test_controls_serve_gradients_in_newton():
    def sample(x, level, n, rng):
        z, own = rng.standard_normal((2, n))
        miss = x[0] - 1 + z + 0.1 * own
        return ms.Pair(np.column_stack([miss**2, z]), None, 2 * miss[:, None])

    plans = [
        ms.minimize(
            ms.Problem(ms.Simulator(sample, doubling, 0, controls=controls), [0.0]),
            1e-5,
            seed=1,
            workers=0,
        )
        for controls in ({1: 0.0}, None)
    ]
    assert plans[0].success and (plans[0].x[0] - 1) ** 2 < 2e-5
    assert plans[0].work < plans[1].work / 10


def test_a_control_must_be_an_output():
    with pytest.raises(ms.InputError, match="output 2"):
        ms.estimate(call_with_price({2: 0.0}), 0.1, workers=0)
    with pytest.raises(ms.InputError, match="at least 1"):
        call_with_price({0: 0.0})
