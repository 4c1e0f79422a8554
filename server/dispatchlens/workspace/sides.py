"""The two calls that `verify --against` compares, and the inputs that both get."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from dispatchlens.errors import Error, UsageError
from dispatchlens.workspace.calls import CallSpec, ResolvedCall
from dispatchlens.workspace.execution import prepare_call
from dispatchlens.workspace.hosting import give_host_code
from dispatchlens.workspace.references import Reference
from dispatchlens.workspace.settings import with_values
from dispatchlens.workspace.sources import open_source
from dispatchlens.workspace.workspace import Workspace
from dispatchlens_analyses.host.arguments import Parameter, dynamic_sizes_error
from dispatchlens_analyses.host.dry_runs import dry_run
from dispatchlens_analyses.host.values import byte_length
from dispatchlens_analyses.symbolic.nodes import bounds
from dispatchlens_analyses.units import counted
from dispatchlens_grammar.values.scalars import numpy_type
from dispatchlens_grammar.values.types import is_float, signless
from dispatchlens_hal.arrays import array_from
from dispatchlens_hal.protocol.common import Data
from dispatchlens_hal.protocol.jobs import Input
from dispatchlens_hal.synthetic import fill_synthetic


class Side(NamedTuple):
    """One of two programs, with its call."""

    workspace: Workspace
    call: ResolvedCall


class Sides(NamedTuple):
    ours: Side
    theirs: Side
    data: Data


class SideForModel(NamedTuple):
    side: Side
    inputs: list[Input]
    """The inputs in the types that they were given in."""
    data: Data


def both_sides(workspace: Workspace, call: CallSpec, their_workspace: Workspace, their_function: str | None) -> Sides:
    """Returns two calls with the same values as inputs, each in its own element types."""
    give_host_code(their_workspace, call)
    ours = prepare_call(workspace, give_host_code(workspace, call))
    theirs = prepare_call(their_workspace, CallSpec(function=their_function or _namesake(ours, their_workspace)))
    our_parameters = _parameters_of(ours)
    their_parameters = _parameters_of(theirs)
    if len(our_parameters) != len(their_parameters):
        counts = f"{counted(len(our_parameters), 'argument')}, and the reference takes {len(their_parameters)}"
        raise Error(f"@{ours.function().symbol} takes {counts}")

    given = ours.inputs() or _static_inputs(ours, our_parameters, their_parameters)
    inputs = [_with_values(argument, position) for position, argument in enumerate(given)]
    return Sides(
        Side(workspace, dataclasses.replace(ours, requested_inputs=_converted(inputs, our_parameters))),
        Side(their_workspace, dataclasses.replace(theirs, requested_inputs=_converted(inputs, their_parameters))),
        _data_of(given),
    )


def side_for_model(workspace: Workspace, call: CallSpec) -> SideForModel:
    """Returns a call whose inputs all have values, so that a framework can be given the same."""
    ours = prepare_call(workspace, call)
    parameters = _parameters_of(ours)
    given = ours.inputs() or _static_inputs(ours, parameters, parameters)
    inputs = [_with_values(argument, position) for position, argument in enumerate(given)]
    side = Side(workspace, dataclasses.replace(ours, requested_inputs=_converted(inputs, parameters)))
    return SideForModel(side, inputs, _data_of(given))


def _data_of(inputs: Sequence[Input]) -> Data:
    return Data.SYNTHETIC if any(argument.values is None for argument in inputs) else Data.GIVEN


def opened(reference: Reference, workspace: Workspace) -> Workspace:
    """Returns the workspace of a reference, beside that of the program."""
    workspace.require_trust()
    shared = msgspec.structs.replace(
        workspace.settings, function=None, inputs={}, iree_compile_flags=(), iree_path=None, backend=None
    )
    settings = with_values(shared, reference.own_settings(), "the reference")
    source = open_source(reference.path, settings, workspace.access, reference.chunk)
    return dataclasses.replace(workspace, file=source, settings=settings, compiled=None)


def _namesake(ours: ResolvedCall, reference: Workspace) -> str | None:
    name = ours.function().symbol
    return name if any(function.symbol == name for function in reference.source.program.entry_points) else None


def _parameters_of(call: ResolvedCall) -> Sequence[Parameter]:
    with call.source.placing_errors():
        return dry_run(call.source.program, call.function()).parameters


def _static_inputs(call: ResolvedCall, ours: Sequence[Parameter], theirs: Sequence[Parameter]) -> list[Input]:
    """Returns synthetic inputs, with the sizes that either program fixes."""
    inputs = []
    for our_parameter, their_parameter in zip(ours, theirs):
        fixed = our_parameter if our_parameter.is_static else their_parameter
        if not fixed.is_static:
            error = dynamic_sizes_error(call.function(), ours)
            raise UsageError(error.message, remedy=error.remedy)
        inputs.append(Input(tuple(bounds(size)[0] for size in fixed.shape or ()), their_parameter.element or ""))
    return inputs


def _with_values(argument: Input, position: int) -> Input:
    if argument.values is not None:
        return argument
    element = signless(argument.element)
    if not argument.shape:
        return Input((), element, np.ones((), numpy_type(element)))
    data = np.empty(bounds(byte_length(argument.shape, element))[0], np.uint8)
    fill_synthetic(data, element, argument.shape, position, is_weight=False)
    return Input(argument.shape, element, array_from(data, element, argument.shape))


def _converted(inputs: Sequence[Input], parameters: Sequence[Parameter]) -> tuple[Input, ...]:
    """Floats become floats of another width, and integers likewise. Anything else is left for the run to refuse."""
    converted = list(inputs)
    for position, (argument, parameter) in enumerate(zip(inputs, parameters)):
        element = signless(parameter.element or argument.element)
        is_other_width = element != signless(argument.element) and is_float(element) == is_float(argument.element)
        if is_other_width and argument.values is not None:
            with np.errstate(over="ignore"):
                values = argument.values.astype(numpy_type(element))
            is_lost = (
                np.isfinite(argument.values) & ~np.isfinite(values) if is_float(element) else values != argument.values
            )
            if is_lost.any():
                raise Error(f"input {position} has values that {element} cannot hold")
            converted[position] = Input(argument.shape, element, values)
    return tuple(converted)
