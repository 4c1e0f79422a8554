"""Rows of cells as lines of plain text."""

from collections.abc import Sequence

from dispatchlens_grammar.positions import NodeLine, place_heading, place_name


def aligned(rows: Sequence[Sequence[object]]) -> list[str]:
    """Returns an indented line for each row, with the cells padded so that they form columns."""
    columns = [_texts_of(column) for column in zip(*rows)]
    widths = [max(map(len, column)) for column in columns]
    return ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in zip(*columns)]


def without_nodes(rows: Sequence[Sequence[object]]) -> list[Sequence[object]]:
    """Returns a model's table without its first column, the lines, for rows that name their nodes anyway."""
    is_of_model = any(isinstance(row[0], NodeLine) for row in rows)
    return [row[1:] if is_of_model else row for row in rows]


def _texts_of(column: Sequence[object]) -> list[str]:
    """Returns the texts of a column. One with the lines of a model shows their nodes, and its heading says so."""
    heading, *texts = (place_name(cell) if isinstance(cell, NodeLine) else str(cell) for cell in column)
    if isinstance(column[0], str):
        heading = heading.replace("line", place_heading(column))
    return [heading, *texts]
