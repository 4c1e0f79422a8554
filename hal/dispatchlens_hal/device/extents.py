"""Checks, before a launch, that the dynamic sizes of each op's operands agree."""

from collections.abc import Iterable, Iterator, Mapping

from dispatchlens_analyses.host.commands import Dispatch
from dispatchlens_analyses.kernels.ir import Kernel, Requirement
from dispatchlens_analyses.remedies import Remedy, Setting
from dispatchlens_analyses.symbolic.nodes import Node
from dispatchlens_analyses.symbolic.sizes import evaluate
from dispatchlens_grammar.origins import with_place
from dispatchlens_grammar.tree import Op
from dispatchlens_hal.device.memory import OutOfBoundsError

_NO_BROADCAST = "IREE does not broadcast a dynamic size of 1"


def check_extents(dispatch: Dispatch, kernel: Kernel, parameters: Mapping[Node, int | float]) -> None:
    """Raises `OutOfBoundsError` if, with these sizes, an op of the kernel reaches beyond one of its operands.

    In a model, an op must also cover all of each operand. Otherwise its framework would broadcast or refuse, while the
    kernel would leave the rest out in silence.
    """
    user_file = dispatch.op.anchor.chunk.document.compiled_from
    is_model = user_file is not None and user_file.model_names is not None
    for extent, size, _ in _evaluated(kernel.equal_sizes if is_model else (), parameters):
        if extent != size:
            least, most = sorted((extent, size))
            # IREE may have merged the dimension with others, which leaves the two sizes a factor apart.
            cause = f"; {_NO_BROADCAST}" if least and most % least == 0 else ""
            message = f"operands that must be of one size have {least} and {most} elements{cause}"
            raise OutOfBoundsError(message, dispatch.op, remedy=Remedy(Setting.EQUAL_SIZES))
    for reach, size, op in _evaluated(kernel.requirements, parameters):
        if reach > size:
            cause = f"; {_NO_BROADCAST}" if size == 1 else ""
            message = f"{with_place(op.name, op)} reaches {reach} elements of a dimension that has {size}{cause}"
            raise OutOfBoundsError(message, dispatch.op, [op])


def _evaluated(
    requirements: Iterable[Requirement], parameters: Mapping[Node, int | float]
) -> Iterator[tuple[int, int, Op]]:
    for needed, available, op in requirements:
        reach, size = evaluate(needed, parameters), evaluate(available, parameters)
        if isinstance(reach, int) and isinstance(size, int):
            yield reach, size, op
