"""The figures of a static result as text: the number, or else the formula, or else `?`."""

from dispatchlens_analyses.statistics.figures import Figure
from dispatchlens_analyses.units import byte_size, flop_count


def count_text(figure: Figure) -> str:
    """Returns a figure that has no unit, such as `12` or `3·n`."""
    if figure.number is not None:
        return str(figure.number)
    return figure.formula or "?"


def bytes_text(figure: Figure) -> str:
    """Returns a size, such as `1.5 KiB` or `(4·n + 64) B`."""
    if figure.number is not None:
        return byte_size(figure.number)
    return _formula_with_unit(figure, "B")


def flops_text(figure: Figure) -> str:
    """Returns an amount of arithmetic, such as `2.1 GFLOP` or `2·n² FLOP`."""
    if figure.number is not None:
        return flop_count(figure.number)
    return _formula_with_unit(figure, "FLOP")


def _formula_with_unit(figure: Figure, unit: str) -> str:
    formula = figure.formula or "?"
    has_several_terms = " " in formula
    return f"({formula}) {unit}" if has_several_terms else f"{formula} {unit}"
