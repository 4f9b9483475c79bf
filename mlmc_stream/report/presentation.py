"""How an application presents its plans: as plain sections, which any medium can draw."""

from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, cast

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from mlmc_stream.core.results import Plan

Row = Sequence[str | float]


@dataclass(frozen=True)
class Section:
    """A title over a table and then notes. All of it is plain text, never markup.

    The first `labels` columns are aligned left and the others, which hold numbers, right.
    """

    title: str
    rows: Sequence[Sequence[str]] = ()
    header: Sequence[str] = ()
    notes: Sequence[str] = ()
    labels: int = 1


@dataclass(frozen=True)
class Chart:
    """A title over whatever `draw` puts on Matplotlib axes. Only the HTML page shows charts."""

    title: str
    draw: "Callable[[Axes], None]"


class Gauge(NamedTuple):
    """One series of a metric. A value of None is not known."""

    name: str
    help: str
    labels: dict[str, str]
    value: float | None


class Presentation(Protocol):
    """The functions of an application's presentation module.

    It may also have `charts(plan)`, which returns a list of `Chart`, and `gauges(details)`, which
    yields a `Gauge` for each figure that the service should export.
    """

    def sections(self, plan: "Plan") -> list[Section]:
        """What to show in place of the list of variables and details."""
        ...

    def table(self, plan: "Plan") -> Iterable[Row]:
        """The rows of the plan's CSV file, header first."""
        ...


_MODULES: dict[str, Set[str]] = {}


def register(module: str, details: Set[str]) -> None:
    """Have the module of this name present every plan whose `details` has all of these keys."""
    _MODULES[module] = details


def presentation_of(details: Mapping[str, Any]) -> Presentation | None:
    for module, keys in _MODULES.items():
        if keys <= details.keys():
            return cast(Presentation, import_module(module))
    return None
