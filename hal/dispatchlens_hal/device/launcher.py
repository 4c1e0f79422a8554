"""Turns commands into launches, after checking that they stay inside their buffers."""

import contextlib
import functools
from collections.abc import Iterable, Sequence
from dataclasses import replace

from dispatchlens_analyses.effects.costs import cost_of, parameter_values
from dispatchlens_analyses.errors import InputError, ProgramError
from dispatchlens_analyses.host.commands import Command, Dispatch, Fill
from dispatchlens_analyses.kernels.footprints import element_as_used
from dispatchlens_analyses.kernels.ir import GRID_SLOTS, Kernel
from dispatchlens_analyses.model.executables import Export
from dispatchlens_analyses.symbolic.nodes import bounds
from dispatchlens_analyses.symbolic.sizes import evaluate
from dispatchlens_analyses.units import counted
from dispatchlens_grammar.values.scalars import scalar_bytes, scalar_from_bytes
from dispatchlens_grammar.values.types import storage_bits
from dispatchlens_hal.compiler.library import PLAIN, KernelLibrary, kernel_for
from dispatchlens_hal.compiler.target import Instruments, Target
from dispatchlens_hal.device.extents import check_extents
from dispatchlens_hal.device.kept_weights import KeptWeights, constant_bindings, outline_of
from dispatchlens_hal.device.launches import CommandLaunch, CommandOutline, LoadedKernel, ParameterValues, load_kernel
from dispatchlens_hal.device.memory import ELIDED_CONSTANT, DeviceMemory, OutOfBoundsError, StorageRegion
from dispatchlens_hal.device.storage import LOAD_TIME, Gap
from dispatchlens_hal.device.transfers import Transfer, plan_copy, plan_fill, transfer_kernel
from dispatchlens_hal.device.weight_checks import check_type
from dispatchlens_hal.protocol.common import StandIn

_HEAVY_WORK = 50_000  # The FLOPs and bytes from which a command is worth a thread of its own.


