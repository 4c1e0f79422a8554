"""A module that calls another one several times, and returns the arguments that those calls write.

IREE's tools make one call, and show only its results. Loaded beside a compiled module, this one shows the rest.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from dispatchlens_analyses.model.functions import argument_types_of
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.rewrites.devices import module_name
from dispatchlens_analyses.rewrites.mlir_text import block
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.patterns import symbol_text

SEQUENCE_FUNCTION = "calls"
SEQUENCE_FLAGS = ("--compile-from=hal",)
_FENCE = "!hal.fence"


class Step(NamedTuple):
    """A call of a function, and the positions of the inputs that are returned after its results."""

    function: Op
    returned_inputs: Sequence[int]


def call_sequence(program: Program, steps: Sequence[Step]) -> bytes:
    """Returns a module whose function takes the inputs of all steps, and returns the outputs of all, in order."""
    module = re.sub(r"[^A-Za-z0-9_$]", "_", module_name(program))  # As IREE names a compiled module.
    imports: dict[str, None] = {}
    inputs: dict[str, str] = {}
    outputs: dict[str, str] = {}
    lines = [
        "%zero = arith.constant 0 : index",
        "%forever = arith.constant -1 : i32",
        "%device = hal.devices.get %zero : !hal.device",
        f"%now = util.null : {_FENCE}",
    ]
    for number, (function, returned_inputs) in enumerate(steps):
        types = argument_types_of(function)
        own_inputs = {f"%input{number}_{position}": kind for position, kind in enumerate(types) if kind != _FENCE}
        results = {f"%result{number}_{position}": kind for position, kind in enumerate(function.view.signature.results)}
        callee = symbol_text(f"{module}.{function.symbol}")
        signature = f"({', '.join(types)}) -> ({', '.join(results.values())})"
        imports[f"util.func private {callee}{signature}"] = None

        fences = ["%now", f"%done{number}"] if _FENCE in types else []
        call = f"util.call {callee}({', '.join([*own_inputs, *fences])}) : {signature}"
        call = f"{', '.join(results)} = {call}" if results else call
        lines += _awaited(call, fences[1]) if fences else [call]
        inputs |= own_inputs
        outputs |= results | dict(list(own_inputs.items())[position] for position in returned_inputs)

    arguments = ", ".join(f"{name}: {kind}" for name, kind in inputs.items())
    output_types = ", ".join(outputs.values())
    lines.append(f"util.return {', '.join(outputs)} : {output_types}" if outputs else "util.return")
    function_text = block(f"util.func public @{SEQUENCE_FUNCTION}({arguments}) -> ({output_types})", lines)
    return block(f"module @{module}_calls", [*imports, function_text]).encode()


def _awaited(call: str, fence: str) -> list[str]:
    return [
        f'{fence} = hal.fence.create device(%device : !hal.device) flags("None") : {_FENCE}',
        call,
        f'{fence}_status = hal.fence.await until([{fence}]) timeout_millis(%forever) flags("None") : i32',
        f'util.status.check_ok {fence}_status, "the call failed"',
    ]
