"""The text of a rewritten file, headed by the commands that compile it."""

from collections.abc import Sequence

from dispatchlens.workspace.sources import Source
from dispatchlens_analyses.rewrites.benchmarks import device_driver
from dispatchlens_analyses.rewrites.edits import Edit, applied, line_break
from dispatchlens_analyses.rewrites.instrumenting import RING
from dispatchlens_analyses.rewrites.standalone import command_line, comment, compile_flags


def rewritten(source: Source, edits: Sequence[Edit], name: str = "FILE") -> bytes:
    """The other chunks of the file stay as they are."""
    program, text = source.program, source.document.text
    if not edits or not program.chunk.ops:
        return text[:]
    first, function = program.chunk.ops[0], next((op.symbol for op in program.entry_points), None)
    capture = ["--instrument_file=capture.bin"] if any(RING.encode() in edit.text for edit in edits) else []
    lines = [
        "Compile and run:",
        command_line("iree-compile", *compile_flags(program), name, "-o", "module.vmfb"),
        command_line(
            "iree-run-module",
            "--module=module.vmfb",
            f"--device={device_driver(program)}",
            f"--function={function}",
            *capture,
        )
        + " --input=...",
        *([command_line("dispatchlens", "trace", "--capture=capture.bin", name)] if capture else []),
    ]
    heading = comment(lines).encode("latin-1").replace(b"\n", line_break(first))
    return applied(text, [Edit(first.start, first.start, heading), *edits])
