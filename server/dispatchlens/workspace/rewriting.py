"""A rewritten file, headed by the commands that compile and run it."""

from collections.abc import Sequence
from dataclasses import dataclass

from dispatchlens.workspace.sources import Source
from dispatchlens_analyses.rewrites.devices import command_line, compile_flags, device_flags
from dispatchlens_analyses.rewrites.edits import Edit, applied, line_break
from dispatchlens_analyses.rewrites.mlir_text import comment

_CAPTURE = "capture.bin"


@dataclass(frozen=True)
class Rewrite:
    """Edits to one module of a source. There are none if nothing needed to change."""

    source: Source
    edits: Sequence[Edit]
    writes_capture: bool = False
    """Whether a run of the rewritten module leaves a capture of its instrumentation."""

    def text(self, name: str) -> bytes:
        """Returns the whole file after the edits. Its heading calls it `name`. Other chunks stay as they are."""
        text = self.source.document.text
        ops = self.source.program.chunk.ops
        if not self.edits or not ops:
            return text[:]
        heading = comment(self._instructions(name)).encode("latin-1").replace(b"\n", line_break(ops[0]))
        return applied(text, [Edit(ops[0].start, ops[0].start, heading), *self.edits])

    def _instructions(self, name: str) -> list[str]:
        program = self.source.program
        function = next((op.symbol for op in program.own_entry_points), None)
        run_flags = ["--module=module.vmfb", *device_flags(program), f"--function={function}"]
        if self.writes_capture:
            run_flags.append(f"--instrument_file={_CAPTURE}")
        lines = [
            "Compile and run:",
            command_line("iree-compile", *compile_flags(program), name, "-o", "module.vmfb"),
            command_line("iree-run-module", *run_flags) + " --input=...",
        ]
        if self.writes_capture:
            lines.append(command_line("dispatchlens", "trace", f"--capture={_CAPTURE}", name))
        return lines
