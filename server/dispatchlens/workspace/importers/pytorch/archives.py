"""Loads a .pt2 archive. That unpickles parts of it, so only a child process does it, and only for a trusted file."""

import json
import zipfile
from pathlib import Path
from typing import Any
from unittest import mock

import sympy
import torch
from torch._export.serde import serialize
from torch._guards import detect_fake_mode
from torch.export import ExportedProgram
from torch.export.pt2_archive._package import load_pt2
from torch.utils import _pytree as pytree

from dispatchlens.workspace.importers.apart import ModelError

_PLAIN_CONTAINERS = (None, "builtins.tuple", "builtins.list", "builtins.dict")  # None marks a leaf.


def load_program(path: Path) -> ExportedProgram:
    """Returns the program in an archive, without its example inputs. Raises `ModelError`.

    Arguments and results may be nested in classes that only the exporting process knew, such as the outputs of
    transformers. Tuples take their place, which keeps the order of the tensors.
    """
    _require_archive(path)
    deserialize = serialize.ExportedProgramDeserializer.deserialize

    def without_examples(deserializer: Any, program: Any, weights: Any, constants: Any, _: Any) -> Any:
        return deserialize(deserializer, program, weights, constants)

    try:
        with (
            mock.patch.object(serialize, "treespec_loads", _read_nesting),
            mock.patch.object(serialize.ExportedProgramDeserializer, "deserialize", without_examples),
        ):
            programs = load_pt2(str(path)).exported_programs
    except Exception as error:  # The loader raises many kinds.
        raise ModelError(f"PyTorch {torch.__version__} cannot load it: {cause_of(error)}") from None
    if len(programs) > 1 and "model" not in programs:
        raise ModelError(f"it holds several programs ({', '.join(programs)}); save one with torch.export.save")
    program: ExportedProgram = programs.get("model") or next(iter(programs.values()))
    _keep_only_symbols(program)
    _inline_grad_modes(program)
    return program


def cause_of(error: BaseException) -> str:
    """Returns the first line of the innermost error. PyTorch wraps its errors in others that print whole graphs."""
    while error.__cause__:
        error = error.__cause__
    return str(error).strip().partition("\n")[0] or type(error).__name__


def _require_archive(path: Path) -> None:
    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
    except zipfile.BadZipFile:
        raise ModelError("it is not an archive of torch.export.save, or it is cut short") from None
    if "serialized_exported_program.json" in names:
        raise ModelError("it has the format of PyTorch 2.7 or older; export it again with this release")
    if not any(Path(name).parent.name == "models" for name in names):
        raise ModelError("it holds no exported program; write one with torch.export.save(torch.export.export(...))")


def _keep_only_symbols(program: ExportedProgram) -> None:
    """Drops the formulas, such as `2*s0`, that the loader lists among the symbols. Tracing would fail on them."""
    mode = detect_fake_mode([node.meta.get("val") for node in program.graph.nodes])
    if mode is None or mode.shape_env is None:
        return
    examples, ranges = mode.shape_env.backed_var_to_val, mode.shape_env.var_to_range
    for formula in [key for key in {**examples, **ranges} if not key.is_Symbol]:
        ranges.pop(formula, None)
        example = examples.pop(formula, None)
        unknown = formula.free_symbols - examples.keys()
        if example is not None and len(unknown) == 1 and formula.is_polynomial():  # No input has the symbol alone.
            (symbol,) = unknown
            examples[symbol] = max(sympy.solve(formula.subs(examples) - example, symbol))


def _inline_grad_modes(program: ExportedProgram) -> None:
    """Puts the nodes of each `no_grad` block in its place. A whole model may be in one, and so be a single node."""
    module, graph = program.graph_module, program.graph
    blocks = graph.find_nodes(op="call_function", target=torch.ops.higher_order.wrap_with_set_grad_enabled)
    for block in blocks:
        _, attribute, *operands = block.args
        body = module.get_submodule(attribute.target).graph
        if body.find_nodes(op="get_attr"):
            continue  # It holds other graphs, which belong to its module.
        with graph.inserting_before(block):
            results = graph.graph_copy(body, dict(zip(body.find_nodes(op="placeholder"), operands)))
        for item in list(block.users):
            result = results[item.args[1]]
            program.graph_signature.get_replace_hook()(item, result.name, graph.output_node())
            item.replace_all_uses_with(result)
            graph.erase_node(item)
        graph.erase_node(block)
        graph.erase_node(attribute)
        module.delete_submodule(attribute.target)
    if blocks:
        module.recompile()


def _read_nesting(serialized: str) -> pytree.TreeSpec:
    def plain(spec: dict[str, Any]) -> dict[str, Any]:
        container = spec if spec["type"] in _PLAIN_CONTAINERS else {"type": "builtins.tuple", "context": "null"}
        return {**container, "children_spec": [plain(child) for child in spec["children_spec"]]}

    protocol, spec = json.loads(serialized)
    return pytree.treespec_loads(json.dumps([protocol, plain(spec)]))
