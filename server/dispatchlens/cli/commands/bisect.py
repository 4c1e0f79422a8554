"""`dispatchlens bisect`."""

from argparse import Namespace
from pathlib import Path

from dispatchlens.cli import flags
from dispatchlens.cli.executing import executing_workspace
from dispatchlens.cli.flags import Command, Flag
from dispatchlens.cli.opening import settings_for, workspace_for
from dispatchlens.cli.outputs import deliver_folder
from dispatchlens.cli.printing import note, show
from dispatchlens.cli.requests import call_from, selection_from
from dispatchlens.operations.bisect import BisectRequest, bisect, is_log
from dispatchlens.wording.bisections import bisection_lines
from dispatchlens.workspace.dump_folders import DumpFolder, read_dump_folder
from dispatchlens.workspace.sources import Source, open_source
from dispatchlens.workspace.workspace import Workspace
from dispatchlens_analyses.model.program import default_chunk
from dispatchlens_grammar.positions import cited
from dispatchlens_hal.protocol.bisections import AFTER_NAME, BEFORE_NAME, LOG_NAME


def _run(options: Namespace) -> int:
    files = options.access.files
    if options.output:
        files.reserve_folder(Path(options.output), (BEFORE_NAME, AFTER_NAME, LOG_NAME))
    folder = read_dump_folder(Path(options.file), files) if Path(options.file).is_dir() else None
    with executing_workspace(options, lambda options: _opened(options, folder)) as workspace:
        request = BisectRequest(
            call=call_from(options),
            selection=selection_from(options),
            program=options.program,
            rtol=options.rtol,
            atol=options.atol,
        )
        result = bisect(workspace, request)
    bisection, source = result.bisection, workspace.file
    log_name = source.name if is_log(source) else str(Path(options.output or "", LOG_NAME))
    wrong = bisection.first_wrong
    site = f"{source.name}, {cited(wrong.line)}" if wrong and not is_log(source) else None
    lines = list(bisection_lines(bisection, folder.place_of if folder else lambda line: f"{log_name}:{line}", site))
    if result.files and options.output:
        deliver_folder(options, result.files)
        lines.append(f"{options.output} has {', '.join(result.files)}.")
    elif wrong:
        lines.append(f"--output DIR writes {', '.join(result.files)}.")
    show(options, lines, bisection)
    return 0 if bisection.conclusion == "none" else 1


def _opened(options: Namespace, folder: DumpFolder | None) -> Workspace:
    """Reads FILE. Of a log, every dump is meant, so none is looked for."""
    settings = settings_for(options, options.file)
    if folder:
        source = Source.of_text(options.file, folder.text, 1)
    else:
        source = open_source(options.file, settings, options.access, options.chunk or 1)
    if is_log(source):
        return Workspace(source, settings, options.access, on_note=note)
    if options.chunk is None and len(source.document.chunks) > 1:
        source = Source(source.name, source.document, default_chunk(source.document))
    return workspace_for(source, settings, options)


COMMAND = Command(
    summary="Name the first pass of IREE after which a kernel computes something else.",
    flags=[
        Flag("file", "a pass log, a folder of --mlir-print-ir-tree-dir, or a program", "FILE", is_required=True),
        flags.TEXT_OR_JSON,
        Flag(
            "--output", "write the kernel before and after that pass here, and a program's log", "DIR", writes="folder"
        ),
        Flag("--program", "for a log: the program that it was printed for, which gives the sites and weights", "PATH"),
        *flags.TOLERANCES,
        *flags.SELECTING,
        *flags.CALLING,
        *flags.RUNNING,
        *flags.ON_IREE,
        *flags.READING,
    ],
    examples=[
        "passes.log --input @x.npy",
        "model.onnx --iree-compile-flag=--iree-opt-level=O3 --output bug",
    ],
    run=_run,
)
