"""The figures of a static result as text: the number, or else the formula, or else `?`.

A long formula is cut to its leading terms, unless the exact one is asked for.
"""

from dispatchlens_analyses.statistics.figures import Figure
from dispatchlens_analyses.units import byte_size, flop_count, with_unit


def count_text(figure: Figure, is_exact: bool = False) -> str:
    """Returns a figure that has no unit, such as `12` or `3·n`."""
    if figure.number is not None:
        return str(figure.number)
    return (figure.formula if is_exact else figure.brief_formula) or "?"


def bytes_text(figure: Figure, is_exact: bool = False) -> str:
    """Returns a size, such as `1.5 KiB` or `(4·n + 64) B`."""
    if figure.number is not None:
        return byte_size(figure.number)
    return with_unit(count_text(figure, is_exact), "B")


def flops_text(figure: Figure, is_exact: bool = False) -> str:
    """Returns an amount of arithmetic, such as `2.1 GFLOP` or `2·n² FLOP`."""
    if figure.number is not None:
        return flop_count(figure.number)
    return with_unit(count_text(figure, is_exact), "FLOP")
