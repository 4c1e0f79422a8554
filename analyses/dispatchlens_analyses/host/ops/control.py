"""Calls, and structured control flow."""

from collections.abc import Callable, Sequence
from typing import Any

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.host.branches import BY_A_BRANCH, BY_A_LOOP, PASS_LIMIT, trip_count
from dispatchlens_analyses.host.evaluator import TURN_LIMIT, Host, evaluates
from dispatchlens_analyses.host.values import merged
from dispatchlens_analyses.symbolic.nodes import Index, is_unknown, unknown
from dispatchlens_grammar.tree import Op, Region


@evaluates("util.call", "func.call")
def call(host: Host, op: Op) -> Any:
    callee = host.program.lookup(op.view.require("callee"), op)
    if callee is None:
        raise ProgramError(f"{op.view.require('callee')} is not defined", op)
    return host.call(callee, host.fields("operand"))


@evaluates("scf.execute_region", "flow.ex.stream.fragment", "stream.async.concurrent")
def inline_region(host: Host, op: Op) -> Any:
    return host.run(op.regions[0], host.fields("operand"))


def _any_of(host: Host, regions: Sequence[Region]) -> list[Any]:
    with host.repeated(unknown(BY_A_BRANCH)):
        results = host.run(regions[0], [])
        for region in regions[1:]:
            results = list(map(merged, results, host.run(region, [])))
    return results


@evaluates("scf.if")
def conditional(host: Host, op: Op) -> Any:
    condition = host.field("condition")
    if not isinstance(condition, int):
        return _any_of(host, op.regions)
    return host.run(op.regions[not condition], []) if condition or len(op.regions) > 1 else []


@evaluates("scf.index_switch")
def switch(host: Host, op: Op) -> Any:
    selector, cases = host.field("selector"), op.view.integers("cases")
    regions = op.regions[1:] + op.regions[:1] if op.is_generic else op.regions
    if not isinstance(selector, int):
        return _any_of(host, regions)
    return host.run(regions[cases.index(selector) if selector in cases else -1], [])


def _summarised(host: Host, state: list[Any], times: Index, turn: Callable[[list[Any]], list[Any]]) -> list[Any]:
    """Finds values that hold in every turn, then records one turn."""
    for _ in range(PASS_LIMIT):
        restore = host.checkpoint()
        before, state = state, list(map(merged, state, turn(state)))
        restore()
        if state == before:
            break
    with host.repeated(unknown(BY_A_LOOP) if is_unknown(times) else times):
        return list(map(merged, state, turn(state)))


@evaluates("scf.for")
def counted_loop(host: Host, op: Op) -> Any:
    lower, step, state = host.field("lower"), host.field("step"), host.fields("initial")
    trips = trip_count(lower, host.field("upper"), step)
    if isinstance(trips, int) and (host.machine.is_exact or trips <= (TURN_LIMIT if host.may_follow_loops else 1)):
        for turn in range(trips):
            state = host.run(op.regions[0], [lower + turn * step, *state])
        return state
    if host.machine.is_exact:
        raise ProgramError("the step of this loop is zero", op)
    counter = unknown("it changes from turn to turn of a loop")
    return _summarised(host, [lower, *state], trips, lambda values: [counter, *host.run(op.regions[0], values)])[1:]


@evaluates("scf.while")
def conditional_loop(host: Host, op: Op) -> Any:
    state, turns = host.fields("initial"), 0
    while True:
        condition, *passed = host.run(op.regions[0], state)
        if condition == 0:
            return passed
        turns += 1
        if not host.machine.is_exact and (condition != 1 or turns > TURN_LIMIT or not host.may_follow_loops):
            break
        state = host.run(op.regions[1], passed)
    return _summarised(
        host, passed, unknown(BY_A_LOOP), lambda values: host.run(op.regions[0], host.run(op.regions[1], values))[1:]
    )
