"""The op `subnormal` reads bits as a float. It keeps its value even where the runtime takes subnormals for zero."""

import contextlib
from collections.abc import Iterator

from dispatchlens_analyses.kernels.ir import all_expressions
from dispatchlens_analyses.symbolic.nodes import walk
from dispatchlens_hal.compiler.emit.instructions import I32, VOID, Instructions
from dispatchlens_hal.compiler.stages import Stage
from dispatchlens_hal.compiler.steps import require

_SUBNORMALS_ARE_ZERO = 1 << 6  # In x86's control register, MXCSR. IREE's workers set it.


@contextlib.contextmanager
def subnormals_kept(code: Instructions, stage: Stage) -> Iterator[None]:
    """Has the processor honour subnormal operands while a stage with that op runs."""
    if all(node.op != "subnormal" for node in walk(all_expressions(stage.body))):
        yield
        return
    require(code.target.is_x86, "only x86 can read weights as subnormal floats")
    before, during = code.slot(I32), code.slot(I32)
    code.external("llvm.x86.sse.stmxcsr", VOID, before)
    code.store(code.and_(code.load(before, typ=I32), I32(~_SUBNORMALS_ARE_ZERO)), during)
    code.external("llvm.x86.sse.ldmxcsr", VOID, during)
    yield
    code.external("llvm.x86.sse.ldmxcsr", VOID, before)
