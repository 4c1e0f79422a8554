"""Builds typed expressions, simplifying as it goes, and rebuilds them with parts replaced."""

import operator
from collections.abc import Callable, Mapping, Sequence

from dispatchlens_analyses.symbolic.arithmetic import calculate, check_operand_count
from dispatchlens_analyses.symbolic.nodes import (
    INDEX,
    Fold,
    Index,
    Node,
    bounds,
    ceil_div,
    constant,
    divide,
    is_below,
    lift,
    maximum,
    minimum,
    node,
    plain,
    product,
    total,
    variable,
    walk,
)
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

# Ops that do more than compute a number from their operands.
_NOT_FOLDED = ("load", "fold", "complex", "probe", "screen", "blame", "watch", "effect", "keep", "prefetch", "result")
_INDEX_CASTS = ("index_cast", "index_castui")


def build(op: str, kind: str, *operands: Index, detail: object = None) -> Node:
    """Returns the simplest expression for an op whose result has the type `kind`.

    Raises `MalformedError` if the operands do not fit the op.
    """
    args = tuple(map(lift, operands))
    if op in _NOT_FOLDED:
        return node(op, kind, args, detail)
    if not args:
        raise MalformedError(f"{op} has no operands")
    check_operand_count(op, len(args))
    predicate = detail if isinstance(detail, str) else ""
    simplified = _folded(op, kind, args, predicate) or _simplified(op, kind, args, predicate)
    return simplified or node(op, kind, args, detail)


def _folded(op: str, kind: str, args: tuple[Node, ...], predicate: str) -> Node | None:
    """Returns the result of an op on constants, or None if it is not one or its result is undefined."""
    if op == "select" or any(arg.op != "constant" for arg in args):
        return None
    result = calculate(op, kind, args[0].type, [arg.detail for arg in args], predicate)
    return None if result is None else constant(result, kind)


def _simplified(op: str, kind: str, args: tuple[Node, ...], predicate: str) -> Node | None:
    """Returns what an identity makes of an op, or None if none applies."""
    first = args[0]
    if op == "select":
        return select(*args)
    if op == "checked":
        return first if is_below(plain(first), plain(args[1])) else None
    if op in _INDEX_CASTS:
        return _cancelled_cast(kind, first)
    if op == "cmpi":
        outcome = decide(predicate, *args)
        return None if outcome is None else constant(outcome, "i1")
    if op == "andi" and kind == "i1" and first.op == "constant":
        return args[1] if first.detail else first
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
    return build(op, "i1", left, right, detail=predicate)


def select(condition: Node, if_true: Index, if_false: Index) -> Node:
    """Returns one of two values by a condition. Complex numbers are selected part by part."""
    true_value = lift(if_true)
    false_value = lift(if_false)
    if true_value is false_value:
        return true_value
    if condition.op == "constant":
        return true_value if condition.detail else false_value
    if true_value.op != "complex":
        return node("select", true_value.type, (condition, true_value, false_value))
    if false_value.op != "complex":
        raise MalformedError(f"a select cannot choose between {true_value.type} and {false_value.type}")
    parts = tuple(select(condition, *choices) for choices in zip(true_value.args, false_value.args))
    return node("complex", true_value.type, parts)


def all_of(conditions: Sequence[Node]) -> Node:
    """Returns the condition that all of the conditions hold."""
    always = constant(1, "i1")
    result = always
    for condition in conditions:
        if condition is not always:
            result = build("andi", "i1", result, condition)
    return result


def fold(
    variables: Sequence[Node],
    extents: Sequence[Index],
    accumulators: Sequence[Node],
    initial: Sequence[Node],
    following: Sequence[Node],
) -> list[Node]:
    """Returns the accumulators after a loop nest, in which they start as `initial` and each turn gives `following`."""
    if not len(accumulators) == len(initial) == len(following):
        raise MalformedError(f"a loop carries {len(initial)} values, but its body yields {len(following)}")
    args = (*map(lift, extents), *initial, *following)
    loop = node("fold", "", args, Fold(tuple(variables), tuple(accumulators)))
    return [node("result", accumulator.type, (loop,), position) for position, accumulator in enumerate(accumulators)]


def summed(term: Index, counter: Node, extent: Index) -> Index:
    """Returns the sum of a term over a loop, in which `counter` runs from 0 up to `extent`."""
    if counter not in lift(term).free:
        return term * extent
    so_far = variable()
    (result,) = fold([counter], [extent], [so_far], [constant(0)], [lift(so_far + term)])
    return result


def rebuild(original: Node, args: Sequence[Node]) -> Node:
    """Returns a node with other arguments, simplified again."""
    if all(new is old for new, old in zip(args, original.args)):
        return original
    if original.op != "sum":
        return build(original.op, original.type, *args, detail=original.detail)
    replacements = dict(zip(original.args, map(plain, args)))
    terms = (
        product(replacements[factor] for factor in factors) * coefficient for factors, coefficient in original.detail
    )
    return lift(total(terms))


def substitute(roots: Sequence[Index], replacements: Mapping[Node, Index]) -> list[Node]:
    """Returns the roots with free variables replaced."""
    results = {old: lift(new) for old, new in replacements.items() if old is not new}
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