class Launcher:
    """Prepares the commands of one device. It looks each kernel up in the library only once."""

    def __init__(self, memory: DeviceMemory, kernels: KernelLibrary, target: Target) -> None:
        self._memory = memory
        self._kernels = kernels
        self._target = target
        self.kept_weights = KeptWeights(memory.allocator, target.threads)
        self._export_kernels: dict[tuple[Export, Instruments, tuple[int, ...]], LoadedKernel] = {}
        self._load_transfer = functools.cache(lambda *kind: load_kernel(kernels, transfer_kernel(*kind), target))

    def prepare_with_kept_weights(self, command: Command) -> CommandLaunch:
        """Returns the launch of a command, with its weights packed ahead if the memory limit allows."""
        if isinstance(command, Dispatch) and (bindings := constant_bindings(command)):
            regions = [self._memory.region_of(bound.range, command.op) for bound in command.ranges]
            if all(regions[number].storage.call == LOAD_TIME for number in bindings):
                launch = self._prepare_dispatch(command, regions, PLAIN, bindings)
                if self.kept_weights.attach(launch):
                    return launch
        return self.prepare(command, PLAIN)

    def with_kept_weights(self, plain: CommandLaunch) -> CommandLaunch:
        """Returns an earlier launch again, with its weights packed ahead if the memory limit allows."""
        command = plain.command
        bindings = command.weight_bindings
        if (
            not command.export
            or not bindings
            or any(plain.bindings[number].storage.call != LOAD_TIME for number in bindings)
        ):
            return plain
        loaded = self._load_export(command.export, PLAIN, bindings)
        launch = CommandLaunch(command, loaded, plain.parameters, plain.bindings, is_heavy=plain.is_heavy)
        return launch if self.kept_weights.attach(launch) else plain

    def compile_for_kept_weights(self, commands: Iterable[CommandOutline]) -> None:
        """Compiles, on all cores, the kernels that these commands need if their weights are kept."""
        jobs: dict[tuple[Kernel, Target], None] = {}
        for command in commands:
            with contextlib.suppress(ProgramError):
                if command.export:
                    jobs[command.export.kernel, self._target_for(command.weight_bindings)] = None
        self._kernels.compile_all(jobs)

    def _target_for(self, constants: tuple[int, ...]) -> Target:
        return replace(self._target, constant_bindings=constants)

    def prepare(self, command: Command, instruments: Instruments) -> CommandLaunch:
        """Returns the launch of a command. The instruments are built into the kernel of a dispatch."""
        regions = [self._memory.region_of(bound.range, command.op) for bound in command.ranges]
        if isinstance(command, Dispatch):
            return self._prepare_dispatch(command, regions, instruments)
        if isinstance(command, Fill):
            regions[0].take_gaps()
            return self._prepare_transfer(command, plan_fill(command, regions[0].length), regions)
        return self._prepare_copy(command, *regions)

    def check(self, command: Command) -> None:
        """Makes the checks of `prepare`, for a command whose work a graph does."""
        regions = [self._memory.region_of(bound.range, command.op) for bound in command.ranges]
        if isinstance(command, Dispatch):
            export = _export_of(command)
            self._check_dispatch(command, export, export.kernel, regions)
            return
        if not isinstance(command, Fill):
            self._memory.fill_gaps(regions[0], "f32", (), command.op)
        regions[-1].take_gaps()

    def _prepare_copy(self, copy: Command, source: StorageRegion, target: StorageRegion) -> CommandLaunch:
        target = target.part(0, source.length)
        target.take_gaps()
        if self._memory.is_loading:
            _copy_gaps(source, target)
            _copy_weights(source, target)
        else:
            self._memory.fill_gaps(source, "f32", (), copy.op)
        return self._prepare_transfer(copy, plan_copy(source.length), [target, source])

    def _prepare_transfer(
        self, command: Command, transfer: Transfer, bindings: Sequence[StorageRegion]
    ) -> CommandLaunch:
        loaded = self._load_transfer(transfer.element, isinstance(command, Fill))
        parameters: ParameterValues = {
            loaded.kernel.parameters[slot]: value for slot, value in transfer.values_by_slot.items()
        }
        return CommandLaunch(
            outline_of(command), loaded, parameters, bindings, is_heavy=bindings[0].length > _HEAVY_WORK
        )

    def _prepare_dispatch(
        self,
        dispatch: Dispatch,
        bindings: Sequence[StorageRegion],
        instruments: Instruments,
        constants: tuple[int, ...] = (),
    ) -> CommandLaunch:
        export = _export_of(dispatch)
        loaded = self._load_export(export, instruments, constants)
        parameters = self._check_dispatch(dispatch, export, loaded.kernel, bindings)
        cost = cost_of(dispatch)
        is_heavy = bounds(cost.flops + cost.bytes).high > _HEAVY_WORK
        launch = CommandLaunch(outline_of(dispatch), loaded, parameters, bindings, is_heavy=is_heavy)
        scratch_bytes = launch.shared_bytes + launch.private_bytes * self._target.threads
        self._memory.allocator.check(scratch_bytes, dispatch.op)
        return launch

    def _check_dispatch(
        self, dispatch: Dispatch, export: Export, kernel: Kernel, bindings: Sequence[StorageRegion]
    ) -> ParameterValues:
        """Returns the parameters of a dispatch. Raises `ProgramError` if it lacks data or would leave its buffers."""
        if kernel.elided:
            if not self._memory.allows_synthetic:
                raise InputError(ELIDED_CONSTANT, kernel.elided[0])
            self._memory.stand_ins.add(StandIn.WEIGHTS)
        parameters = _parameters_of(dispatch, kernel)
        check_extents(dispatch, kernel, parameters)
        if any(span.binding is not None and span.binding >= len(bindings) for span in kernel.spans):
            given = counted(len(bindings), "binding")
            raise ProgramError(f"the kernel uses more than the {given} that the site gives", dispatch.op)
        self._prepare_bindings(dispatch, export, bindings, parameters)
        return parameters

    def _prepare_bindings(
        self, dispatch: Dispatch, export: Export, bindings: Sequence[StorageRegion], parameters: ParameterValues
    ) -> None:
        """Checks the bounds of the bindings and the types of weights, and fills the gaps in what the kernel reads."""
        # Reads come first: a write to the same bytes would hide their gaps.
        for footprint in sorted(export.footprints, key=lambda footprint: footprint.is_write):
            span = footprint.span
            binding = bindings[span.binding or 0]
            start = evaluate(footprint.start, parameters)
            end = evaluate(footprint.end, parameters)
            if isinstance(start, int) and isinstance(end, int):
                if not footprint.is_write:
                    check_type(binding.part(start, end), span.element, dispatch.op)
            else:
                # Only the running kernel knows which bytes it touches.
                start = 0
                end = binding.length
            if (start < 0 or end > binding.length) and evaluate(footprint.size, parameters) != 0:
                raise OutOfBoundsError(
                    f"the kernel touches bytes {start} to {end} of binding {span.binding}, which has {binding.length}",
                    dispatch.op,
                    [span.op] if span.op else [],
                )
            if not binding.storage.gaps:
                continue
            touched = binding.part(start, end)
            if footprint.is_write:
                touched.take_gaps()
            else:
                shape = [bounds(evaluate(extent, parameters)).low for extent in span.shape]
                self._memory.fill_gaps(touched, element_as_used(export.kernel, span), shape, dispatch.op)

    def _load_export(self, export: Export, instruments: Instruments, constants: tuple[int, ...]) -> LoadedKernel:
        key = (export, instruments, constants)
        if key not in self._export_kernels:
            kernel = kernel_for(export, instruments)
            self._export_kernels[key] = load_kernel(self._kernels, kernel, self._target_for(constants), instruments)
        return self._export_kernels[key]


