"""Lets a result show itself as tables, in a terminal and in a notebook."""

from typing import Any


class Displayed:
    """The drawing code is imported on first use, so a run that prints nothing never loads it."""

    def __repr__(self: Any) -> str:
        from mlmc_stream.report.display import as_text

        return as_text(self)

    def _repr_html_(self: Any) -> str:
        from mlmc_stream.report.display import as_html

        return as_html(self)
