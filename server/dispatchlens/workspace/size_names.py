"""The names that an imported model or a PyTorch export gives to the dynamic sizes of its inputs."""

import re
from collections.abc import Iterator

from dispatchlens.workspace.importers import ImportedModel
from dispatchlens_analyses.model.program import Program, SizeNames
from dispatchlens_grammar.tree import Op

_SYMBOLIC_INT = re.compile(r'\s*"(\w+)"')
_BOUND_SHAPE = re.compile(r"\s*(%[\w$.-]+), \[(.*?)\], affine_map<\(\)\[(.*?)\] -> \((.*?)\)>")


def size_names(program: Program, model: ImportedModel | None) -> SizeNames:
    """Returns the names of an input program's dynamic sizes. `model` is what it was imported from, if anything."""
    return {
        (function.symbol or "", position, axis): name
        for function in program.entry_points
        for position, axis, name in (_named_sizes(model) if model else _bound_sizes(function))
    }


def _named_sizes(model: ImportedModel) -> Iterator[tuple[int, int, str]]:
    for position, argument in enumerate(model.inputs):
        for axis, name in enumerate(argument.dimensions):
            if isinstance(name, str) and name.isidentifier():
                yield position, axis, name


def _bound_sizes(function: Op) -> Iterator[tuple[int, int, str]]:
    """Yields the position, the axis and the name of each size that is one of the function's symbolic integers."""
    names = {
        op.results[0]: match[1]
        for op in function.find("torch.symbolic_int")
        if op.results and (match := _SYMBOLIC_INT.match(op.own_text()))
    }
    positions = {argument.name: position for position, argument in enumerate(function.regions[0].blocks[0].arguments)}
    for op in function.find("torch.bind_symbolic_shape"):
        match = _BOUND_SHAPE.match(function.anchor.chunk.expand(op.own_text()))
        if match is None or match[1] not in positions:
            continue
        values, symbols, sizes = (listing.split(", ") for listing in match.groups()[1:])
        value_of = dict(zip(symbols, values))
        for axis, size in enumerate(sizes):
            if name := names.get(value_of.get(size, "")):
                yield positions[match[1]], axis, name
