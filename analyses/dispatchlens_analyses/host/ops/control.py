"""Calls, and the structured control flow of the scf dialect."""

from collections.abc import Callable, Sequence

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.host.evaluator import Host, evaluates
from dispatchlens_analyses.host.loops import (
    BY_A_BRANCH,
    BY_A_LOOP,
    PASS_LIMIT,
    may_follow_loops,
    trip_count,
    turns_to_follow,
)
from dispatchlens_analyses.host.operands import region_of, require_count
from dispatchlens_analyses.host.ssa_values import Value, merged_lists
from dispatchlens_analyses.symbolic.nodes import Index, is_unknown, unknown
from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.tree import Op, Region
from dispatchlens_grammar.values.scalars import wrap
from dispatchlens_grammar.values.types import bit_width

# Runs one turn of a loop on the values that the loop carries, and returns them for the next turn.
_Turn = Callable[[list[Value]], list[Value]]


@evaluates("util.call", "func.call")
def call(host: Host, op: Op) -> list[Value]:
    return host.call(host.definition_of("callee"), host.operands("operand"))


@evaluates("scf.execute_region", "stream.async.concurrent")
def inline_region(host: Host, op: Op) -> list[Value]:
    return host.run(region_of(op), host.operands("operand"))


@evaluates("scf.if")
def conditional(host: Host, op: Op) -> list[Value]:
    condition = host.operand("condition")
    then_region = region_of(op)
    if not isinstance(condition, int):
        return _run_any_of(host, op.regions)
    if condition:
        return host.run(then_region, [])
    has_else = len(op.regions) > 1
    return host.run(op.regions[1], []) if has_else else []


@evaluates("scf.index_switch")
def switch(host: Host, op: Op) -> list[Value]:
    selector = host.operand("selector")
    cases = op.view.integers("cases")
    require_count(op.regions, len(cases) + 1, "region")
    if op.is_generic:
        default_region, *case_regions = op.regions
    else:
        *case_regions, default_region = op.regions
    if not isinstance(selector, int):
        return _run_any_of(host, [*case_regions, default_region])
    if selector in cases:
        return host.run(case_regions[cases.index(selector)], [])
    return host.run(default_region, [])


@evaluates("scf.for")
def for_loop(host: Host, op: Op) -> list[Value]:
    body = region_of(op)
    lower = host.size("lower")
    step = host.size("step")
    carried = host.operands("initial")
    upper = host.size("upper")
    bits = bit_width(op.view.optional("counter_type") or op.view.optional("lower_type") or "index")
    if op.view.attribute("unsigned_cmp") is not None:
        lower, upper, step = (
            bound % (1 << bits) if isinstance(bound, int) else bound for bound in (lower, upper, step)
        )
    trips = trip_count(lower, upper, step)
    if isinstance(trips, int) and (host.machine.is_exact or trips <= turns_to_follow(host)):
        for turn in range(trips):
            counter = lower + turn * step
            carried = host.run(body, [wrap(counter, bits) if isinstance(counter, int) else counter, *carried])
        return carried
    if host.machine.is_exact:
        cause = "the step of this loop is zero" if step == 0 else "the bounds of this loop are not numbers"
        raise ProgramError(cause, op)

    def run_turn(arguments: list[Value]) -> list[Value]:
        return [unknown("it changes from turn to turn of a loop"), *host.run(body, arguments)]

    _counter, *results = _summarise_loop(host, [lower, *carried], trips, run_turn)
    return results


@evaluates("scf.while")
def while_loop(host: Host, op: Op) -> list[Value]:
    body = region_of(op, 1)

    def run_turn(arguments: list[Value]) -> list[Value]:
        _condition, forwarded = _run_test(host, op, host.run(body, arguments))
        return forwarded

    condition, carried = _run_test(host, op, host.operands("initial"))
    turns = 0
    while condition != 0:
        turns += 1
        if host.machine.is_exact:
            if not isinstance(condition, int):
                raise MalformedError("its condition is not a number")
        elif condition != 1 or not may_follow_loops(host) or turns > turns_to_follow(host):
            return _summarise_loop(host, carried, unknown(BY_A_LOOP), run_turn)
        condition, carried = _run_test(host, op, host.run(body, carried))
    return carried


def _run_test(host: Host, loop: Op, arguments: Sequence[Value]) -> tuple[Value, list[Value]]:
    """Runs the first region of an `scf.while`, and returns its condition and the values that it forwards."""
    yielded = host.run(region_of(loop), arguments)
    if not yielded:
        raise MalformedError("its first region does not end in scf.condition")
    return yielded[0], yielded[1:]


def _run_any_of(host: Host, regions: Sequence[Region]) -> list[Value]:
    """Records all the regions between which only a run decides, and returns results that stand for any of them."""
    with host.repeated(unknown(BY_A_BRANCH)):
        results = [host.run(region, []) for region in regions]
    return merged_lists(*results)


def _summarise_loop(host: Host, carried: list[Value], trips: Index, run_turn: _Turn) -> list[Value]:
    """Widens the carried values until they hold in every turn, then records one turn as running `trips` times."""
    for _ in range(PASS_LIMIT):
        checkpoint = host.checkpoint()
        widened = merged_lists(carried, run_turn(carried))
        host.roll_back(checkpoint)
        if widened == carried:
            break
        carried = widened
    with host.repeated(unknown(BY_A_LOOP) if is_unknown(trips) else trips):
        return merged_lists(carried, run_turn(carried))
