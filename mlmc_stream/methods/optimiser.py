"""Choose the method, and hand over from `newton` to `descent` when it cannot go on."""

import numpy as np

from mlmc_stream.core.batch import Batch
from mlmc_stream.core.errors import InputError
from mlmc_stream.core.moments import Moments
from mlmc_stream.core.options import Options
from mlmc_stream.core.problem import Problem
from mlmc_stream.core.results import Plan, Progress
from mlmc_stream.methods.descent import Descent
from mlmc_stream.methods.minorants import Neighbourhood, can_bound_gap
from mlmc_stream.methods.newton.solver import Newton
from mlmc_stream.methods.requests import Requests
from mlmc_stream.methods.scales import first_scale
from mlmc_stream.methods.warm_start import WarmStart

NEWTON_BY_DEFAULT, NEWTON_LIMIT = 100, 500


def uses_newton(problem: Problem, options: Options) -> bool:
    """Raises InputError if the options cannot serve the problem."""
    size, has_risks = problem.x0.size, bool(problem.constraints.risks)
    is_endless = options.samples_per_level and not options.is_capped
    suits = size <= NEWTON_BY_DEFAULT and not (problem.has_own_set or is_endless)
    if options.method == "newton" or (options.method == "auto" and (suits or has_risks)):
        if problem.has_own_set:
            raise InputError("newton needs bounds and constraints rather than a feasible_set.")
        if size > NEWTON_LIMIT:
            raise InputError(f"newton takes up to {NEWTON_LIMIT} variables, not {size}.")
        return True
    if has_risks:
        raise InputError(f"A RiskConstraint needs the method 'newton', not {options.method!r}.")
    if options.tol is not None and not options.is_capped and not can_bound_gap(problem):
        raise InputError(
            "This method bounds the gap only on a bounded problem with convex=True, "
            "so tol needs budget or work as well."
        )
    return False


class Optimiser:
    def __init__(self, requests: Requests, options: Options, start: WarmStart) -> None:
        self.ledger = requests.ledger
        self._requests, self._options = requests, options
        method = Newton if uses_newton(requests.problem, options) else Descent
        self._method: Newton | Descent = method(requests, options, start)
        self._last: Newton | Descent = self._method
        self._start = start
        self._hand_over()

    @property
    def result(self) -> Plan | None:
        return self._method.result or self._last.result

    @property
    def warm_start(self) -> WarmStart:
        return self._method.warm_start

    def tell(self, batch: Batch, moments: Moments) -> None:
        self._method.tell(batch, moments)
        self._hand_over()

    def finish(self, status: str) -> bool:
        return self._method.finish(status) or self._last.finish(status)

    def progress(self) -> Progress:
        return self._method.progress()

    def _hand_over(self) -> None:
        newton = self._method
        if not isinstance(newton, Newton) or newton.handover is None:
            return
        if self._requests.problem.constraints.risks:
            if not newton.finish("stalled"):
                raise InputError("The caps allow too few samples for a RiskConstraint.")
            return
        note = (
            f"Newton handed over to descent because {newton.handover}." if newton.handover else ""
        )
        start = (
            newton.warm_start
            if newton.result
            else self._start._replace(step=newton.warm_start.step)
        )
        near = None
        if newton.is_near and start.scale is not None:
            least = first_scale(self._requests.problem, start.x) / 5
            near = Neighbourhood(start.x, np.maximum(start.scale, least))
        self._method = Descent(self._requests, self._options, start, note, near)
