"""Decides which function a request is about, and on which inputs."""

from dataclasses import dataclass, replace
from typing import Self

import msgspec

from dispatchlens.workspace.input_names import in_order
from dispatchlens.workspace.inputs import parse_inputs
from dispatchlens.workspace.model_sizes import refuse_unfit_sizes
from dispatchlens.workspace.selections import Selection, selected_offsets
from dispatchlens.workspace.settings import Settings
from dispatchlens.workspace.sources import Source
from dispatchlens_analyses.errors import InputError
from dispatchlens_analyses.host.dry_runs import Inputs, dry_run
from dispatchlens_analyses.model.program import Program
from dispatchlens_grammar.tree import Op
from dispatchlens_hal.protocol.jobs import Input


class CallSpec(msgspec.Struct, frozen=True, kw_only=True):
    """The function and the inputs that a request names. What it leaves out comes from the settings."""

    function: str | None = None
    inputs: tuple[Input, ...] | None = None


@dataclass(frozen=True)
class ResolvedCall:
    """A request's call and selection, once the module and the settings have had their say."""

    source: Source
    settings: Settings
    function_name: str | None
    """None leaves the choice to the module: its only public function, or else `main`."""
    requested_inputs: tuple[Input, ...] | None
    sites: frozenset[int] | None
    """The offsets of the selected dispatches, or None for all."""

    def function(self) -> Op:
        """Returns the function to call. Raises `Error` if there is no such function, or several to choose from."""
        with self.source.placing_errors():
            return self.source.program.entry_point(self.function_name)

    def function_if_clear(self) -> Op | None:
        """Returns the function to call, or None if there is no host code, or several functions to choose from."""
        try:
            return self.source.program.entry_point(self.function_name)
        except InputError:
            return None

    def inputs(self) -> tuple[Input, ...] | None:
        """Returns the inputs of the function, or None if neither the request nor the settings give any."""
        if self.requested_inputs is not None:
            return self.requested_inputs
        if not self.settings.inputs or not self.source.program.entry_points:
            return None
        specs = self.settings.inputs.get(self.function().symbol or "")
        return None if specs is None else self._bound(parse_inputs(specs), self.function())

    def with_inputs(self, inputs: tuple[Input, ...]) -> Self:
        """Returns the call with other inputs, which may have names. Raises `Error` if those are wrong."""
        return replace(self, requested_inputs=self._bound(inputs, self.function()))

    def input_shapes(self) -> Inputs:
        """Returns the argument shapes of each function that has inputs. Raises `Error` if they do not fit it."""
        program = self.source.program
        public_names = {function.symbol for function in program.entry_points}
        inputs = {
            name: self._bound(parse_inputs(specs), program.entry_point(name))
            for name, specs in self.settings.inputs.items()
            if name in public_names
        }
        if self.requested_inputs is not None:
            inputs[self.function().symbol or ""] = self.requested_inputs
        shapes = {name: [argument.outline for argument in arguments] for name, arguments in inputs.items()}
        with self.source.placing_errors():
            for name in shapes:
                dry_run(program, program.entry_point(name), shapes)
        return shapes

    def _bound(self, inputs: tuple[Input, ...], function: Op) -> tuple[Input, ...]:
        """Returns inputs in the order of a function's arguments, if their sizes suit the model."""
        with self.source.placing_errors():
            ordered = in_order(inputs, self.source.program, function)
        if self.source.model:
            refuse_unfit_sizes(self.source.model, ordered)
        return ordered

    def includes(self, op: Op) -> bool:
        """Returns whether a dispatch is among the selected ones."""
        return self.sites is None or op.start in self.sites


def resolve(source: Source, settings: Settings, call: CallSpec, selection: Selection | None = None) -> ResolvedCall:
    """Returns what a request is about. Unless it names a function, its selection chooses one that reaches it."""
    sites = selected_offsets(source, selection) if selection else None
    function_name = call.function or settings.function
    if call.function:
        with source.placing_errors():
            source.program.entry_point(call.function)
    if sites and not call.function:
        function_name = _function_reaching(source.program, sites, settings.function)
    resolved = ResolvedCall(source, settings, function_name, call.inputs, sites)
    if call.inputs and (source.model or any(argument.name for argument in call.inputs)):
        return resolved.with_inputs(call.inputs)
    return resolved


def _function_reaching(program: Program, offsets: frozenset[int], preferred: str | None) -> str | None:
    """Returns the name of a function that reaches the sites. Any function reaches those that run at load time."""
    sites = (site for site in program.sites if site.op.start in offsets)
    roots = [root for site in sites for root in program.roots_reaching(site.function)]
    names = [root.symbol for root in roots if root.symbol]
    if not names:
        names = [function.symbol for function in program.entry_points if function.symbol]
    if not names:
        return preferred
    usual = (preferred or "main").removeprefix("@")
    return usual if usual in names else names[0]
