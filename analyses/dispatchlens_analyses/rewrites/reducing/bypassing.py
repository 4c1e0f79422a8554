"""Takes ops out of any block. An operand or a constant stands in for each result that is used."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from dispatchlens_analyses.rewrites.edits import Edit, removal
from dispatchlens_analyses.rewrites.reducing.drafts import Candidate, Draft, Uses, Value
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.types import is_float, is_scalar, signless

# How the names of the ops start whose bodies may run in any order, and so must stay comparisons or sums.
_COMBINING_OPS = ("linalg.", "iree_linalg_ext.", "stablehlo.reduce", "stablehlo.sort", "stablehlo.scatter")


class Bypass(NamedTuple):
    """A way to do without an op."""

    op: Op
    uses: Uses
    stand_ins: Mapping[Value, Value] = {}
    constant: str | None = None
    """The op that takes its place, if no operand does."""


Strategy = Callable[[Op, Uses], Bypass | None]


def _unused(op: Op, uses: Uses) -> Bypass | None:
    return None if any(map(uses.of, uses.results(op))) else Bypass(op, uses)


def _by_operand(position: int) -> Strategy:
    """Returns the strategy that takes one of the operands of the result's type."""

    def bypass(op: Op, uses: Uses) -> Bypass | None:
        operands = [each for each in uses.operands(op) if not (each.producer and each.producer.name == "tensor.empty")]
        stand_ins = {}
        for result in filter(uses.of, uses.results(op)):
            alike = list(dict.fromkeys(operand for operand in operands if operand.type == result.type))
            if not result.type or len(alike) <= position:
                return None
            stand_ins[result] = alike[position]
        return Bypass(op, uses, stand_ins) if stand_ins else None

    return bypass


def _by_constant(op: Op, uses: Uses) -> Bypass | None:
    results = uses.results(op)
    kind = results[0].type if len(results) == 1 else None
    if not kind or not is_scalar(kind) or signless(kind) != kind or kind.startswith("complex"):
        return None
    if not (op.parent and op.parent.name.startswith(_COMBINING_OPS)) or op.name == "arith.constant":
        return None
    return Bypass(op, uses, constant=f"{results[0].name} = arith.constant {1.0 if is_float(kind) else 1} : {kind}")


STRATEGIES: Sequence[Strategy] = (_unused, _by_operand(0), _by_operand(1), _by_constant)


def bypasses(draft: Draft, strategy: Strategy) -> list[Bypass]:
    """Returns the ops that a strategy can take out, in the order of the text."""
    ops = (
        (op, draft.uses(function)) for function in draft.functions for op in _free_ops(function, draft.uses(function))
    )
    return [bypass for op, uses in ops if (bypass := strategy(op, uses))]


def bypassed(draft: Draft, chosen: Sequence[Bypass]) -> Candidate:
    """Returns the program without some ops, and without those that only they needed."""
    edits = []
    for uses in dict.fromkeys(bypass.uses for bypass in chosen):
        edits += _edits_in_function(uses, [bypass for bypass in chosen if bypass.uses is uses])
    return Candidate(draft.edited(edits))


def _edits_in_function(uses: Uses, chosen: Sequence[Bypass]) -> list[Edit]:
    stand_ins: dict[Value, Value] = {}
    for bypass in chosen:  # An operand comes before its user, so its own stand-in is known.
        stand_ins |= {result: stand_ins.get(operand, operand) for result, operand in bypass.stand_ins.items()}
    constants = {bypass.op: bypass.constant for bypass in chosen if bypass.constant}
    gone = {bypass.op for bypass in chosen}

    def is_gone(offset: int) -> bool:
        return any(op.start <= offset < op.end for op in gone)

    def is_used(value: Value) -> bool:
        names = [value, *(result for result, stand_in in stand_ins.items() if stand_in == value)]
        return not all(is_gone(use.start) for name in names for use in uses.of(name))

    pending = list(gone)
    while pending:
        for producer in filter(None, (operand.producer for operand in uses.operands(pending.pop()))):
            if (producer not in gone or producer in constants) and not any(map(is_used, uses.results(producer))):
                constants.pop(producer, None)
                gone.add(producer)
                pending.append(producer)

    outermost = [op for op in gone if gone.isdisjoint(op.ancestors())]
    edits = [Edit(op.start, op.end, constants[op].encode()) if op in constants else removal(op) for op in outermost]
    for result, stand_in in stand_ins.items():
        edits += [uses.renaming(use, stand_in.name) for use in uses.of(result) if not is_gone(use.start)]
    return edits


def _free_ops(holder: Op, uses: Uses) -> Iterator[Op]:
    """Yields the ops inside one without which the program still has one meaning."""
    carried = set(_accumulators(holder, uses))
    for region in holder.regions:
        for block in region.blocks:
            for op in block.ops[:-1]:
                if carried.isdisjoint(uses.operands(op)):
                    yield op
                    yield from _free_ops(op, uses)
                else:
                    carried.update(uses.results(op))


def _accumulators(op: Op, uses: Uses) -> list[Value]:
    """Returns the arguments of a body that depend on the order in which it runs."""
    if not op.regions or not op.name.startswith(_COMBINING_OPS):
        return []
    arguments = uses.arguments(op)
    has_inputs_first = op.name.startswith("linalg.") and op.view_or_none
    return arguments[len(op.view.all("input")) :] if has_inputs_first else arguments
