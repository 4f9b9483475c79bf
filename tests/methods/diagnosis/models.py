"""Sound models, and models with one deliberate fault each."""

import numpy as np
from scipy.special import ndtr

import mlmc_stream as ms
from mlmc_stream.apps.dispatch.factory import dispatch
from tests import known
from tests.known import coupled, doubling, european_sample, milstein_factors

START = [100.0, 0.2]


def problem_of(sample, x0=(), cost=doubling, **options):
    return ms.Problem(ms.Simulator(sample, cost, **options), x0)


def without_gradients(sample):
    return lambda *given: ms.Pair(*sample(*given)[:2])


def option(payoff, euler=False):
    """`payoff(price, dt)` gives the loss, and its slope or None; x is empty or the spot."""

    def sample(x, level, n, rng):
        spot = x[0] if len(x) else 100.0

        def path(increments, dt):
            factors = milstein_factors(increments, dt, 0.05, 0.2)
            price = spot * (1 + 0.05 * dt + 0.2 * increments if euler else factors).prod(axis=0)
            loss, slope = payoff(price, dt)
            return loss, None if slope is None else (slope * price / spot)[:, None]

        return coupled(path, level, n, rng)

    return sample


def call(price, dt):
    return np.maximum(price - 100, 0), 1.0 * (price > 100)


def digital(price, dt):
    return 1.0 * (price > 100), None


def smoothed(price, dt):
    width = 10 * dt**0.5
    z = (price - 100) / width
    return ndtr(z), np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi) / width


def exact(x, level, n, rng):
    miss = x[0] - rng.standard_normal(n)
    return ms.Pair(miss**2, miss**2, 2 * miss[:, None], 2 * miss[:, None])


def likelihood_ratio(x, level, n, rng):
    """Right on average, though no sample's gradient is its derivative."""
    z = rng.standard_normal(n)
    paid = 1.0 * (x[0] + z > 1)
    return ms.Pair(paid, fine_gradient=(paid * z)[:, None])


def synthetic(bias=1.0, noise=1.0, draw=lambda rng, n: rng.standard_normal(n)):
    """α = bias and β = 2·noise, exactly."""

    def sample(x, level, n, rng):
        z, error = rng.standard_normal(n), draw(rng, n)
        return ms.Pair(
            *(
                z + 0.5 * 2.0 ** (-bias * at) + 0.5 * 2.0 ** (-noise * at) * error
                for at in (level, level - 1)
            )
        )

    return sample


def offset(size, at=3):
    def sample(x, level, n, rng):
        pair = european_sample(x, level, n, rng)
        return pair._replace(coarse=pair.coarse + size) if level == at else pair

    return sample


def uncoupled(x, level, n, rng):
    pair = european_sample(x, level, n, rng)
    other = european_sample(x, level, n, rng)
    return pair._replace(coarse=other.coarse, coarse_gradient=other.coarse_gradient)


def wandering(x, level, n, rng):
    """Each level adds the same amount, as when a step size is left out of a sum."""
    pair = european_sample(x, level, n, rng)
    coarse = pair.coarse + 0.1 * (level - 1) if level else None
    return pair._replace(fine=pair.fine + 0.1 * level, coarse=coarse)


def wrong_vega(x, level, n, rng):
    fine, coarse, fine_gradient, coarse_gradient, *_ = european_sample(x, level, n, rng)
    factors = np.array([1.0, 1.1])
    return ms.Pair(
        fine, coarse, fine_gradient * factors, coarse_gradient * factors if level else None
    )


def reseeded(x, level, n, rng):
    """Noise that changes with x, as after rejection sampling."""
    own = np.random.default_rng([rng.integers(2**63), *x.view(np.uint64)])
    return without_gradients(european_sample)(x, level, n, own)


def nested_exponential_at_its_optimum():
    model = known.NestedExponential()
    return ms.Problem(model.problem.model, model.rotation.T @ model.optimum)


def sde(loss, **options):
    dynamics = lambda x: x[0], lambda t, s, x: 0.05 * s, lambda t, s, x: x[1] * s
    return ms.Problem(ms.SDE(*dynamics, loss, **options), START)


HEALTHY = {
    "call": known.european,
    "call, Euler": lambda: problem_of(option(call, euler=True), [100.0]),
    "call, CVaR": lambda: known.european(risk=ms.CVaR(0.95)),
    "call, no gradients": lambda: problem_of(without_gradients(european_sample), START),
    "call, measured costs": lambda: problem_of(european_sample, START, cost=None),
    "call, two levels": lambda: problem_of(european_sample, START, max_level=1),
    "digital": lambda: problem_of(option(digital)),
    "smoothed digital": lambda: problem_of(option(smoothed), [100.0]),
    "likelihood ratio": lambda: problem_of(likelihood_ratio, [0.5], max_level=0),
    "exact": lambda: problem_of(exact, [1.0]),
    "nested": lambda: known.NESTED,
    "linear-quadratic": lambda: known.LinearQuadratic().problem,
    "newsvendor": lambda: known.Newsvendor().problem,
    "nested exponential": lambda: known.NestedExponential().problem,
    "nested exponential, optimum": nested_exponential_at_its_optimum,
    "portfolio, one level": lambda: known.NormalPortfolio().problem,
    "SDE call": lambda: sde(lambda s, x: np.maximum(s - 100, 0)),
    "SDE digital": lambda: sde(lambda s, x: np.where(s > 100, 1.0, 0.0)),
    "dispatch": dispatch,
    "dispatch, CVaR": lambda: dispatch(cvar_level=0.95, cvar_weight=0.5),
}

FAULTY = {
    "independent coarse paths": ("uncoupled", problem_of(uncoupled, START)),
    "one level off by 0.07 deviations": ("not_telescoping", problem_of(offset(1.0), START)),
    "an error that does not shrink": ("slow_variance_decay", problem_of(synthetic(noise=0.15))),
    "a sum without its step size": ("bias_not_decaying", problem_of(wandering, START)),
    "errors of infinite variance": (
        "heavy_tails",
        problem_of(synthetic(draw=lambda rng, n: rng.standard_t(2, n))),
    ),
    "rare spikes in the error": (
        "heavy_tails",
        problem_of(synthetic(draw=lambda rng, n: 30.0 * (rng.random(n) < 3e-3))),
    ),
    "vega 10% too large": ("wrong_gradient", problem_of(wrong_vega, START)),
    "the slope of a jump taken as 0": (
        "wrong_gradient",
        problem_of(option(lambda price, dt: (1.0 * (price > 100), 0 * price)), [100.0]),
    ),
    "noise that changes with x": ("noisy_differences", problem_of(reseeded, START)),
    "a jump without gradients": ("noisy_differences", problem_of(option(digital), [100.0])),
    "one sample a call": ("overhead", problem_of(synthetic(), batch_size=1)),
    "levels of equal cost": ("no_gain", problem_of(synthetic(), cost=lambda level: 1.0)),
}
