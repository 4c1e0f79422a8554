"""Arithmetic on what host code holds: numbers, expressions of dynamic sizes, and unknowns.

An expression stands for a size below 2^32, so casts leave it as it is and its high word is zero.
"""

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

from dispatchlens_analyses.symbolic.arithmetic import INTEGER_CASTS, calculate, check_operand_count
from dispatchlens_analyses.symbolic.building import NATURAL_INDEX_OPS, SIGNED_INDEX_OPS, decide
from dispatchlens_analyses.symbolic.nodes import Index, Node, first_unknown, product, total, unknown, walk
from dispatchlens_grammar.errors import MalformedError

Scalar = int | float | Node
TYPICAL_SIZE = 128

_SIZE_OPS = SIGNED_INDEX_OPS | NATURAL_INDEX_OPS
_SIZE_BITS = 32
_INDEX_BITS = 64
_TYPES_THAT_HOLD_A_SIZE = ("index", "i64", "i32")
_SHIFTS = ("shli", "shrui", "shrsi")
# These are not ops of MLIR, so `calculate` does not know them.
_INDEX_ONLY_OPS = ("floordiv", "mod")
# These give their first argument, and check or record it on the way.
_PASSING_OPS = ("checked", "probe", "watch")
_TURN_LIMIT = 20_000
_TURN_BUDGET_KEY = unknown("the key under which nested loops share their budget")


class _TurnBudget:
    """Counts down the turns of loops that may still be evaluated, so that a long loop cannot stall an analysis."""

    def __init__(self) -> None:
        self._turns_left = _TURN_LIMIT

    def take(self, turns: int) -> bool:
        """Spends turns, or returns False if there are not that many."""
        if turns > self._turns_left:
            return False
        self._turns_left -= turns
        return True


def compute(op: str, kind: str, operand_kind: str, operands: Sequence[Any], predicate: str = "") -> Any:
    """Returns the result of a scalar op as a `Scalar`, or for `select` the chosen operand, whatever that is.

    Raises `MalformedError` if the operands or the types do not fit the op.
    """
    check_operand_count(op, len(operands))
    if op == "select":
        condition, if_true, if_false = operands
        if isinstance(condition, int) or if_true == if_false:
            return if_true if condition else if_false
    if all(isinstance(operand, int | float) for operand in operands):
        number = calculate(op, kind, operand_kind, operands, predicate)
        if number is not None:
            return number
        if op not in _INDEX_ONLY_OPS:
            return unknown(f"{op} of {', '.join(map(str, operands))} has no defined result")
    if missing := first_unknown(operands):
        return missing
    if all(isinstance(operand, int | Node) for operand in operands):
        size = _compute_size(op, kind, operands, predicate)
        if size is not None:
            return size
    return unknown("it depends on a dynamic size")


def _compute_size(op: str, kind: str, operands: Sequence[Index], predicate: str) -> Index | None:
    """Returns the result of an op on sizes, or None if that is not a size or a settled comparison."""
    if op in _SIZE_OPS:
        return _SIZE_OPS[op](*operands)
    if op in INTEGER_CASTS and kind in _TYPES_THAT_HOLD_A_SIZE:
        return operands[0]
    if op == "cmpi":
        outcome = decide(predicate, *operands)
        return None if outcome is None else int(outcome)
    if op in _SHIFTS:
        return _shifted_size(op, *operands)
    if op == "ori" and 0 in operands:
        return total(operands)
    return None


def _shifted_size(op: str, size: Index, count: Index) -> Index | None:
    if not isinstance(count, int) or not 0 <= count < _INDEX_BITS:
        return None
    if op == "shli":
        return size * (1 << count)
    if count >= _SIZE_BITS:
        return 0
    return size // (1 << count)


