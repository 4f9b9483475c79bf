"""Shift factors and line outage factors of the DC power flow."""

from collections.abc import Sequence

import numpy as np

from mlmc_stream.apps.dispatch.case import Network
from mlmc_stream.apps.dispatch.grid import Grid
from mlmc_stream.core.errors import InputError, unknown_name

MAX_BUSES = 3000
MAX_LINES = 5000


def build_network(grid: Grid, contingencies: Sequence[str] | None, assumed: list[str]) -> Network:
    """The network of a connected grid, with the loss of the named lines, or else of all."""
    ids = [line.id for line in grid.lines]
    from_bus = np.array([line.from_bus for line in grid.lines], dtype=np.int64)
    to_bus = np.array([line.to_bus for line in grid.lines], dtype=np.int64)
    incidence = np.zeros((len(ids), len(grid.buses)))
    incidence[np.arange(len(ids)), from_bus] = 1
    incidence[np.arange(len(ids)), to_bus] = -1
    flow_by_angle = incidence / np.array([line.reactance for line in grid.lines])[:, None]
    shift_factors = np.zeros_like(incidence)
    try:
        susceptance = incidence[:, 1:].T @ flow_by_angle[:, 1:]
        shift_factors[:, 1:] = np.linalg.solve(susceptance, flow_by_angle[:, 1:].T).T
    except np.linalg.LinAlgError:
        raise InputError("The reactances of the lines cancel, so flows are undefined.") from None
    shift_factors -= (shift_factors @ grid.load / grid.load.sum())[:, None]

    for name in contingencies or ():
        if name not in ids:
            raise unknown_name("line", name, ids)
    lost = np.flatnonzero([contingencies is None or name in contingencies for name in ids])
    # The share of a transfer between a line's ends that goes round it: none, for a bridge.
    detour = 1 - (shift_factors[lost, from_bus[lost]] - shift_factors[lost, to_bus[lost]])
    meshed = np.abs(detour) > 1e-8
    if skipped := [ids[line] for line in lost[~meshed]]:
        listed = ", ".join(skipped[:8] + [f"and {len(skipped) - 8} more"] * (len(skipped) > 8))
        assumed.append(f"Line outages that would island part of the grid are skipped: {listed}.")
    lost, detour = lost[meshed], detour[meshed]
    transfers = shift_factors[:, from_bus[lost]] - shift_factors[:, to_bus[lost]]
    outage_factors = np.ascontiguousarray((transfers / detour).T)
    outage_factors[np.arange(len(lost)), lost] = -1
    return Network(
        lines=tuple(ids),
        shift_factors=shift_factors,
        contingencies=lost,
        outage_factors=outage_factors,
        normal_rating=np.array([line.normal_rating for line in grid.lines]),
        emergency_rating=np.array([line.emergency_rating for line in grid.lines]),
    )
