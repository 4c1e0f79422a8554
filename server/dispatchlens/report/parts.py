"""The values that the template lays out: sections, tables and cells."""

from collections.abc import Sequence
from typing import NamedTuple

from dispatchlens.wording.figures import bytes_text, count_text, flops_text
from dispatchlens_analyses.statistics.figures import Figure
from dispatchlens_analyses.units import duration
from dispatchlens_grammar.positions import NodeLine, place_heading, place_name


class Cell(NamedTuple):
    """A text, and for a figure the number to sort by, which is None if the figure is not known."""

    text: str
    number: float | None = None
    is_figure: bool = False
    may_wrap: bool = False
    """Whether a figure is long enough to need several lines, as a formula is."""
    reason: str | None = None
    """Why the figure is not known."""


class Row(NamedTuple):
    """The cells of a row, and what the page's script needs to know of it."""

    cells: Sequence[Cell]
    line: int | None
    site: int | None = None
    is_hot: bool = False
    remark: str | None = None


class Table(NamedTuple):
    titles: Sequence[str]
    rows: Sequence[Row]

    @property
    def headings(self) -> list[str]:
        """The titles as they are shown. For a model, the column of lines holds nodes."""
        place = place_heading(row.line for row in self.rows).capitalize()
        return [place if title == "Line" else title for title in self.titles]


class Folded(NamedTuple):
    """A long text that is hidden until its summary is clicked."""

    summary: str
    text: str


class Section(NamedTuple):
    """A picture, a table or both under a heading. With neither, the section says what is `missing`."""

    title: str
    caption: str
    missing: str = ""
    table: Table | None = None
    svg: str | None = None
    is_wide: bool = False
    """Whether the picture keeps its size, and scrolls."""
    warning: str | None = None
    notes: Sequence[str] = ()
    folded: Folded | None = None


def figure_cell(text: str, number: float | None) -> Cell:
    return Cell(text, number, is_figure=True)


def line_cell(line: int) -> Cell:
    """Returns the number of a line, or the name of its node, which is text like any other name."""
    return Cell(place_name(line), line, is_figure=not isinstance(line, NodeLine))


def duration_cell(nanoseconds: float | None) -> Cell:
    return figure_cell("-" if nanoseconds is None else duration(nanoseconds), nanoseconds)


def size_cell(size: Figure) -> Cell:
    return _static_cell(bytes_text(size), size)


def work_cell(flops: Figure) -> Cell:
    return _static_cell(flops_text(flops), flops)


def count_cell(count: Figure) -> Cell:
    return _static_cell(count_text(count), count)


def _static_cell(text: str, figure: Figure) -> Cell:
    """Returns the cell of a figure. A formula sorts by its value at typical sizes."""
    number = figure.magnitude if figure.formula else figure.number
    return Cell(text, number, is_figure=True, may_wrap=bool(figure.formula), reason=figure.reason)
