"""`dispatchlens reduce`."""

from argparse import Namespace
from pathlib import Path

from dispatchlens.cli import flags
from dispatchlens.cli.executing import executing_workspace
from dispatchlens.cli.flags import Command, Flag
from dispatchlens.cli.outputs import STANDARD_OUTPUT, deliver
from dispatchlens.cli.printing import note, show
from dispatchlens.cli.requests import call_from
from dispatchlens.errors import UsageError
from dispatchlens.operations.reduce import ReduceRequest, reduce
from dispatchlens.wording.reductions import reduction_lines


def _run(options: Namespace) -> int:
    is_printed = options.output == STANDARD_OUTPUT
    if is_printed and options.format == "json":
        raise UsageError("--output - and --format json would both write to standard output")
    path = Path("reduced.mlir" if is_printed else options.output)
    with executing_workspace(options) as workspace:
        request = ReduceRequest(
            call=call_from(options),
            test=options.test,
            keeps_weights=options.keep_weights,
            rtol=options.rtol,
            atol=options.atol,
            name=path.name,
        )
        reduction = reduce(workspace, request)
    deliver(options, options.output, reduction.text)
    if reduction.data_files and is_printed:
        note("the arrays that its commands read were not written; name a file with --output to get them")
    elif reduction.data_files:
        options.access.files.write_folder(path.with_name(reduction.data_folder), reduction.data_files)
    if not is_printed:
        show(options, reduction_lines(reduction, path), reduction.report)
    return 1 if reduction.report.ending == "interrupted" else 0


COMMAND = Command(
    summary="Shrink a program while IREE fails on it in the same way: with an error, a crash or a mismatch.",
    flags=[
        flags.FILE,
        flags.TEXT_OR_JSON,
        flags.NEW_FILE,
        Flag("--test", "a shell command that exits with 0 for a program that fails; {} is its file", "COMMAND"),
        Flag("--keep-weights", "leave your weights in the program, for a failure that needs their values"),
        *flags.TOLERANCES,
        *flags.CALLING,
        *flags.RUNNING,
        *flags.ON_IREE,
        *flags.READING,
    ],
    examples=[
        "model.onnx --iree-compile-flag=--iree-opt-level=O3 --output bug.mlir",
        "model.mlir --test 'iree-opt {} --canonicalize 2>&1 | grep -q Assertion' --output bug.mlir",
    ],
    run=_run,
)
