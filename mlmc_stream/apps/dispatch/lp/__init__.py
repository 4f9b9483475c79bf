"""The dispatch model on given scenarios as a linear programme, solved by HiGHS.

It shares no code with the kernel, so it is an exact check of that, the peer in the benchmarks, and
the planner of the policies that a backtest compares with.
"""

from mlmc_stream.apps.dispatch.lp.programme import InfeasibleError
from mlmc_stream.apps.dispatch.lp.solve import Solution, solve_lp

__all__ = ["InfeasibleError", "Solution", "solve_lp"]
