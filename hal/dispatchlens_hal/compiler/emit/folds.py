"""Emits folds. Accumulators live in stack slots, which LLVM turns into registers."""

import math
from typing import NamedTuple

from dispatchlens_analyses.kernels.folds import Update, reorderable_updates
from dispatchlens_analyses.symbolic.nodes import Constant, Node
from dispatchlens_analyses.symbolic.value_nodes import Fold
from dispatchlens_grammar.values.types import bit_width
from dispatchlens_hal.compiler.emit import narrow_floats
from dispatchlens_hal.compiler.emit.instructions import (
    Instructions,
    LlvmType,
    Value,
    element_of,
    register_type,
    vector_of,
    width_of,
)
from dispatchlens_hal.compiler.emit.loops import in_lanes, scalar_loops, vector_steps
from dispatchlens_hal.compiler.emit.operations import combine
from dispatchlens_hal.compiler.emit.values import Values
from dispatchlens_hal.compiler.stages import FoldLanes

# The value that leaves the other operand as it is, for each op whose identity does not depend on the type.
_IDENTITIES = {
    "addf": -0.0,
    "mulf": 1,
    "maximumf": -math.inf,
    "maxnumf": -math.inf,
    "minimumf": math.inf,
    "minnumf": math.inf,
    "addi": 0,
    "muli": 1,
    "andi": -1,
    "ori": 0,
    "xori": 0,
    "maxui": 0,
    "minui": -1,
}
# The names of the integer ops in `llvm.vector.reduce.*`.
_INTEGER_REDUCTIONS = {
    "addi": "add",
    "muli": "mul",
    "andi": "and",
    "ori": "or",
    "xori": "xor",
    "maxsi": "smax",
    "minsi": "smin",
    "maxui": "umax",
    "minui": "umin",
}
_NAN_SKIPPING_COMPARISONS = {"maxnumf": ">", "minnumf": "<"}


class _Slot(NamedTuple):
    """The stack memory of one accumulator."""

    address: Value
    type: LlvmType

    def read(self, code: Instructions) -> Value:
        return code.load(self.address, typ=self.type)


def _new_slot(code: Instructions, kind: str, width: int) -> _Slot:
    slot_type = vector_of(register_type(kind), width)
    return _Slot(code.slot(slot_type), slot_type)


def fold_in_order(values: Values, loop: Fold) -> list[Value]:
    """Returns the results of a fold that takes its steps in order, once or in each lane."""
    code = values.code
    width = values.width(loop)
    # Where the order is free, a narrow float is summed in 32 bits, and rounded once at the end.
    updates = [] if code.target.is_scalar else reorderable_updates(loop)

    slots = [_new_slot(code, accumulator.type, width) for accumulator in loop.accumulators]
    for slot, initial in zip(slots, loop.initial):
        code.store(values.vector(initial, width), slot.address)
    lanes = None
    if values.lanes is not None and width:
        lanes = values.lanes._replace(varying=values.lanes.varying.union(loop.accumulators))

    with values.scope(), scalar_loops(values, loop.counters, loop.extents, loop.following):
        current = [slot.read(code) for slot in slots]
        with values.scope(dict(zip(loop.accumulators, current)), lanes):
            if updates:
                following = [
                    combine(code, update.op, so_far, values.vector(update.term, width))
                    for so_far, update in zip(current, updates)
                ]
            else:
                following = [values.vector(expression, width) for expression in loop.following]
        for slot, value in zip(slots, following):
            code.store(value, slot.address)

    results = [slot.read(code) for slot in slots]
    if not updates:
        return results
    return [narrow_floats.rounded(code, result, update.term.type) for result, update in zip(results, updates)]


def fold_across_lanes(values: Values, loop: Fold, lanes: FoldLanes) -> list[Value]:
    """Returns the results of a fold in which each lane takes a share of the steps, and the shares are then combined."""
    code = values.code
    updates = reorderable_updates(loop)
    terms = [update.term for update in updates]
    outer_loops = loop.loops
    vector_extent = outer_loops.pop(lanes.counter)

    slots = [_new_slot(code, term.type, lanes.width) for term in terms]
    for slot, update, initial in zip(slots, updates, loop.initial):
        code.store(code.number(register_type(update.term.type), _identity(update, initial), lanes.width), slot.address)

    with values.scope(), scalar_loops(values, list(outer_loops), list(outer_loops.values()), terms):
        values.hoist(terms)
        for step in vector_steps(values, vector_extent, lanes.width):
            with in_lanes(values, lanes.counter, step, lanes.width):
                values.compute_together(terms)
                for slot, update, initial in zip(slots, updates, loop.initial):
                    shares = slot.read(code)
                    updated = _accumulate(code, update.op, initial, shares, values.vector(update.term, lanes.width))
                    if step.mask is not None:
                        updated = code.select(step.mask, updated, shares)
                    code.store(updated, slot.address)

    results = []
    for slot, update, initial in zip(slots, updates, loop.initial):
        all_lanes = _combine_lanes(code, update, initial, slot.read(code))
        result = combine(code, update.op, values.value(initial), all_lanes)
        results.append(narrow_floats.rounded(code, result, update.term.type))
    return results


def _identity(update: Update, initial: Node) -> float:
    """Returns the value at which each lane's share starts."""
    if update.op in _NAN_SKIPPING_COMPARISONS and not _is_a_number(initial):
        return math.nan
    if update.op in _IDENTITIES:
        return _IDENTITIES[update.op]
    greatest_signed = (1 << (bit_width(update.term.type) - 1)) - 1
    return greatest_signed if update.op == "minsi" else -greatest_signed - 1


def _is_a_number(value: Node) -> bool:
    return isinstance(value, Constant) and not math.isnan(value.value)


def _combine_lanes(code: Instructions, update: Update, initial: Node, shares: Value) -> Value:
    """Returns the scalar that all lanes give together."""
    if update.op in _INTEGER_REDUCTIONS:
        # LLVM takes a tree of ever narrower shuffles for `psadbw` or `vpdpbusd` alone, and drops the sum of its lanes.
        return code.intrinsic(f"vector.reduce.{_INTEGER_REDUCTIONS[update.op]}", shares, result=element_of(shares))
    while width_of(shares) > 1:
        half = width_of(shares) // 2
        low = code.shuffle(shares, shares, range(half))
        high = code.shuffle(shares, shares, range(half, 2 * half))
        shares = _accumulate(code, update.op, initial, low, high)
    return code.extract_element(shares, code.index(0))


def _accumulate(code: Instructions, op: str, initial: Node, so_far: Value, term: Value) -> Value:
    # If the fold starts at a number, the shares start at an infinity and are never NaN, so one comparison is enough.
    if op in _NAN_SKIPPING_COMPARISONS and _is_a_number(initial):
        return code.select(code.fcmp_ordered(_NAN_SKIPPING_COMPARISONS[op], term, so_far), term, so_far)
    return combine(code, op, so_far, term)
