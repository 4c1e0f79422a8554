"""The inputs and outputs of an exported program, and their dynamic sizes."""

from collections.abc import Mapping
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind
from torch.fx import Node

from dispatchlens.workspace.importers import ModelValue, SizeRange
from dispatchlens.workspace.importers.apart import ModelError

SIZE_NAMES = "dispatchlens_size_names"
"""A key of a graph's custom metadata: the name of each `Dim` by input and axis, which an archive would not keep."""

_SCALAR_TYPES = {torch.SymInt: "int64", torch.SymFloat: "float64", torch.SymBool: "bool"}
_LEAST_TRACED_SIZE = 2  # Tracing assumes that of every dynamic size, though PyTorch then accepts 0 and 1.


def input_nodes(program: ExportedProgram) -> list[Node]:
    """Returns the nodes of the arguments, in order. Python constants were fixed by the export, and are left out."""
    return _nodes_of(program, program.graph_signature.input_specs, InputKind.USER_INPUT)


def output_nodes(program: ExportedProgram) -> list[Node]:
    """Returns the nodes of the results, in order, without Python constants such as None."""
    return _nodes_of(program, program.graph_signature.output_specs, OutputKind.USER_OUTPUT)


def _nodes_of(program: ExportedProgram, specs: list[Any], kind: InputKind | OutputKind) -> list[Node]:
    nodes = {node.name: node for node in program.graph.nodes}
    return [nodes[spec.arg.name] for spec in specs if spec.kind == kind and not isinstance(spec.arg, ConstantArgument)]


class DynamicSizes:
    """The symbols in the shapes of a program's inputs. Each is named for the first axis that has it, as `x_dim0`."""

    def __init__(self, program: ExportedProgram) -> None:
        self._program = program
        self._sizes: dict[sympy.Symbol, torch.SymInt] = {}  # A size that depends on each symbol.
        names: dict[sympy.Symbol, str] = {}
        for node in input_nodes(program):
            stated = program.graph_module.meta.get("custom", {}).get(SIZE_NAMES, {}).get(node.name, {})
            for axis, size in enumerate(_shape_of(node)):
                for symbol in _formula(size).free_symbols:
                    self._sizes.setdefault(symbol, size)
                    if symbol == _formula(size):
                        names.setdefault(symbol, stated.get(str(axis), f"{node.name}_dim{axis}"))
        self._names = {symbol: names.get(symbol, symbol.name) for symbol in self._sizes}

    def fix(self, sizes: Mapping[str, int]) -> None:
        """Makes the named sizes static in the inputs. Tracing the program again carries that to the other nodes."""
        ranges = self.ranges()
        for name, size in sizes.items():
            if name not in ranges:
                raise ModelError(f"it has no dimension '{name}'; it names {', '.join(ranges) or 'none'}")
            if problem := ranges[name].why_not(name, size):
                raise ModelError(problem)
        values = {symbol: sizes[name] for symbol, name in self._names.items() if name in sizes}
        for node in input_nodes(self._program):
            old = _shape_of(node)
            new = [int(fixed) if (fixed := _formula(size).subs(values)).is_number else size for size in old]
            if any(_formula(size).free_symbols & values.keys() for size in old):
                with node.meta["val"].fake_mode:
                    node.meta["val"] = node.meta["val"].new_empty(new)
        self._names = {symbol: name for symbol, name in self._names.items() if symbol not in values}

    def now_static(self) -> list[str]:
        """Returns the names of the sizes that tracing has since replaced by their example values."""
        return [name for symbol, name in self._names.items() if _formula(self._sizes[symbol]).is_number]

    def ranges(self) -> dict[str, SizeRange]:
        """Returns the values for which the program was traced, by the name of each size."""
        ranges = {}
        for symbol, name in self._names.items():
            shapes = self._sizes[symbol].node.shape_env
            bounds = self._program.range_constraints.get(symbol) or shapes.var_to_range[symbol]
            ranges[name] = SizeRange(
                least=int(bounds.lower) if bounds.lower > _LEAST_TRACED_SIZE else 0,
                most=int(bounds.upper) if bounds.upper.is_Integer else None,
                example=int(shapes.backed_var_to_val[symbol]),
            )
        return ranges

    def value_of(self, name: str, node: Node) -> ModelValue:
        """Returns the shape and the type of a node's value."""
        value = node.meta["val"]
        dtype = _SCALAR_TYPES.get(type(value)) or str(torch.as_tensor(value).dtype).removeprefix("torch.")
        return ModelValue(name, [self._dimension(size) for size in _shape_of(node)], dtype)

    def _dimension(self, size: int | torch.SymInt) -> int | str:
        formula = _formula(size)
        if formula.is_number:
            return int(formula)
        if not formula.free_symbols <= self._names.keys():
            return ""  # It depends on the data.
        return str(formula.xreplace({symbol: sympy.Symbol(name, integer=True) for symbol, name in self._names.items()}))


def _shape_of(node: Node) -> tuple[Any, ...]:
    return tuple(getattr(node.meta["val"], "shape", ()))


def _formula(size: int | torch.SymInt) -> sympy.Expr:
    return size.node.expr if isinstance(size, torch.SymInt) else sympy.Integer(size)
