"""Groups the sites that dispatch an export with the same sizes and constants, so that they share a benchmark."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from dispatchlens_analyses.effects.totals import NOT_REACHED
from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.host.commands import Dispatch
from dispatchlens_analyses.host.dry_runs import DryRun, Inputs, dry_run, executions
from dispatchlens_analyses.host.lone_exports import without_site
from dispatchlens_analyses.model.executables import Export
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.model.sites import Site
from dispatchlens_analyses.rewrites.devices import affinity_of, is_chosen_variant
from dispatchlens_analyses.rewrites.site_text import Slots, slots_of, why_not_standalone
from dispatchlens_analyses.symbolic.nodes import first_unknown
from dispatchlens_analyses.symbolic.sizes import Scalar, why_not_known
from dispatchlens_grammar.tree import Op


@dataclass
class Benchmark:
    """One way of dispatching an export, and the sites that do so."""

    dispatch: Dispatch
    sites: dict[Site, bool] = field(default_factory=dict)  # True for a site of which only the first execution is known.
    function: str = ""  # The name of its function, once its file is written.


class Refusal(NamedTuple):
    """A site that gets no benchmark."""

    site: Site
    reason: str


class _Configuration(NamedTuple):
    """All that decides what a benchmark does."""

    export: Export
    numbers: tuple[Scalar, ...]
    slots: Slots
    affinity: str | None


class _Executions(NamedTuple):
    """The dispatches that a site makes."""

    run: DryRun  # The call of the first entry point that reaches the site.
    dispatches: Sequence[Dispatch]
    is_first_only: bool  # Whether later executions are left out, because only a run decides their sizes.


class BenchmarkGroups:
    """Collects benchmarks site by site, grouped by the variant that they run."""

    def __init__(self, program: Program, inputs: Inputs | None, target: str) -> None:
        self._program = program
        self._inputs = inputs
        self._target = target
        self._groups: dict[Op, dict[_Configuration, Benchmark]] = {}
        self.refusals: list[Refusal] = []

    def by_variant(self) -> list[list[Benchmark]]:
        """Returns the benchmarks of each variant, or of each executable that has no variants."""
        return [list(group.values()) for group in self._groups.values()]

    def add(self, site: Site) -> None:
        """Adds a site to a benchmark for each of its variants and sizes, or else to the refusals."""
        exports = self._program.exports_at(site)
        chosen = [export for export in exports if self._is_chosen(export)]
        reason = why_not_standalone(site.op, exports)
        if reason is None and not chosen:
            reason = f"no variant matches '{self._target}'"
        if reason is None:
            reason = self._add_executions(site, chosen)
        if reason is not None:
            self.refusals.append(Refusal(site, reason))

    def add_lone(self, export: Export) -> None:
        """Adds the benchmark of an export that nothing dispatches. The export stands for its site."""
        op = export.op or export.executable
        site = Site(op, op, [export.reference])
        try:
            if self._is_chosen(export):
                self._benchmark_for(without_site(export), export).sites[site] = False
        except ProgramError as error:
            self.refusals.append(Refusal(site, error.message + _shapes_wanted(error)))

    def _is_chosen(self, export: Export) -> bool:
        return export.variant is None or is_chosen_variant(export.variant, self._target)

    def _add_executions(self, site: Site, exports: Sequence[Export]) -> str | None:
        """Adds each execution whose sizes are known. If there is none, returns the reason."""
        run, dispatches, is_first_only = self._executions_of(site)
        if not dispatches:
            return run.failure.message if run.failure else NOT_REACHED
        reasons = []
        for dispatch in dispatches:
            if reason := why_not_known(_numbers_of(dispatch), run.symbols):
                reasons.append(reason)
                continue
            for export in exports:
                self._benchmark_for(dispatch, export).sites[site] = is_first_only
        return reasons[0] if len(reasons) == len(dispatches) else None

    def _executions_of(self, site: Site) -> _Executions:
        run, in_first_entry_point = executions(self._program, site, self._inputs)
        dispatches = list(in_first_entry_point)
        for root in self._program.roots_reaching(site.function):
            if root is not run.function:
                dispatches += dry_run(self._program, root, self._inputs).dispatches.get(site.op, [])
        if not any(first_unknown(_numbers_of(dispatch)) for dispatch in dispatches):
            return _Executions(run, dispatches, is_first_only=False)

        # The sizes depend on a loop or a mutable global, whose values are known in the first turn of the first call.
        first_call = dry_run(self._program, run.function, self._inputs, is_first_call=True)
        if site.op in first_call.first_turns:
            return _Executions(run, [first_call.first_turns[site.op]], is_first_only=True)
        return _Executions(run, first_call.dispatches.get(site.op, dispatches), is_first_only=True)

    def _benchmark_for(self, dispatch: Dispatch, export: Export) -> Benchmark:
        group = self._groups.setdefault(export.variant or export.executable, {})
        configuration = _Configuration(export, _numbers_of(dispatch), slots_of(dispatch), affinity_of(dispatch.op))
        if configuration not in group:
            group[configuration] = Benchmark(replace(dispatch, export=export))
        return group[configuration]


def _shapes_wanted(error: ProgramError) -> str:
    examples = error.remedy.examples if error.remedy else ()
    return f"; it needs inputs such as {', '.join(examples)}" if examples else ""


def _numbers_of(dispatch: Dispatch) -> tuple[Scalar, ...]:
    """Returns the values that a benchmark states as constants."""
    operands = (constant.value for constant in dispatch.constants)
    binding_lengths = (binding.range.length for binding in dispatch.bindings)
    return (*dispatch.workload, *operands, *dispatch.dimensions, *binding_lengths)
