"""Has IREE write the log of some kernels, and finish and run the last dump of one."""

import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from dispatchlens_analyses.host.commands import Dispatch
from dispatchlens_analyses.model.executables import Export
from dispatchlens_analyses.model.kernel_histories import expanded
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.rewrites.devices import compile_flags
from dispatchlens_analyses.rewrites.mlir_text import spelling_of
from dispatchlens_analyses.rewrites.reproducers import reproducer_function
from dispatchlens_analyses.rewrites.site_text import export_of
from dispatchlens_analyses.rewrites.standalone import standalone_module
from dispatchlens_hal.iree.tools import IreeError, IreeTools
from dispatchlens_hal.measure.operands import REPRODUCER_FUNCTION, Observation
from dispatchlens_hal.measure.site_on_iree import outputs_of_binary
from dispatchlens_hal.processes.children import run_in_own_group
from dispatchlens_hal.protocol.arrays import NumpyArray

_PRINT_CHANGES = ("--mlir-print-ir-after-all", "--mlir-print-ir-after-change", "--mlir-disable-threading")
_LAST_PHASE = "executable-targets"


class WrittenLog(NamedTuple):
    text: bytes
    failure: str | None
    """Why the compiler did not get to the end. The log has the dumps up to there."""


def log_of(program: Program, dispatches: Sequence[Dispatch], tools: IreeTools) -> WrittenLog:
    """Returns the dumps of the code generation of some dispatches' kernels, and of no other."""
    spelling = spelling_of(program)
    functions = (reproducer_function(f"site{number}", each, spelling) for number, each in enumerate(dispatches))
    module = standalone_module(program, (), list(map(export_of, dispatches)), "".join(functions))
    printed = []

    def keeping_the_log(
        command: Sequence[str], stdin: bytes, seconds: float | None
    ) -> subprocess.CompletedProcess[bytes]:
        process = run_in_own_group(command, stdin, seconds)
        printed.append(process.stderr)
        return process

    flags = [*compile_flags(program, tools.compile_flags), f"--compile-to={_LAST_PHASE}"]
    try:
        tools.run("iree-compile", *flags, *_PRINT_CHANGES, "-", stdin=module, runner=keeping_the_log)
    except IreeError as error:
        if not printed:
            raise
        failure = error.cause
        try:  # The cause is easier to find without the dumps.
            tools.run("iree-compile", *flags, "-", stdin=module)
        except IreeError as plain:
            failure = plain.cause
        return WrittenLog(printed[0], failure.removesuffix("."))
    return WrittenLog(printed[0], None)


def outputs_of_translated(
    program: Program, observation: Observation, translated: Export, tools: IreeTools, folder: Path
) -> list[NumpyArray]:
    """Returns what an executable in the LLVM dialect computes from the observed inputs. Raises `IreeError`."""
    function = reproducer_function(REPRODUCER_FUNCTION, observation.dispatch, spelling_of(program))
    function = function.replace(export_of(observation.dispatch).reference, translated.reference)
    module = standalone_module(program, (), [], f"{expanded(translated.executable)}\n{function}")
    flags = [flag for flag in compile_flags(program, tools.compile_flags) if not flag.startswith("--compile-from")]
    binary = folder / "translated.vmfb"
    tools.run("iree-compile", *flags, f"--compile-from={_LAST_PHASE}", "-", "-o", str(binary), stdin=module)
    return outputs_of_binary(program, observation, tools, binary, REPRODUCER_FUNCTION)
