"""What a call gives its caller: its results, and the arguments that it writes in place."""

from collections.abc import Sequence
from typing import NamedTuple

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
        for position in call.written_inputs():
            outputs.append(Output(f"argument {position}{suffix}", call.inputs[position].element))
    return outputs
