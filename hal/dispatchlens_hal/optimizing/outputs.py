"""What a call gives its caller: its results, and the arguments that it writes in place."""

from collections.abc import Sequence
from typing import NamedTuple

from dispatchlens_analyses.host.ssa_values import range_of
from dispatchlens_analyses.host.transients import transients_position
from dispatchlens_analyses.host.values import Array
from dispatchlens_hal.device.arguments import Call


class Output(NamedTuple):
    """A result or an argument. Its element type is None if the host code does not show it."""

    name: str
    element: str | None
    is_scalar: bool = False


def outputs_of(calls: Sequence[Call]) -> list[Output]:
    """Returns the results and then the written arguments of each call."""
    outputs = []
    for number, call in enumerate(calls, 1):
        suffix = f" of call {number}" if len(calls) > 1 else ""
        _, types = call.function.view.signature
        values = call.dry_run().results or [None] * len(types)
        for position, (kind, value) in enumerate(zip(types, values)):
            name = f"result {position}{suffix}"
            if kind.startswith("!"):
                outputs.append(Output(name, value.element if isinstance(value, Array) else None))
            else:
                outputs.append(Output(name, kind, is_scalar=True))
        for position in written_inputs(call):
            outputs.append(Output(f"argument {position}{suffix}", call.inputs[position].element))
    return outputs


def written_inputs(call: Call) -> list[int]:
    """Returns the positions of the inputs that a call writes, but for its scratch and the storage of its results."""
    run = call.dry_run()
    ranges = (bound for command in run.commands for bound in command.ranges)
    written = {bound.range.placed.allocation for bound in ranges if bound.access != "ro"}
    returned = {held.placed.allocation for held in map(range_of, run.results) if held}
    arrays = [position for position, parameter in enumerate(call.parameters) if not parameter.is_scalar]
    return [
        position
        for position, allocation in zip(arrays, run.inputs)
        if allocation in written
        and position != transients_position(call.function)
        and not (call.parameters[position].is_storage and allocation in returned)
    ]
