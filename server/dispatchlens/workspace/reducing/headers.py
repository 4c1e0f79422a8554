"""The comment at the top of a reduced program, with the commands that show its failure to someone who has only IREE."""

import contextlib
import math
import shlex
from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import NamedTuple

import numpy as np
from llvmlite.binding import get_host_cpu_name

from dispatchlens.errors import Error
from dispatchlens.workspace.calls import CallSpec
from dispatchlens.workspace.execution import execute, job_for
from dispatchlens.workspace.iree import run_tool
from dispatchlens.workspace.reducing.criteria import Specimen, Verifying
from dispatchlens.workspace.workspace import Workspace
from dispatchlens_analyses.host.values import array_type_text
from dispatchlens_analyses.rewrites.devices import HOST_PROCESSOR, device_flags
from dispatchlens_grammar.values.scalars import numpy_type
from dispatchlens_grammar.values.types import is_float, signless
from dispatchlens_hal.device.arguments import Call
from dispatchlens_hal.iree.tools import IreeError
from dispatchlens_hal.protocol.arrays import NumpyArray
from dispatchlens_hal.protocol.jobs import Input
from dispatchlens_hal.protocol.requests import RunRequest

_MOST_INLINE = 256  # Of the elements of an array on a command line. A larger one goes into a file.
_TYPES_AS_TEXT = ("f16", "bf16", "f32", "f64", "i8", "i16", "i32", "i64")


class Names(NamedTuple):
    """What the commands call the files. They are run in the folder of the program."""

    program: str

    @property
    def binary(self) -> str:
        return f"{PurePath(self.program).stem}.vmfb"

    @property
    def data_folder(self) -> str:
        return f"{PurePath(self.program).stem}.data"


class Demonstration(NamedTuple):
    """Commands that show a failure, and the files in `Names.data_folder` that they read."""

    commands: list[str]
    files: dict[str, bytes]


def compile_command(flags: Sequence[str], names: Names) -> str:
    return shlex.join(["iree-compile", *flags, names.program, "-o", names.binary])


def verify_command(workspace: Workspace, call: CallSpec, tolerances: Sequence[str], names: Names) -> str:
    """Returns the command that compares a program with our device, on synthetic inputs of a call's shapes."""
    settings = workspace.settings
    flags = [f"--iree-compile-flag={flag}" for flag in settings.iree_compile_flags]
    flags += [f"--iree-run-flag={flag}" for flag in settings.iree_run_flags]
    flags += [f"--device={settings.device}"] if settings.device else []
    flags += [f"--input={argument}" for argument in call.inputs or ()]
    return shlex.join(["dispatchlens", "verify", names.program, *flags, *tolerances])


def where_it_failed(workspace: Workspace, flags: Sequence[str]) -> list[str]:
    """Returns lines on the release of IREE, and on the processor if the flags mean this machine's."""
    lines = []
    with contextlib.suppress(IreeError):
        printed = run_tool(workspace.access, workspace.settings, "iree-compile", "--version").decode(errors="replace")
        lines += [line.strip() for line in printed.splitlines() if "compiler version" in line]
    if HOST_PROCESSOR in flags:
        lines.append(f"The host's processor is {get_host_cpu_name()}.")
    return lines


def failing_run(
    verifying: Verifying, specimen: Specimen, flags: Sequence[str], names: Names, seconds: float
) -> Demonstration | None:
    """Returns commands with which IREE's own tools fail on a program. Each has been run; None says that none failed."""
    with contextlib.suppress(Error, IreeError):
        workspace, call = verifying.opened(specimen, seconds)
        access, settings = workspace.access, workspace.settings
        folder = access.temporary_folder()
        binary = str(folder / "module.vmfb")
        run_tool(access, settings, "iree-compile", *flags, "-", "-o", binary, stdin=specimen.text)
        whole_call = Call(call.source.program, job_for(call))
        fixed_flags = [*device_flags(call.source.program, settings.device), *settings.iree_run_flags]
        fixed_flags.append(f"--function={whole_call.function.symbol}")
        for inputs in _inputs_with_values(whole_call.inputs):
            ours = execute(workspace, RunRequest(job=job_for(call.with_inputs(inputs))))
            expected = [Input(each.shape, element, each) for each, element in zip(ours.results, ours.elements)]
            arrays = {"input": inputs, "expected_output": expected}
            array_flags, files = _array_flags(arrays, str(folder))
            for name, content in files.items():
                (folder / name).write_bytes(content)
            try:
                run_tool(access, settings, "iree-run-module", f"--module={binary}", *fixed_flags, *array_flags)
            except IreeError:
                words = [f"--module={names.binary}", *fixed_flags, *_array_flags(arrays, names.data_folder)[0]]
                return Demonstration([compile_command(flags, names), shlex.join(["iree-run-module", *words])], files)
    return None


def _inputs_with_values(inputs: Sequence[Input]) -> Iterator[tuple[Input, ...]]:
    """Yields the inputs with values for those that have none: small whole numbers, which read well, and then others."""
    generator = np.random.default_rng(0)

    def filled(argument: Input, is_whole: bool) -> Input:
        if argument.values is not None:
            return argument
        values: NumpyArray
        if is_float(argument.element):
            values = generator.integers(1, 4, argument.shape) if is_whole else generator.uniform(-1, 1, argument.shape)
        else:
            values = generator.integers(0, 2, argument.shape)  # These are valid as indices.
        return Input(argument.shape, argument.element, np.asarray(values).astype(numpy_type(argument.element)))

    for is_whole in (True, False):
        yield tuple(filled(argument, is_whole) for argument in inputs)


def _array_flags(arrays: dict[str, Sequence[Input]], folder: str) -> tuple[list[str], dict[str, bytes]]:
    """Returns a flag for each array under the name of its list, and the files in `folder` that some of them name."""
    flags, files = [], {}
    for flag, group in arrays.items():
        for position, array in enumerate(group):
            assert array.values is not None
            element = signless(array.element)
            values = np.broadcast_to(array.values.reshape(-1), math.prod(array.shape))
            if values.size <= _MOST_INLINE and element in _TYPES_AS_TEXT:
                numbers = values.astype(float) if is_float(element) else values.view(numpy_type(element))
                spelled = ",".join(f"{each:.9g}" if is_float(element) else str(each) for each in numbers.tolist())
            else:
                name = f"{flag}{position}.bin"
                files[name] = values.tobytes()
                spelled = f"@{folder}/{name}"
            flags.append(f"--{flag}={array_type_text(array.shape, element)}={spelled}")
    return flags, files
