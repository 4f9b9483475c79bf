"""How often real outcomes of RTS-GMLC fall inside the error model's bands, on days after its fit.

The model is fitted at the start of each fortnight, and then forecasts every 19 hours.
"""

from collections import defaultdict
from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np

from benchmarks.output import progress, table
from mlmc_stream.apps.dispatch.parameters import ErrorModel
from mlmc_stream.apps.dispatch.rts import read_rts_gmlc
from tests.apps.dispatch.bands import ranks

LEADS = {"5 to 30 min": (0, 6), "to 2 h": (6, 24), "to 6 h": (24, 72), "to 24 h": (72, 288)}
STARTS = [datetime(2020, 2, 12) + timedelta(14 * fortnight) for fortnight in range(23)]


def covered(found, share):
    found = found[np.isfinite(found)]
    return f"{100 * np.mean(np.abs(found - 0.5) < share / 2):.1f}%"


def main():
    grid = read_rts_gmlc()
    year = np.arange(*grid.span, 5)
    recorded = grid.observe(year)

    def observe(periods):
        return {key: mw[(periods - year[0]) // 5] for key, mw in recorded.items()}

    grid = replace(grid, observe=observe)
    found = {True: defaultdict(list), False: defaultdict(list)}
    for start in STARTS:
        progress(f"{start:%F}")
        for heavy, by_kind in found.items():
            hours = range(0, 13 * 24, 19)
            for kind, values in ranks(grid, start, hours, ErrorModel(heavy_tails=heavy)).items():
                by_kind[kind].append(values)
    rows = []
    for kind in found[True]:
        heavy, normal = (np.concatenate(by_kind[kind]) for by_kind in found.values())
        by_lead = [covered(heavy[:, first:last], 0.9) for first, last in LEADS.values()]
        figures = covered(heavy, 0.9), *by_lead, covered(heavy, 0.99), covered(normal, 0.99)
        rows.append([kind.capitalize(), *figures])
    table(["", "90% band", *LEADS, "99% band", "The same with normal tails"], rows)


if __name__ == "__main__":
    main()
