"""A result as one HTML page that needs no other file and runs no script."""

import io
from collections.abc import Sequence
from html import escape

import matplotlib
from matplotlib.figure import Figure

from mlmc_stream.core.protocols import Model
from mlmc_stream.core.results import Plan, Progress
from mlmc_stream.report.charts import history_charts, level_charts
from mlmc_stream.report.display import html_section, result_sections
from mlmc_stream.report.presentation import Chart, Section, presentation_of
from mlmc_stream.report.sections import Result
from mlmc_stream.report.text import printable

_CHART_STYLE = {
    "svg.fonttype": "none",
    "text.usetex": False,
    "font.size": 9,
    "lines.markersize": 5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-4, 8),
    "grid.color": "0.92",
    "legend.frameon": False,
}
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c1c1c; background: #fff;
       max-width: 76rem; margin: 2rem auto; padding: 0 1rem; }
h1 { font-size: 1.5rem; overflow-wrap: anywhere; }
h4, figcaption { font-size: 1rem; font-weight: 600; margin: 0 0 0.4rem; }
p { margin: 0.4rem 0; overflow-wrap: anywhere; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; font-size: 0.93rem; }
th, td { padding: 0.1rem 0.9rem 0.1rem 0; vertical-align: top; }
th { font-weight: 400; color: #555; border-bottom: 1px solid #bbb; }
.tables { columns: 30rem; column-gap: 2.5rem; }
section { break-inside: avoid; overflow-x: auto; padding-bottom: 1.4rem; }
.charts { display: grid; gap: 1.4rem; margin: 1rem 0 2rem;
          grid-template-columns: repeat(auto-fill, minmax(min(22rem, 100%), 1fr)); }
figure { margin: 0; }
.wide { grid-column: 1 / -1; }
svg { width: 100%; height: auto; }
"""


def as_page(
    result: Result, model: Model, history: Sequence[Progress] = (), title: str = "mlmc-stream"
) -> str:
    """`history` is what the verb passed to `on_progress`."""
    presentation = presentation_of(result.details) if isinstance(result, Plan) else None
    draw_own = getattr(presentation, "charts", None)
    charts = [*level_charts(result, model), *history_charts(result, history)]
    return page_of(title, result_sections(result), draw_own(result) if draw_own else (), charts)


def page_of(
    title: str, sections: Sequence[Section], wide: Sequence[Chart], charts: Sequence[Chart] = ()
) -> str:
    own = "".join(_figure(chart, is_wide=True) for chart in wide)
    tables = "".join(f"<section>{html_section(each)}</section>" for each in sections)
    heading = escape(printable(title))
    return f"""<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8"/>
<meta name="viewport" content="width=device-width, initial-scale=1"/>
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'"/>
<title>{heading}</title>
<style>{_STYLE}</style>
</head>
<body>
<h1>{heading}</h1>
<div class="tables">{tables}</div>
<div class="charts">{own}{"".join(map(_figure, charts))}</div>
</body>
</html>
"""


def _figure(chart: Chart, is_wide: bool = False) -> str:
    # The salt keeps the ids of one drawing apart from another's, and the same on every run.
    with matplotlib.rc_context({**_CHART_STYLE, "svg.hashsalt": chart.title}):  # type: ignore[dict-item]
        figure = Figure(figsize=(12, 4.4) if is_wide else (4, 2.9), layout="constrained")
        chart.draw(figure.add_subplot())
        file = io.StringIO()
        figure.savefig(
            file, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
        )
    drawing = file.getvalue()
    caption = f"<figcaption>{escape(printable(chart.title))}</figcaption>"
    kind = ' class="wide"' if is_wide else ""
    return f"<figure{kind}>{caption}{drawing[drawing.index('<svg') :]}</figure>"
