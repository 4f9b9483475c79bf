"""Models with known answers, written with NumPy as a user would."""

import numpy as np
from scipy.fft import dct
from scipy.optimize import LinearConstraint
from scipy.special import ndtr, ndtri

import mlmc_stream as ms


def doubling(level):
    return 2.0**level


def coupled(path, level, n, rng, first=1, shape=()):
    """Run `path(increments, dt)` on fine Brownian increments, and on their sums in pairs."""
    steps = first * 2**level
    increments = rng.standard_normal((steps, n, *shape)) * steps**-0.5
    fine, fine_gradient = path(increments, 1 / steps)
    if level == 0:
        return ms.Pair(fine, None, fine_gradient)
    coarse, coarse_gradient = path(increments[::2] + increments[1::2], 2 / steps)
    return ms.Pair(fine, coarse, fine_gradient, coarse_gradient)


def milstein_factors(increments, dt, drift, volatility):
    return 1 + drift * dt + volatility * increments + volatility**2 / 2 * (increments**2 - dt)


def european_sample(x, level, n, rng, strike=100.0, rate=0.05):
    """A call on geometric Brownian motion; x is the spot and the volatility."""
    spot, volatility = x

    def path(increments, dt):
        factors = milstein_factors(increments, dt, rate, volatility)
        price = spot * factors.prod(axis=0)
        vega = ((increments + volatility * (increments**2 - dt)) / factors).sum(axis=0)
        paid = np.exp(-rate) * (price > strike)
        gradient = np.stack([paid * price / spot, paid * price * vega], axis=1)
        return paid * (price - strike), gradient

    return coupled(path, level, n, rng)


def european(spot=100.0, volatility=0.2, **options):
    return ms.Problem(ms.Simulator(european_sample, doubling), [spot, volatility], **options)


def black_scholes(spot=100.0, volatility=0.2, strike=100.0, rate=0.05):
    """The call's price, and its delta and vega."""
    upper = (np.log(spot / strike) + rate + volatility**2 / 2) / volatility
    price = spot * ndtr(upper) - strike * np.exp(-rate) * ndtr(upper - volatility)
    return price, np.array([ndtr(upper), spot * np.exp(-(upper**2) / 2) / np.sqrt(2 * np.pi)])


def nested_sample(x, level, n, rng):
    """The value of information mean(max(f, 0)) − max(mean f, 0), with antithetic halves."""
    f = rng.standard_normal((n, 1)) + rng.standard_normal((n, 2**level))

    def gain(f):
        return np.maximum(f, 0).mean(axis=-1) - np.maximum(f.mean(axis=-1), 0)

    return ms.Pair(gain(f), gain(f.reshape(n, 2, -1)).mean(axis=1) if level else None)


NESTED = ms.Problem(ms.Simulator(nested_sample, doubling))
NESTED_LIMIT = (np.sqrt(2) - 1) / np.sqrt(2 * np.pi)


class LinearQuadratic:
    """Steer d noisy states to their targets. Smooth, unbounded and ill-conditioned."""

    def __init__(self, d=10, scales=1.0):
        self.mix = np.geomspace(1, 60**-0.5, d)[:, None] * dct(np.eye(d), axis=0, norm="ortho")
        self.mix = self.mix / scales
        self.decay, self.goal = np.linspace(0.5, 1.5, d), np.linspace(1.5, 2.5, d)
        model = ms.Simulator(self.sample, doubling)
        self.problem = ms.Problem(model, np.zeros(d), data={"stretch": 1.0})

    def sample(self, x, level, n, rng, stretch):
        control = self.mix @ x

        def path(increments, dt):
            state, response = 1.0, 0.0
            for factor in milstein_factors(increments, dt, -self.decay, 0.5 * stretch):
                state, response = state * factor + control * dt, response * factor + dt
            miss = state - stretch * self.goal
            return (miss**2).sum(axis=1) / 2, (miss * response) @ self.mix

        return coupled(path, level, n, rng, first=2, shape=self.decay.shape)

    def value(self, x, stretch=1.0):
        return self._value_of(lambda *_: self.mix @ x, stretch)

    def best(self, stretch=1.0):
        return self._value_of(lambda linear, square: -linear / square, stretch)

    def _value_of(self, choose, stretch):
        def phi(z):
            return -np.expm1(-z) / z

        a, y = self.decay, stretch * self.goal
        b = 2 * a - (0.5 * stretch) ** 2
        cross = np.exp(-a) * phi(b - a)
        linear, square = cross - y * phi(a), 2 / a * (phi(b) - cross)
        u = choose(linear, square)
        return (np.exp(-b) - 2 * y * np.exp(-a) + y**2 + 2 * u * linear + u**2 * square).sum() / 2


class Newsvendor:
    """Order five goods under a budget. Kinked, with an active linear constraint."""

    volatility, demand, price = np.linspace(0.3, 0.6, 5), np.linspace(1, 3, 5), np.linspace(4, 2, 5)
    multiplier = 0.81970838

    def __init__(self, **options):
        self.problem = ms.Problem(
            ms.Simulator(self.sample, doubling),
            np.full(5, 0.1),
            bounds=[(0, 2.5)] * 5,
            constraints=LinearConstraint(np.ones(5), ub=9),
            **options,
        )

    def sample(self, x, level, n, rng):
        def path(increments, dt):
            demand = self.demand * milstein_factors(increments, dt, 0.3, self.volatility).prod(0)
            return (x - self.price * np.minimum(x, demand)).sum(1), 1 - self.price * (x < demand)

        return coupled(path, level, n, rng, first=2, shape=(5,))

    def value(self, x):
        s = self.volatility
        z = (np.log(np.maximum(x, 1e-300) / self.demand) - 0.3 + s**2 / 2) / s
        return (x - self.price * (self.demand * np.exp(0.3) * ndtr(z - s) + x * ndtr(-z))).sum()

    def best(self):
        return -15.2627580026


