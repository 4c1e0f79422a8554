"""Arithmetic on what host code holds: numbers, expressions of dynamic sizes, and unknowns.

An expression stands for a size below 2^32, so casts leave it as it is and its high word is zero.
"""

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import TypeVar

from dispatchlens_analyses.symbolic.arithmetic import INTEGER_CASTS, calculate, check_operand_count
from dispatchlens_analyses.symbolic.building import NATURAL_INDEX_OPS, SIGNED_INDEX_OPS, decide
from dispatchlens_analyses.symbolic.nodes import (
    Constant,
    Index,
    Node,
    Operation,
    Parameter,
    Sum,
    Symbol,
    Unknown,
    first_unknown,
    nodes_in,
    product,
    total,
    unknown,
)
from dispatchlens_analyses.symbolic.value_nodes import Checked, Comparison, Fold, PassThrough, Result
from dispatchlens_grammar.errors import MalformedError

Scalar = int | float | Node
TYPICAL_SIZE = 128

_NodeT = TypeVar("_NodeT", bound=Node)
_SIZE_OPS = SIGNED_INDEX_OPS | NATURAL_INDEX_OPS
_SIZE_BITS = 32
_INDEX_BITS = 64
_TYPES_THAT_HOLD_A_SIZE = ("index", "i64", "i32")
_SHIFTS = ("shli", "shrui", "shrsi")
# These are not ops of MLIR, so `calculate` does not know them.
_INDEX_ONLY_OPS = ("floordiv", "mod")
_TURN_LIMIT = 20_000  # For all loops of one evaluation together, so that a long one cannot stall an analysis.


def compute(op: str, kind: str, operand_kind: str, operands: Sequence[Scalar], predicate: str = "") -> Scalar:
    """Returns the result of a scalar op. Raises `MalformedError` if the operands or the types do not fit it."""
    check_operand_count(op, len(operands))
    if op == "select":
        condition, if_true, if_false = operands
        if isinstance(condition, int) or if_true == if_false:
            return if_true if condition else if_false
    numbers = [operand for operand in operands if not isinstance(operand, Node)]
    if len(numbers) == len(operands):
        number = calculate(op, kind, operand_kind, numbers, predicate)
        if number is not None:
            return number
        if op not in _INDEX_ONLY_OPS:
            return unknown(f"{op} of {', '.join(map(str, operands))} has no defined result")
    if missing := first_unknown(operands):
        return missing
    sizes = [operand for operand in operands if not isinstance(operand, float)]
    size = _compute_size(op, kind, sizes, predicate) if len(sizes) == len(operands) else None
    return unknown("it depends on a dynamic size") if size is None else size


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


def evaluate(value: Index, known: Mapping[_NodeT, Scalar]) -> Index:
    """Returns the value of one integer expression, given its parameters or dynamic sizes."""
    return value if isinstance(value, int) else Evaluation(known).of(value)


class Evaluation:
    """Works out expressions of a kernel from the known values of some nodes, such as its parameters."""

    def __init__(self, known: Mapping[_NodeT, Scalar]) -> None:
        self._known: dict[Node, Scalar] = dict(known.items())
        self._turns_left = _TURN_LIMIT

    def of(self, value: Index) -> Index:
        """Returns the value of an integer expression, which is unknown where it cannot be worked out."""
        result = value if isinstance(value, int) else self._scalar(value)
        if isinstance(result, float):  # A dispatch may pass a float where its kernel takes an integer.
            return unknown("an index is computed from a value that is not an integer")
        return result

    def _scalar(self, value: Node) -> Scalar:
        if value not in self._known:
            try:
                self._known[value] = self._computed(value)
            except MalformedError as error:
                self._known[value] = unknown(str(error))
        return self._known[value]

    def _computed(self, value: Node) -> Scalar:
        match value:
            case Sum():
                return total(product(map(self.of, factors)) * scale for factors, scale in value.terms.items())
            case Constant():
                return value.value
            case Operation() | Comparison():
                operands = [self._scalar(arg) for arg in value.args]
                predicate = value.predicate if isinstance(value, Comparison) else ""
                return compute(value.op, value.type, value.args[0].type, operands, predicate)
            case Symbol() | Unknown():
                return value
            case Parameter():
                return unknown(f"push constant {value.slot} is not given")
            case Checked() | PassThrough():
                return self._scalar(value.args[0])
            case Result() if not value.is_data:
                return self._run(value.loop)[value.position]
        return unknown("it depends on the data")

    def _run(self, loop: Fold) -> list[Scalar]:
        """Returns the final value of each accumulator of a fold."""
        extents = [max(extent, 0) for extent in map(self.of, loop.extents) if isinstance(extent, int)]
        accumulated = [self._scalar(value) for value in loop.initial]
        turns = math.prod(extents)
        if len(extents) < len(loop.counters) or turns > self._turns_left:
            return [unknown("the length of a loop in the kernel varies")] * len(accumulated)
        self._turns_left -= turns
        outside = self._known
        for point in itertools.product(*map(range, extents)) if turns else ():
            self._known = outside | dict(zip((*loop.counters, *loop.accumulators), (*point, *accumulated)))
            accumulated = [self._scalar(value) for value in loop.following]
        self._known = outside
        return accumulated


def typical(size: Index) -> int | None:
    """Returns a size where each dynamic size is `TYPICAL_SIZE`, or None if it is unknown. It serves to order sizes."""
    return size if isinstance(size, int) else _typical_value(size)


@functools.lru_cache(maxsize=1 << 14)
def _typical_value(size: Node) -> int | None:
    return number_or_none(evaluate(size, dict.fromkeys(nodes_in([size], Symbol), TYPICAL_SIZE)))


def number_or_none(value: object) -> int | None:
    """Returns a value if it is an integer, and None if it is an expression or anything else."""
    return value if isinstance(value, int) else None


def symbols_in(values: Sequence[object]) -> list[str]:
    """Returns the names of the dynamic sizes that the values depend on, in order."""
    roots = (value for value in values if isinstance(value, Node))
    return sorted({size.name for size in nodes_in(roots, Symbol)})


def why_not_known(values: Sequence[object], meanings: Mapping[str, str]) -> str | None:
    """Returns why some of the values are not numbers, or None if all are. `meanings` explain the dynamic sizes."""
    if missing := first_unknown(values):
        return f"its sizes are not known: {missing.reason}"
    names = [f"{name} ({meanings[name]})" if name in meanings else name for name in symbols_in(values)]
    if not names:
        return None
    return f"it needs the size {' and '.join(names)}; give the inputs' shapes"
