"""Checks that weights are there, and that their sizes and types are what the program expects."""

from collections.abc import Iterable

from dispatchlens_analyses.errors import InputError
from dispatchlens_analyses.host.dry_runs import DryRun
from dispatchlens_analyses.host.ssa_values import range_of
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.constants import ParameterName
from dispatchlens_grammar.values.types import is_float, storage_bits
from dispatchlens_hal.device.arguments import Call
from dispatchlens_hal.device.memory import StorageRegion, missing_weight
from dispatchlens_hal.device.parameters import Parameters
from dispatchlens_hal.protocol.jobs import RunSettings


def check_type(region: StorageRegion, element: str, op: Op) -> None:
    """Raises `InputError` if a kernel that reads a region as this type would misread a parameter."""
    for weight in region.weights():
        if not _may_stand_for(weight.element, element):
            message = (
                f"the parameter '{weight.key}' holds {weight.element} in its file, but the program reads {element}"
            )
            raise InputError(message, op)


def _may_stand_for(stored: str, read: str) -> bool:
    """Returns whether one type is a usual way to store another: as bytes, packed, or as bits where numpy lacks it."""
    if stored == read or "i8" in (stored, read):
        return True
    if is_float(stored):
        return False
    if is_float(read):
        return read not in ("f64", "f32") and storage_bits(read) <= storage_bits(stored) < 64
    return storage_bits(read) < 8 or (stored, read) == ("i64", "index")


def check_sizes(parameters: Parameters, runs: Iterable[DryRun]) -> None:
    """Raises `InputError` for a parameter whose length is not the one that the program reads."""
    furthest: dict[ParameterName, tuple[int, Op | None]] = {}
    for run in runs:
        held = [range_of(value) for value in run.stored.values()]
        named = [bound.range for command in run.commands for bound in command.ranges]
        for used in filter(None, (*held, *named)):
            for part in used.allocation.contents:
                if part.parameter and part.length > furthest.get(part.parameter, (0, None))[0]:
                    furthest[part.parameter] = (part.length, used.allocation.op)
    for (scope, key), (length, op) in furthest.items():
        parameter = parameters.find(scope, key)
        if parameter and parameter.length != length:
            raise InputError(f"the parameter '{key}' has {parameter.length} bytes, but the program reads {length}", op)


def why_weights_are_missing(call: Call, settings: RunSettings) -> InputError | None:
    """Returns the error for the first constant that is neither in the text nor in a parameter file."""
    parameters = Parameters(settings.parameters)
    commands = (command for run in (*call.load_runs(), call.dry_run()) for command in run.commands)
    allocations = {binding.range.allocation: None for command in commands for binding in command.ranges}
    for part in (part for allocation in allocations for part in allocation.contents):
        if not part.decode and not (part.parameter and parameters.find(*part.parameter)):
            return missing_weight(part, None)
    return None
