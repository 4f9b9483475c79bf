"""Time and memory to plan a day under N-1 limits at 73, 118 and 1,354 buses, beside HiGHS."""

import argparse
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from benchmarks import one_core  # noqa: F401

# isort: split
import mlmc_stream as ms
from benchmarks.dispatch_race import FIVE_MINUTE, MULTILEVEL, Race, against
from benchmarks.output import table
from benchmarks.wind_farms import with_wind_farms
from mlmc_stream.apps.dispatch import dispatch, load_case

PGLIB = Path(__file__).parent.parent.parent / "shared" / "data" / "pglib"
CASES = {118: "pglib_opf_case118_ieee.m", 1354: "pglib_opf_case1354_pegase.m"}
RTS = {"grid": "rts-gmlc", "start": "2020-07-13T00:00"}
SCENARIOS = 50
FIRST_PATHS = {73: 400, 118: 1500, 1354: 400}
# The fastest that were found: at 1,354 buses, Devex pricing and four new rows for each sample.
HIGHS = {1354: {"options": {"simplex_dual_edge_weight_strategy": 1}, "rows_a_pass": 4}}
# The second target lies this share above the cost of a long run.
CLOSE, LONG_PATHS = 2e-4, 20_000
CLOSE_NAME = f"Within {CLOSE:.2%} of a long run"


def footprint(parameters, paths):
    """The CPU seconds to build the problem from its files, and the peak MB once it is solved."""
    ms.minimize(dispatch(hours=1), work=100, workers=0)
    began = time.process_time()
    problem = dispatch(**parameters)
    seconds = time.process_time() - began
    ms.minimize(problem, work=paths, seed=0, workers=0)
    return seconds, peak_megabytes()


def peak_megabytes():
    """`ru_maxrss` would include the parent's size at the fork."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) / 1000


def race_grid(buses, parameters, arguments):
    case = load_case(**parameters)
    race, seeds = Race(case, 1000), arguments.seeds
    slow_seeds = seeds if buses < 100 or arguments.every_seed else 1
    peer = race.peer(SCENARIOS, slow_seeds, limit=arguments.limit, **HIGHS.get(buses, {}))
    long = ms.minimize(race.problem(MULTILEVEL), work=LONG_PATHS, seed=seeds, workers=0)
    close = race.cost(long.x) * (1 + CLOSE)

    def finishes(target, paths):
        ours = race.run(MULTILEVEL, target, paths, seeds)
        alone = race.run(FIVE_MINUTE, target, 0.5 * ours.paths, slow_seeds, arguments.step_samples)
        saved = f"{1 - ours.seconds / alone.seconds:.0%}"
        return ours, [ours.shown, against(ours, alone.seconds, alone.reached), saved]

    ours, cells = finishes(peer.cost or close, FIRST_PATHS[buses])
    highs = against(ours, peer.solver_seconds, bool(peer.cost)) + ", stopped" * (not peer.cost)
    races = [[f"{buses:,}", "The LP's cost" if peer.cost else CLOSE_NAME, *cells, highs]]
    if peer.cost and buses > 1000:
        races.append([f"{buses:,}", CLOSE_NAME, *finishes(close, 4 * ours.paths)[1], ""])
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        reading, megabytes = pool.submit(footprint, parameters, ours.paths).result()
    network = case.network
    return [
        f"{buses:,}",
        f"{case.units.on.size + len(case.knot_hours) * len(case.batteries.ids):,}",
        f"{len(network.lines) * (len(network.contingencies) + 1):,}",
        f"{reading:.2f} s",
        f"{megabytes:,.0f} MB",
    ], races


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=PGLIB, help="of the PGLib cases")
    parser.add_argument("--buses", type=int, nargs="+", choices=[73, *CASES], default=[73, *CASES])
    parser.add_argument("--limit", type=float, default=600, help="seconds for one HiGHS solve")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument(
        "--every-seed", action="store_true", help="for the rivals on the PGLib cases"
    )
    parser.add_argument("--farm-seed", type=int, default=0, help="places the farms")
    parser.add_argument("--step-samples", type=int, help="paths a step on the level alone")
    arguments = parser.parse_args()
    files = {buses: arguments.folder / CASES[buses] for buses in arguments.buses if buses in CASES}
    for file in files.values():
        if not file.is_file():
            parser.error(f"there is no {file}: name the folder of the PGLib-OPF cases")
    sizes, races = [], []
    with tempfile.TemporaryDirectory() as folder:
        for buses in arguments.buses:
            given = (
                with_wind_farms(files[buses], folder, arguments.farm_seed)
                if buses in files
                else RTS
            )
            size, more = race_grid(buses, given, arguments)
            sizes.append(size)
            races += more
    table(["Buses", "Variables", "Line limits", "Reading and building", "Peak memory"], sizes)
    table(["Buses", "Target", MULTILEVEL, FIVE_MINUTE, "CPU time saved", "HiGHS"], races)


if __name__ == "__main__":
    main()