class FewDemands:
    """A newsvendor whose demand takes one of a few values, so that its mean loss has kinks."""

    def __init__(self, values, seed=0):
        rng = np.random.default_rng(seed)
        self.demands, self.price = rng.uniform(20, 180, values), rng.uniform(1.5, 4)
        self.problem = ms.Problem(ms.Simulator(self.sample, doubling, 0), [50], [(0, 300)])

    def sample(self, x, level, n, rng):
        demand = rng.choice(self.demands, (n, 1))
        loss = x - self.price * np.minimum(x, demand)
        return ms.Pair(loss[:, 0], fine_gradient=1 - self.price * (x < demand))

    def value(self, x):
        return x[0] - self.price * np.minimum(x[0], self.demands).mean()

    def best(self):
        return min(map(self.value, self.demands[:, None]))


class OneProduct:
    """A newsvendor as an SDE. Its gradient is a step in one normal, which Sobol points stratify."""

    def __init__(self):
        model = ms.SDE(
            initial=lambda x: 100.0,
            drift=lambda t, s, x: 0.1 * s,
            diffusion=lambda t, s, x: 0.3 * s,
            loss=lambda s, x: x[0] - 3 * np.minimum(x[0], s),
        )
        self.problem = ms.Problem(model, [50], [(0, 300)])

    def value(self, x):
        z = (np.log(x[0] / 100) - 0.055) / 0.3
        return x[0] - 3 * (100 * np.exp(0.1) * ndtr(z - 0.3) + x[0] * ndtr(-z))

    def best(self):
        return self.value([100 * np.exp(0.055 + 0.3 * ndtri(2 / 3))])


class NestedExponential:
    """E exp(u·E[η | ξ]) − b·u, by inner sampling. Heavy tails."""

    def __init__(self, d=8):
        self.rotation, self.spread = dct(np.eye(d), axis=0, norm="ortho"), np.geomspace(1, 0.3, d)
        self.optimum = 0.6 * (-1.0) ** np.arange(d) / (np.sqrt(d) * self.spread)
        self.pull = np.exp(0.1 * self.optimum.sum() + 0.18) * (0.1 + self.spread**2 * self.optimum)
        self.problem = ms.Problem(ms.Simulator(self.sample, doubling), np.zeros(d), [(-3, 3)] * d)

    def sample(self, x, level, n, rng):
        u = self.rotation @ x
        # The mean of half of the 2^(level + 1) inner samples is drawn directly.
        outer, *noise = self.spread * rng.standard_normal((3, n, len(x)))
        halves = 0.1 + outer + 1.5 * np.array(noise) * 2 ** (-level / 2)

        def loss(means):
            growth = np.exp(means @ u)
            return growth - self.pull @ u, (growth[..., None] * means - self.pull) @ self.rotation

        fine, fine_gradient = loss(halves.mean(axis=0))
        coarse, coarse_gradient = loss(halves)
        return ms.Pair(fine, coarse.mean(axis=0), fine_gradient, coarse_gradient.mean(axis=0))

    def value(self, x):
        u = self.rotation @ x
        return np.exp(0.1 * u.sum() + (self.spread**2 * u**2).sum() / 2) - self.pull @ u

    def best(self):
        return self.value(self.rotation.T @ self.optimum)


class NormalPortfolio:
    """Least CVaR of normal returns with a floor on the mean (Rockafellar and Uryasev, 2000)."""

    mean = np.array([0.010111, 0.0043532, 0.0137058])
    covariance = np.array(
        [
            [0.00324625, 0.00022983, 0.00420395],
            [0.00022983, 0.00049937, 0.00019247],
            [0.00420395, 0.00019247, 0.00764097],
        ]
    )
    optimum = np.array([0.452011311, 0.115573182, 0.432415507])

    def __init__(self, level=0.95, weight=1.0):
        self.risk = ms.CVaR(level, weight)
        self.problem = ms.Problem(
            ms.Simulator(self.sample, doubling, max_level=0),
            np.full(3, 1 / 3),
            bounds=[(0, 1)] * 3,
            constraints=[LinearConstraint(np.ones(3), 1, 1), LinearConstraint(self.mean, lb=0.011)],
            risk=self.risk,
        )

    def sample(self, x, level, n, rng):
        returns = self.mean + rng.standard_normal((n, 3)) @ np.linalg.cholesky(self.covariance).T
        return ms.Pair(-returns @ x, fine_gradient=-returns)

    def _deviations(self):
        from scipy.stats import norm

        level = self.risk.level
        return self.risk.weight * norm.pdf(norm.ppf(level)) / (1 - level)

    def value(self, x):
        return -self.mean @ x + self._deviations() * np.sqrt(x @ self.covariance @ x)

    def gradient(self, x):
        spread = self.covariance @ x
        return -self.mean + self._deviations() * spread / np.sqrt(x @ spread)

    def best(self):
        return self.value(self.optimum)


class LimitedPortfolio(NormalPortfolio):
    """The same optimum from the other side: the best mean return whose CVaR is within a limit."""

    multiplier = 1 / 16.8581561

    def __init__(self):
        super().__init__()
        self.limit = super().value(self.optimum)
        self.problem = ms.Problem(
            self.problem.model,
            self.problem.x0,
            bounds=[(0, 1)] * 3,
            constraints=[
                LinearConstraint(np.ones(3), 1, 1),
                ms.RiskConstraint(self.risk, self.limit),
            ],
        )

    def value(self, x):
        return -self.mean @ x

    def allows(self, x):
        return super().value(x) <= self.limit
