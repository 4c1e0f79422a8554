"""Makes one kernel of those that differ only in some floats, such as the scale of each quantised layer.

IREE writes such a number into the kernel, so that a model of many equal layers would compile each of them anew.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from dispatchlens_analyses.kernels.folds import folds_in
from dispatchlens_analyses.kernels.ir import GRID_SLOTS, Kernel, Nest
from dispatchlens_analyses.symbolic.building import rewrite
from dispatchlens_analyses.symbolic.nodes import Constant, Node, Parameter, nodes_in
from dispatchlens_hal.compiler.printing import kernel_text


class Generalized(NamedTuple):
    """A kernel with more parameters, and the values with which it does the work of another."""

    kernel: Kernel
    literals: Mapping[Parameter, Constant]


def generalized(kernels: Iterable[Kernel]) -> dict[Kernel, Generalized]:
    """Returns, for each kernel that differs from another only in literals, one with parameters in their place."""
    families: dict[str, list[Kernel]] = defaultdict(list)
    for kernel in kernels:
        if literals := _literals_of(kernel):
            families[kernel_text(_with_parameters(kernel, literals).kernel)].append(kernel)
    found: dict[Kernel, Generalized] = {}
    for family in (family for family in families.values() if len(family) > 1):
        # Those that all share stay, since they make up formulas such as GELU, which the compiler recognizes.
        varying = [values for values in zip(*map(_literals_of, family)) if len(set(values)) > 1]
        found |= {kernel: _with_parameters(kernel, own) for kernel, own in zip(family, zip(*varying))}
    return found


def _literals_of(kernel: Kernel) -> list[Constant]:
    """Returns the floats of a kernel's one nest that stand outside its folds, where none decides a schedule."""
    nest = kernel.statements[0]
    if len(kernel.statements) > 1 or not isinstance(nest, Nest):
        return []
    in_folds = set(nodes_in(folds_in(nest.roots), Constant))
    return [each for each in nodes_in(nest.roots, Constant) if each.type == "f32" and each not in in_folds]


def _with_parameters(kernel: Kernel, literals: Sequence[Constant]) -> Generalized:
    first_slot = GRID_SLOTS + len(kernel.parameters)
    new = {Parameter(slot, literal.type): literal for slot, literal in enumerate(literals, first_slot)}
    replacements: dict[Node, Node] = {literal: parameter for parameter, literal in new.items()}
    (nest,) = kernel.statements
    assert isinstance(nest, Nest)
    roots = rewrite(nest.roots, lambda original, rebuilt: replacements.get(original, rebuilt))
    parameters = kernel.parameters | {parameter.slot: parameter for parameter in new}
    return Generalized(Kernel([nest.with_roots(roots)], parameters, kernel.spans), new)
