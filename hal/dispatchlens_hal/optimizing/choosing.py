"""Decides, from the times of the exports in the builds so far, whose kernel each site gets and with which plan."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.rewrites.embedding.shims import ObjectKernel
from dispatchlens_grammar.tree import Op
from dispatchlens_hal.compiler.neighbours import USUAL, Tuning
from dispatchlens_hal.compiler.steps import PlanError
from dispatchlens_hal.optimizing.embedding import Choice, Unit
from dispatchlens_hal.optimizing.streams import Stream
from dispatchlens_hal.optimizing.trials import Build, Trials
from dispatchlens_hal.protocol.optimizations import SiteChoice

_MARGIN = 1.08  # How much faster another kernel must be to take the place of our first. Less may be noise.
_SHARE_WORTH_TUNING = 0.01


class _Timed(NamedTuple):
    nanoseconds: float
    """Of one execution."""
    tuning: Tuning


class KernelTimes:
    """The times of the kernels of one stream module, IREE's and ours, all on IREE's runtime."""

    def __init__(self, trials: Trials, stream: Stream) -> None:
        self._trials = trials
        self._stream = stream

    def _passed(self) -> Iterator[tuple[Build, Choice]]:
        return ((build, choice) for build, choice in self._stream.choices.items() if build.nanoseconds)

    def iree_ns(self, export_name: str) -> float | None:
        """Returns the time of one execution of an export as IREE compiles it."""
        times = (self._trials.export_times(build).get(export_name) for build, _ in self._passed())
        return min((time.nanoseconds / time.executions for time in times if time), default=None)

    def ours(self, unit: Unit) -> _Timed | None:
        """Returns the best of the plans that a unit has been timed with."""
        best = None
        for build, choice in self._passed():
            tuning = choice.get(unit)
            times = [self._trials.export_times(build).get(name) for name in unit.timed_names(tuning)] if tuning else []
            if tuning is None or None in times:
                continue
            nanoseconds = sum(time.nanoseconds / time.executions for time in times if time)
            if best is None or nanoseconds * (1 if tuning == best.tuning else _MARGIN) < best.nanoseconds:
                best = _Timed(nanoseconds, tuning)
        return best

    def best_choice(self, start: Choice, may_keep_iree: bool) -> Choice:
        """Returns the fastest kernel for each unit of a choice, leaving out those where that is IREE's."""
        choice = {}
        for unit, tuning in start.items():
            ours = self.ours(unit)
            iree_ns = self.iree_ns(unit.export.name)
            if not (may_keep_iree and ours and iree_ns and iree_ns * _MARGIN < ours.nanoseconds):
                choice[unit] = ours.tuning if ours else tuning
        return choice

    def retuned(self, start: Choice) -> Choice | None:
        """Returns a choice with an untried neighbour of each costly unit's best plan, or None if there is none."""
        best = {unit: ours for unit in start if (ours := self.ours(unit))}
        least_cost = _SHARE_WORTH_TUNING * sum(ours.nanoseconds * len(unit.sites) for unit, ours in best.items())
        changed = {}
        for unit, ours in best.items():
            is_costly = ours.nanoseconds * len(unit.sites) >= least_cost
            untried = (
                (tuning for tuning in unit.neighbours(ours.tuning) if self._is_new_plan(unit, tuning))
                if is_costly
                else iter(())
            )
            if tuning := next(untried, None):
                changed[unit] = tuning
        return {**start, **changed} if changed else None

    def _is_new_plan(self, unit: Unit, tuning: Tuning) -> bool:
        try:
            kernel = unit.tuned(tuning).kernel
        except (PlanError, ProgramError):
            return False
        usual = unit.tuned(USUAL).kernel
        if _inputs_at_load(kernel) - _inputs_at_load(usual):
            return False  # Only for the usual plan is it known that the initializers can give it those.
        choices = self._stream.choices.values()
        return all(unit.tuned(choice[unit]).kernel.name != kernel.name for choice in choices if unit in choice)

    def explained(self, winner: Build) -> list[SiteChoice]:
        """Returns what each site runs in a build of this module, and why."""
        stream = self._stream
        embedder = stream.embedder
        units = {site: unit for unit in embedder.units for site in unit.sites} if embedder else {}
        refusals: dict[Op, str] = embedder.refusals if embedder else {}
        choice = stream.choices[winner]
        ours_by_unit = {unit: self.ours(unit) for unit in set(units.values())}
        iree_ns_of = functools.cache(self.iree_ns)

        rows = []
        for site in stream.program.sites:
            export = stream.program.export_at(site)
            iree_ns = iree_ns_of(export.name) if export else None
            unit = units.get(site.op)
            ours = ours_by_unit[unit] if unit else None
            if unit is None:
                reason = refusals.get(site.op) or stream.why_not_embedded
            elif unit in choice:
                reason = _why_ours(choice[unit], ours, iree_ns)
            else:
                reason = _why_iree(ours, iree_ns)
            rows.append(
                SiteChoice(
                    line=site.op.line,
                    symbol=site.symbol,
                    chosen="ours" if unit in choice else "iree",
                    reason=reason,
                    iree_ns=iree_ns and round(iree_ns, 1),
                    ours_ns=round(ours.nanoseconds, 1) if ours else None,
                )
            )
        return rows


def _inputs_at_load(kernel: ObjectKernel) -> set[tuple[str, int]]:
    entries = [entry for entry in kernel.entries if entry.runs_at_load]
    bindings = {("binding", position) for entry in entries for position in entry.bindings}
    return bindings | {("constant", position) for entry in entries for position in entry.constants}


def _why_ours(tuning: Tuning, ours: _Timed | None, iree_ns: float | None) -> str:
    plan = "" if tuning == USUAL else f", with a searched plan ({tuning})"
    if ours is None:
        return f"it was not timed{plan}"
    if iree_ns is None:
        return f"IREE's kernel was not timed{plan}"
    speed = f"ours runs at {iree_ns / ours.nanoseconds:.2f}x the speed of IREE's{plan}"
    return speed if iree_ns >= ours.nanoseconds else f"{speed}, and stays as part of the module that won"


def _why_iree(ours: _Timed | None, iree_ns: float | None) -> str:
    if ours and iree_ns and iree_ns < ours.nanoseconds:
        return f"IREE's runs at {ours.nanoseconds / iree_ns:.2f}x the speed of ours"
    return "no module with our kernel was both right and faster as a whole"
