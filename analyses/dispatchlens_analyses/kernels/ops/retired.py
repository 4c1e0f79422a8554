"""The ops that today's IREE no longer has. Those that were only renamed are in the grammar's `spellings.py`."""

from dispatchlens_analyses.kernels.builder import KernelBuilder, lowers
from dispatchlens_analyses.kernels.operands import OpReader
from dispatchlens_analyses.kernels.ops.contractions import contraction_over
from dispatchlens_analyses.kernels.ops.named_linalg import mapped_function
from dispatchlens_analyses.kernels.ops.tensor import empty
from dispatchlens_analyses.kernels.tensors import Tensor

_ELEMENTWISE = (
    *("exp", "log", "abs", "ceil", "floor", "negf", "reciprocal", "round", "sqrt", "rsqrt", "square", "tanh", "erf"),
    *("add", "sub", "mul", "div", "div_unsigned", "max", "min", "powf", "select"),
)
_MATMULS = {
    "linalg.matmul_unsigned": "mk kn mn",
    "linalg.matmul_transpose_a": "km kn mn",
    "linalg.matmul_transpose_b": "mk nk mn",
    "linalg.batch_matmul_transpose_a": "zkm zkn zmn",
    "linalg.batch_matmul_transpose_b": "zmk znk zmn",
}

lowers("linalg.init_tensor")(empty)


@lowers(*(f"linalg.{name}" for name in _ELEMENTWISE))
def named_elementwise(builder: KernelBuilder, op: OpReader) -> list[Tensor]:
    return mapped_function(builder, op, op.mnemonic)


@lowers(*_MATMULS)
def matmul_variant(builder: KernelBuilder, op: OpReader) -> list[Tensor]:
    return contraction_over(builder, op, _MATMULS[op.name])
