"""Bundled applications, and the problem document that names them."""

from mlmc_stream.report.presentation import register

# Named rather than imported: using one application must not load the others.
KINDS = {
    "dispatch": "mlmc_stream.apps.dispatch.factory:dispatch",
    "hedging": "mlmc_stream.apps.hedging.factory:hedging",
    "inventory": "mlmc_stream.apps.inventory.factory:inventory",
    "portfolio": "mlmc_stream.apps.portfolio.factory:portfolio",
}

register(
    "mlmc_stream.apps.dispatch.presentation",
    details={"schedule", "reserve", "fuel_cost", "expected", "binding_lines", "assumed", "credit"},
)
register(
    "mlmc_stream.apps.hedging.presentation",
    details={"policy", "expected_payoff", "expected_trading_costs", "comparison"},
)
register(
    "mlmc_stream.apps.portfolio.presentation",
    details={"weights_by_period", "expected_wealth", "value_at_risk", "cvar", "parameters"},
)
register(
    "mlmc_stream.apps.inventory.presentation",
    details={"sites", "expected_holding_cost", "expected_shortage_cost", "fill_rate"},
)
