"""Follows the integers of one function as formulas that hold on every call of it, whoever the caller is."""

import contextlib
from typing import NamedTuple

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.host.commands import Machine
from dispatchlens_analyses.host.dry_runs import value_after_loading
from dispatchlens_analyses.host.evaluator import Host
from dispatchlens_analyses.host.ssa_values import Value, as_size
from dispatchlens_analyses.kernels.ir import GRID_SLOTS
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.model.sites import sites_in
from dispatchlens_analyses.symbolic.building import NATURAL_INDEX_OPS, SIGNED_INDEX_OPS, build, rewrite
from dispatchlens_analyses.symbolic.nodes import (
    INDEX,
    Index,
    Node,
    Parameter,
    Symbol,
    bounds,
    ceil_div,
    is_unknown,
    lift,
    nodes_in,
    plain,
    symbol,
    terms_of,
    unknown,
    walk,
)
from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.tree import Op

_WIDE_TYPES = (INDEX, "i64")
_CASTS = ("index_cast", "index_castui", "trunci")
_POLYNOMIAL_OPS = ("constant", "symbol", "sum", "floordiv", "mod")
_JOINING_OPS = ("parameter", "constant", "extui", "shli", "ori", "index_cast", "index_castui")
_WORD_BITS = 32
_LEAST_SIGNED = -(1 << 31)


class HostValue(NamedTuple):
    """An SSA value of host code."""

    name: str
    type: str


class SizeFormulas:
    """Is shown the ops of a function in order. An integer that it cannot follow becomes a symbol of its own.

    `host.values` holds the numbers and the formulas, so `host` can then evaluate the function's commands.
    """

    def __init__(self, program: Program, function: Op) -> None:
        self.host = Host(program, Machine(), _immutable_number)
        self._function = function
        self.sources: dict[Symbol, HostValue] = {}
        self.extents: set[Symbol] = set()
        """The symbols that are the extent of a tensor. Any other may be an integer of any size."""
        self.words: dict[str, Index] = {}
        """What the i32 values stand for in which IREE passes an index: the whole index, or 0 for its high word."""
        self._high_words: set[str] = set()
        self._extent_names = _names_of_extents(program, function)

    def define_opaque(
        self, name: str, stated_type: str | None, is_natural: bool = False, is_extent: bool = False
    ) -> None:
        """Defines a value of which nothing is known, but perhaps that it is not negative, or is an extent."""
        if stated_type not in _WIDE_TYPES:
            self._define(name, unknown(f"only a call knows {name}"))
            return
        is_extent = is_extent or name in self._extent_names
        size = symbol(name, 0 if is_natural or is_extent else _LEAST_SIGNED)
        if is_extent:
            self.extents.add(size)
        self.sources[size] = HostValue(name, stated_type)
        self._define(name, size)

    def follow(self, op: Op) -> None:
        """Defines the results of an op."""
        view = op.view_or_none
        types = view.result_types if view else []
        operands = [(self.host.value_named(name), name) for name, _ in view.typed_operands()] if view else []
        is_arithmetic = op.name.startswith("arith.") or op.name in ("util.align", "util.assume.int")
        is_of_numbers = is_arithmetic and all(isinstance(value, int | float) for value, _ in operands)
        if is_of_numbers or op.name == "util.global.load":
            self.host.step(op)
            results = [self.host.values.get(name) for name in op.results]
        elif op.name == "util.assume.int":
            results = [value for value, _ in operands]
        else:
            results = []

        for position, name in enumerate(op.results):
            result = results[position] if position < len(results) else None
            stated_type = types[position] if position < len(types) else None
            if isinstance(result, int | float | Node) and not is_unknown(result):
                self._define(name, result)
            elif is_arithmetic and len(op.results) == 1:
                self._follow_arithmetic(op, stated_type, operands)
            else:
                self.define_opaque(name, stated_type, is_extent=op.name == "hal.buffer_view.dim")

    def _follow_arithmetic(self, op: Op, stated_type: str | None, operands: list[tuple[Value, str]]) -> None:
        (name,) = op.results
        operation = op.name.partition(".")[2]
        has_wide_operands = all(kind in _WIDE_TYPES for _, kind in op.view.typed_operands())
        sizes = [value for value, _ in operands if isinstance(value, int | Node) and not is_unknown(value)]
        if not has_wide_operands or len(sizes) < len(operands):
            self.define_opaque(name, stated_type, is_natural=operation in ("index_castui", "extui"))
            return
        if operation in _CASTS and stated_type == "i32":
            self.define_opaque(name, stated_type)
            self.words[name] = 0 if operands[0][1] in self._high_words else sizes[0]
            return

        formula = _formula(operation, sizes) if stated_type in _WIDE_TYPES else None
        if formula is not None and all(part.op in _POLYNOMIAL_OPS for part in walk([formula])):
            self._define(name, formula)
            if name in self._extent_names and bounds(formula).low < 0:
                self._express_by(HostValue(name, stated_type or INDEX), formula, op)
            return
        self.define_opaque(name, stated_type, is_natural=formula is not None and bounds(formula).low >= 0)
        if operation == "shrui" and sizes[1] == _WORD_BITS:
            self._high_words.add(name)

    def _express_by(self, extent: HostValue, formula: Index, op: Op) -> None:
        """Makes an extent such as `n - 2` a symbol in the place of `n`, so that it is known not to be negative."""
        terms = terms_of(formula)
        replaceable = [
            size
            for size in nodes_in([formula], Symbol)
            if terms.get((size,)) == 1 and size not in nodes_in([formula - size], Symbol)
        ]
        # Only in a function's one block does the extent dominate all later uses of the symbol.
        if not replaceable or op.parent is not self._function or len(self._function.regions[0].blocks) > 1:
            return
        old = max(replaceable, key=list(self.sources).index)
        new = symbol(extent.name, 0)
        self.sources[new] = extent
        self.extents.add(new)
        replacement = lift(new - (formula - old))
        for values in (self.host.values, self.words):
            names = [name for name, value in values.items() if isinstance(value, Node) and not is_unknown(value)]
            formulas = [as_size(values[name]) for name in names]
            changed = rewrite(formulas, lambda original, rebuilt: replacement if original is old else rebuilt)
            values.update(zip(names, map(plain, changed)))

    def _define(self, name: str, value: Value) -> None:
        # Regions that lie side by side may use one name for different values.
        self.words.pop(name, None)
        self._high_words.discard(name)
        self.host.values[name] = value


