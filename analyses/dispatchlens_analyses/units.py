"""Figures as people read them."""

from dispatchlens_analyses.symbolic.nodes import Index, Node
from dispatchlens_analyses.symbolic.sizes import expression_text


def _scaled(value: float, base: int, units: tuple[str, ...]) -> str:
    place = 0
    while value >= 999.5 and place < len(units) - 1:
        value, place = value / base, place + 1
    return f"{value:.0f} {units[place]}" if value >= 99.95 or value == int(value) else f"{value:.3g} {units[place]}"


def _symbolic(value: Node, unit: str) -> str:
    text = expression_text(value)
    return f"({text}) {unit}" if value.op == "sum" and len(value.detail) > 1 else f"{text} {unit}"


def byte_size(size: Index | None) -> str:
    if not isinstance(size, int):
        return "? B" if size is None else _symbolic(size, "B")
    return _scaled(size, 1024, ("B", "KiB", "MiB", "GiB", "TiB", "PiB"))


def flop_count(count: Index | float | None) -> str:
    if not isinstance(count, int | float):
        return "? FLOP" if count is None else _symbolic(count, "FLOP")
    return _scaled(count, 1000, ("FLOP", "kFLOP", "MFLOP", "GFLOP", "TFLOP", "PFLOP"))


def duration(nanoseconds: float | None) -> str:
    return "?" if nanoseconds is None else _scaled(nanoseconds, 1000, ("ns", "µs", "ms", "s"))


def counted(count: Index, noun: str, plural: str | None = None) -> str:
    many = plural or noun + ("es" if noun.endswith("ch") else "s")
    return f"{expression_text(count)} {noun if count == 1 else many}"
