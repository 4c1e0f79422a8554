"""Builds typed expressions, simplifying as it goes, and rebuilds them with parts replaced."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from dispatchlens_analyses.symbolic.arithmetic import calculate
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

SIGNED_INDEX_OPS: dict[str, Callable[[Index, Index], Index]] = {
    "addi": lambda left, right: left + right,
    "subi": lambda left, right: left - right,
    "muli": lambda left, right: left * right,
    "floordiv": lambda left, right: divide(left, right)[0],
    "mod": lambda left, right: divide(left, right)[1],
    "minsi": minimum,
    "maxsi": maximum,
}
# What these mean when no operand is negative.
NATURAL_INDEX_OPS: dict[str, Callable[[Index, Index], Index]] = {
    **dict.fromkeys(("divsi", "divui", "floordivsi"), SIGNED_INDEX_OPS["floordiv"]),
    **dict.fromkeys(("remsi", "remui"), SIGNED_INDEX_OPS["mod"]),
    **dict.fromkeys(("ceildivsi", "ceildivui"), ceil_div),
    "minui": minimum,
    "maxui": maximum,
}
_NOT_FOLDED = ("load", "fold", "complex", "probe", "watch", "effect", "keep", "prefetch", "result")


def build(op: str, kind: str, *operands: Index, detail: Any = None) -> Node:
    args = tuple(map(lift, operands))
    if op == "select":
        return select(*args)
    if op == "checked":
        return args[0] if is_below(plain(args[0]), plain(args[1])) else node(op, kind, args, detail)
    if op not in _NOT_FOLDED and all(arg.op == "constant" for arg in args):
        folded = calculate(op, kind, args[0].type, [arg.detail for arg in args], detail or "")
        if folded is not None:
            return constant(folded, kind)
    if kind == INDEX and op in SIGNED_INDEX_OPS:
        return lift(SIGNED_INDEX_OPS[op](plain(args[0]), plain(args[1])))
    if kind == INDEX and op in NATURAL_INDEX_OPS and bounds(args[0])[0] >= 0 and bounds(args[1])[0] > 0:
        return lift(NATURAL_INDEX_OPS[op](plain(args[0]), plain(args[1])))
    if op.startswith("index_cast") and args[0].op.startswith("index_cast") and args[0].args[0].type == kind:
        return args[0].args[0] if "i64" in (kind, args[0].type) else node(op, kind, args)
    if op == "cmpi" and (decided := decide(detail, *args)) is not None:
        return constant(decided, "i1")
    if op == "andi" and kind == "i1" and args[0].op == "constant":
        return args[1] if args[0].detail else args[0]
    return node(op, kind, args, detail)


def decide(predicate: str, left: Index, right: Index) -> bool | None:
    """The outcome of comparing two indices, if their ranges settle it."""
    if lift(left).type != INDEX or (predicate[0] == "u" and min(bounds(left)[0], bounds(right)[0]) < 0):
        return None
    low, high = bounds(plain(left) - plain(right))
    signs = [sign for sign, occurs in ((-1, low < 0), (0, low <= 0 <= high), (1, high > 0)) if occurs]
    outcomes = {calculate("cmpi", "i1", INDEX, (sign, 0), predicate.replace("u", "s")) for sign in signs}
    return bool(outcomes.pop()) if len(outcomes) == 1 else None


def compare(predicate: str, left: Index, right: Index) -> Node:
    return build("cmpf" if lift(left).type[0] in "fb" else "cmpi", "i1", left, right, detail=predicate)


def select(condition: Node, if_true: Index, if_false: Index) -> Node:
    first, second = lift(if_true), lift(if_false)
    if condition.op == "constant" or first is second:
        return first if first is second or condition.detail else second
    if first.op == "complex":
        return node("complex", first.type, tuple(select(condition, *pair) for pair in zip(first.args, second.args)))
    return node("select", first.type, (condition, first, second))


def all_of(conditions: Sequence[Node]) -> Node:
    result = constant(1, "i1")
    for condition in conditions:
        result = result if condition is constant(1, "i1") else build("andi", "i1", result, condition)
    return result


def fold(
    variables: Sequence[Node],
    extents: Sequence[Index],
    accumulators: Sequence[Node],
    initial: Sequence[Node],
    following: Sequence[Node],
) -> list[Node]:
    """The accumulators after a loop nest that takes them from `initial` through `following`."""
    loop = node("fold", "", (*map(lift, extents), *initial, *following), Fold(tuple(variables), tuple(accumulators)))
    return [node("result", accumulator.type, (loop,), place) for place, accumulator in enumerate(accumulators)]


def summed(term: Index, counter: Node, extent: Index) -> Index:
    """The sum of a term over a loop."""
    if counter not in lift(term).free:
        return term * extent
    so_far = variable()
    return fold([counter], [extent], [so_far], [constant(0)], [lift(so_far + term)])[0]


def rebuild(original: Node, args: Sequence[Node]) -> Node:
    if all(new is old for new, old in zip(args, original.args)):
        return original
    if original.op != "sum":
        return build(original.op, original.type, *args, detail=original.detail)
    replaced = dict(zip(original.args, map(plain, args)))
    return lift(total(product(replaced[factor] for factor in factors) * scale for factors, scale in original.detail))


def substitute(roots: Sequence[Index], replacements: Mapping[Node, Index]) -> list[Node]:
    """Replaces free variables."""
    done = {old: lift(new) for old, new in replacements.items() if old is not new}
    replaced = frozenset(done)

    def visit(current: Node) -> Node:
        if current.free.isdisjoint(replaced):
            return current
        if current not in done:
            done[current] = rebuild(current, [visit(arg) for arg in current.args])
        return done[current]

    return [visit(lift(root)) for root in roots]


def rewrite(roots: Sequence[Index], rule: Callable[[Node, Node], Node]) -> list[Node]:
    """Replaces every node, arguments first, by `rule(original, rebuilt)`."""
    done: dict[Node, Node] = {}
    lifted = [lift(root) for root in roots]
    for current in walk(lifted):
        done[current] = rule(current, rebuild(current, [done[arg] for arg in current.args]))
    return [done[root] for root in lifted]
