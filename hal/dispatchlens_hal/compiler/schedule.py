"""Schedules a kernel: chooses its plan for a target, and builds the loops that the plan describes."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import msgspec

from dispatchlens_analyses.kernels.ir import Branch, Effect, Kernel, Loop, Nest, Repeat, Statement, all_statements
from dispatchlens_analyses.symbolic.nodes import plain
from dispatchlens_hal.compiler import formulas, passes
from dispatchlens_hal.compiler.decisions import Decisions, FixedSteps
from dispatchlens_hal.compiler.nests import AheadLoop, VectorNest, is_sub_byte
from dispatchlens_hal.compiler.schedules import (
    filters,
    large_results,
    phases,
    reading_ahead,
    reductions,
    row_blocks,
    streaming,
    threads,
    transposes,
    vectors,
    whole_folds,
    windows,
)
from dispatchlens_hal.compiler.schedules.contraction.matching import find_contractions
from dispatchlens_hal.compiler.schedules.contraction.scheduling import ContractionScheduler
from dispatchlens_hal.compiler.schedules.packed.scheduling import schedule_in_place, schedule_packed_product
from dispatchlens_hal.compiler.small_sums import with_small_sums_in_floats, with_truncated_sums_narrowed
from dispatchlens_hal.compiler.stages import Schedule, group_into_stages, place_temporaries
from dispatchlens_hal.compiler.steps import (
    BypassCaches,
    PartStep,
    ReadAhead,
    RepackFilters,
    RowBlocks,
    RowPhases,
    ShareFold,
    SlidingWindow,
    Split,
    Step,
    StreamRows,
    TransposeTiles,
    WhyScalar,
)
from dispatchlens_hal.compiler.target import Target


class Rule(NamedTuple):
    """Makes statements of a nest, by one kind of step. Each nest among those goes on to the later rules."""

    kind: type[Step]
    choose: Callable[[Nest, Target], Step | None]
    apply: Callable[[Any, Nest], list[Statement]]  # It takes a step of the rule's kind.
    rank: Callable[[Nest, Target], Sequence[Step]] | None = None  # The steps that a search may try, the best first.


RULES = (
    Rule(RepackFilters, filters.choose, filters.apply),
    Rule(TransposeTiles, transposes.choose, transposes.apply),
    Rule(ShareFold, whole_folds.choose, whole_folds.apply),
    Rule(Split, threads.choose, threads.apply, threads.ranked),
    Rule(RowPhases, phases.choose, phases.apply),
    Rule(SlidingWindow, windows.choose, windows.apply, windows.ranked),
    Rule(ReadAhead, reading_ahead.choose, reading_ahead.apply),
    Rule(StreamRows, streaming.choose, streaming.apply),
    Rule(BypassCaches, large_results.choose, large_results.apply),
)
"""Any of these may apply to a nest that is no contraction, and whatever they leave is then vectorized."""


def schedule(kernel: Kernel, target: Target, fixed: FixedSteps | None = None) -> Schedule:
    """Returns the plan and the loops of a kernel on a target. They depend on nothing else, and the kernel is unchanged.

    `fixed` gives steps, by the number of their nest, to use in place of the choices of their kinds. The steps after
    them are chosen to suit, so this is how to try other block sizes. Raises `PlanError` if such a step does not fit.
    """
    built = build_loops(kernel, Decisions(target, fixed or {}))
    if isinstance(built, Schedule):
        return built
    scalar = schedule(kernel, replace(target, is_scalar=True), fixed)
    return replace(scalar, plan=msgspec.structs.replace(scalar.plan, fallback=built))


def build_loops(kernel: Kernel, decisions: Decisions) -> Schedule | WhyScalar:
    """Returns the scheduled kernel, or the reason why the decisions led to vector code that cannot be expressed."""
    # Two threads must not write to one byte.
    may_use_threads = not _stores_sub_bytes(kernel)
    statements = _Scheduler(kernel, decisions).statements(kernel.statements, may_use_threads)
    folds = reductions.FoldScheduler(decisions)
    if not decisions.is_scalar:
        folds.visit_statements(statements)
    if folds.has_uneven_loop:
        return WhyScalar.UNEVEN_LOOP
    plan = decisions.finish()
    stages = group_into_stages(statements, may_use_threads, plan.constant_bindings)
    return Schedule(kernel, plan, stages, place_temporaries(stages), folds.fold_lanes)


def _stores_sub_bytes(kernel: Kernel) -> bool:
    nests = [statement for statement in all_statements(kernel.statements) if isinstance(statement, Nest)]
    return any(is_sub_byte(place.buffer.element) for nest in nests for place in nest.places)


class _Scheduler:
    """Walks a kernel's statements, runs the passes on each nest, and takes it through the rules."""

    def __init__(self, kernel: Kernel, decisions: Decisions) -> None:
        self._kernel = kernel
        self._decisions = decisions
        self._flattener = passes.Flattener()
        self._rules = [rule for rule in RULES if rule.kind is Split or not decisions.is_scalar]

    def statements(
        self, statements: list[Statement], may_use_threads: bool = False, is_guarded: bool = False
    ) -> list[Statement]:
        """Returns the statements with their nests scheduled. Only a kernel's outermost nests may use threads."""
        scheduled: list[Statement] = []
        for statement in statements:
            if isinstance(statement, Nest):
                for nest in self._after_passes(statement):
                    self._decisions.begin_nest(may_use_threads, may_pack_ahead=not is_guarded)
                    scheduled += self._schedule_nest(nest)
            elif isinstance(statement, Loop):
                scheduled += self._schedule_control(self._in_blocks(statement, may_use_threads), is_guarded)
            else:
                scheduled += self._schedule_control(statement, is_guarded)
        return scheduled

    def _in_blocks(self, loop: Loop, may_use_threads: bool) -> Loop:
        """Cuts a chain of nests into blocks of rows. In the plan, that counts as a nest before the chain's own."""
        chain = row_blocks.find_chain(loop, self._kernel.statements)
        if chain is None:
            return loop
        self._decisions.begin_nest(may_use_threads)
        step = self._decisions.required_step(RowBlocks, partial(row_blocks.choose, chain))
        self._decisions.offer(partial(row_blocks.ranked, chain))
        return row_blocks.apply(step, chain)

    def _schedule_control(self, statement: Loop | Branch | Repeat | Effect, is_guarded: bool) -> list[Statement]:
        flattened = self._flattener.expressions
        if isinstance(statement, Effect):
            return [replace(statement, operands=flattened(statement.operands))]
        if isinstance(statement, Loop):
            (extent,) = flattened([statement.extent])
            body = self.statements(statement.body, is_guarded=is_guarded)
            ahead = [part for part in body if isinstance(part, AheadLoop)]
            rest = [part for part in body if not isinstance(part, AheadLoop)]
            return [*ahead, replace(statement, extent=plain(extent), body=rest)]
        (condition,) = flattened([statement.condition])
        body = self.statements(statement.body, is_guarded=True)
        if isinstance(statement, Repeat):
            return [Repeat(condition, body)]
        return [Branch(condition, body, self.statements(statement.otherwise, is_guarded=True))]

    def _after_passes(self, nest: Nest) -> list[Nest]:
        nests = [self._simplified(nest)]
        if not self._decisions.is_scalar:
            nests = passes.with_folds_isolated(formulas.with_cheaper_formulas(nests[0]), self._flattener)
        return [nest for nest in nests if 0 not in nest.extents]

    def _simplified(self, nest: Nest) -> Nest:
        nest = self._flattener.nest(nest)
        if self._decisions.is_scalar or isinstance(nest, VectorNest):
            return nest
        return passes.with_simplified_loops(nest)

    def _schedule_nest(self, nest: Nest) -> list[Statement]:
        if isinstance(nest, VectorNest):
            return [nest]  # Whoever built the kernel has scheduled it.
        if self._decisions.is_scalar:
            return self._through(self._rules, nest)
        nest = with_truncated_sums_narrowed(nest)
        spread = partial(self._each_through, self._rules)
        if packed := schedule_packed_product(nest, self._decisions, self._finish, spread):
            return packed
        contractions = ContractionScheduler(self._decisions, self._finish, self._finish_ahead, self._one_row)
        return self._in_place(nest) or contractions.statements(find_contractions(nest)) or self._by_rules(nest)

    def _in_place(self, nest: Nest) -> list[Statement]:
        spread = partial(self._each_through, self._rules)
        return schedule_in_place(passes.with_fold_loops_joined(nest), self._decisions, self._finish, spread)

    def _one_row(self, nest: Nest) -> list[Statement]:
        return self._in_place(nest) or self._by_rules(nest)

    def _by_rules(self, nest: Nest) -> list[Statement]:
        return self._through(
            self._rules, passes.with_fold_loops_joined(with_small_sums_in_floats(self._simplified(nest)))
        )

    def _through(self, rules: Sequence[Rule], nest: Nest) -> list[Statement]:
        """Returns what the rules make of a simplified nest."""
        if isinstance(nest, VectorNest):
            return [nest]
        for position, rule in enumerate(rules):
            if step := self._decisions.step(rule.kind, partial(rule.choose, nest)):
                if rule.rank:
                    self._decisions.offer(partial(rule.rank, nest))
                return self._each_through(rules[position + 1 :], rule.apply(step, nest))
        return [self._vectorized("body", nest)]

    def _each_through(self, rules: Sequence[Rule], statements: Sequence[Statement]) -> list[Statement]:
        scheduled: list[Statement] = []
        for statement in statements:
            if isinstance(statement, AheadLoop):
                body = [self._finish_ahead("weights", part) for part in statement.body if isinstance(part, Nest)]
                scheduled.append(replace(statement, body=[*body]))
            elif isinstance(statement, Loop):
                scheduled.append(replace(statement, body=self._each_through(rules, statement.body)))
            elif isinstance(statement, Nest):
                scheduled += self._through(rules, self._simplified(statement))
            else:
                scheduled.append(statement)
        return scheduled

    def _finish(self, part: str, nest: Nest) -> Nest:
        """Runs the passes on a nest that a schedule has built, and vectorizes it unless the schedule already has."""
        return self._vectorized(part, self._simplified(nest))

    def _finish_ahead(self, part: str, nest: Nest) -> Nest:
        """Does what `_finish` does, for a nest that runs only once, when the weights are loaded."""
        return self._vectorized(part, self._simplified(nest), vectors.choose_once)

    def _vectorized(
        self, part: str, nest: Nest, choose: Callable[[str, Nest, Target], PartStep] = vectors.choose
    ) -> Nest:
        if isinstance(nest, VectorNest):
            return nest
        step = self._decisions.required_step(PartStep, partial(choose, part, nest), part)
        if choose is vectors.choose:
            self._decisions.offer(partial(vectors.other_widths, step, nest))
        return vectors.apply(step, nest)
