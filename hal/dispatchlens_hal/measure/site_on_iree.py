"""Runs one dispatch alone on IREE, with the operands that it had on our device."""

import contextlib
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.host.commands import Dispatch
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.rewrites.devices import compile_flags
from dispatchlens_analyses.rewrites.mlir_text import spelling_of
from dispatchlens_analyses.rewrites.reproducers import reproducer_function
from dispatchlens_analyses.rewrites.site_text import export_of
from dispatchlens_analyses.rewrites.standalone import standalone_module
from dispatchlens_hal.iree.tools import IreeError, IreeTools
from dispatchlens_hal.measure.iree_device import choose_device
from dispatchlens_hal.measure.operands import Observation
from dispatchlens_hal.protocol.arrays import NumpyArray
from dispatchlens_native.cache import digest

_FEWEST_TOGETHER = 12
_TOGETHER = "together.vmfb"


def compile_together(program: Program, dispatches: Iterable[Dispatch], tools: IreeTools, folder: Path) -> None:
    """Compiles the functions for many dispatches as one module, which `outputs_on_iree` then finds in `folder`.

    The layers of a model share their kernels and differ in their offsets, so this compiles each kernel only once. If
    it fails, each dispatch is later compiled alone, which shows the one that IREE fails on.
    """
    functions: dict[str, str] = {}
    exports = []
    for dispatch in dispatches:
        with contextlib.suppress(ProgramError):
            name = _function_name(program, dispatch, tools)
            functions[name] = reproducer_function(name, dispatch, spelling_of(program))
            exports.append(export_of(dispatch))
    if len(functions) < _FEWEST_TOGETHER:
        return
    module = standalone_module(program, (), exports, "".join(functions.values()))
    flags = compile_flags(program, tools.compile_flags)
    with contextlib.suppress(IreeError):
        tools.run("iree-compile", *flags, "-", "-o", str(folder / _TOGETHER), stdin=module)
        for name in functions:
            (folder / f"{name}.vmfb").hardlink_to(folder / _TOGETHER)


def outputs_on_iree(
    program: Program, observation: Observation, tools: IreeTools, folder: Path, threads: int = 1
) -> list[NumpyArray]:
    """Returns what IREE computes from the observed inputs. Sites that do the same share a binary in `folder`."""
    name = _function_name(program, observation.dispatch, tools)
    binary = folder / f"{name}.vmfb"
    if not binary.exists():
        module = _module_of(program, observation.dispatch, name)
        flags = compile_flags(program, tools.compile_flags)
        tools.run("iree-compile", *flags, "-", "-o", str(binary), stdin=module)
    return outputs_of_binary(program, observation, tools, binary, name, threads)


def outputs_of_binary(
    program: Program, observation: Observation, tools: IreeTools, binary: Path, function: str, threads: int = 1
) -> list[NumpyArray]:
    """Returns what a function of a compiled module computes from the observed inputs, which are written beside it."""
    folder = binary.parent
    input_paths = [folder / f"input{position}.npy" for position in range(len(observation.inputs))]
    output_paths = [folder / f"output{position}.npy" for position in range(len(observation.output_pieces))]
    for path, array in zip(input_paths, observation.inputs):
        np.save(path, array)
    tools.run(
        "iree-run-module",
        f"--module={binary}",
        *choose_device(program, tools, threads).flags,
        f"--function={function}",
        *(f"--input=@{path}" for path in input_paths),
        *(f"--output=@{path}" for path in output_paths),
    )
    return [np.load(path) for path in output_paths]


def _function_name(program: Program, dispatch: Dispatch, tools: IreeTools) -> str:
    """Returns a name that dispatches share if they do the same."""
    return f"site_{digest(_module_of(program, dispatch, 'site'), repr(tools))}"


def _module_of(program: Program, dispatch: Dispatch, name: str) -> bytes:
    return standalone_module(
        program, (), [export_of(dispatch)], reproducer_function(name, dispatch, spelling_of(program))
    )
