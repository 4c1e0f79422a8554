"""`dispatchlens optimize`."""

from argparse import Namespace
from pathlib import Path
from typing import get_args

from dispatchlens.cli import flags
from dispatchlens.cli.executing import executing_workspace
from dispatchlens.cli.flags import Command, Flag
from dispatchlens.cli.printing import note, show
from dispatchlens.cli.requests import call_from
from dispatchlens.errors import UsageError
from dispatchlens.operations.optimize import DEFAULT_BUDGET, OptimizeRequest, optimize
from dispatchlens.wording.optimizations import optimization_lines
from dispatchlens_hal.protocol.optimizations import Embedding


def _run(options: Namespace) -> int:
    output = Path(options.output)
    if output.is_dir() or options.output == "-":
        raise UsageError(f"--output names the .vmfb file to write, and {output} cannot be one")
    request = OptimizeRequest(
        call=call_from(options), budget=options.budget, embedding=options.embed, rtol=options.rtol, atol=options.atol
    )
    with executing_workspace(options) as workspace:
        optimized = optimize(workspace, request)
    files = options.access.files
    contents = optimized.files(output.name)
    files.write(output, contents.pop(output.name))
    weights = files.write_folder(output.parent, contents)
    if options.keep:
        files.write_folder(Path(options.keep), optimized.build_files)
    show(options, optimization_lines(optimized.optimization), optimized.optimization)
    for path in weights:
        note(f"the weights are in {path}; give IREE's tools --parameters=model={path}")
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
        *flags.TOLERANCES,
        *flags.CALLING,
        *flags.RUNNING,
        *flags.ON_IREE,
        *flags.READING,
    ],
    examples=[
        "model.onnx --output model.vmfb",
        "model.mlir --parameters model=weights.irpa --threads 4 --budget 600 --output model.vmfb --keep build",
    ],
    run=_run,
)
