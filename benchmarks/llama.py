"""A generated model of Llama-70B's shape, without weights: statistics and the first hints, beside iree-opt's totals."""

import os
from functools import partial
from pathlib import Path

from benchmarks.measuring import IREE, LENS, best_of, call, seconds, table, to_stream
from benchmarks.reading import IREE_STATISTICS
from dispatchlens_analyses.units import byte_size, duration
from tests.language_models import LLAMA_70B, Decoder
from tests.support import lines_with
from tests.wire import Wire, span


def _first_hints(text: str) -> float:
    """Returns the seconds from opening the file to the hints of its last screen of sites, and its lenses."""
    last_site = lines_with(text, "stream.cmd.dispatch")[-1]
    with Wire() as wire:
        wire.initialize()

        def ask() -> None:
            uri = wire.open("/llama.mlir", text)
            assert wire.ask("inlayHint", uri, range=span(last_site - 40, last_line=last_site))
            assert wire.ask("codeLens", uri)

        return seconds(ask)


def run(folder: Path) -> None:
    (source := folder / "llama.mlir").write_text(Decoder(LLAMA_70B).text)
    stream = to_stream(source)
    text = stream.read_text()
    print(f"{byte_size(len(text))} of IR, with {text.count('stream.cmd.dispatch'):,} sites\n")
    commands = {
        "`stats`": ("stats",),
        "`stats --format json`": ("stats", "--format=json"),
        "`stats --by layer`, at 2,048 tokens": ("stats", "--by=layer", f"--input=2048x{LLAMA_70B.hidden}xf16"),
        "`check`": ("check",),
    }
    rivals = {name: partial(seconds, partial(call, *LENS, *words, stream)) for name, words in commands.items()}
    rivals["The first hints and lenses"] = partial(_first_hints, text)
    iree_opt = partial(seconds, partial(call, IREE.find("iree-opt"), IREE_STATISTICS, stream, "-o", os.devnull))
    theirs, *ours = best_of(iree_opt, *rivals.values())
    rows = ((name, duration(1e9 * time), f"{theirs / time:.3f}×") for name, time in zip(rivals, ours))
    table(("Work", "Time", f"Our speed beside `iree-opt` ({duration(1e9 * theirs)})"), rows)
