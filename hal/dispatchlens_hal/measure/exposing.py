"""Runs a kernel so that the host can read the tensors inside it, which are otherwise fused away or kept in scratch."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.host.commands import Dispatch
from dispatchlens_analyses.kernels.builder import Probes
from dispatchlens_analyses.kernels.effect_nodes import Noted
from dispatchlens_analyses.kernels.ir import (
    Branch,
    Buffer,
    Kernel,
    Load,
    Loop,
    Nest,
    Repeat,
    Statement,
    Storage,
    all_expressions,
    all_statements,
    loads_in,
    map_statements,
)
from dispatchlens_analyses.kernels.lowering import lower_kernel
from dispatchlens_analyses.rewrites.site_text import export_of
from dispatchlens_analyses.symbolic.building import rewrite
from dispatchlens_analyses.symbolic.nodes import Index, Node, nodes_in, plain
from dispatchlens_analyses.symbolic.sizes import evaluate
from dispatchlens_analyses.symbolic.value_nodes import PassThrough
from dispatchlens_grammar.tree import Op
from dispatchlens_hal.arrays import Bytes
from dispatchlens_hal.compiler.target import Target
from dispatchlens_hal.device.device import Device
from dispatchlens_hal.device.launches import Launch, load_kernel
from dispatchlens_hal.device.memory import StorageRegion
from dispatchlens_hal.measure.replay import Snapshot, overwritten_inputs


class ExposedKernel:
    """The kernel of a dispatch with each op's values noted, and with bindings in the place of its temporaries.

    Its methods raise `ProgramError` if the kernel cannot be built that way, or if its tensors do not fit in memory.
    """

    def __init__(self, device: Device, dispatch: Dispatch, probes_floats: bool = False) -> None:
        export = export_of(dispatch)
        if export.function is None:
            raise ProgramError("its kernel is not in this file", dispatch.op)
        self.kernel = lower_kernel(export.function, export.workgroup_size, Probes(floats=probes_floats, notes=True))
        self.temporaries = _lasting_temporaries(self.kernel)
        plain_launch = device.prepare(dispatch)
        self.parameters = plain_launch.parameters
        self._bindings = list(plain_launch.bindings)
        self._device = device
        self._dispatch = dispatch

    def makers(self) -> dict[Storage, Op]:
        """Returns the op whose result is stored in each temporary, and in each binding that is written."""
        nests = (statement for statement in all_statements(self.kernel.statements) if isinstance(statement, Nest))
        return {
            place.buffer.storage: self.kernel.origins[value.origin]
            for nest in nests
            for place, value in nest.stores
            if isinstance(value, Noted) and value.is_element
        }

    def readers(self) -> dict[Storage, Op]:
        """Returns the first op whose result is each binding's tensor, or a part of it."""
        notes = reversed(nodes_in(all_expressions(self.kernel.statements), Noted))
        return {
            note.value.buffer.storage: self.kernel.origins[note.origin]
            for note in notes
            if note.is_element and isinstance(note.value, Load) and not note.value.buffer.is_temporary
        }

    def run(self, target: Target, instrument: Callable[[Kernel], Kernel] | None = None) -> None:
        """Fills the temporaries, to which `instrument` may add. Operands that the kernel overwrites are put back."""
        device, op = self._device, self._dispatch.op
        runnable = replace(self.kernel, statements=without(self.kernel.statements, (Noted,)))
        if instrument:
            runnable = instrument(runnable)
        sizes = [max(self.number(buffer.byte_length), 0) for buffer in self.temporaries]
        device.memory.allocator.check(sum(sizes), op)
        for buffer, size in zip(self.temporaries, sizes):
            buffer.binding = len(self._bindings)
            self._bindings.append(StorageRegion.all_of(np.zeros(size, np.uint8)))
        loaded = load_kernel(device.kernels, runnable, target)
        operands = Snapshot(overwritten_inputs(device.memory, self._dispatch))
        device.run(Launch(loaded, self.parameters, self._bindings, is_heavy=False, op=op))
        operands.restore()

    def number(self, size: Index) -> int:
        number = evaluate(size, self.parameters)
        if not isinstance(number, int):
            raise ProgramError("the size of one of its tensors depends on the data", self._dispatch.op)
        return number

    def binding_of(self, buffer: Buffer) -> Bytes | None:
        """Returns the memory that a buffer's offset counts from. A temporary that is not exposed has none."""
        return None if buffer.binding is None else self._bindings[buffer.binding].data


def _lasting_temporaries(kernel: Kernel) -> list[Buffer]:
    """Returns the temporaries that carry values from one of the kernel's outermost statements to another."""
    users = Counter[Buffer]()
    for statement in kernel.statements:
        users.update(list(dict.fromkeys(load.buffer for load in loads_in(all_expressions([statement])))))
    return [buffer for buffer, count in users.items() if buffer.is_temporary and count > 1]


def without(statements: Sequence[Statement], marks: tuple[type[PassThrough], ...]) -> list[Statement]:
    """Returns the statements with its plain value in the place of each node of some classes."""

    def stripped(*roots: Index) -> list[Node]:
        return rewrite(roots, lambda _, node: node.value if isinstance(node, marks) else node)

    def strip(statement: Statement) -> Statement:
        match statement:
            case Nest():
                extents = list(map(plain, stripped(*statement.extents)))
                return replace(statement.with_roots(stripped(*statement.roots)), extents=extents)
            case Loop():
                return replace(statement, extent=plain(stripped(statement.extent)[0]))
            case Branch() | Repeat():
                return replace(statement, condition=stripped(statement.condition)[0])
        return replace(statement, operands=stripped(*statement.operands))

    return map_statements(statements, strip)
