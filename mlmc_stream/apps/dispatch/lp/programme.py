"""HiGHS, with columns and rows added as arrays."""

import time
from typing import Any

import highspy
import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import coo_array

from mlmc_stream.core.arrays import Floats, Ints
from mlmc_stream.core.errors import Error

Shape = tuple[int, ...]
Term = tuple[ArrayLike, Ints]
"""Coefficients, and the columns that they multiply."""

# On RTS-GMLC, Dantzig pricing takes half the time of the default, and scaling gains nothing.
OPTIONS: dict[str, Any] = {
    "output_flag": False,
    "solver": "simplex",
    "simplex_dual_edge_weight_strategy": 0,
    "simplex_scale_strategy": 0,
}


class InfeasibleError(Error):
    """The given plan breaks a limit, or no plan meets them all."""


class Programme:
    def __init__(self) -> None:
        self.highs: Any = highspy.Highs()  # type: ignore[no-untyped-call]
        for name, value in OPTIONS.items():
            self.highs.setOptionValue(name, value)
        self.seconds = 0.0

    def columns(
        self,
        shape: Shape,
        cost: ArrayLike = 0.0,
        low: ArrayLike = 0.0,
        high: ArrayLike = np.inf,
        rows: Ints | None = None,
        coefficient: ArrayLike = 0.0,
    ) -> Ints:
        """The indices of new columns. Each may have one entry in the existing `rows`."""
        first, count = int(self.highs.getNumCol()), int(np.prod(shape))
        cost, low, high = (_spread(a, shape) for a in (cost, low, high))
        entries = np.zeros(0, int) if rows is None else _spread(rows, shape, int)
        starts = np.arange(count) * (rows is not None)
        weights = _spread(coefficient, shape)[: len(entries)]
        _check(self.highs.addCols(count, cost, low, high, len(entries), starts, entries, weights))
        return first + np.arange(count).reshape(shape)

    def rows(self, shape: Shape, low: ArrayLike, high: ArrayLike, *terms: Term) -> Ints:
        """Adds low ≤ Σ coefficient·column ≤ high, for terms (coefficient, column).

        Columns have the rows' shape, or one more axis that is summed over.
        """
        first, count = int(self.highs.getNumRow()), int(np.prod(shape))
        own = np.arange(count).reshape(shape)
        parts = [
            np.broadcast_arrays(own[..., None] if column.ndim > own.ndim else own, column, weight)
            for weight, column in terms
        ]
        row, column, weight = (np.concatenate([p[i].ravel() for p in parts]) for i in range(3))
        matrix = coo_array((weight, (row, column)), (count, self.highs.getNumCol())).tocsr()
        matrix.eliminate_zeros()
        bounds = _spread(low, shape), _spread(high, shape)
        entries = matrix.nnz, matrix.indptr[:-1], matrix.indices, matrix.data
        _check(self.highs.addRows(count, *bounds, *entries))
        return first + own

    def defined(self, shape: Shape, constant: Floats | float, *terms: Term) -> Ints:
        """Free columns that equal constant + Σ terms."""
        columns = self.columns(shape, low=-np.inf)
        self.rows(shape, -constant, -constant, (-1.0, columns), *terms)
        return columns

    def solve(self) -> Floats:
        began = time.process_time()
        self.highs.run()
        self.seconds += time.process_time() - began
        if (status := self.highs.getModelStatus()) != highspy.HighsModelStatus.kOptimal:
            raise InfeasibleError(self.highs.modelStatusToString(status))
        return np.array(self.highs.getSolution().col_value)


def _check(status: highspy.HighsStatus) -> None:
    if status == highspy.HighsStatus.kError:
        raise Error("HiGHS refused a part of the linear programme.")


def _spread(array: ArrayLike, shape: Shape, kind: type = float) -> NDArray[Any]:
    return np.broadcast_to(array, shape).astype(kind).ravel()
