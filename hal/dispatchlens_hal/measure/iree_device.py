"""Builds the flags that give IREE's tools a device, the weights and the inputs of a call."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dispatchlens_analyses.host.arguments import Parameter
from dispatchlens_analyses.host.dry_runs import dry_run
from dispatchlens_analyses.host.ssa_values import range_of
from dispatchlens_analyses.host.values import Allocation, array_type_text, byte_length
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.rewrites.devices import device_driver, device_flags
from dispatchlens_analyses.symbolic.nodes import Index, bounds
from dispatchlens_hal.arrays import Bytes, copy_into
from dispatchlens_hal.device.arguments import Call
from dispatchlens_hal.device.parameters import archive_suffix
from dispatchlens_hal.iree.tools import IreeTools
from dispatchlens_hal.protocol.jobs import ParameterFile
from dispatchlens_hal.synthetic import fill_synthetic

_ONE_THREAD_DRIVER = "local-sync"
_THREADED_DRIVER = "local-task"
_RUNTIME_TYPES = {"complex<f32>": "cf64", "complex<f64>": "cf128", "index": "i64"}


class IreeDevice(NamedTuple):
    """A device of IREE's runtime."""

    name: str
    threads: int | None
    """None if the device is not the CPU."""
    flags: list[str]
    """What selects it, followed by the user's own flags."""


def choose_device(program: Program, tools: IreeTools, threads: int) -> IreeDevice:
    """Returns the device that the user named, or else one that suits the program and the number of threads."""
    name = tools.device or device_driver(program)
    if not tools.device and name == _ONE_THREAD_DRIVER and threads > 1:
        name = _THREADED_DRIVER
    flags = device_flags(program, name)
    if name == _THREADED_DRIVER:
        flags.append(f"--task_topology_group_count={threads}")
    flags += tools.run_flags
    if _THREADED_DRIVER in name:
        return IreeDevice(name, threads, flags)
    return IreeDevice(name, 1 if _ONE_THREAD_DRIVER in name else None, flags)


def parameter_flags(program: Program, files: Sequence[ParameterFile], folder: Path) -> list[str]:
    """Returns the flags that make IREE's tools read the same weights as our device does.

    IREE matches scopes exactly, so a file without a scope is given once for each scope that the program names. Of
    two files with one key IREE takes the first, so the files of the scope itself come first.
    """
    if not files:
        return []
    paths = [_named_for_format(file.path, folder / f"parameters{number}") for number, file in enumerate(files)]
    flags = []
    for scope in sorted(_parameter_scopes(program) | {file.scope for file in files}):
        for served in dict.fromkeys((scope, "")):
            # An empty scope is spelled out too, or IREE would split the path at an equals sign.
            flags += [f"--parameters={scope}={path}" for file, path in zip(files, paths) if file.scope == served]
    return flags


def _parameter_scopes(program: Program) -> set[str]:
    """Returns the scopes in which the initializers and entry points look for parameters."""
    allocations: set[Allocation] = set()
    for function in (*program.initializers, *program.entry_points):
        run = dry_run(program, function)
        held = filter(None, map(range_of, (*run.stored.values(), *run.results)))
        allocations.update(used.allocation for used in held)
        allocations.update(bound.range.allocation for command in run.commands for bound in command.ranges)
    return {part.parameter.scope for allocation in allocations for part in allocation.contents if part.parameter}


def _named_for_format(path: str, link: Path) -> Path:
    """Returns the path, or a link to it with the right suffix: IREE tells a format by the suffix, we by the content."""
    suffix = archive_suffix(Path(path))
    if path.lower().endswith(suffix):
        return Path(path)
    link = link.with_suffix(suffix)
    link.unlink(missing_ok=True)
    link.symlink_to(path)
    return link


def input_flag(parameter: Parameter, shape: Sequence[Index], element: str | None, data: Bytes, path: Path) -> str:
    """Returns the flag that gives IREE an array, which it writes to `path`. Only raw bytes suit every type."""
    data.tofile(path)
    marker = "&" if parameter.is_storage else ""
    return f"--input={marker}{array_type_text(shape, _RUNTIME_TYPES.get(element or '', element))}=@{path}"


def input_flags(call: Call, folder: Path) -> list[str]:
    """Returns the flags that give IREE the inputs of a call, written to a folder. Missing values are made up."""
    flags = []
    for position, (parameter, argument) in enumerate(zip(call.parameters, call.inputs)):
        if parameter.is_scalar:
            value = 1 if argument.values is None else argument.values.item()
            flags.append(f"--input={int(value) if isinstance(value, bool) else value}")
            continue
        data = np.empty(bounds(byte_length(argument.shape, argument.element))[0], np.uint8)
        if argument.values is None:
            fill_synthetic(data, call.element_as_used(position), argument.shape, position, is_weight=False)
        else:
            copy_into(data, argument.values, argument.element, argument.shape)
        flags.append(input_flag(parameter, argument.shape, argument.element, data, folder / f"input{position}.bin"))
    return flags
