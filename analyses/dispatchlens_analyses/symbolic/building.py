"""Builds typed expressions, simplifying as it goes, and rebuilds them with parts replaced."""

import operator
from collections.abc import Callable, Mapping, Sequence

from dispatchlens_analyses.symbolic.arithmetic import calculate, check_operand_count
from dispatchlens_analyses.symbolic.nodes import (
    INDEX,
    Constant,
    Index,
    Node,
    Operation,
    Sum,
    Variable,
    bounds,
    ceil_div,
    constant,
    divide,
    is_below,
    lift,
    maximum,
    minimum,
    plain,
    product,
    total,
    variable,
    walk,
)
from dispatchlens_analyses.symbolic.value_nodes import Checked, Comparison, Complex, Fold, Result
from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.values.types import is_float


def _quotient(dividend: Index, divisor: Index) -> Index:
    return divide(dividend, divisor).quotient


def _remainder(dividend: Index, divisor: Index) -> Index:
    return divide(dividend, divisor).remainder


SIGNED_INDEX_OPS: dict[str, Callable[[Index, Index], Index]] = {
    "addi": operator.add,
    "subi": operator.sub,
    "muli": operator.mul,
    "floordiv": _quotient,
    "mod": _remainder,
    "minsi": minimum,
    "maxsi": maximum,
}
"""The ops that are index arithmetic whatever their operands are."""

NATURAL_INDEX_OPS: dict[str, Callable[[Index, Index], Index]] = {
    "divsi": _quotient,
    "divui": _quotient,
    "floordivsi": _quotient,
    "remsi": _remainder,
    "remui": _remainder,
    "ceildivsi": ceil_div,
    "ceildivui": ceil_div,
    "minui": minimum,
    "maxui": maximum,
}
"""The ops that are index arithmetic when no operand is negative."""

_INDEX_CASTS = ("index_cast", "index_castui")


def build(op: str, kind: str, *operands: Index, predicate: str = "") -> Node:
    """Returns the simplest expression for a scalar op whose result has the type `kind`.

    Raises `MalformedError` if the operands do not fit the op.
    """
    args = tuple(map(lift, operands))
    check_operand_count(op, len(args))
    if simplified := _folded(op, kind, args, predicate) or _simplified(op, kind, args, predicate):
        return simplified
    return Comparison(op, predicate, *args) if predicate else Operation(op, kind, *args)


def _folded(op: str, kind: str, args: tuple[Node, ...], predicate: str) -> Node | None:
    """Returns the result of an op on constants, or None if it is not one or its result is undefined."""
    numbers = [arg.value for arg in args if isinstance(arg, Constant)]
    if op == "select" or len(numbers) < len(args):
        return None
    result = calculate(op, kind, args[0].type, numbers, predicate)
    return None if result is None else constant(result, kind)


def _simplified(op: str, kind: str, args: tuple[Node, ...], predicate: str) -> Node | None:
    """Returns what an identity makes of an op, or None if none applies."""
    first = args[0]
    if op == "select":
        return select(*args)
    if op in _INDEX_CASTS:
        return _cancelled_cast(kind, first)
    if op == "cmpi":
        outcome = decide(predicate, *args)
        return None if outcome is None else constant(outcome, "i1")
    if op == "andi" and kind == "i1" and isinstance(first, Constant):
        return args[1] if first.value else first
    if kind == INDEX:
        return _index_arithmetic(op, args)
    return None


def _index_arithmetic(op: str, args: tuple[Node, ...]) -> Node | None:
    if op in SIGNED_INDEX_OPS:
        operation = SIGNED_INDEX_OPS[op]
    elif op in NATURAL_INDEX_OPS and bounds(args[0]).low >= 0 and bounds(args[1]).low > 0:
        operation = NATURAL_INDEX_OPS[op]
    else:
        return None
    return lift(operation(plain(args[0]), plain(args[1])))


def _cancelled_cast(kind: str, operand: Node) -> Node | None:
    """Returns the value that a cast between index and i64 and back again started from. No bits are lost that way."""
    if operand.op not in _INDEX_CASTS:
        return None
    original = operand.args[0]
    if original.type == kind and "i64" in (kind, operand.type):
        return original
    return None


