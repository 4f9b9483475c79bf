"""What a plan's weights lead to, on fresh paths."""

from dataclasses import replace
from typing import Any

import numpy as np

from mlmc_stream import Stream
from mlmc_stream.apps.portfolio.model import Wealth
from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.protocols import Data

# No method draws from a stream with this purpose.
_PURPOSE = 1000


def outcome(
    model: Wealth, data: Data, x: Floats, level: float, paths: int, seed: int
) -> dict[str, Any]:
    """Expected final wealth, and the VaR and CVaR of the fall from the initial wealth."""
    plain = replace(model, risks=())
    sampler, size = plain.bind({**data, "target": 0.0}, {}), plain.batch_size(0)
    batches = [
        sampler(x, 0, min(size, paths - offset), Stream(seed, _PURPOSE, offset=offset), 0).fine
        for offset in range(0, paths, size)
    ]
    losses, steady = np.concatenate(batches).T
    falls = data["wealth"] + losses
    value_at_risk = float(np.quantile(falls, level))
    excess = np.maximum(falls - value_at_risk, 0) / (1 - level)
    return {
        "expected_wealth": -float(steady.mean()),
        "value_at_risk": value_at_risk,
        "cvar": value_at_risk + float(excess.mean()),
        "cvar_error": 1.96 * float(excess.std()) / paths**0.5,
        "cvar_level": level,
        "paths": paths,
    }