def joins_words(index: Node) -> bool:
    """Returns whether an index of a kernel is only put together from the words of its push constants."""
    return all(part.op in _JOINING_OPS for part in walk([index]))


def _names_of_extents(program: Program, function: Op) -> set[str]:
    """Returns the values that some kernel takes as the extent of a tensor, and those that they are cast from."""
    words: list[str] = []
    for site in sites_in(function).values():
        export = program.export_at(site)
        if export and export.function and site.op.name == "stream.cmd.dispatch":
            with contextlib.suppress(ProgramError, MalformedError):
                sizes = (size for span in export.kernel.spans for size in span.shape if joins_words(lift(size)))
                slots = {parameter.slot for parameter in nodes_in(sizes, Parameter)}
                words += (name for slot, name in enumerate(site.op.view.all("operand"), GRID_SLOTS) if slot in slots)

    definitions: dict[str, Op | None] = {}  # It is None for a name that several regions define.
    for op in function.walk() if words else ():
        definitions |= {name: None if name in definitions else op for name in op.results}
    names: set[str] = set()
    for name in set(words):
        while (cast := definitions.get(name)) and cast.name.removeprefix("arith.") in _CASTS and cast.view_or_none:
            ((name, _),) = cast.view.typed_operands()
            if definitions.get(name):
                names.add(name)
    return names


def _formula(operation: str, sizes: list[Index]) -> Index | None:
    if operation in _CASTS:
        return sizes[0]
    if operation == "align" and isinstance(sizes[1], int) and sizes[1] > 0:
        return ceil_div(sizes[0], sizes[1]) * sizes[1]
    if operation in ("minui", "maxui") and all(bounds(size).low >= 0 for size in sizes):
        return NATURAL_INDEX_OPS[operation](*sizes)
    if operation in ("divsi", "divui") and sizes[1] != 0 and sizes[0] % sizes[1] == 0:
        return sizes[0] // sizes[1]
    if operation in SIGNED_INDEX_OPS or operation in NATURAL_INDEX_OPS:
        return plain(build(operation, INDEX, *sizes))
    return None


def _immutable_number(host: Host, variable: Op) -> Value:
    if variable.view.attribute("is_mutable") is not None:
        return None
    value = value_after_loading(host.program, variable)
    return value if isinstance(value, int | float) else None
