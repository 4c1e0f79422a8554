"""`dispatchlens optimize`."""

from argparse import Namespace
from pathlib import Path
from typing import get_args

from dispatchlens.cli import flags
from dispatchlens.cli.executing import executing_workspace
from dispatchlens.cli.flags import Command, Flag
from dispatchlens.cli.printing import show
from dispatchlens.cli.requests import call_from
from dispatchlens.errors import UsageError
from dispatchlens.operations.optimize import DEFAULT_BUDGET, OptimizeRequest, optimize_to_files
from dispatchlens.wording.optimizations import optimization_lines
from dispatchlens_hal.protocol.optimizations import Embedding


def _run(options: Namespace) -> int:
    output = Path(options.output)
    if output.is_dir() or options.output == "-":
        raise UsageError(f"--output names the .vmfb file to write, and {output} cannot be one")
    request = OptimizeRequest(
        call=call_from(options),
        budget=options.budget,
        embedding=options.embed,
        runner=options.runner,
        runner_tools=options.runner_tools,
        rtol=options.rtol,
        atol=options.atol,
        expected=tuple(options.expected_output or ()),
    )
    with executing_workspace(options) as workspace:
        optimization = optimize_to_files(workspace, request, output, Path(options.keep) if options.keep else None)
    show(options, optimization_lines(optimization), optimization)
    return 0


COMMAND = Command(
    summary="Write the fastest verified module for stock IREE, with other flags and with our kernels inside.",
    flags=[
        flags.FILE,
        flags.TEXT_OR_JSON,
        Flag("--output", "the .vmfb file to write", "PATH", is_required=True, writes="file"),
        Flag(
            "--budget",
            f"seconds to spend on the search (default: {DEFAULT_BUDGET:g})",
            "SECONDS",
            parse=float,
            default=DEFAULT_BUDGET,
        ),
        Flag(
            "--embed",
            "where our kernels replace IREE's: where they are faster, wherever they can, or nowhere (default: auto)",
            choices=get_args(Embedding),
            default="auto",
        ),
        Flag(
            "--keep", "leave the IR, the objects and the command that rebuild the module here", "DIR", writes="folder"
        ),
        Flag(
            "--expected-output", "once per result: what it must be, spelled like an input", "SPEC", is_repeatable=True
        ),
        Flag(
            "--runner",
            "what goes before IREE's runtime tools to run them on the target: qemu-aarch64, 'ssh board' or 'adb shell'",
            "COMMAND",
        ),
        Flag("--runner-tools", "the folder in which that command finds the tools", "DIR"),
        *flags.TOLERANCES,
        *flags.CALLING,
        *flags.RUNNING,
        *flags.ON_IREE,
        *flags.READING,
    ],
    examples=[
        "model.onnx --output model.vmfb",
        "model.mlir --parameters model=weights.irpa --threads 4 --budget 600 --output model.vmfb --keep build",
        "arm.stream.mlir --runner 'ssh board' --runner-tools /opt/iree/bin --output arm.vmfb",
    ],
    run=_run,
)
