"""Solve many linear programmes of one pattern, each from the optimal basis of the last."""

from typing import NamedTuple

import highspy
import numpy as np

from mlmc_stream.core.arrays import Floats, Ints
from mlmc_stream.core.errors import InputError

# Small programmes are solved side by side as one of about this many columns, to share the set-up.
_COLUMNS = 400
# Rounding in numbers far above this exceeds the solver's tolerances.
_LARGE = 2.0**20


class Arrays(NamedTuple):
    """The first axis of each array of floats is the programme. The matrix is held by columns."""

    cost: Floats
    lower: Floats
    upper: Floats
    row_lower: Floats
    row_upper: Floats
    matrix: Floats
    starts: Ints
    rows: Ints


class Solutions(NamedTuple):
    """A dual is the slope of the optimal value in the limit that binds."""

    columns: Floats
    column_duals: Floats
    row_duals: Floats


class NoOptimum(Exception):
    def __init__(self, programme: int, status: str) -> None:
        self.programme, self.status = programme, status


def solve(arrays: Arrays) -> Solutions:
    is_finite = np.isfinite(arrays.cost).all() and np.isfinite(arrays.matrix).all()
    if not is_finite or any(np.isnan(limits).any() for limits in arrays[1:5]):
        raise InputError("A cost, coefficient or limit of the programme is NaN or infinite.")
    count, columns = arrays.cost.shape
    together = max(_COLUMNS // columns, 1)
    solver = highspy.Highs()  # type: ignore[no-untyped-call]
    solver.setOptionValue("output_flag", False)
    solver.setOptionValue("small_matrix_value", 1e-12)
    # Devex pricing: steepest-edge weights cost more to set up for a warm start than they save.
    solver.setOptionValue("simplex_dual_edge_weight_strategy", 1)
    solutions = Solutions(*map(np.empty_like, (arrays.cost, arrays.cost, arrays.row_lower)))
    basis = None
    for first in range(0, count, together):
        part = slice(first, min(first + together, count))
        is_full = first + together <= count
        if _run(solver, arrays, part, basis if is_full else None):
            basis = solver.getBasis()
            _read(solver, solutions, part)
            continue
        for index in range(part.start, part.stop):
            _solve_alone(solver, arrays, index, solutions)
    return solutions


def _solve_alone(solver: highspy.Highs, arrays: Arrays, index: int, solutions: Solutions) -> None:
    """A programme in billions may seem unbounded. In larger units its duals are the same."""
    part, unit = slice(index, index + 1), 1.0
    if not _run(solver, arrays, part, None):
        status = solver.getModelStatus()
        cost, *limits, matrix = (each[part] for each in arrays[:6])
        # The solver takes 1e20 for infinity.
        limits = [np.where(abs(each) < 1e20, each, np.copysign(np.inf, each)) for each in limits]
        sizes = np.abs(np.hstack(limits))
        unit = 2.0 ** np.ceil(np.log2(sizes[np.isfinite(sizes)].max(initial=_LARGE) / _LARGE))
        smaller = Arrays._make([cost, *(each / unit for each in limits), matrix, *arrays[6:]])
        # Larger units would hide a small infeasibility.
        may_help = unit > 1 and status != highspy.HighsModelStatus.kInfeasible
        if not (may_help and _run(solver, smaller, slice(0, 1), None)):
            raise NoOptimum(index, solver.modelStatusToString(status))
    _read(solver, solutions, part)
    solutions.columns[part] *= unit


def _run(
    solver: highspy.Highs, arrays: Arrays, part: slice, basis: highspy.HighsBasis | None
) -> bool:
    cost, lower, upper, row_lower, row_upper, matrix = (each[part].ravel() for each in arrays[:6])
    copies = np.arange(part.stop - part.start)[:, None]
    starts = (arrays.starts + copies * arrays.matrix.shape[1]).astype(np.int32).ravel()
    rows = (arrays.rows + copies * arrays.row_lower.shape[1]).astype(np.int32).ravel()
    by_columns, minimise = int(highspy.MatrixFormat.kColwise), int(highspy.ObjSense.kMinimize)
    sizes = cost.size, row_lower.size, matrix.size
    limits = lower, upper, row_lower, row_upper
    continuous = np.zeros(cost.size, dtype=np.int32)
    status = solver.passModel(
        *sizes, by_columns, minimise, 0.0, cost, *limits, starts, rows, matrix, continuous
    )
    if status == highspy.HighsStatus.kError:
        raise InputError("A coefficient or limit of the programme is too large: change its units.")
    if basis is not None:
        solver.setBasis(basis)
    solver.run()
    return bool(solver.getModelStatus() == highspy.HighsModelStatus.kOptimal)


def _read(solver: highspy.Highs, solutions: Solutions, part: slice) -> None:
    found = solver.getSolution()
    given = found.col_value, found.col_dual, found.row_dual
    for whole, values in zip(solutions, given, strict=True):
        whole[part] = np.reshape(values, whole[part].shape)
