"""Schedules a kernel: chooses its plan for a target, and builds the loops that the plan describes."""

from dataclasses import replace
from functools import partial

import msgspec

from dispatchlens_analyses.kernels.ir import Branch, Effect, Kernel, Loop, Nest, Repeat, Statement, all_statements
from dispatchlens_analyses.symbolic.nodes import plain
from dispatchlens_hal.compiler import passes
from dispatchlens_hal.compiler.decisions import Decisions, FixedSteps
from dispatchlens_hal.compiler.nests import AheadLoop, VectorNest, is_sub_byte
from dispatchlens_hal.compiler.schedules import reading_ahead, reductions, streaming, threads, vectors, windows
from dispatchlens_hal.compiler.schedules.contraction.matching import find_contractions
from dispatchlens_hal.compiler.schedules.contraction.scheduling import schedule_contraction
from dispatchlens_hal.compiler.stages import Schedule, group_into_stages, place_temporaries
from dispatchlens_hal.compiler.steps import (
    PartStep,
    ReadAhead,
    RepackFilters,
    SlidingWindow,
    Split,
    StreamRows,
    WhyScalar,
)
from dispatchlens_hal.compiler.target import Target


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
    statements = _Scheduler(decisions).statements(kernel.statements, may_use_threads)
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
    """Walks a kernel's statements, runs the passes on each nest, and offers it to the schedules in turn."""

    def __init__(self, decisions: Decisions) -> None:
        self._decisions = decisions
        self._flattener = passes.Flattener()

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
            else:
                scheduled += self._schedule_control(statement, is_guarded)
        return scheduled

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
            nests = passes.with_folds_isolated(nests[0], self._flattener)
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
            return self._across_threads(nest)
        if loops := schedule_contraction(find_contractions(nest), self._decisions, self._finish, self._finish_ahead):
            return list(loops)
        *filter_copies, nest = self._with_filters_repacked(nest)
        copying = [self._finish("repack filter", copy) for copy in filter_copies]
        return [*copying, *self._across_threads(nest)]

    def _with_filters_repacked(self, nest: Nest) -> list[Nest]:
        window = windows.find_window(nest)
        if window is None:
            return [nest]
        repacking = self._decisions.step(RepackFilters, lambda _target: windows.choose_repacking(window))
        if repacking is None:
            return [nest]
        return windows.apply_repacking(repacking, window, self._flattener)

    def _across_threads(self, nest: Nest) -> list[Statement]:
        split = self._decisions.step(Split, partial(threads.choose, nest))
        if split is None:
            return self._on_one_thread(nest)
        share = threads.apply(split, nest)
        return [Loop(share.workgroup, share.workgroup_count, self._on_one_thread(share.nest), is_parallel=True)]

    def _on_one_thread(self, nest: Nest) -> list[Statement]:
        nest = self._simplified(nest)
        sliding = self._as_sliding_window(nest)
        if sliding is not None:
            return sliding

        if ahead := self._decisions.step(ReadAhead, partial(reading_ahead.choose, nest)):
            nest = reading_ahead.apply(ahead, nest)
        body = self._vectorized("body", nest)
        column_sum = streaming.find_column_sum(body)
        if column_sum is None:
            return [body]
        stream = self._decisions.step(StreamRows, lambda _target: streaming.choose(column_sum))
        if stream is None:
            return [body]
        return streaming.apply(stream, column_sum, self._finish)

    def _as_sliding_window(self, nest: Nest) -> list[Statement] | None:
        window = None if self._decisions.is_scalar else windows.find_window(nest)
        step = window and self._decisions.step(SlidingWindow, partial(windows.choose, window))
        return windows.apply(step, window, self._finish) if window and step else None

    def _finish(self, part: str, nest: Nest) -> Nest:
        """Runs the passes on a nest that a schedule has built, and vectorizes it unless the schedule already has."""
        nest = self._simplified(nest)
        if isinstance(nest, VectorNest):
            return nest
        return self._vectorized(part, nest)

    def _finish_ahead(self, part: str, nest: Nest) -> Nest:
        """Does what `_finish` does, for a nest that runs only once, when the weights are loaded."""
        nest = self._simplified(nest)
        if isinstance(nest, VectorNest):
            return nest
        return vectors.apply(
            self._decisions.required_step(PartStep, partial(vectors.choose_once, part, nest), part), nest
        )

    def _vectorized(self, part: str, nest: Nest) -> Nest:
        step = self._decisions.required_step(PartStep, partial(vectors.choose, part, nest), part)
        return vectors.apply(step, nest)
