"""Results written by hand, for the tests of what shows them."""

from dataclasses import replace

import numpy as np

import mlmc_stream as ms
import mlmc_stream.apps  # registers the presentation of dispatch plans

NAN = float("nan")
LEVELS = (
    ms.Level(0, 12000, 0, 10.25, 4.0, 1.0, 16000.0, 3.0),
    ms.Level(1, 300, 2, -0.5, 0.125, 8.0, 400.0, NAN),
)
PROGRESS = ms.Progress(9.75, 0.04, 0.02, LEVELS, steps=7, work=14400.0, seconds=1.5, workers=2)
_RUN = {"success": False, "status": "budget", "message": "Time ran out.", "levels": LEVELS}
PLAN = ms.Plan(
    np.array([1.5, -2.0]), 9.7512, 0.0412, None, None, np.array([9.7]), work=1.0, seed=5, **_RUN
)
ESTIMATE = ms.Estimate(
    value=9.7512,
    value_error=0.0412,
    gradient=np.array([0.25]),
    gradient_error=np.array([0.01]),
    rmse=0.021,
    outputs=np.array([9.7512, 3.5]),
    value_at_risk=12.5,
    work=1.0,
    seed=5,
    **_RUN,
)
DISPATCH = replace(
    PLAN,
    fun=1_860_123.4,
    fun_error=412.3,
    details={
        "schedule": {
            "times": ["2020-07-13T00:00:00", "2020-07-13T01:00:00"],
            "mw": {"coal": [100.0, 110.5], "=gas": [0.0, -20.0]},
        },
        "storage_mwh": {},
        "cost": {"cvar": 2.1e6, "cvar_low": 2e6, "cvar_high": 2.3e6, "cvar_level": 0.95},
        "marginal_price": {"times": ["2020-07-13T00:00:00"], "per_mwh": [31.25]},
        "warnings": ["Load may go unserved."],
        "reserve": {"up_mw": [300.0, 100.0], "down_mw": [50.0, 70.0]},
        "fuel_cost": 1_800_000.0,
        "expected": {
            "curtailed_mwh": 1234.56,
            "unserved_mwh": 0.25,
            "surplus_mwh": 0.0,
            "peaker_mwh": 40.0,
            "overload_mwh": 1.0,
        },
        "binding_lines": [
            {
                "line": f"L{index}",
                "contingency": "C9" if index else None,
                "limit_mw": 175.0,
                "probability": 0.125,
                "shadow_cost": 31.5,
            }
            for index in range(11)
        ],
        "assumed": ["Commitment follows a priority list."],
        "credit": "Data by the grid's owner.",
    },
)
