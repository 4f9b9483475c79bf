"""Shift factors and line outage factors of the DC power flow."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from types import MappingProxyType

import numpy as np
from scipy.sparse import coo_array, diags_array
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import splu

from mlmc_stream.apps.dispatch.case import Network
from mlmc_stream.apps.dispatch.grid import Grid, Line, listed
from mlmc_stream.core.arrays import Bools, Floats, Ints
from mlmc_stream.core.errors import InputError, unknown_name

MAX_BUSES = 3000
MAX_LINES = 5000


def build_network(
    grid: Grid,
    contingencies: Sequence[str] | None,
    assumed: list[str],
    outages: Collection[str] = (),
    ratings: Mapping[str, float] = MappingProxyType({}),
) -> Network:
    """The network of a connected grid, with the loss of the named lines, or else of all.

    Lines in `outages` keep their places, and carry nothing. `ratings` are new normal ratings in
    MW, with which the emergency ratings scale.
    """
    places = {line.id: place for place, line in enumerate(grid.lines)}
    ids = tuple(places)

    def named(names: Iterable[str]) -> Bools:
        flags = np.zeros(len(ids), dtype=bool)
        for name in names:
            if name not in places:
                # The nearest spelling of a line that is named from its other end is another line.
                turned = re.sub(r"^(\d+)-(\d+)", r"\2-\1", name)
                if turned in places:
                    raise InputError(f"Unknown line {name!r}: did you mean {turned!r}?")
                raise unknown_name("line", name, ids)
            flags[places[name]] = True
        return flags

    working = ~named(outages) & np.array([line.in_service for line in grid.lines], dtype=bool)
    lost = np.flatnonzero(named(ids if contingencies is None else contingencies) & working)
    named(ratings)
    if outages:
        _require_no_island(grid, working)
    shift_factors = _shift_factors(grid, working)
    from_bus, to_bus = line_ends(grid.lines)
    # The share of a transfer between a line's ends that goes round it: none, for a bridge.
    detour = 1 - (shift_factors[lost, from_bus[lost]] - shift_factors[lost, to_bus[lost]])
    meshed = np.abs(detour) > 1e-8
    if skipped := listed([ids[line] for line in lost[~meshed]]):
        assumed.append(f"Line outages that would island part of the grid are skipped: {skipped}.")
    lost, detour = lost[meshed], detour[meshed]
    outage_factors = np.ascontiguousarray(shift_factors.T[from_bus[lost]])
    outage_factors -= shift_factors.T[to_bus[lost]]
    outage_factors /= detour[:, None]
    outage_factors[np.arange(len(lost)), lost] = -1
    normal, emergency = _ratings(grid.lines, ratings)
    shifted = working * np.array([line.shifted_flow for line in grid.lines])
    arriving = np.bincount(np.r_[to_bus, from_bus], np.r_[shifted, -shifted], len(grid.buses))
    return Network(
        lines=ids,
        shift_factors=shift_factors,
        contingencies=lost,
        outage_factors=outage_factors,
        normal_rating=np.where(working, normal, np.inf),
        emergency_rating=np.where(working, emergency, np.inf),
        loop_flows=shifted + shift_factors @ arriving,
    )


def mainland(buses: int, from_bus: Ints, to_bus: Ints) -> Bools:
    """Which buses are in the largest connected part."""
    graph = coo_array((np.ones(len(from_bus)), (from_bus, to_bus)), (buses, buses))
    _, island = connected_components(graph, directed=False)
    return np.asarray(island == np.bincount(island).argmax())


def line_ends(lines: Sequence[Line]) -> tuple[Ints, Ints]:
    ends = np.array([(line.from_bus, line.to_bus) for line in lines], dtype=np.int64).reshape(-1, 2)
    return ends[:, 0], ends[:, 1]


def _require_no_island(grid: Grid, working: Bools) -> None:
    from_bus, to_bus = line_ends(grid.lines)
    connected = mainland(len(grid.buses), from_bus[working], to_bus[working])
    if cut_off := listed([grid.buses[bus] for bus in np.flatnonzero(~connected)]):
        crossing = np.flatnonzero(connected[from_bus] != connected[to_bus])
        cutting = [grid.lines[line].id for line in crossing if grid.lines[line].in_service]
        raise InputError(
            f"The outage of {listed(cutting)} would island "
            f"the grid, cutting off these buses: {cut_off}."
        )


def _shift_factors(grid: Grid, working: Bools) -> Floats:
    lines, buses = len(grid.lines), len(grid.buses)
    entries = np.tile(np.arange(lines), 2), np.concatenate(line_ends(grid.lines))
    incidence = coo_array((np.repeat([1.0, -1.0], lines), entries), (lines, buses)).tocsc()[:, 1:]
    reactance = np.array([line.reactance for line in grid.lines])
    flow_by_angle = diags_array(working / reactance) @ incidence
    shift_factors = np.zeros((lines, buses))
    if buses > 1:
        try:
            susceptance = splu((incidence.T @ flow_by_angle).tocsc())
        except RuntimeError:
            raise InputError("The lines' reactances cancel, so flows are undefined.") from None
        shift_factors[:, 1:] = flow_by_angle @ susceptance.solve(np.eye(buses - 1))
    load = np.maximum(grid.load, 0)
    shift_factors -= (shift_factors @ load / load.sum())[:, None]
    return shift_factors


def _ratings(lines: Sequence[Line], changed: Mapping[str, float]) -> tuple[Floats, Floats]:
    normal = np.array([line.normal_rating for line in lines], dtype=float)
    emergency = np.array([line.emergency_rating for line in lines], dtype=float)
    for place, line in enumerate(lines):
        if (rating := changed.get(line.id)) is None:
            continue
        if not rating > 0:
            raise InputError(f"The rating of the line {line.id} must be positive, not {rating}.")
        margin = emergency[place] / normal[place] if normal[place] < np.inf else 1.0
        normal[place], emergency[place] = rating, rating * margin
    return normal, emergency
