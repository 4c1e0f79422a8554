"""Makes the decisions about a kernel while its loops are built, and collects them into a plan.

A later decision is about loops that an earlier one built: how to vectorize the packing of B depends on the block
sizes, for example. So choosing and building are one walk through the kernel.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from dispatchlens_analyses.kernels.ir import Nest
from dispatchlens_hal.compiler.plans import NestPlan, Plan, StepT
from dispatchlens_hal.compiler.steps import PartStep, PlanError, Reduction, Step
from dispatchlens_hal.compiler.target import Target

# Steps to use in place of the choices of their kinds, by the number of the nest.
FixedSteps = Mapping[int, Sequence[Step]]


# Simplifies and vectorizes a nest that a schedule has built. It takes a name for the nest, such as "pack B".
FinishPart = Callable[[str, Nest], Nest]


class Offer(NamedTuple):
    """Other steps that could have been taken at one point of a plan."""

    nest_number: int
    steps: tuple[Step, ...]  # Those of the nest, up to the one in question.
    rivals: Callable[[], Sequence[Step]]


class Decisions:
    """Answers each question of the schedules with a fixed step, or else by the rule `choose` for the target."""

    def __init__(self, target: Target, fixed: FixedSteps) -> None:
        self.is_scalar = target.is_scalar
        self._threaded_target = target
        self._inner_target = replace(target, threads=1)
        self._target = target
        self._unused_fixed = {number: list(steps) for number, steps in fixed.items()}
        self._nests: list[list[Step]] = []
        self._reductions: list[Reduction] = []
        self.offers: list[Offer] = []

    def begin_nest(self, may_use_threads: bool, may_pack_ahead: bool = True) -> None:
        """Moves on to the kernel's next nest."""
        self._nests.append([])
        self._target = self._threaded_target if may_use_threads else self._inner_target
        if not may_pack_ahead:
            self._target = replace(self._target, constant_bindings=())

    def step(self, kind: type[StepT], choose: Callable[[Target], StepT | None], part: str = "") -> StepT | None:
        """Returns the nest's next step if it is of this kind, and None if the nest does without one."""
        step = self._take_fixed(kind, part) or choose(self._target)
        if step is not None:
            self._nests[-1].append(step)
        return step

    def required_step(self, kind: type[StepT], choose: Callable[[Target], StepT], part: str = "") -> StepT:
        """Returns the nest's next step, which must be of this kind."""
        step = self.step(kind, choose, part)
        if step is None:
            raise PlanError(f"the plan has no step for {part or kind.__name__} where the kernel needs one")
        return step

    def offer(self, rivals: Callable[[Target], Sequence[Step]]) -> None:
        """Notes how to list other answers to the last question, the best first. Only a search asks for them."""
        self.offers.append(Offer(len(self._nests) - 1, tuple(self._nests[-1]), partial(rivals, self._target)))

    def _take_fixed(self, kind: type[StepT], part: str) -> StepT | None:
        unused = self._unused_fixed.get(len(self._nests) - 1, [])
        for step in unused:
            if isinstance(step, kind) and (not isinstance(step, PartStep) or step.part == part):
                unused.remove(step)
                return step
        return None

    def reduction(self, choose: Callable[[Target], Reduction | None]) -> Reduction | None:
        """Returns how a fold runs across lanes, or None if it runs in order."""
        reduction = choose(self._target)
        if reduction is not None:
            self._reductions.append(reduction)
        return reduction

    def finish(self) -> Plan:
        """Returns the plan that all answers make up."""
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
