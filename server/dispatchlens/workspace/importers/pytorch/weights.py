"""Turns the tensors of an exported program into globals, whose values are named parameters in a file."""

from typing import Any, NamedTuple

import iree.runtime
import torch
from iree.compiler import ir
from iree.compiler.extras.fx_importer import TORCH_DTYPE_TO_MLIR_TYPE_ASM, FxImporterHooks
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind

from dispatchlens.workspace.importers import WEIGHTS_SCOPE
from dispatchlens.workspace.importers.apart import ModelError

_LEAST_NAMED_CONSTANT = 100  # Elements. Smaller constants, such as shapes and scales, must be known while compiling.


class _Weight(NamedTuple):
    name: str
    tensor: torch.Tensor
    is_mutable: bool


class Weights(FxImporterHooks):  # type: ignore[misc]
    """The parameters, buffers and large constants of a program, under their names in its `state_dict`.

    Tied weights share the first of their names. A buffer that the program changes is a mutable global.
    """

    def __init__(self, program: ExportedProgram) -> None:
        self._weights: dict[object, _Weight] = {}
        self._globals: dict[str, Any] = {}
        self._tensors = {**program.state_dict, **program.constants}
        mutated = {_identity(self._tensors[name]) for name in program.graph_signature.buffers_to_mutate.values()}
        for spec in program.graph_signature.input_specs:
            if spec.kind == InputKind.USER_INPUT or not isinstance(self._tensors.get(spec.target), torch.Tensor):
                continue
            tensor = self._tensors[spec.target]
            if tensor.is_meta or tensor.layout != torch.strided or tensor.is_quantized:
                raise ModelError(f"its weight {spec.target} is not a plain tensor with values")
            is_mutable = _identity(tensor) in mutated
            least_elements = 1 if is_mutable or spec.target in program.state_dict else _LEAST_NAMED_CONSTANT
            if tensor.numel() >= least_elements:
                self._weights.setdefault(_identity(tensor), _Weight(str(spec.target), tensor, is_mutable))

    def save(self, path: str) -> str | None:
        """Writes the weights that the program uses as an .irpa file. Returns its path, or None if there are none."""
        index = iree.runtime.ParameterIndex()
        for weight in self._weights.values():
            if weight.name in self._globals:
                values = weight.tensor.detach().cpu().resolve_conj().resolve_neg().contiguous()
                index.add_buffer(weight.name, values.reshape(-1).view(torch.uint8).numpy())
        if not self._globals:
            return None
        index.create_archive_file(path)
        return path

    def prepare_module(self, module_op: Any) -> None:
        self._module = module_op

    def resolve_input(self, importer: Any, value: torch.Tensor, info: Any) -> Any:
        return self.resolve_literal(importer, value, info)

    def resolve_literal(self, importer: Any, literal: object, info: Any) -> Any:
        weight = self._weights.get(_identity(literal)) if isinstance(literal, torch.Tensor) else None
        if weight is None:
            return None
        symbol, tensor_type = self._global_of(weight)
        # At the start of the function, a buffer still has the value that the call found.
        with ir.InsertionPoint.at_block_begin(importer._b) if weight.is_mutable else ir.InsertionPoint.current:
            loaded = ir.Operation.create("util.global.load", [tensor_type], attributes={"global": symbol})
        torch_type = importer._cc.tensor_to_vtensor_type(weight.tensor)
        return ir.Operation.create("torch_c.from_builtin_tensor", [torch_type], [loaded.result]).result

    def store_produced_value(self, importer: Any, buffer: torch.Tensor, value: Any, info: Any) -> None:
        symbol, tensor_type = self._global_of(self._weights[_identity(buffer)])
        converted = ir.Operation.create("torch_c.to_builtin_tensor", [tensor_type], [value])
        if self._may_copy_other_weight(info):
            # IREE merges a global that is only ever set to another's value with that other one, which is wrong.
            converted = ir.Operation.create("util.optimization_barrier", [tensor_type], [converted.result])
        ir.Operation.create("util.global.store", [], [converted.result], {"global": symbol})

    def _may_copy_other_weight(self, buffer_info: Any) -> bool:
        """Returns whether the new value of a buffer is made of weights alone, and one of them is another like it."""
        program, buffer = buffer_info.program, buffer_info.node
        sources = {node for node in program.graph.nodes if node.name == buffer_info.store_producer_node}
        for node in reversed(program.graph.nodes):
            if node in sources:
                sources.update(node.all_input_nodes)
        others = [node for node in sources if node.op == "placeholder" and node is not buffer]
        if any(node.name in program.graph_signature.user_inputs for node in others):
            return False
        return any(node.meta["val"].shape == buffer.meta["val"].shape for node in others)

    def _global_of(self, weight: _Weight) -> tuple[Any, Any]:
        """Returns a reference to the global of a weight, and its type. The first use defines it."""
        element = TORCH_DTYPE_TO_MLIR_TYPE_ASM[weight.tensor.dtype]
        signless = element[1:] if element.startswith(("si", "ui")) else element
        tensor_type = ir.RankedTensorType.get(list(weight.tensor.shape), ir.Type.parse(signless))
        if weight.name not in self._globals:
            key = f'"{WEIGHTS_SCOPE}"::{ir.StringAttr.get(weight.name)}'
            attributes = {
                # The prefix keeps it apart from the function, whatever the model calls its weights.
                "sym_name": ir.StringAttr.get(f"{WEIGHTS_SCOPE}.{weight.name}"),
                "sym_visibility": ir.StringAttr.get("private"),
                "type": ir.TypeAttr.get(tensor_type),
                "initial_value": ir.Attribute.parse(f"#flow.parameter.named<{key}> : {tensor_type}"),
                **({"is_mutable": ir.UnitAttr.get()} if weight.is_mutable else {}),
            }
            members = self._module.regions[0].blocks[0].operations
            before_functions = ir.InsertionPoint(members[len(self._globals)])
            ir.Operation.create("util.global", attributes=attributes, loc=ir.Location.unknown(), ip=before_functions)
            self._globals[weight.name] = ir.FlatSymbolRefAttr.get(f"{WEIGHTS_SCOPE}.{weight.name}")
        return self._globals[weight.name], tensor_type


def _identity(tensor: torch.Tensor) -> object:
    """Returns what tied weights have in common."""
    return tensor.data_ptr(), tensor.dtype, tuple(tensor.shape), tensor.stride(), tensor.is_conj()
