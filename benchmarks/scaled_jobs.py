"""Jobs whose size can be set. Each function takes a size, and returns a call that does the job."""

import asyncio
import csv
from datetime import date, timedelta
from functools import partial

import numpy as np

import mlmc_stream as ms
from mlmc_stream.apps.dispatch import dispatch
from mlmc_stream.apps.hedging.factory import hedging
from mlmc_stream.apps.inventory.factory import inventory
from mlmc_stream.apps.portfolio.factory import portfolio
from mlmc_stream.report.page import as_page

FIXED = {"seed": 11, "workers": 0}


def bowl(variables=4, cost=lambda level: 2.0**level):
    """A NumPy model whose sample takes time in proportion to its variables, on any level."""
    centre = np.random.default_rng(variables).uniform(-1, 1, variables)

    def sample(x, level, n, rng, shift):
        noise = rng.standard_normal((n, variables))

        def term(level):
            miss = x - centre - shift - (1 + 0.5**level) * noise
            return (miss**2).mean(axis=1), 2 * miss / variables

        fine, coarse = term(level), term(level - 1) if level else (None, None)
        return ms.Pair(fine[0], coarse[0], fine[1], coarse[1])

    bounds = [(-3, 3)] * variables
    return ms.Problem(ms.Simulator(sample, cost), np.zeros(variables), bounds, data={"shift": 0.0})


def black_box(variables):
    def sample(x, level, n, rng):
        return ms.Pair((x.sum() - rng.standard_normal(n)) ** 2)

    return ms.Problem(ms.Simulator(sample, lambda level: 1, max_level=0), np.ones(variables))


def steered(parameters=4, steps=8):
    model = ms.SDE(
        initial=lambda x: 1.0,
        drift=lambda t, s, x: x[np.floor(parameters * t)] - 0.7 * s,
        diffusion=lambda t, s, x: 0.3 * s,
        loss=lambda s, x: (s - 1.4) ** 2 + np.mean(x * x),
        steps=steps,
    )
    return ms.Problem(model, np.full(parameters, 0.2), [(-2, 2)] * parameters)


def savings(stages=2, periods=1, risk=None):
    model = ms.Multistage(
        initial=lambda x: 1.0,
        step=lambda t, s, z, x: s * (1 + x[0] * (0.002 + 0.02 * z[0])) + x[1] * 0.01 * z[1],
        loss=lambda s, x: -s,
        stages=stages,
        noise=2,
        periods=periods,
    )
    return ms.Problem(model, [0.5, 0.3], [(0, 1)] * 2, risk=risk or ms.CVaR(0.9))


def warehouse(goods=3, stages=1, risk=None, **noise):
    """Each stage sells from stock, and buys at a higher price for the next."""
    prices = np.random.default_rng(goods).uniform(2, 4, goods)

    def step(t, stock, z, lp):
        wanted = 10 + 2 * (z if noise else z[0]) * prices / 4
        sold = lp.variables(goods, upper=np.maximum(wanted, 0))
        bought = lp.variables(goods)
        lp.require(sold <= stock, bought.sum() <= 8 * goods)
        lp.pay((0.1 if t else 1) * stock.sum() + 1.5 * bought.sum() - prices @ sold)
        return stock - sold + bought

    model = ms.LinearStages(step, stages, **noise)
    bounds = [(0, 40)] * goods
    return ms.Problem(model, np.full(goods, 11.0), bounds, risk=risk or ms.Mean(), convex=True)


def market(assets):
    rng = np.random.default_rng(assets)
    volatility = rng.uniform(0.05, 0.3, assets)
    return {"mean": (0.2 * volatility).tolist(), "volatility": volatility.tolist()}


def network(sites):
    """A tree in which each site supplies up to three."""
    rng = np.random.default_rng(sites)
    return {
        f"site {i}": {
            "supplier": f"site {(i - 1) // 3}" if i else None,
            "lead_time": 1,
            "holding_cost": rng.uniform(0.5, 1.5),
            "shortage_cost": rng.uniform(4, 9),
            "demand_mean": rng.uniform(40, 90),
            "demand_deviation": 15.0,
            "outage_chance": 0.02,
        }
        for i in range(sites)
    }


def price_file(folder, days=250, assets=20):
    path = folder / f"prices-{days}-{assets}.csv"
    prices = 50 * np.exp(np.random.default_rng(1).normal(0, 0.01, (days, assets)).cumsum(axis=0))
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["Date", *(f"Stock {i}" for i in range(assets))])
        for day, row in enumerate(prices.round(4)):
            writer.writerow([f"{date(1990, 1, 1) + timedelta(day):%d/%m/%Y}", *row])
    return path


def gradient(problem, *samples):
    return ms.estimate(problem, of="gradient", samples_per_level=samples, **FIXED)


