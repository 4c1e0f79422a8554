"""One `flow.dispatch` written out again, on tensors of static shape."""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.host.commands import Dispatch
from dispatchlens_analyses.rewrites.mlir_text import Constants
from dispatchlens_analyses.rewrites.site_text import callee_text, least_value
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.types import shaped_type


class FlowTensor(NamedTuple):
    """The type of a tensor operand or a result."""

    stated_type: str  # As the site writes it, such as `tensor<?x4xf32>`.
    static_type: str  # With numbers for its dynamic sizes.
    dynamic_sizes: Sequence[int]

    def sized_type(self, constants: Constants) -> str:
        """Returns the stated type followed by its dynamic sizes, such as `tensor<?x4xf32>{%c8}`."""
        if not self.dynamic_sizes:
            return self.stated_type
        return f"{self.stated_type}{{{constants.names(self.dynamic_sizes)}}}"


class FlowSignature(NamedTuple):
    """The tensors that a `flow.dispatch` takes and gives. Its scalar operands are left out."""

    operands: list[FlowTensor]
    results: list[FlowTensor]
    ties: list[int | None]  # For each result, the position in `operands` of the tensor that it overwrites.


class FlowDispatchText(NamedTuple):
    """The ops that make one dispatch, and the SSA names of its results."""

    lines: list[str]
    results: list[str]


def is_flow_dispatch(dispatch: Dispatch) -> bool:
    return dispatch.op.name == "flow.dispatch"


def flow_signature(dispatch: Dispatch) -> FlowSignature:
    """Returns the tensors of a dispatch, with the sizes that they have in this execution."""
    view = dispatch.op.view
    unused_sizes = deque(least_value(size) for size in dispatch.dimensions)
    operands = _tensors_among(view.all("operand_type"), unused_sizes, dispatch.op)
    results = _tensors_among(view.result_types, unused_sizes, dispatch.op)
    return FlowSignature(operands, results, _ties(dispatch.op, len(results)))


def _tensors_among(types: Sequence[str], unused_sizes: deque[int], site: Op) -> list[FlowTensor]:
    """Describes the tensors among some types, and takes their dynamic sizes from the front of `unused_sizes`."""
    tensors = []
    for stated_type in types:
        shaped = shaped_type(stated_type)
        if shaped is None:
            continue
        if shaped.dynamic_count > len(unused_sizes):
            raise ProgramError(f"this dispatch does not give the dynamic sizes of {stated_type}", site)
        sizes = [unused_sizes.popleft() for _ in range(shaped.dynamic_count)]
        static_type = stated_type
        for size in sizes:
            static_type = static_type.replace("?", str(size), 1)
        tensors.append(FlowTensor(stated_type, static_type, sizes))
    return tensors


def _ties(site: Op, result_count: int) -> list[int | None]:
    """Returns the site's ties, counted among its tensor operands instead of among all operands."""
    operand_types = site.view.all("operand_type")
    tensor_positions = [position for position, operand_type in enumerate(operand_types) if shaped_type(operand_type)]
    ties: list[int | None] = [None] * result_count
    for result, position in enumerate(site.view.ties[:result_count]):
        if position is None:
            continue
        if position not in tensor_positions:
            raise ProgramError("a result of this dispatch is tied to an operand that is no tensor", site)
        ties[result] = tensor_positions.index(position)
    return ties


def flow_dispatch(
    dispatch: Dispatch, tensor_names: Sequence[str], constants: Constants, repeats: int = 1
) -> FlowDispatchText:
    """Returns the dispatch on the named tensors. Both they and the results have static types.

    The kernel expects the types that the site states, so a dynamic tensor is reshaped on its way in or out. Each repeat
    overwrites the results of the one before, so that IREE can neither merge two of them nor run them at once.
    """
    signature = flow_signature(dispatch)
    operands = _Operands(constants)
    tensors = zip(tensor_names, signature.operands)
    scalars = iter(dispatch.constants)
    for operand_type in dispatch.op.view.all("operand_type"):
        if shaped_type(operand_type):
            operands.add_tensor(*next(tensors))
        else:
            scalar = next(scalars)
            operands.add_scalar(constants.name(scalar.value, scalar.type), operand_type)

    callee = callee_text(dispatch, constants)
    affinity = dispatch.op.view.attribute("stream.affinity")
    attributes = f" {{stream.affinity = {affinity}}}" if affinity else ""
    result_types = [result.sized_type(constants) for result in signature.results]
    ties = [None if tie is None else operands.tensor_positions[tie] for tie in signature.ties]
    lines = list(operands.reshapes)
    for repeat in range(repeats):
        names = [f"%result{number}_{repeat}" if repeat else f"%result{number}" for number in range(len(result_types))]
        results = (kind if tie is None else f"{operands.names[tie]} as {kind}" for kind, tie in zip(result_types, ties))
        call = f"flow.dispatch {callee}({', '.join(operands.names)}){attributes}"
        lines.append(f"{', '.join(names)} = {call} : ({', '.join(operands.types)}) -> ({', '.join(results)})")
        ties = [operands.put_result(name, kind, tie) for name, kind, tie in zip(names, result_types, ties)]

    static = _static_results(names, signature.results, constants)
    return FlowDispatchText(lines + static.lines, static.results)


class _Operands:
    """Collects the operands of a dispatch, and the ops that give its tensors their dynamic types."""

    def __init__(self, constants: Constants) -> None:
        self._constants = constants
        self.reshapes: list[str] = []
        self.names: list[str] = []
        self.types: list[str] = []
        self.tensor_positions: list[int] = []

    def add_scalar(self, name: str, scalar_type: str) -> None:
        self.names.append(name)
        self.types.append(scalar_type)

    def add_tensor(self, name: str, tensor: FlowTensor) -> None:
        sized_type = tensor.sized_type(self._constants)
        if tensor.dynamic_sizes:
            self.reshapes.append(f"{name}_dynamic = flow.tensor.reshape {name} : {tensor.static_type} -> {sized_type}")
            name = f"{name}_dynamic"
        self.tensor_positions.append(len(self.names))
        self.names.append(name)
        self.types.append(sized_type)

    def put_result(self, name: str, sized_type: str, tie: int | None) -> int:
        """Makes a result an operand, in the place of the one that it is tied to, and returns its position.

        A kernel binds untied results after all operands, so one that is added at the end keeps its binding.
        """
        position = len(self.names) if tie is None else tie
        self.names[position : position + 1] = [name]
        self.types[position : position + 1] = [sized_type]
        return position


def _static_results(names: Sequence[str], results: Sequence[FlowTensor], constants: Constants) -> FlowDispatchText:
    """Returns the ops that give the dynamic results their static types, and the names of all results after that."""
    lines = []
    static_names = []
    for name, result in zip(names, results):
        if result.dynamic_sizes:
            sized_type = result.sized_type(constants)
            lines.append(f"{name}_static = flow.tensor.reshape {name} : {sized_type} -> {result.static_type}")
            static_names.append(f"{name}_static")
        else:
            static_names.append(name)
    return FlowDispatchText(lines, static_names)
