"""A kernel made ready to run: its code, its arguments and its workgroup counts."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.kernels.ir import GRID_SLOTS, Kernel
from dispatchlens_analyses.model.executables import Export
from dispatchlens_analyses.symbolic.nodes import Index, Node, Unknown
from dispatchlens_analyses.symbolic.sizes import evaluate
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.scalars import scalar_bytes
from dispatchlens_hal.arrays import Bytes
from dispatchlens_hal.compiler.library import PLAIN, CompiledKernel, KernelLibrary
from dispatchlens_hal.compiler.target import Instruments, Target
from dispatchlens_hal.device.memory import StorageRegion
from dispatchlens_hal.device.storage import Words

ParameterValues = dict[Node, int | float]
_WORD_BYTES = 8


class LoadedKernel(NamedTuple):
    """A kernel with its machine code."""

    kernel: Kernel
    compiled: CompiledKernel


def load_kernel(
    kernels: KernelLibrary, kernel: Kernel, target: Target, instruments: Instruments = PLAIN
) -> LoadedKernel:
    return LoadedKernel(kernel, kernels.compile(kernel, target, instruments))


class CommandOutline(NamedTuple):
    """What a launch keeps of its command. The command itself would keep its allocations from being reused."""

    op: Op
    kind: str
    export: Export | None
    weight_bindings: tuple[int, ...]
    """The bindings that hold weights which its kernel could pack ahead."""


class StageLaunch(NamedTuple):
    """One stage of a launch. It starts when the stage before it has ended."""

    entry_point: int
    workgroups: int
    is_constant: bool


class Launch:
    """One execution of a kernel. It keeps alive all the memory whose addresses it holds."""

    def __init__(
        self,
        loaded: LoadedKernel,
        parameters: ParameterValues,
        bindings: Sequence[StorageRegion],
        *,
        is_heavy: bool,
        op: Op | None = None,
    ) -> None:
        self.kernel = loaded.kernel
        self.compiled = loaded.compiled
        self.parameters = parameters
        self.bindings = bindings
        self.is_heavy = is_heavy  # Whether it is worth a thread of its own in a concurrent region.
        self.probes: Words | None = None  # What instrumented code reports through.
        self._kept_arena: Bytes | None = None

        schedule = self.compiled.schedule
        self.stages = [
            StageLaunch(entry_point, max(self._number(stage.count, op), 0), stage.is_constant)
            for entry_point, stage in zip(self.compiled.entry_points, schedule.stages)
        ]
        self.private_bytes = max(self._number(size, op) for size in schedule.scratch.private_bytes_by_stage)
        self.shared_bytes = self._number(schedule.scratch.shared_bytes, op)
        self.parameter_words = self._pack_parameters()
        self.kept_bytes = self._number(schedule.scratch.kept_bytes, op)
        self._addresses = np.array([0, *(region.storage.address + region.start for region in bindings)], np.int64)
        self.binding_addresses = self._addresses[1:]

    def keep_in(self, arena: Bytes) -> None:
        """Gives the kernel the memory of its packed weights, whose address it finds before those of its bindings."""
        self._kept_arena = arena
        self._addresses[0] = arena.ctypes.data

    @property
    def grid(self) -> list[int]:
        """The workgroup counts along x, y and z: the program's if its kernel is tiled, or else our schedule's."""
        if not self.kernel.uses_grid:
            return [max(stage.workgroups for stage in self.stages), 1, 1]
        return [int(self.parameters[self.kernel.parameters[axis]]) for axis in range(GRID_SLOTS)]

    def _number(self, expression: Index, op: Op | None) -> int:
        value = evaluate(expression, self.parameters)
        if not isinstance(value, int):
            raise ProgramError(f"a size in the kernel is not known before it runs: {value.expect(Unknown).reason}", op)
        return value

    def _pack_parameters(self) -> Words:
        """Returns the parameters as the kernel reads them: each in the low bytes of the word of its slot."""
        words = [bytes(_WORD_BYTES)] * (max(self.kernel.parameters, default=0) + 1)
        for slot, parameter in self.kernel.parameters.items():
            words[slot] = scalar_bytes(self.parameters[parameter], parameter.type).ljust(_WORD_BYTES, b"\0")
        return np.frombuffer(b"".join(words), np.int64)


class CommandLaunch(Launch):
    """The launch that carries out a command of the program."""

    def __init__(
        self,
        command: CommandOutline,
        loaded: LoadedKernel,
        parameters: ParameterValues,
        bindings: Sequence[StorageRegion],
        *,
        is_heavy: bool,
    ) -> None:
        super().__init__(loaded, parameters, bindings, is_heavy=is_heavy, op=command.op)
        self.command = command
