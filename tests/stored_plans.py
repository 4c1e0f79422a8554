"""Builds a kernel's loops from a stored plan alone, which shows that the plan holds every decision."""

import functools
import operator
from collections import deque

import msgspec

from dispatchlens_hal.compiler import steps
from dispatchlens_hal.compiler.decisions import Decisions
from dispatchlens_hal.compiler.plans import NestPlan, Plan
from dispatchlens_hal.compiler.schedule import build_loops
from dispatchlens_hal.compiler.steps import PartStep, PlanError, Step, WhyScalar, require

_STEPS = [kind for kind in vars(steps).values() if isinstance(kind, type) and issubclass(kind, Step)]
_AnyStep = functools.reduce(operator.or_, _STEPS)


def plan_from_json(text):
    """Returns the plan that `Plan.to_json` wrote."""
    fields = msgspec.json.decode(text)
    nests = [NestPlan(steps=msgspec.convert(nest["steps"], tuple[_AnyStep, ...])) for nest in fields["nests"]]
    return msgspec.structs.replace(msgspec.convert(fields | {"nests": []}, Plan), nests=tuple(nests))


def apply(plan, kernel):
    """Returns the schedule that a plan describes. Raises `PlanError` if the plan does not fit the kernel."""
    built = build_loops(kernel, _PlanReader(plan))
    require(not isinstance(built, WhyScalar), "this kernel needs a scalar plan")
    return built


class _PlanReader(Decisions):
    """Answers from a plan. It has no target, so it cannot run any rule."""

    def __init__(self, plan):
        self.is_scalar = plan.is_scalar
        self._plan = plan
        self._nests = deque(plan.nests)
        self._steps = deque()
        self._reductions = {reduction.fold_number: reduction for reduction in plan.reductions}
        self._fold_number = -1

    def begin_nest(self, may_use_threads, may_pack_ahead):
        self._require_all_steps_used()
        require(bool(self._nests), "the kernel has more nests than the plan")
        self._steps = deque(self._nests.popleft().steps)

    def step(self, kind, choose, part=""):
        step = self._steps[0] if self._steps else None
        if not isinstance(step, kind) or (isinstance(step, PartStep) and step.part != part):
            return None
        return self._steps.popleft()

    def offer(self, rivals):
        pass

    def reduction(self, choose):
        self._fold_number += 1
        return self._reductions.pop(self._fold_number, None)

    def finish(self):
        self._require_all_steps_used()
        require(not self._nests and not self._reductions, "the plan has a nest or a reduction that the kernel lacks")
        return self._plan

    def _require_all_steps_used(self):
        if self._steps:
            raise PlanError(f"the kernel has no use for the step `{self._steps[0]}`")
