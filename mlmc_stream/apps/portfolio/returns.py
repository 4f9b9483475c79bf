"""How one period's gross returns are drawn. Periods are independent and alike."""

from typing import NamedTuple, Protocol

import numpy as np

from mlmc_stream import InputError
from mlmc_stream.core.arrays import Floats


class Returns(Protocol):
    @property
    def expected(self) -> Floats: ...

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        """(count, assets)."""
        ...


class Gaussian(NamedTuple):
    """Normal logarithms of the gross returns or, unless `is_log`, normal simple returns."""

    mean: Floats
    loadings: Floats
    """(factors, assets)."""
    is_log: bool

    @property
    def expected(self) -> Floats:
        variance = (self.loadings**2).sum(axis=0)
        expected: Floats = np.exp(self.mean + variance / 2) if self.is_log else 1 + self.mean
        return expected

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        return self._gross(rng.standard_normal((count, len(self.loadings))) @ self.loadings)

    def draw_mirrored(self, count: int, rng: np.random.Generator, axis: Floats) -> Floats:
        """`count` draws, then their mirror images about a unit vector of the factors."""
        normals = rng.standard_normal((count, len(self.loadings)))
        shocks = np.empty((2 * count, self.mean.size))
        np.matmul(normals, self.loadings, out=shocks[:count])
        np.outer(normals @ axis, 2 * axis @ self.loadings, out=shocks[count:])
        shocks[count:] -= shocks[:count]
        return self._gross(shocks)

    def _gross(self, returns: Floats) -> Floats:
        returns += self.mean + (not self.is_log)
        return np.exp(returns, out=returns) if self.is_log else returns


class Bootstrap(NamedTuple):
    history: Floats

    @property
    def expected(self) -> Floats:
        expected: Floats = self.history.mean(axis=0)
        return expected

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        return self.history[rng.integers(len(self.history), size=count)]


def fit(changes: Floats, rows: int) -> tuple[Floats, Floats, Floats]:
    """Mean, volatility and correlation of the sum of that many rows of changes."""
    covariance = rows * np.atleast_2d(np.cov(changes.T))
    volatility = np.sqrt(np.diag(covariance))
    # An asset that never moves, such as cash, is correlated with nothing.
    units = np.where(volatility > 1e-12, volatility, np.inf)
    correlation = covariance / np.outer(units, units)
    np.fill_diagonal(correlation, 1.0)
    return rows * changes.mean(axis=0), volatility, correlation


def correlation_root(correlation: Floats) -> Floats:
    """The matrix L with LᵀL = correlation, which may be singular."""
    if not np.allclose(correlation, correlation.T) or not np.allclose(np.diag(correlation), 1):
        raise InputError("correlation must be symmetric, with 1 on its diagonal.")
    values, vectors = np.linalg.eigh(correlation)
    if values[0] < -1e-8:
        raise InputError(f"correlation is impossible: it has the eigenvalue {values[0]:.3g}.")
    # The symmetric root changes little when the data do, whatever signs the vectors take.
    root: Floats = (vectors * np.sqrt(np.maximum(values, 0))) @ vectors.T
    return root
