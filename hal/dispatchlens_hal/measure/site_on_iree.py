"""Runs one dispatch alone on IREE, with the operands that it had on our device."""

from pathlib import Path

import numpy as np

from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.rewrites.devices import compile_flags
from dispatchlens_hal.iree.tools import IreeTools
from dispatchlens_hal.measure.iree_device import choose_device
from dispatchlens_hal.measure.operands import REPRODUCER_FUNCTION, Observation, module_of
from dispatchlens_hal.protocol.arrays import NumpyArray
from dispatchlens_native.cache import digest


def outputs_on_iree(program: Program, observation: Observation, tools: IreeTools, folder: Path) -> list[NumpyArray]:
    """Returns what IREE computes from the observed inputs. Sites that do the same share a binary in `folder`."""
    module = module_of(program, observation)
    flags = compile_flags(program, tools.compile_flags)
    binary = folder / f"{digest(module, repr(tools))}.vmfb"
    if not binary.exists():
        tools.run("iree-compile", *flags, "-", "-o", str(binary), stdin=module)

    input_paths = [folder / f"input{position}.npy" for position in range(len(observation.inputs))]
    output_paths = [folder / f"output{position}.npy" for position in range(len(observation.output_pieces))]
    for path, array in zip(input_paths, observation.inputs):
        np.save(path, array)
    tools.run(
        "iree-run-module",
        f"--module={binary}",
        *choose_device(program, tools, threads=1).flags,
        f"--function={REPRODUCER_FUNCTION}",
        *(f"--input=@{path}" for path in input_paths),
        *(f"--output=@{path}" for path in output_paths),
    )
    return [np.load(path) for path in output_paths]
