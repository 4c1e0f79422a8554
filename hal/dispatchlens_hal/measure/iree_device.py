"""Chooses the device that IREE's tools run a program on."""

from typing import NamedTuple

from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.rewrites.devices import device_driver
from dispatchlens_hal.iree_tools import IreeTools
from dispatchlens_hal.protocol.jobs import ParameterFile

_ONE_THREAD_DRIVER = "local-sync"
_THREADED_DRIVER = "local-task"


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
    flags = [f"--device={name}"]
    if name == _THREADED_DRIVER:
        flags.append(f"--task_topology_group_count={threads}")
    flags += tools.run_flags
    if _THREADED_DRIVER in name:
        return IreeDevice(name, threads, flags)
    return IreeDevice(name, 1 if _ONE_THREAD_DRIVER in name else None, flags)


def parameters_flag(file: ParameterFile) -> str:
    """Returns the flag that gives IREE's runtime a file of parameters."""
    return f"--parameters={file.scope}={file.path}" if file.scope else f"--parameters={file.path}"