def _export_of(dispatch: Dispatch) -> Export:
    if dispatch.export is None:
        raise ProgramError("the executable of this dispatch is not in this file", dispatch.op)
    return dispatch.export


def _copy_gaps(source: StorageRegion, target: StorageRegion) -> None:
    """Marks as missing in the target of a copy what is missing in its source."""
    gaps = source.take_gaps()
    if not gaps:
        return
    source.storage.gaps += gaps
    shift = target.start - source.start
    target.storage.gaps += [Gap(gap.start + shift, gap.end + shift) for gap in gaps]
    target.storage.missing_part = source.storage.missing_part


def _copy_weights(source: StorageRegion, target: StorageRegion) -> None:
    """Notes which parameters the target of a copy holds afterwards."""
    shift = target.start - source.start
    target.storage.weights += [
        weight._replace(start=max(weight.start, source.start) + shift, end=min(weight.end, source.end) + shift)
        for weight in source.weights()
    ]


def _parameters_of(dispatch: Dispatch, kernel: Kernel) -> ParameterValues:
    """Returns the value of each of a kernel's parameters. Raises `ProgramError` if the site leaves one out."""
    values = parameter_values(dispatch, kernel)
    parameters: ParameterValues = {}
    for slot, parameter in kernel.parameters.items():
        value = values.get(parameter)
        is_push_constant = slot >= GRID_SLOTS
        if not isinstance(value, int | float):
            what = f"push constant {slot - GRID_SLOTS}" if is_push_constant else "the workgroup count"
            raise ProgramError(f"the kernel needs {what}, which the site does not give", dispatch.op)
        if is_push_constant:
            value = reinterpreted(value, dispatch.constants[slot - GRID_SLOTS].type, parameter.type)
        parameters[parameter] = value
    return parameters


def reinterpreted(value: int | float, given_type: str, element: str) -> int | float:
    """Returns a push constant as the type that the kernel reads, which need not be the one that the site gave it."""
    if given_type == element:
        return value
    size = max(storage_bits(element) // 8, 1)
    content = scalar_bytes(value, given_type).ljust(size, b"\0")[:size]
    return scalar_from_bytes(content, element)