def decide(predicate: str, left: Index, right: Index) -> bool | None:
    """Returns the outcome of comparing two indices, or None if their bounds do not settle it."""
    if lift(left).type != INDEX:
        return None
    is_unsigned = predicate.startswith("u")
    if is_unsigned and min(bounds(left).low, bounds(right).low) < 0:
        return None
    difference = bounds(plain(left) - plain(right))
    signed_predicate = predicate.replace("u", "s")
    # The outcome depends only on the sign of the difference, so it is tried for each sign that this can have.
    signs = range(_sign(difference.low), _sign(difference.high) + 1)
    outcomes = {calculate("cmpi", "i1", INDEX, (sign, 0), signed_predicate) for sign in signs}
    if len(outcomes) != 1:
        return None
    return bool(outcomes.pop())


def _sign(number: int) -> int:
    return (number > 0) - (number < 0)


def compare(predicate: str, left: Index, right: Index) -> Node:
    """Returns a `cmpf` of floats, or a `cmpi` of anything else."""
    op = "cmpf" if is_float(lift(left).type) else "cmpi"
    return build(op, "i1", left, right, predicate=predicate)


def select(condition: Node, if_true: Index, if_false: Index) -> Node:
    """Returns one of two values by a condition. Complex numbers are selected part by part."""
    true_value = lift(if_true)
    false_value = lift(if_false)
    if true_value is false_value:
        return true_value
    if isinstance(condition, Constant):
        return true_value if condition.value else false_value
    if not isinstance(true_value, Complex):
        return Operation("select", true_value.type, condition, true_value, false_value)
    if not isinstance(false_value, Complex):
        raise MalformedError(f"a select cannot choose between {true_value.type} and {false_value.type}")
    return Complex(*(select(condition, *choices) for choices in zip(true_value.args, false_value.args)))


def checked(index: Index, size: Index, origin: int) -> Node:
    """Returns an index that lies in `[0, size)`: itself if its bounds show that, and otherwise a `Checked`."""
    return lift(index) if is_below(plain(index), plain(size)) else Checked(lift(index), lift(size), origin)


def all_of(conditions: Sequence[Node]) -> Node:
    """Returns the condition that all of the conditions hold."""
    always = constant(1, "i1")
    result: Node = always
    for condition in conditions:
        if condition is not always:
            result = build("andi", "i1", result, condition)
    return result


def summed(term: Index, counter: Variable, extent: Index) -> Index:
    """Returns the sum of a term over a loop, in which `counter` runs from 0 up to `extent`."""
    if counter not in lift(term).free:
        return term * extent
    so_far = variable()
    return Result(Fold([counter], [extent], [so_far], [constant(0)], [lift(so_far + term)]), 0)


def rebuild(original: Node, args: Sequence[Node]) -> Node:
    """Returns a node with other arguments, simplified again."""
    if all(new is old for new, old in zip(args, original.args)):
        return original
    match original:
        case Sum():
            new = dict(zip(original.args, map(plain, args)))
            terms = original.terms.items()
            return lift(total(product(new[factor] for factor in factors) * scale for factors, scale in terms))
        case Operation():
            return build(original.op, original.type, *args)
        case Comparison():
            return build(original.op, original.type, *args, predicate=original.predicate)
        case Checked():
            index, size = args
            return checked(index, size, original.origin)
    return original.with_args(args)


def substitute(roots: Sequence[Index], replacements: Mapping[Variable, Index]) -> list[Node]:
    """Returns the roots with free variables replaced."""
    results: dict[Node, Node] = {old: lift(new) for old, new in replacements.items() if old is not new}
    replaced_variables = frozenset(results)

    def visit(current: Node) -> Node:
        if current.free.isdisjoint(replaced_variables):
            return current
        if current not in results:
            results[current] = rebuild(current, [visit(arg) for arg in current.args])
        return results[current]

    return [visit(lift(root)) for root in roots]


def rewrite(roots: Sequence[Index], rule: Callable[[Node, Node], Node]) -> list[Node]:
    """Returns the roots with every node replaced by `rule(original, rebuilt)`, arguments first."""
    root_nodes = [lift(root) for root in roots]
    results: dict[Node, Node] = {}
    for current in walk(root_nodes):
        rebuilt = rebuild(current, [results[arg] for arg in current.args])
        results[current] = rule(current, rebuilt)
    return [results[root] for root in root_nodes]
