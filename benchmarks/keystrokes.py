"""How long a hover and a screen of hints wait after a keystroke, in files of 8,400 sites."""

import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.measuring import seconds, table
from benchmarks.reading import TRANSFORMER, many_transformers
from dispatchlens_analyses.units import byte_size, duration
from tests.long_functions import at_flow, at_hal, at_input, at_stream
from tests.wire import Wire, span

SITES = 8400
_INPUT_SITES = 600  # IREE would take minutes to compile as many as the others have.
_PAUSES = (0, 0.05, 0.15, 0.3, 0.6, 1.2)  # From the keystroke to the request, which so meets each stage of the check.
_SCREEN_LINES = 60
_SITE_OPS = ("flow.dispatch ", "stream.cmd.dispatch", "hal.command_buffer.dispatch", "linalg.matmul ")


def _waits(text: str) -> tuple[list[float], list[float]]:
    """Returns the seconds to a hover and to hints, while the server has all else to do that VS Code asks for."""
    lines = text.split("\n")
    line, op = next((n, op) for n in range(len(lines) // 2, len(lines)) for op in _SITE_OPS if op in lines[n])
    position = {"line": line, "character": lines[line].index(op) + 1}
    screen = span(line - _SCREEN_LINES // 2, last_line=line + _SCREEN_LINES // 2)
    with Wire() as wire:
        wire.initialize(extension=True, trusted=True)
        uri = wire.open("/large.mlir", text)
        document = {"uri": uri}

        def hover() -> None:
            assert wire.ask("hover", uri, position=position)

        def hints() -> None:
            assert wire.ask("inlayHint", uri, range=screen)

        def after_a_keystroke(pause: float, ask: Callable[[], None]) -> float:
            wire.change(uri, " ", span(line, position["character"] + len(op.strip()) - 1))
            others = [
                wire.begin(
                    "textDocument/codeAction", textDocument=document, range=span(line), context={"diagnostics": []}
                ),
                *(wire.begin(f"textDocument/{name}", textDocument=document) for name in ("codeLens", "foldingRange")),
                wire.begin("dispatchlens/sites", uri=uri),
            ]
            time.sleep(pause)
            wait = seconds(ask)
            for request in others:
                wire.notify("$/cancelRequest", id=request)
            return wait

        wire.until(lambda: uri in wire.old_reports)  # The first check has ended.
        while not wire.request("dispatchlens/sites", uri=uri):
            time.sleep(1)  # IREE is compiling an input program.
        hints()
        hovers, screens = ([after_a_keystroke(pause, ask) for pause in _PAUSES] for ask in (hover, hints))
        return hovers, screens


def run(folder: Path) -> None:
    texts = {
        f"an input program of {_INPUT_SITES} sites, compiled": at_input(_INPUT_SITES),
        "one function, flow phase": at_flow(SITES),
        "one function, stream phase": at_stream(SITES),
        "one function, hal phase": at_hal(SITES),
        "copies of the transformer": many_transformers(-(-SITES // TRANSFORMER.count("stream.cmd.dispatch"))),
    }

    def rows() -> Iterator[tuple[str, ...]]:
        for name, text in texts.items():
            figures = (figure(waits) for waits in _waits(text) for figure in (statistics.median, max))
            yield name, byte_size(len(text)), *(duration(1e9 * figure) for figure in figures)

    table(("File", "Size", "Hover, median", "Hover, longest", "Hints, median", "Hints, longest"), rows())
