"""Show a run's progress on standard error."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console, RenderableType
from rich.live import Live
from rich.progress import Progress as Bars
from rich.text import Text

from mlmc_stream.core.results import Progress
from mlmc_stream.report.display import as_rich
from mlmc_stream.report.sections import progress_figures, progress_sections

FIRST_LINE_SECONDS = 5.0
MAX_LINE_SECONDS = 60.0


class ProgressLines:
    """A plain line for a log, at intervals that double up to a minute."""

    def __init__(self) -> None:
        self._due = FIRST_LINE_SECONDS

    def __call__(self, progress: Progress) -> None:
        if progress.seconds >= self._due:
            self._due = progress.seconds + min(progress.seconds, MAX_LINE_SECONDS)
            line = "; ".join(f"{name} {figure}" for name, figure in progress_figures(progress))
            print(line, file=sys.stderr, flush=True)


class _LatestProgress:
    """Keeps the newest progress, so that drawing happens in rich's thread and not the run's."""

    def __init__(self) -> None:
        self._progress: Progress | None = None

    def __call__(self, progress: Progress) -> None:
        self._progress = progress

    def __rich__(self) -> RenderableType:
        progress = self._progress
        if progress is None or not any(level.samples for level in progress.levels):
            return Text("Preparing the model. A first run may have to compile it.")
        return as_rich(progress_sections(progress))


@contextmanager
def show_progress() -> Iterator[Callable[[Progress], None]]:
    """An `on_progress` callback: a live table on a terminal, and a rare line elsewhere."""
    console = Console(stderr=True)
    if not sys.stderr.isatty() or console.is_dumb_terminal:
        yield ProgressLines()
        return
    latest = _LatestProgress()
    with Live(latest, console=console, transient=True, redirect_stdout=sys.stdout.isatty()):
        yield latest


@contextmanager
def show_share_done(title: str) -> Iterator[Callable[[float], None]]:
    """A bar on a terminal, and a line for each tenth elsewhere."""
    console, tenths = Console(stderr=True), 0
    is_live = sys.stderr.isatty() and not console.is_dumb_terminal
    with Bars(console=console, transient=True, disable=not is_live) as bars:
        task = bars.add_task(title, total=1.0)

        def show(share: float) -> None:
            nonlocal tenths
            bars.update(task, completed=share)
            if not is_live and int(10 * share) > tenths:
                tenths = int(10 * share)
                print(f"{title}: {tenths}0%", file=sys.stderr, flush=True)

        yield show
