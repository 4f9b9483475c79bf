"""Draws the README's picture from a real run: python docs/figures/demo_plan.py [FILE]"""

import sys
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

import mlmc_stream as ms
from mlmc_stream.apps.dispatch import dispatch, presentation

plan = ms.minimize(dispatch(), work=200_000, seed=1)
(chart,) = presentation.charts(plan)

# Text stays text and ids are fixed, so the file is small and changes only when the plan does.
matplotlib.rcParams.update({"font.size": 8, "svg.fonttype": "none", "svg.hashsalt": "plan"})
figure = Figure(figsize=(8, 3), layout="constrained")
axes = figure.subplots()
chart.draw(axes)
axes.set_title(f"A day on the demo grid: expected cost {plan.fun:,.0f} ± {plan.fun_error:,.0f} $")
path = sys.argv[1] if sys.argv[1:] else Path(__file__).with_suffix(".svg")
figure.savefig(path, metadata={"Date": None})
