"""Results of a model that has absorbed the problem's risk, put back in the user's terms."""

from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np

from mlmc_stream.core.limits import Constraints
from mlmc_stream.core.results import Estimate, Plan
from mlmc_stream.core.risk import CVaR, Risk

Result = TypeVar("Result", Estimate, Plan)


class Absorbed(NamedTuple):
    """What the user asked for. `Model.absorb` gives the layout of the outputs."""

    risk: Risk
    constraints: Constraints

    def restore(self, result: Result) -> Result:
        at = result.outputs.size - len(self.constraints.risks) - 1
        outputs, threshold, prices = (
            result.outputs[1:at],
            result.outputs[at],
            result.outputs[at + 1 :],
        )
        if not isinstance(result, Plan):
            has_tail = isinstance(self.risk, CVaR) and self.risk.weight
            value_at_risk = float(threshold) if has_tail else None
            return replace(result, outputs=outputs, value_at_risk=value_at_risk)
        is_risk = self.constraints.is_risk
        multipliers = np.full(is_risk.size, np.nan)
        multipliers[is_risk] = np.maximum(prices, 0)
        if result.multipliers is not None:
            multipliers[~is_risk] = result.multipliers
        is_known = not np.isnan(multipliers).any()
        return replace(result, outputs=outputs, multipliers=multipliers if is_known else None)
