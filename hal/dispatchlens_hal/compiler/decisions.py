"""Where the answers come from while a kernel's loops are built: from the target, or from a finished plan.

A later decision is about loops that an earlier one built. How to vectorize the packing of B, for one, depends on the
block sizes. So choosing and applying take the same walk through the kernel, and differ only in who answers.
"""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Protocol

from dispatchlens_hal.compiler.plans import AnyStep, NestPlan, Plan, StepT
from dispatchlens_hal.compiler.steps import PartStep, PlanError, Reduction, Step, require
from dispatchlens_hal.compiler.target import Target

# Steps to use in place of the choices of their kinds, by the number of the nest.
FixedSteps = Mapping[int, Sequence[Step]]


class Decisions(Protocol):
    """Answers the questions of the schedules. `choose` is the rule that would decide from a target."""

    @property
    def is_scalar(self) -> bool:
        """Whether the whole kernel is to be scalar."""

    def begin_nest(self, may_use_threads: bool) -> None:
        """Moves on to the kernel's next nest."""

    def step(self, kind: type[StepT], choose: Callable[[Target], StepT | None], part: str = "") -> StepT | None:
        """Returns the nest's next step if it is of this kind, and None if the nest does without one."""

    def reduction(self, fold_number: int, choose: Callable[[Target], Reduction | None]) -> Reduction | None:
        """Returns how a fold runs across lanes, or None if it runs in order."""

    def finish(self) -> Plan:
        """Returns the plan that all answers make up."""


def required_step(decisions: Decisions, kind: type[StepT], choose: Callable[[Target], StepT], part: str = "") -> StepT:
    """Returns the nest's next step, which must be of this kind."""
    step = decisions.step(kind, choose, part)
    if step is None:
        raise PlanError(f"the plan has no step for {part or kind.__name__} where the kernel needs one")
    return step


def _answers(step: Step, kind: type[Step], part: str) -> bool:
    if isinstance(step, PartStep) and step.part != part:
        return False
    return isinstance(step, kind)


class Chooser:
    """Decides by the schedules' rules for a target, and writes the answers down."""

    def __init__(self, target: Target, fixed: FixedSteps) -> None:
        self._threaded_target = target
        self._inner_target = replace(target, threads=1, constant_bindings=())
        self._target = target
        self._unused_fixed = {number: list(steps) for number, steps in fixed.items()}
        self._nests: list[list[AnyStep]] = []
        self._reductions: list[Reduction] = []

    @property
    def is_scalar(self) -> bool:
        return self._target.is_scalar

    def begin_nest(self, may_use_threads: bool) -> None:
        self._nests.append([])
        self._target = self._threaded_target if may_use_threads else self._inner_target

    def step(self, kind: type[StepT], choose: Callable[[Target], StepT | None], part: str = "") -> StepT | None:
        step = self._take_fixed(kind, part)
        if step is None:
            step = choose(self._target)
        if step is not None:
            self._record(step)
        return step

    def _record(self, step: Step) -> None:
        assert isinstance(step, AnyStep), "a kind of step is missing from AnyStep"
        self._nests[-1].append(step)

    def _take_fixed(self, kind: type[StepT], part: str) -> StepT | None:
        unused = self._unused_fixed.get(len(self._nests) - 1, [])
        for step in unused:
            if isinstance(step, kind) and _answers(step, kind, part):
                unused.remove(step)
                return step
        return None

    def reduction(self, fold_number: int, choose: Callable[[Target], Reduction | None]) -> Reduction | None:
        reduction = choose(self._target)
        if reduction is not None:
            self._reductions.append(reduction)
        return reduction

    def finish(self) -> Plan:
        for number, unused in self._unused_fixed.items():
            if unused:
                raise PlanError(f"nest {number} has no use for the step `{unused[0]}`")
        nests = tuple(NestPlan(steps=tuple(steps)) for steps in self._nests)
        return Plan(
            nests=nests,
            reductions=tuple(self._reductions),
            is_scalar=self.is_scalar,
            constant_bindings=self._threaded_target.constant_bindings,
        )


class PlanReader:
    """Answers from a plan alone. It knows no target, so it cannot run any rule."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._nests = deque(plan.nests)
        self._steps: deque[Step] = deque()
        self._reductions = {reduction.fold_number: reduction for reduction in plan.reductions}

    @property
    def is_scalar(self) -> bool:
        return self._plan.is_scalar

    def begin_nest(self, may_use_threads: bool) -> None:
        self._require_all_steps_used()
        require(bool(self._nests), "the kernel has more nests than the plan")
        self._steps = deque(self._nests.popleft().steps)

    def step(self, kind: type[StepT], choose: Callable[[Target], StepT | None], part: str = "") -> StepT | None:
        step = self._steps[0] if self._steps else None
        if not isinstance(step, kind) or not _answers(step, kind, part):
            return None
        self._steps.popleft()
        return step

    def reduction(self, fold_number: int, choose: Callable[[Target], Reduction | None]) -> Reduction | None:
        return self._reductions.pop(fold_number, None)

    def finish(self) -> Plan:
        self._require_all_steps_used()
        require(not self._nests, "the plan has more nests than the kernel")
        require(not self._reductions, "the plan has a reduction that the kernel lacks")
        return self._plan

    def _require_all_steps_used(self) -> None:
        if self._steps:
            raise PlanError(f"the kernel has no use for the step `{self._steps[0]}`")
