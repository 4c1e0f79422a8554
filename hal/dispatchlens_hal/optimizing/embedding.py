"""Puts our kernels into one module at the stream phase, for any choice of its sites and of their plans."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.host.dry_runs import dry_run
from dispatchlens_analyses.model.executables import Export
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.model.sites import Site
from dispatchlens_analyses.rewrites.embedding.graph_calls import SegmentsCode
from dispatchlens_analyses.rewrites.embedding.host_code import can_run_at_load, submission_of, with_kernels
from dispatchlens_analyses.rewrites.embedding.shims import ObjectKernel, export_name
from dispatchlens_grammar.tree import Op
from dispatchlens_hal.compiler.neighbours import USUAL, Tuning, neighbours
from dispatchlens_hal.compiler.target import Target
from dispatchlens_hal.device.kept_weights import constant_bindings
from dispatchlens_hal.optimizing.objects import Embeddable, embeddable, object_files, undefined_symbols
from dispatchlens_hal.optimizing.remembering import remember_tuning, remembered_tuning


@dataclass(eq=False)
class Unit:
    """Sites that share one of our kernels: they run the same export, and have their weights in the same bindings."""

    export: Export
    target: Target
    sites: list[Op] = field(default_factory=list)
    _by_tuning: dict[Tuning, Embeddable] = field(default_factory=dict)

    def tuned(self, tuning: Tuning) -> Embeddable:
        """Returns its kernel with a plan. Raises `PlanError` or `ProgramError` if that cannot be embedded."""
        if tuning not in self._by_tuning:
            self._by_tuning[tuning] = embeddable(self.export, self.target, tuning)
        return self._by_tuning[tuning]

    def neighbours(self, tuning: Tuning) -> list[Tuning]:
        """Returns the tunings that change one step of a plan, the most promising first."""
        return neighbours(self.export.kernel, self.tuned(tuning).target, tuning)

    def timed_names(self, tuning: Tuning) -> list[str]:
        """Returns the exports that make up one execution of a site, as IREE's profiles name them."""
        return [export_name(entry) for entry in self.tuned(tuning).kernel.entries if not entry.runs_at_load]

    def remembered_tuning(self) -> Tuning:
        return remembered_tuning(self.export.kernel, self.target)

    def remember(self, tuning: Tuning) -> None:
        remember_tuning(self.export.kernel, self.target, tuning)


Choice = Mapping[Unit, Tuning]
"""The units that get our kernels, each with its plan."""


class EmbeddedModule(NamedTuple):
    """A module with shims, and the objects that they name."""

    text: bytes
    objects: dict[str, bytes]
    choice: Choice
    """What was asked for, less the units that turned out not to be embeddable."""
    packed_bytes: int


class Embedder:
    """Knows which sites of a module can take our kernels, and why the others cannot."""

    def __init__(self, program: Program, target: Target, sites: list[Site], most_packed_bytes: int) -> None:
        self.program = program
        self.refusals: dict[Op, str] = {}
        self._target = target
        self._packed_bytes_left = most_packed_bytes
        self._units: dict[tuple[Export, tuple[int, ...]], Unit] = {}
        self._weights = _bindings_with_weights(program)
        for site in sites:
            try:
                self._unit_for(site).sites.append(site.op)
            except ProgramError as error:
                self.refusals[site.op] = error.message

    @property
    def units(self) -> list[Unit]:
        return [unit for unit in self._units.values() if unit.sites and unit.sites[0] not in self.refusals]

    def refuse(self, unit: Unit, reason: str) -> None:
        self.refusals |= dict.fromkeys(unit.sites, reason)

    def module(self, choice: Choice, segments: SegmentsCode | None = None) -> EmbeddedModule:
        """Compiles the chosen kernels, and returns the module that runs them and the code of some segments."""
        compiled = object_files(unit.tuned(tuning) for unit, tuning in choice.items())
        kernels: dict[Op, ObjectKernel] = {}
        objects = {}
        for unit, tuning in choice.items():
            kernel = unit.tuned(tuning).kernel
            if kernel.name not in compiled:
                self.refuse(unit, "LLVM crashed on our kernel")
            elif missing := undefined_symbols(compiled[kernel.name]):
                self.refuse(unit, f"our kernel calls {', '.join(missing)}, which IREE's linker does not have")
            else:
                kernels |= dict.fromkeys(unit.sites, kernel)
                objects[kernel.file_name] = compiled[kernel.name]
        in_order = dict(sorted(kernels.items(), key=lambda item: item[0].start))
        return EmbeddedModule(
            text=with_kernels(self.program, in_order, segments),
            objects=objects,
            choice={unit: tuning for unit, tuning in choice.items() if unit.sites[0] in kernels},
            packed_bytes=sum(kernel.kept_bytes for kernel in kernels.values()),
        )

    def _unit_for(self, site: Site) -> Unit:
        """Returns the unit that packs the site's weights at load time, if the host code and the memory allow that."""
        submission_of(site.op)
        export = self.program.export_at(site)
        if export is None or export.executable.name != "stream.executable":
            raise ProgramError("its kernel is not a stream.executable of this file")
        unit = self._unit(export, self._weights.get(site.op, ()))
        kernel = unit.tuned(USUAL).kernel
        at_load = [entry for entry in kernel.entries if entry.runs_at_load]
        fits = kernel.kept_bytes <= self._packed_bytes_left
        if at_load and fits and all(can_run_at_load(self.program, site.op, entry) for entry in at_load):
            self._packed_bytes_left -= kernel.kept_bytes
            return unit
        unit = self._unit(export, ())
        unit.tuned(USUAL)
        return unit

    def _unit(self, export: Export, weights: tuple[int, ...]) -> Unit:
        return self._units.setdefault((export, weights), Unit(export, replace(self._target, constant_bindings=weights)))


def _bindings_with_weights(program: Program) -> dict[Op, tuple[int, ...]]:
    weights = {}
    for function in program.own_entry_points:
        for op, (dispatch, *_) in dry_run(program, function).dispatches.items():
            with contextlib.suppress(ProgramError):
                weights[op] = constant_bindings(dispatch)
    return weights
