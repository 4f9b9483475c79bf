"""CPU time to plan an RTS-GMLC day as well as a 200-scenario HiGHS LP does."""

import argparse

from benchmarks import one_core  # noqa: F401

# isort: split
from benchmarks.dispatch_race import FIVE_MINUTE, HOURLY, MULTILEVEL, Race, against
from benchmarks.output import table
from mlmc_stream.apps.dispatch import load_case

DAYS = ["2020-02-18", "2020-07-13", "2020-10-21"]
SCENARIOS = 200
FIRST_PATHS = 2500


def race_day(day, arguments):
    race, seeds = Race(load_case(grid="rts-gmlc", start=f"{day}T00:00"), 3000), arguments.seeds
    peer = race.peer(SCENARIOS, seeds)
    ours = race.run(MULTILEVEL, peer.cost, FIRST_PATHS, seeds)
    cells = [day, ours.shown, against(ours, peer.solver_seconds)]
    for method, share in ((HOURLY, 0.7), (FIVE_MINUTE, 0.4)):
        rival = race.run(method, peer.cost, share * ours.paths, seeds, arguments.step_samples)
        cells.append(against(ours, rival.seconds, rival.reached))
    return cells


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("days", nargs="*", default=DAYS)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--step-samples", type=int, help="paths a step on a level alone")
    arguments = parser.parse_args()
    rows = [race_day(day, arguments) for day in arguments.days]
    table(["Day", MULTILEVEL, "HiGHS", HOURLY, FIVE_MINUTE], rows)


if __name__ == "__main__":
    main()
