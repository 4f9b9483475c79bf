"""Solve a finite tree a few first outcomes at a time, where only x ties their subtrees together.

x is found by the L-shaped method within a box (Linderoth and Wright, 2003).
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_array

from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.risk import CVaR, Mean
from mlmc_stream.models.linear.highs import Arrays, NoOptimum, Solutions, solve
from mlmc_stream.models.linear.recourse import Choice, Optima, Recourse
from mlmc_stream.models.linear.tree import Trees
from mlmc_stream.models.samples import Unusable

_GROUPS, _MOST_PASSES = 64, 150
# The solver's tolerances are absolute, so the cuts are in units that give the losses this size.
_SIZE = 1e3
_GAP = 1e-9 * _SIZE
_FIRST_RADIUS = 0.02


class Pass(NamedTuple):
    """The whole tree at one x. Each group of first outcomes has a cut, which is a row of `cuts`:
    a constant, then slopes in x and in the CVaR's threshold. Their sum touches the risk at x.
    """

    optima: Optima
    cuts: Floats
    typical_loss: float

    @property
    def x(self) -> Floats:
        x: Floats = self.optima.x[0]
        return x

    @property
    def risk(self) -> float:
        return float(self.optima.figures[0, 0])


class Decomposition(NamedTuple):
    """`piece` is the number of first outcomes whose subtrees are held at a time."""

    recourse: Recourse
    tree: Trees
    piece: int

    def at(self, x: Floats) -> Pass:
        below, chances = self.recourse._replace(risk=Mean()), self.tree.chances[0]
        figures, gradients = [], []
        for first in range(0, chances.size, self.piece):
            found = below.solve(self.tree.below(slice(first, first + self.piece)), Choice(x, x))
            figures.append(found.figures)
            gradients.append(found.gradient)
        table = np.vstack(figures)
        losses, slopes = table[:, 0], np.vstack(gradients)
        tail, threshold = self._tail(losses)
        weight = getattr(self.recourse.risk, "weight", 0.0)
        weights = (1 - weight) * chances + weight * tail
        parts = np.column_stack(
            [weights * (losses - slopes @ x), weights[:, None] * slopes, weight * (chances - tail)]
        )
        starts = np.arange(0, chances.size, -(-chances.size // _GROUPS))
        whole = np.r_[weights @ losses, chances @ table[:, 1:-1], threshold]
        nothing = np.zeros((1, 0))
        optima = Optima(x[None], whole[None], (weights @ slopes)[None], nothing, nothing)
        return Pass(optima, np.add.reduceat(parts, starts), float(chances @ np.abs(losses)) or 1.0)

    def best(self, choice: Choice, few: int) -> Optima | None:
        """The search starts from the best x for a few first outcomes, which make one programme.

        None if some x on the way has no optimal recourse, or if the passes run out.
        """
        try:
            return self._search(choice, self.recourse.solve(self.tree.thinned(few), choice).x[0])
        except (Unusable, NoOptimum):
            return None

    def _search(self, choice: Choice, start: Floats) -> Optima | None:
        centre = self.at(start)
        unit, cuts = centre.typical_loss / _SIZE, [centre.cuts]
        sizes = np.abs(centre.x)
        radii = _FIRST_RADIUS * ((sizes + sizes.mean()) if sizes.any() else 1 + sizes)
        for _ in range(_MOST_PASSES):
            lower, upper = choice.lower - centre.x, choice.upper - centre.x
            box = np.maximum(lower, -radii), np.minimum(upper, radii)
            promised, found = _master(np.array(cuts) / unit, centre, unit, choice, *box)
            step, duals = found.columns[0, : sizes.size], found.column_duals[0, : sizes.size]
            is_held = np.where(duals > 0, box[0] > lower, box[1] < upper)
            if promised <= _GAP:
                if (np.abs(duals * radii)[is_held] <= 1e-3 * _GAP).all():
                    rows = len(choice.rows.lower) if choice.rows else 0
                    return centre.optima._replace(row_duals=unit * found.row_duals[:, :rows])
                radii = 10 * radii
                continue
            trial = self.at(centre.x + step)
            cuts.append(trial.cuts)
            kept = (centre.risk - trial.risk) / unit / promised
            if kept > 0.5 and (np.abs(step) >= 0.99 * radii).any():
                radii = 2 * radii
            elif kept < -0.5:
                radii = radii / 2
            centre = trial if kept > 1e-4 else centre
        return None

    def _tail(self, losses: Floats) -> tuple[Floats, float]:
        """The chance of each first outcome given that it is in the tail, and where that starts."""
        risk, chances = self.recourse.risk, self.tree.chances[0]
        if not isinstance(risk, CVaR) or not risk.weight:
            return chances, 0.0
        order, share = np.argsort(-losses), 1 - risk.level
        tail = np.empty_like(chances)
        tail[order] = np.diff(np.minimum(chances[order].cumsum(), share), prepend=0) / share
        return tail, float(losses[tail > 1e-12].min())


def _master(
    cuts: Floats, centre: Pass, unit: float, choice: Choice, lower: Floats, upper: Floats
) -> tuple[float, Solutions]:
    """The fall of the risk that the cuts promise, and the solution that gives it.

    The columns are the step from the centre, the threshold's, and the change in each group's part.
    """
    (passes, groups, _), size = cuts.shape, lower.size
    origin = np.r_[1.0, centre.x, centre.optima.figures[0, -1]]
    slack = centre.cuts @ origin / unit - cuts @ origin
    matrix = np.hstack([cuts[..., 1:].reshape(-1, size + 1), -np.tile(np.eye(groups), (passes, 1))])
    matrix[:, size] *= unit
    least, most = np.full(len(matrix), -np.inf), slack.ravel()
    if rows := choice.rows:
        matrix = np.vstack([np.pad(rows.matrix, [(0, 0), (0, 1 + groups)]), matrix])
        used = rows.matrix @ centre.x
        least, most = np.r_[rows.lower - used, least], np.r_[rows.upper - used, most]
    cost, free = np.r_[np.zeros(size + 1), np.ones(groups)], np.full(1 + groups, np.inf)
    sparse = csc_array(matrix)
    floats = cost, np.r_[lower, -free], np.r_[upper, free], least, most, sparse.data
    found = solve(
        Arrays._make([*(row[None] for row in floats), sparse.indptr[:-1], sparse.indices])
    )
    return -float(cost @ found.columns[0]), found
