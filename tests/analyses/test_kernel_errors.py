"""A malformed op in a kernel is refused with its cause, on its own line."""

import pytest

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.kernels.lowering import lower_kernel
from dispatchlens_analyses.model.executables import exports_of
from tests.sample_kernels import SampleKernel
from tests.support import lines_with, program


@pytest.mark.parametrize(
    ("op", "cause"),
    [
        ("arith.addi %in0, %in0 : $i0", "addi takes integers, not f32"),
        ("arith.addf %half, %c1 : f32", "addf takes operands of one type, not f32 and index"),
        ("arith.negf %missing : f32", "%missing is not defined"),
        ("arith.extf %half : f32 to f16", "extf cannot convert f32 to f16"),
        ("tensor.extract %half[%c0, %c0] : $i0", "its source is a scalar, but should be a tensor"),
        ("tensor.extract %in0[%c0] : $i0", "the number of indices is 1, but should be 2"),
        ("tensor.dim %in0, %c2 : $i0", "it names dimension 2, but the rank is 2"),
        ("tensor.collapse_shape %in0 [[1, 0]] : $i0 into tensor<12xf32>", "does not group 2 dimensions in order"),
        ("affine.apply affine_map<(i) -> (i floordiv 0)>(%c1)", "divides by zero"),
        ("linalg.elementwise <exp2x> ins(%in0 : $i0) outs(%in0 : $i0) -> $i0", "'exp2x' is not a supported function"),
        ('"arith.constant"() <{value = dense<[1, 2]> : tensor<2xi8>}> : () -> tensor<3xi8>', "differ in shape"),
    ],
)
def test_a_malformed_op_is_refused_with_its_cause(op, cause):
    text = SampleKernel("3x4xf32", "3x4xf32", f"%wrong = {op}\n%out0 = arith.negf %in0 : $i0").text()
    (export,) = exports_of(program(text).executables[0])
    with pytest.raises(ProgramError, match=cause) as refusal:
        lower_kernel(export.function)
    assert [refusal.value.op.line] == lines_with(text, "%wrong")
