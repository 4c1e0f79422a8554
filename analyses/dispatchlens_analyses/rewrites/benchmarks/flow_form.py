"""The host code of a benchmark in flow ops. Flow has no buffers, so each tensor operand is a global.

Optimization barriers keep the compiler from folding the zeros into the dispatch, and from moving it out of its loop.
"""

from collections.abc import Sequence

from dispatchlens_analyses.host.commands import Dispatch
from dispatchlens_analyses.rewrites.benchmarks.batches import (
    SUBMISSION_SIZES,
    batch_function,
    counted_loop,
    submission_counts,
)
from dispatchlens_analyses.rewrites.flow_text import FlowSignature, flow_dispatch, flow_signature
from dispatchlens_analyses.rewrites.mlir_text import Constants, Spelling, initializer
from dispatchlens_grammar.values.types import is_float, require_shaped, storage_bits


def flow_form(name: str, dispatch: Dispatch, spelling: Spelling) -> str:
    """Returns a global for each operand, the initializer that fills them, and the benchmark's function."""
    signature = flow_signature(dispatch)
    variables = [f"@{name}_buffer{number}" for number in range(len(signature.operands))]
    parts = [
        f"util.global private mutable {variable} : {operand.static_type}"
        for variable, operand in zip(variables, signature.operands)
    ]
    if variables:
        parts.append(initializer(_setup(variables, signature), spelling))
    constants = Constants()
    body = submission_counts(constants)
    for size in SUBMISSION_SIZES:
        body.append(counted_loop(f"%turns{size}", _one_turn(variables, dispatch, size, constants), constants))
    parts.append(batch_function(name, body, constants, spelling))
    return "\n".join(parts)


def _setup(variables: Sequence[str], signature: FlowSignature) -> list[str]:
    constants = Constants()
    lines = []
    for number, operand in enumerate(signature.operands):
        tensor_type = operand.static_type
        lines += [
            f"%zeros{number} = {_fresh_tensor(tensor_type, constants)} : {tensor_type}",
            f"%fresh{number} = util.optimization_barrier %zeros{number} : {tensor_type}",
            f"util.global.store %fresh{number}, {variables[number]} : {tensor_type}",
        ]
    return constants.definitions + lines


def _fresh_tensor(tensor_type: str, constants: Constants) -> str:
    """Returns the op that makes a tensor of zeros. An encoded, complex or packed tensor is left uninitialized."""
    shaped = require_shaped(tensor_type)
    if shaped.attributes or "<" in shaped.element or storage_bits(shaped.element) < 8:
        return "flow.tensor.empty"
    zero = 0.0 if is_float(shaped.element) else 0
    return f"flow.tensor.splat {constants.name(zero, shaped.element)}"


def _one_turn(variables: Sequence[str], dispatch: Dispatch, repeats: int, constants: Constants) -> list[str]:
    """Returns the ops that load the operands, dispatch `repeats` times in one submission, and keep the results."""
    signature = flow_signature(dispatch)
    lines = []
    operand_names = []
    for number, operand in enumerate(signature.operands):
        lines.append(f"%stored{number} = util.global.load {variables[number]} : {operand.static_type}")
        lines.append(f"%operand{number} = util.optimization_barrier %stored{number} : {operand.static_type}")
        operand_names.append(f"%operand{number}")
    site = flow_dispatch(dispatch, operand_names, constants, repeats)
    lines += site.lines
    for number, (result, tie) in enumerate(zip(signature.results, signature.ties)):
        lines.append(f"%kept{number} = util.optimization_barrier {site.results[number]} : {result.static_type}")
        if tie is not None and signature.operands[tie].static_type == result.static_type:
            # Storing the result back lets the dispatch work in place, as it does in the program.
            lines.append(f"util.global.store %kept{number}, {variables[tie]} : {result.static_type}")
    return lines
