"""Arithmetic on what host code holds: numbers, expressions of dynamic sizes, and unknowns.

An expression stands for a size below 2^32, so casts leave it as it is and its high word is zero.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

from dispatchlens_analyses.symbolic.arithmetic import INTEGER_CASTS, calculate
from dispatchlens_analyses.symbolic.building import NATURAL_INDEX_OPS, SIGNED_INDEX_OPS, decide
from dispatchlens_analyses.symbolic.nodes import Index, Node, first_unknown, product, terms_of, total, unknown, walk

Scalar = int | float | Node
_SIZE_OPS = SIGNED_INDEX_OPS | NATURAL_INDEX_OPS
_TURN_LIMIT = 20_000
_TURNS_LEFT = unknown("the key under which nested loops share their budget")
_SUPERSCRIPTS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")
_FUNCTIONS = {"floordiv": "⌊{} / {}⌋", "mod": "({} mod {})", "minsi": "min({}, {})", "maxsi": "max({}, {})"}


def compute(op: str, kind: str, operand_kind: str, operands: Sequence[Any], predicate: str = "") -> Any:
    if op == "select" and (isinstance(operands[0], int) or operands[1] == operands[2]):
        return operands[1] if operands[0] else operands[2]
    if all(isinstance(operand, int | float) for operand in operands):
        result = calculate(op, kind, operand_kind, operands, predicate)
        if result is not None:
            return result
        if op not in ("floordiv", "mod"):
            return unknown(f"{op} of {', '.join(map(str, operands))} has no defined result")
    if missing := first_unknown(operands):
        return missing
    if all(isinstance(operand, int | Node) for operand in operands):
        size = _on_sizes(op, kind, operands, predicate)
        if size is not None:
            return size
    return unknown("it depends on a dynamic size")


def _on_sizes(op: str, kind: str, operands: Sequence[Index], predicate: str) -> Index | None:
    if op in _SIZE_OPS:
        return _SIZE_OPS[op](*operands)
    if op in INTEGER_CASTS and kind in ("index", "i64", "i32"):
        return operands[0]
    if op == "cmpi":
        decided = decide(predicate, *operands)
        return None if decided is None else int(decided)
    if op in ("shli", "shrui", "shrsi") and isinstance(count := operands[1], int) and 0 <= count < 64:
        return operands[0] * (1 << count) if op == "shli" else 0 if count >= 32 else operands[0] // (1 << count)
    if op == "ori" and 0 in operands:
        return operands[0] + operands[1]
    return None


def evaluate(value: Index, known: dict[Node, Any]) -> Any:
    """The value of a kernel's expression. `known` gives its parameters, and keeps what is worked out on the way."""
    if isinstance(value, int):
        return value
    if value not in known:
        known[value] = _evaluate(value, known)
    return known[value]


def _evaluate(value: Node, known: dict[Node, Any]) -> Any:
    op = value.op
    if op == "constant":
        return value.detail
    if op in ("symbol", "unknown"):
        return value
    if op == "sum":
        return total(product(evaluate(factor, known) for factor in factors) * scale for factors, scale in value.detail)
    if op == "parameter":
        return unknown(f"push constant {value.detail} is not given")
    if op == "result" and not value.is_data:
        return _folded(value.args[0], known)[value.detail]
    if op in ("load", "result", "variable"):
        return unknown("it depends on the data")
    if op in ("checked", "probe", "watch"):
        return evaluate(value.args[0], known)
    operands = [evaluate(arg, known) for arg in value.args]
    return compute(op, value.type, value.args[0].type, operands, value.detail or "")


def _folded(loop: Node, known: dict[Node, Any]) -> list[Any]:
    extents, initial, following = loop.detail.split(loop.args)
    lengths, state = [evaluate(extent, known) for extent in extents], [evaluate(value, known) for value in initial]
    budget = known.setdefault(_TURNS_LEFT, [_TURN_LIMIT])
    if not all(isinstance(length, int) for length in lengths) or math.prod(lengths) > budget[0]:
        return [unknown("the length of a loop in the kernel varies")] * len(state)
    budget[0] -= math.prod(lengths)
    for point in itertools.product(*map(range, lengths)):
        inner = known | dict(zip((*loop.detail.variables, *loop.detail.accumulators), (*point, *state)))
        state = [evaluate(value, inner) for value in following]
    return state


def number_or_none(value: object) -> int | None:
    return value if isinstance(value, int) else None


def symbols_in(values: Sequence[object]) -> list[str]:
    roots = (value for value in values if isinstance(value, Node))
    return sorted(found.detail[0] for found in walk(roots) if found.op == "symbol")


def why_not_known(values: Sequence[object], meanings: Mapping[str, str]) -> str | None:
    """None if all are numbers."""
    if missing := first_unknown(values):
        return f"its sizes are not known: {missing.detail}"
    names = [f"{name} ({meanings[name]})" if name in meanings else name for name in symbols_in(values)]
    return f"it needs the size {' and '.join(names)}; give the inputs' shapes" if names else None


def expression_text(value: Scalar) -> str:
    """Such as `4·n² + 64`. An unknown is `?`."""
    if not isinstance(value, Node):
        return str(value)
    if value.op == "symbol":
        return str(value.detail[0])
    if value.op == "constant":
        return str(value.detail)
    if value.op in _FUNCTIONS:
        texts = [expression_text(arg) for arg in value.args]
        is_bare = value.op in ("minsi", "maxsi")
        return _FUNCTIONS[value.op].format(*(text if is_bare or " " not in text else f"({text})" for text in texts))
    if value.op != "sum":
        return "?"
    terms = []
    for factors, scale in terms_of(value).items():
        powers = {expression_text(factor): factors.count(factor) for factor in factors}
        parts = sorted(name + (str(power).translate(_SUPERSCRIPTS) * (power > 1)) for name, power in powers.items())
        terms.append((-len(factors), parts, scale))
    text = ""
    for _, parts, scale in sorted(terms):
        text += f" {'-' if scale < 0 else '+'} " + "·".join(
            ([str(abs(scale))] if abs(scale) != 1 or not parts else []) + parts
        )
    return text[3:] if text[1] == "+" else "-" + text[3:]
