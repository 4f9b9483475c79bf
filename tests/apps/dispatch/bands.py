"""Where real outcomes fall among the error model's paths."""

from dataclasses import replace

import numpy as np

from mlmc_stream.apps.dispatch.factor import Seen
from mlmc_stream.apps.dispatch.history import fit_history
from mlmc_stream.apps.dispatch.horizon import make_horizon
from mlmc_stream.apps.dispatch.noise import draw_paths, noise_of
from mlmc_stream.apps.dispatch.outlook import outlook

PATHS = 99


def ranks(grid, start, hours, model):
    """By kind, (forecasts, instants): uniform on (0, 1) if the model is right, and NaN at night.

    One fit at `start` forecasts a day from each of `hours`. Ties, at 0 and at capacity, are broken
    at random.
    """
    first = make_horizon(grid, start, None, 24, [])
    minute = round(first.clock(np.zeros(1))[0])
    history = fit_history(grid, minute, model, [])
    factors = [each.factor for each in history.fits]
    periods = np.arange(minute - 5, minute + 60 * (max(hours) + 24), 5)
    observed = grid.observe(periods)
    real = np.column_stack([factor.actual(observed, len(periods)) for factor in factors])
    kinds, rng = np.array([*(f.kind for f in factors), "net load"]), np.random.default_rng(0)
    found = []
    for hour in hours:
        seen = {f.name: Seen(mw, -1 / 24) for f, mw in zip(factors, real[12 * hour], strict=True)}
        horizon = replace(first, start=first.time_at(hour))
        noise, _ = outlook(grid, history, grid.forecasts, horizon, seen, {})
        with_total = np.column_stack([np.eye(len(factors)), -noise.bus_shares.sum(axis=1)])
        paths = draw_paths(noise_of(noise), hour, PATHS, 1)[1] @ with_total
        outcome = (real[12 * hour + 1 :][:288] @ with_total)[:, None]
        below, ties = (paths < outcome).sum(axis=1), (paths == outcome).sum(axis=1)
        rank = (below + rng.random(below.shape) * (ties + 1)) / (PATHS + 1)
        found.append(np.where((noise.spread @ np.abs(with_total)) > 0, rank, np.nan).T)
    return {
        kind: np.array(found)[:, kinds == kind].reshape(-1, 288) for kind in dict.fromkeys(kinds)
    }
