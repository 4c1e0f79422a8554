"""Writes figures as people read them. A figure that is not known is `?`."""

from dispatchlens_analyses.symbolic.approximating import APPROXIMATELY, brief_text
from dispatchlens_analyses.symbolic.nodes import Index, Node
from dispatchlens_analyses.symbolic.printing import expression_text

_BYTE_UNITS = ("B", "KiB", "MiB", "GiB", "TiB", "PiB")
_FLOP_UNITS = ("FLOP", "kFLOP", "MFLOP", "GFLOP", "TFLOP", "PFLOP")
_TIME_UNITS = ("ns", "µs", "ms", "s")
# With three significant digits, these are the least values that round to 1000 and to 100.
_ROUNDS_TO_FOUR_DIGITS = 999.5
_ROUNDS_TO_THREE_DIGITS = 99.95


def byte_size(size: Index | None) -> str:
    """Returns a text such as `3.1 MiB` or `4·n B`."""
    if size is None:
        return "? B"
    if isinstance(size, Node):
        return with_unit(brief_text(size), "B")
    return _scaled(size, 1024, _BYTE_UNITS)


def flop_count(count: Index | float | None) -> str:
    """Returns a text such as `151 MFLOP` or `(2·n + 1) FLOP`."""
    if count is None:
        return "? FLOP"
    if isinstance(count, Node):
        return with_unit(brief_text(count), "FLOP")
    return _scaled(count, 1000, _FLOP_UNITS)


def duration(nanoseconds: float | None) -> str:
    """Returns a text such as `12.5 µs`."""
    if nanoseconds is None:
        return "?"
    return _scaled(nanoseconds, 1000, _TIME_UNITS)


def counted(count: Index, noun: str, plural: str | None = None) -> str:
    """Returns a text such as `1 dispatch` or `3 dispatches`. `plural` is for a noun that has an irregular one."""
    if count == 1:
        return f"{count} {noun}"
    ending = "es" if noun.endswith("ch") else "s"
    return f"{expression_text(count)} {plural or noun + ending}"


def _scaled(value: float, base: int, units: tuple[str, ...]) -> str:
    """Returns a value to three significant digits, in the first unit that needs no more."""
    unit = units[0]
    for larger_unit in units[1:]:
        if value < _ROUNDS_TO_FOUR_DIGITS:
            break
        value /= base
        unit = larger_unit
    if value >= _ROUNDS_TO_THREE_DIGITS or value == int(value):
        return f"{value:.0f} {unit}"
    return f"{value:.3g} {unit}"


def with_unit(formula: str, unit: str) -> str:
    """Returns `4·n B`, or with several terms `(4·n + 64) B`."""
    terms = formula.removeprefix(APPROXIMATELY)
    mark = formula.removesuffix(terms)
    return f"{mark}({terms}) {unit}" if " + " in terms or " - " in terms else f"{formula} {unit}"
