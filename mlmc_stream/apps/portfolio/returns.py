"""How one period's simple returns are drawn. Periods are independent and alike."""

from typing import NamedTuple, Protocol

import numpy as np

from mlmc_stream import InputError, Stream
from mlmc_stream.core.arrays import Floats
from mlmc_stream.kernels.elementary import exp
from mlmc_stream.kernels.jit import kernel
from mlmc_stream.kernels.random import fill_normals, fill_uniforms, stream_key


class Returns(Protocol):
    @property
    def expected(self) -> Floats:
        """The mean gross return of each asset."""
        ...

    def draw(self, count: int, stream: Stream, period: int) -> Floats:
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

    def draw(self, count: int, stream: Stream, period: int) -> Floats:
        shocks = self._normals(count, stream, period) @ self.loadings
        _to_gains(shocks, self.mean, self.is_log)
        return shocks

    def draw_mirrored(self, count: int, stream: Stream, period: int, axis: Floats) -> Floats:
        """`count` draws, then their mirror images about a unit vector of the factors."""
        normals, shocks = self._normals(count, stream, period), np.empty((2, count, self.mean.size))
        np.matmul(normals, self.loadings, out=shocks[0])
        _mirror(shocks, normals @ axis, 2 * axis @ self.loadings)
        gains = shocks.reshape(2 * count, -1)
        _to_gains(gains, self.mean, self.is_log)
        return gains

    def _normals(self, count: int, stream: Stream, period: int) -> Floats:
        normals = np.empty(count * len(self.loadings))
        fill_normals(stream_key(stream), period, normals)
        return normals.reshape(count, -1)


@kernel
def _mirror(shocks: Floats, distances: Floats, direction: Floats) -> None:
    for path in range(distances.size):
        for asset in range(direction.size):
            shocks[1, path, asset] = distances[path] * direction[asset] - shocks[0, path, asset]


@kernel
def _to_gains(shocks: Floats, mean: Floats, is_log: bool) -> None:
    for path in range(len(shocks)):
        for asset in range(mean.size):
            shocks[path, asset] += mean[asset]
    flat = shocks.reshape(shocks.size)
    for entry in range(flat.size if is_log else 0):
        flat[entry] = exp(flat[entry]) - 1.0


class Bootstrap(NamedTuple):
    history: Floats

    @property
    def expected(self) -> Floats:
        expected: Floats = self.history.mean(axis=0)
        return expected

    def draw(self, count: int, stream: Stream, period: int) -> Floats:
        uniforms = np.empty(count)
        fill_uniforms(stream_key(stream), period, uniforms)
        gains: Floats = self.history[(uniforms * len(self.history)).astype(int)] - 1
        return gains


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
