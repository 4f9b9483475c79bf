"""Results of a model that has absorbed the problem's risk, put back in the user's terms."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.limits import Constraints
from mlmc_stream.core.results import Estimate, Plan
from mlmc_stream.core.risk import CVaR, Risk


class Absorbed(NamedTuple):
    """What the user asked for. `Model.absorb` gives the layout of the outputs."""

    risk: Risk
    constraints: Constraints

    def estimate(self, estimate: Estimate) -> Estimate:
        outputs, threshold, _ = self._parts(estimate.outputs)
        has_tail = isinstance(self.risk, CVaR) and self.risk.weight
        return replace(estimate, outputs=outputs, value_at_risk=threshold if has_tail else None)

    def plan(self, plan: Plan) -> Plan:
        outputs, _, prices = self._parts(plan.outputs)
        is_risk = self.constraints.is_risk
        multipliers = np.full(is_risk.size, np.nan)
        multipliers[is_risk] = np.maximum(prices, 0)
        if plan.multipliers is not None:
            multipliers[~is_risk] = plan.multipliers
        is_known = not np.isnan(multipliers).any()
        return replace(plan, outputs=outputs, multipliers=multipliers if is_known else None)

    def _parts(self, outputs: Floats) -> tuple[Floats, float, Floats]:
        at = outputs.size - len(self.constraints.risks) - 1
        return outputs[1:at], float(outputs[at]), outputs[at + 1 :]