def solve(problem, work, method="descent", **options):
    return ms.minimize(problem, work=work, method=method, **options, **FIXED)


def diagnose(problem, work):
    return ms.diagnose(problem, work=work, **FIXED)


def updates(count):
    async def follow():
        async with ms.stream(bowl(), work=5000, **FIXED) as run:
            async for plan in run:
                if plan.status != "running":
                    if plan.version == count:
                        return
                    await run.update(shift=np.sin(plan.version + 1.0))

    asyncio.run(follow())


def levels(count):
    return gradient(bowl(cost=lambda level: 1.0), *[20_000] * count)


def exact_estimate(scenarios):
    problem = warehouse(outcomes=np.linspace(-2, 2, scenarios), exact_up_to=scenarios)
    return ms.estimate(problem, 1e-3, **FIXED)


def page(variables):
    problem = bowl(variables)
    return as_page(solve(problem, 2000), problem.model)


def jobs(folder):
    """What is run, what grows, its small size, and the job as a function of that size."""
    tail, some = ms.CVaR(0.9), ms.CVaR(0.8, 0.5)
    stock = partial(inventory, warm_up=3)
    prices = {sizes: price_file(folder, *sizes) for sizes in ((500, 20), (5000, 20), (500, 200))}
    return [
        ("`estimate`, `Simulator`", "samples", 100_000, lambda n: gradient(bowl(), n)),
        ("`estimate`, `Simulator`", "variables", 100, lambda n: gradient(bowl(n), 4000, 1000)),
        ("`estimate`, `Simulator`", "levels", 3, levels),
        ("`estimate`, black box", "variables", 10, lambda n: gradient(black_box(n), 20_000)),
        ("`minimize`, descent", "work", 20_000, lambda n: solve(bowl(), n)),
        ("`minimize`, descent", "variables", 100, lambda n: solve(bowl(n), 10_000)),
        ("`minimize`, Newton", "work", 100_000, lambda n: solve(bowl(), n, "newton")),
        ("`minimize`, Newton", "variables", 20, lambda n: solve(bowl(n), 100_000, "newton")),
        ("`diagnose`", "work", 100_000, lambda n: diagnose(bowl(), n)),
        ("`diagnose`", "variables", 50, lambda n: diagnose(bowl(n), 50_000)),
        ("`minimize` and its report page", "variables", 200, page),
        ("`stream`", "updates", 3, updates),
        ("`SDE`", "parameters", 20, lambda n: gradient(steered(n), 2**15, 2**13)),
        ("`SDE`", "steps", 50, lambda n: gradient(steered(steps=n), 2**14, 2**12)),
        ("`Multistage`, paths", "stages", 50, lambda n: gradient(savings(n), 2**14)),
        (
            "`Multistage`, nested",
            "periods",
            10,
            lambda n: gradient(savings(2, n, [tail] * 2), 2**11, 2**9),
        ),
        ("`LinearStages`", "samples", 1000, lambda n: gradient(warehouse(), n)),
        ("`LinearStages`", "goods", 100, lambda n: gradient(warehouse(n), 40)),
        (
            "`LinearStages`, nested",
            "goods",
            5,
            lambda n: gradient(warehouse(n, 2, [some] * 2), 32, 16),
        ),
        (
            "`LinearStages`, exact",
            "scenarios",
            500,
            lambda n: ms.minimize(warehouse(outcomes=np.linspace(-2, 2, n)), 1e-3, **FIXED),
        ),
        ("`LinearStages`, exact at one x", "scenarios", 5000, exact_estimate),
        ("`portfolio`", "assets", 30, lambda n: solve(portfolio(**market(n)), 20_000)),
        (
            "`portfolio`",
            "periods",
            20,
            lambda n: gradient(portfolio(**market(30), periods=n, trading_cost=0.003), 1000),
        ),
        (
            "`portfolio`, `by_period`",
            "periods",
            6,
            lambda n: solve(portfolio(**market(10), periods=n, by_period=True), 2000 * n),
        ),
        (
            "`portfolio`, nested",
            "periods",
            5,
            lambda n: solve(portfolio(periods=n, risk="nested"), 50_000 * n),
        ),
        ("`portfolio`, reading prices", "days", 500, lambda n: portfolio(prices[n, 20])),
        ("`portfolio`, reading prices", "assets", 20, lambda n: portfolio(prices[500, n])),
        ("`hedging`", "rebalances", 10, lambda n: solve(hedging(rebalances=n), 10_000 * n)),
        ("`inventory`", "periods", 4, lambda n: gradient(stock(network(2), periods=n), 256, 64)),
        ("`inventory`", "sites", 2, lambda n: gradient(stock(network(n)), 256, 64)),
        (
            "`dispatch`",
            "hours",
            12,
            lambda n: ms.estimate(dispatch(hours=n), samples_per_level=[400, 100], **FIXED),
        ),
    ]
