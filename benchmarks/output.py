"""What a benchmark publishes. Its standard output is Markdown, for its section of a page."""

import sys
from pathlib import Path

FIGURES = Path(__file__).parent.parent / "docs" / "figures"


def table(header, rows):
    for cells in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(map(str, cells))} |")
    print(flush=True)


def progress(text):
    print(text, file=sys.stderr, flush=True)


def curves(name, series, xlabel, ylabel, log=True):
    """Plot `series`, which maps a label to its x and y values, and print the link."""
    import matplotlib

    figure = _figure()
    axes = figure.add_subplot(xlabel=xlabel, ylabel=ylabel)
    for label, (x, y) in series.items():
        axes.plot(x, y, marker="o", markersize=3, label=label)
    if log:
        axes.set(xscale="log", yscale="log")
    axes.legend(frameon=False)
    FIGURES.mkdir(exist_ok=True)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": name}):
        figure.savefig(FIGURES / f"{name}.svg", metadata={"Date": None})
    print(f"![{ylabel} against {xlabel}](figures/{name}.svg)\n", flush=True)


def _figure():
    from matplotlib.figure import Figure

    return Figure(figsize=(6, 3.4), layout="constrained")
