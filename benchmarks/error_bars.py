"""Do the error bars hold? Each claim is checked against a closed form over many seeds.

A requested RMSE holds if the achieved one is at most 1.16 times it on each case and 1.05 pooled.
A 95% claim holds if it covers in 91% of the runs on each case and 93% pooled.
"""

import argparse

import numpy as np

import mlmc_stream as ms
from benchmarks.output import progress, table
from tests import known


def estimates():
    price, greeks = known.black_scholes()
    portfolio = known.NormalPortfolio()
    x = portfolio.problem.x0
    return {
        "European call": (known.european(), "value", 0.05, price),
        "European gradient": (known.european(), "gradient", 0.4, greeks),
        "Nested expectation": (known.NESTED, "value", 0.002, known.NESTED_LIMIT),
        "CVaR": (portfolio.problem, "value", 5e-4, portfolio.value(x)),
        "CVaR gradient": (portfolio.problem, "gradient", 2e-3, portfolio.gradient(x)),
    }


def optima():
    scales = np.geomspace(1e-3, 1e3, 6)
    return {
        "Linear-quadratic": (known.LinearQuadratic(), {"tol": 2e-3}),
        "The same, 6 variables, scales 1e6 apart": (
            known.LinearQuadratic(6, scales),
            {"tol": 1e-2},
        ),
        "Newsvendor": (known.Newsvendor(), {"tol": 1e-3}),
        "One product as an SDE, on Sobol points": (known.OneProduct(), {"tol": 3e-3}),
        "One product whose demand takes 12 values": (known.FewDemands(12), {"tol": 0.3}),
        "Nested exponential": (known.NestedExponential(), {"tol": 3e-3}),
        "CVaR portfolio": (known.NormalPortfolio(), {"tol": 2e-5}),
        "Mean under a CVaR limit": (known.LimitedPortfolio(), {"tol": 1e-4}),
        "Newsvendor by descent": (
            known.Newsvendor(convex=True),
            {"tol": 0.2, "method": "descent"},
        ),
    }


def check_estimates(cases, seeds):
    rows = []
    for name, (problem, of, rmse, truth) in cases.items():
        progress(name)
        runs = [ms.estimate(problem, rmse, of, seed=seed, workers=0) for seed in seeds]
        errors = np.array([np.linalg.norm(getattr(run, of) - truth) for run in runs])
        covers = sum(errors <= [run.value_error for run in runs]) if of == "value" else "–"
        rows.append([name, f"{rmse:g}", f"{np.sqrt(np.mean(errors**2)) / rmse:.2f}", covers])
    table(["Estimate", "RMSE asked", "Achieved ÷ asked", "95% interval covers"], rows)


def check_optima(cases, seeds):
    rows = []
    for name, (case, options) in cases.items():
        plans = [ms.minimize(case.problem, seed=s, workers=0, work=1e8, **options) for s in seeds]
        values = np.array([case.value(plan.x) for plan in plans])
        is_feasible = np.array([getattr(case, "allows", lambda x: True)(p.x) for p in plans])
        true_gaps = np.where(is_feasible, values - case.best(), np.inf)
        gaps = np.array([plan.gap for plan in plans], dtype=float)
        cells = [
            sum(plan.success for plan in plans),
            sum(true_gaps <= gaps),
            sum(true_gaps <= options["tol"]),
            sum(abs(p.fun - value) <= p.fun_error for p, value in zip(plans, values, strict=True)),
            f"{np.nanmedian(gaps) / np.median(true_gaps):.1f}",
            f"{np.median([plan.work for plan in plans]):.2g}",
        ]
        rows.append([name, f"{options['tol']:g}", *cells])
        progress(name)
    claims = "Converged", "Gap holds", "tol holds", "fun ± fun_error holds"
    table(["Problem", "tol", *claims, "Median gap ÷ true gap", "Median work"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--only", default="", help="run the cases whose name holds this text")
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    print(f"Counts are out of {arguments.seeds} seeds.\n")
    for check, cases in ((check_estimates, estimates()), (check_optima, optima())):
        if chosen := {name: case for name, case in cases.items() if arguments.only in name}:
            check(chosen, seeds)


if __name__ == "__main__":
    main()
