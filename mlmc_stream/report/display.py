"""Draw sections for a terminal, as plain text, or as HTML for a notebook."""

import io
import sys
from collections.abc import Sequence
from html import escape

from rich import box
from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from mlmc_stream.core.diagnosis import Diagnosis
from mlmc_stream.report.diagnosis import diagnosis_sections
from mlmc_stream.report.presentation import Section
from mlmc_stream.report.sections import Result, solve_sections
from mlmc_stream.report.text import printable


def result_sections(result: Result) -> list[Section]:
    return diagnosis_sections(result) if isinstance(result, Diagnosis) else solve_sections(result)


def as_text(result: Result, width: int = 80) -> str:
    """The result as plain tables."""
    return _plain(result_sections(result), width)


def print_sections(sections: Sequence[Section]) -> None:
    if sys.stdout.isatty():
        Console().print(as_rich(sections))
    else:
        print(_plain(sections), flush=True)


def _plain(sections: Sequence[Section], width: int = 80) -> str:
    file = io.StringIO()
    console = Console(file=file, width=width, color_system=None, force_jupyter=False)
    console.print(as_rich(sections))
    return "\n".join(line.rstrip() for line in file.getvalue().splitlines())


def as_html(result: Result) -> str:
    """The result as an HTML fragment."""
    return f"<div>{''.join(map(html_section, result_sections(result)))}</div>"


def as_rich(sections: Sequence[Section]) -> Group:
    parts: list[RenderableType] = []
    for section in sections:
        if parts:
            parts.append(Text())
        if section.title:
            parts.append(Text(printable(section.title), style="bold"))
        body: list[RenderableType] = [_rich_table(section)] if section.rows else []
        body += [Text(printable(note)) for note in section.notes]
        parts += [Padding.indent(part, 2) for part in body]
    return Group(*parts)


def _rich_table(section: Section) -> Table:
    table = Table(
        box=box.SIMPLE_HEAD,
        show_header=bool(section.header),
        header_style="",
        show_edge=False,
        pad_edge=False,
    )
    for index, name in enumerate(section.header or [""] * len(section.rows[0])):
        # Folded, since a figure that is cut short reads as another figure.
        table.add_column(
            Text(printable(name)),
            justify="left" if index < section.labels else "right",
            overflow="fold",
        )
    for row in section.rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    return table


def html_section(section: Section) -> str:
    def row(tag: str, cells: Sequence[str]) -> str:
        sides = ["left"] * section.labels + ["right"] * len(cells)
        drawn = (
            f'<{tag} style="text-align: {side}">{_html_text(cell)}</{tag}>'
            for cell, side in zip(cells, sides, strict=False)
        )
        return f"<tr>{''.join(drawn)}</tr>"

    title = f"<h4>{_html_text(section.title)}</h4>" if section.title else ""
    head = f"<thead>{row('th', section.header)}</thead>" if section.header else ""
    body = "".join(row("td", cells) for cells in section.rows)
    table = f"<table>{head}<tbody>{body}</tbody></table>" if body else ""
    return title + table + "".join(f"<p>{_html_text(note)}</p>" for note in section.notes)


def _html_text(text: str) -> str:
    # Notebooks typeset what lies between two dollar signs, unless an element separates them.
    return escape(printable(text)).replace("$", "<span>$</span>")
