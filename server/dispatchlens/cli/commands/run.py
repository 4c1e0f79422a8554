"""`dispatchlens run`."""

from argparse import Namespace

from dispatchlens.cli import flags
from dispatchlens.cli.executing import executing_workspace
from dispatchlens.cli.flags import Command, Flag
from dispatchlens.cli.printing import show
from dispatchlens.cli.requests import call_from
from dispatchlens.operations.run import RunRequest, run
from dispatchlens.wording.runs import run_lines


def _run(options: Namespace) -> int:
    with executing_workspace(options) as workspace:
        request = RunRequest(
            call=call_from(options),
            outputs=tuple(options.output or ()),
            expected=tuple(options.expected_output or ()),
            written=tuple(options.written or ()),
            rtol=options.rtol,
            atol=options.atol,
            is_scalar=options.scalar,
        )
        report = run(workspace, request)
    show(options, run_lines(report), report)
    return 1 if any(result.mismatch for result in report.results) else 0


COMMAND = Command(
    summary="Call a function on our CPU HAL.",
    flags=[
        flags.FILE,
        flags.TEXT_OR_JSON,
        Flag(
            "--output",
            "once per result: @PATH.npy to save it, +PATH.npy to append it, - to print it, or nothing to drop it",
            "@PATH",
            is_repeatable=True,
        ),
        Flag(
            "--expected-output", "once per result: what it should be, spelled like an input", "SPEC", is_repeatable=True
        ),
        Flag(
            "--written",
            "save an argument that the call writes in place, or with @PATH.npz all of them",
            "NAME=@PATH",
            is_repeatable=True,
        ),
        Flag("--scalar", "use the plain scalar schedule, which is slow and sums in order"),
        *flags.TOLERANCES,
        *flags.CALLING,
        *flags.RUNNING,
        *flags.READING,
    ],
    examples=[
        "model.mlir --input @x.npy --output @y.npy",
        "model.mlir --input 4xf32=1,2,3,4 --expected-output 4xf32=2,4,6,8",
        "prefill.mlir --input @prompt.npz --written @cache.npz",
    ],
    run=_run,
)
