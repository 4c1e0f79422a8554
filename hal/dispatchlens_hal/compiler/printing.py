"""Prints the kernel IR, for people and for the cache key.

Values are numbered in the order of their first use, so equal kernels print alike whatever their source called things.
Whatever decides the machine code must show in the text.
"""

import contextlib
import itertools
from collections.abc import Iterator, Sequence

from dispatchlens_analyses.kernels.ir import Branch, Buffer, Effect, Kernel, Load, Loop, Nest, Repeat, Statement
from dispatchlens_analyses.symbolic.nodes import INDEX, Constant, Index, Node, Sum, Variable, walk
from dispatchlens_analyses.symbolic.value_nodes import Fold
from dispatchlens_hal.compiler.nests import VectorNest
from dispatchlens_hal.compiler.stages import Schedule, Stage
from dispatchlens_native.cache import digest


def kernel_text(kernel: Kernel) -> str:
    """Returns the text of a kernel: what it is given, and then its statements."""
    printer = _Printer()
    printer.print_header(kernel)
    printer.print_statements(kernel.statements)
    return "\n".join(printer.lines) + "\n"


def schedule_text(schedule: Schedule) -> str:
    """Returns the text of a scheduled kernel: each stage, and the statements that one of its workgroups runs."""
    printer = _Printer()
    for number, stage in enumerate(schedule.stages):
        printer.print_stage(number, stage)
    return "\n".join(printer.lines) + "\n"


class _Printer:
    """Defines each value and buffer on a line of its own, just before its first use."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._indent = ""
        self._names: dict[Node, str] = {}
        self._value_count = 0
        self._buffer_names: dict[Buffer, str] = {}

    def print_header(self, kernel: Kernel) -> None:
        for _, parameter in sorted(kernel.parameters.items()):
            self._name(parameter)
        if kernel.spans:
            self._print(f"bindings {[span.binding for span in kernel.spans]}")
        if kernel.uses_grid:
            self._print("uses the workgroup grid")
        if kernel.ring is not None and kernel.site_id is not None:
            self._print(f"records to {self._buffer_name(kernel.ring)} as site {self._name(kernel.site_id)}")

    def print_stage(self, number: int, stage: Stage) -> None:
        workgroups = self._loops([stage.workgroup], [stage.count])
        self._print_block(f"stage {number}, workgroup {workgroups}", stage.body)

    def print_statements(self, statements: Sequence[Statement]) -> None:
        for statement in statements:
            match statement:
                case Nest():
                    self._print_nest(statement)
                case Loop():
                    keyword = "parallel for" if statement.is_parallel else "for"
                    loop = self._loops([statement.counter], [statement.extent])
                    self._print_block(f"{keyword} {loop}", statement.body)
                case Branch():
                    self._print_block(f"if {self._name(statement.condition)}", statement.body)
                    if statement.otherwise:
                        self._print_block("else", statement.otherwise)
                case Repeat():
                    self._print_block(f"repeat while {self._name(statement.condition)}", statement.body)
                case Effect():
                    self._print(f"effect {statement.record} ({self._listed(statement.operands)})")

    def _print(self, line: str) -> None:
        self.lines.append(self._indent + line)

    @contextlib.contextmanager
    def _indented_under(self, heading: str) -> Iterator[None]:
        self._print(f"{heading}:")
        outer_indent = self._indent
        self._indent += "  "
        yield
        self._indent = outer_indent

    def _print_block(self, heading: str, body: Sequence[Statement]) -> None:
        with self._indented_under(heading):
            self.print_statements(body)

    def _print_nest(self, nest: Nest) -> None:
        heading = f"nest ({self._loops(nest.variables, nest.extents)}) from op {nest.origin}"
        if isinstance(nest, VectorNest):
            heading += _vector_traits(nest)
        with self._indented_under(heading):
            for store in nest.stores:
                value = self._name(store.value)
                self._print(f"store {value} to {self._access(store.place)}")

    def _loops(self, counters: Sequence[Variable], extents: Sequence[Index]) -> str:
        return ", ".join(f"{self._name(counter)} < {self._name(extent)}" for counter, extent in zip(counters, extents))

    def _listed(self, values: Sequence[Index]) -> str:
        return ", ".join(map(self._name, values))

    def _name(self, value: Index) -> str:
        """Returns how to refer to a value, after printing the definitions that it needs."""
        if isinstance(value, int):
            return str(value)
        if value not in self._names:
            for expression in walk([value]):
                if expression not in self._names:
                    self._names[expression] = self._introduce(expression)
        return self._names[value]

    def _introduce(self, expression: Node) -> str:
        """Returns the text of a constant or a polynomial, which are written in place. Defines anything else."""
        if isinstance(expression, Constant):
            suffix = "" if expression.type == INDEX else f":{expression.type}"
            return f"{expression.value!r}{suffix}"
        if isinstance(expression, Sum):
            return " + ".join(itertools.starmap(self._term, expression.terms.items()))
        definition = self._definition(expression)
        if expression.type not in (INDEX, ""):
            definition += f" : {expression.type}"
        name = f"%{self._value_count}"
        self._value_count += 1
        self._print(f"{name} = {definition}")
        return name

    def _term(self, factors: Sequence[Node], coefficient: int) -> str:
        words = [self._name(factor) for factor in factors]
        if coefficient != 1 or not words:
            words.insert(0, str(coefficient))
        return "*".join(words)

    def _definition(self, expression: Node) -> str:
        if isinstance(expression, Load):
            return f"load {self._access(expression)}"
        if isinstance(expression, Fold):
            return self._fold(expression)
        if isinstance(expression, Variable):
            extent = expression.extent
            return "variable" if extent is None else f"variable below {self._name(extent)}"
        words = [expression.op, *map(repr, expression.fields.values())]
        if expression.args:
            words.append(self._listed(expression.args))
        return " ".join(words)

    def _fold(self, loop: Fold) -> str:
        loops = self._loops(loop.counters, loop.extents)
        updates = [
            f"{self._name(accumulator)} = {self._name(initial)} then {self._name(following)}"
            for accumulator, initial, following in zip(loop.accumulators, loop.initial, loop.following)
        ]
        return f"fold ({loops}) {', '.join(updates)}"

    def _access(self, access: Load) -> str:
        return f"{self._buffer_name(access.buffer)}[{self._listed(access.args)}]"

    def _buffer_name(self, buffer: Buffer) -> str:
        if buffer not in self._buffer_names:
            definition = f"{_memory_of(buffer)} at {self._name(buffer.offset)}, shape [{self._listed(buffer.shape)}]"
            if buffer.stated_strides:
                definition += f", strides [{self._listed(buffer.stated_strides)}]"
            name = f"@{len(self._buffer_names)}"
            self._buffer_names[buffer] = name
            self._print(f"{name} = {definition} : {buffer.element}")
        return self._buffer_names[buffer]


def _memory_of(buffer: Buffer) -> str:
    if buffer.binding is not None:
        return f"binding {buffer.binding}"
    if buffer.data is not None:
        return f"constant {digest(buffer.data())}"
    return "temporary"


def _vector_traits(nest: VectorNest) -> str:
    traits = f", {nest.width} lanes"
    if nest.is_tiled:
        traits += ", tiled"
    if nest.may_overlap:
        traits += ", may overlap"
    if nest.lanes_go_outside:
        traits += ", lanes outside"
    if nest.live_lanes:
        traits += ", some masked"
    return traits