def evaluate(value: Index, known: dict[Node, Any]) -> Any:
    """Returns the value of a kernel's expression as a `Scalar`, which is unknown where it cannot be worked out.

    `known` gives the kernel's parameters, and keeps what is worked out on the way.
    """
    if isinstance(value, int):
        return value
    if value not in known:
        try:
            known[value] = _evaluate_node(value, known)
        except MalformedError as error:  # A dispatch may pass a float where its kernel takes an integer.
            known[value] = unknown(str(error))
    return known[value]


def _evaluate_node(value: Node, known: dict[Node, Any]) -> Any:
    op = value.op
    if op == "constant":
        return value.detail
    if op in ("symbol", "unknown"):
        return value
    if op == "sum":
        return total(_evaluate_term(factors, coefficient, known) for factors, coefficient in value.detail)
    if op == "parameter":
        return unknown(f"push constant {value.detail} is not given")
    if op == "result" and not value.is_data:
        return _run_loop(value.args[0], known)[value.detail]
    if op in ("load", "result", "variable"):
        return unknown("it depends on the data")
    if op in _PASSING_OPS:
        return evaluate(value.args[0], known)
    operands = [evaluate(arg, known) for arg in value.args]
    return compute(op, value.type, value.args[0].type, operands, value.detail or "")


def _evaluate_term(factors: Sequence[Node], coefficient: int, known: dict[Node, Any]) -> Index:
    return product(_evaluate_index(factor, known) for factor in factors) * coefficient


def _evaluate_index(value: Node, known: dict[Node, Any]) -> Index:
    index = evaluate(value, known)
    if not isinstance(index, int | Node):
        raise MalformedError("an index is computed from a value that is not an integer")
    return index


def _run_loop(loop: Node, known: dict[Node, Any]) -> list[Scalar]:
    """Returns the final value of each accumulator of a `fold`, by running it."""
    arguments = loop.detail.split(loop.args)
    extents = [evaluate(extent, known) for extent in arguments.extents]
    accumulated = [evaluate(value, known) for value in arguments.initial]
    budget = known.setdefault(_TURN_BUDGET_KEY, _TurnBudget())
    are_extents_numbers = all(isinstance(extent, int) for extent in extents)
    if are_extents_numbers and any(extent <= 0 for extent in extents):
        return accumulated
    if not are_extents_numbers or not budget.take(math.prod(extents)):
        return [unknown("the length of a loop in the kernel varies")] * len(accumulated)
    for counters in itertools.product(*map(range, extents)):
        known_in_turn = known.copy()
        known_in_turn.update(zip(loop.detail.variables, counters))
        known_in_turn.update(zip(loop.detail.accumulators, accumulated))
        accumulated = [evaluate(value, known_in_turn) for value in arguments.following]
    return accumulated


def typical(size: Index) -> int | None:
    """Returns a size where each dynamic size is `TYPICAL_SIZE`, or None if it is unknown. It serves to order sizes."""
    return size if isinstance(size, int) else _typical_value(size)


@functools.lru_cache(maxsize=1 << 14)
def _typical_value(size: Node) -> int | None:
    return number_or_none(evaluate(size, {part: TYPICAL_SIZE for part in walk([size]) if part.op == "symbol"}))


def number_or_none(value: object) -> int | None:
    """Returns a value if it is an integer, and None if it is an expression or anything else."""
    return value if isinstance(value, int) else None


def symbols_in(values: Sequence[object]) -> list[str]:
    """Returns the names of the dynamic sizes that the values depend on, in order."""
    roots = (value for value in values if isinstance(value, Node))
    return sorted(part.detail.name for part in walk(roots) if part.op == "symbol")


def why_not_known(values: Sequence[object], meanings: Mapping[str, str]) -> str | None:
    """Returns why some of the values are not numbers, or None if all are. `meanings` explain the dynamic sizes."""
    if missing := first_unknown(values):
        return f"its sizes are not known: {missing.detail}"
    names = [f"{name} ({meanings[name]})" if name in meanings else name for name in symbols_in(values)]
    if not names:
        return None
    return f"it needs the size {' and '.join(names)}; give the inputs' shapes"
