"""10,000 edits and 200 runs over 20 open documents, in one server."""

import random
import statistics
from collections.abc import Iterator
from pathlib import Path

import psutil

from benchmarks.measuring import EXAMPLES, seconds, table
from dispatchlens_analyses.units import byte_size, duration
from tests.support import lines_with
from tests.wire import Wire, span

EDITS, RUNS, DOCUMENTS, STRETCHES = 10_000, 200, 20, 5


def run(folder: Path) -> None:
    text, seeded = (EXAMPLES / "hidden_nan.stream.mlir").read_text(), random.Random(0)
    line = lines_with(text, "2.000000e+01")[0] - 1

    def edit(uri: str) -> None:
        """A new constant makes a new kernel, which the next run of this document compiles."""
        constant = f"        %cst_0 = arith.constant {seeded.random():.6e} : f32\n"
        wire.change(uri, constant, span(line, last_line=line + 1))
        assert wire.ask("inlayHint", uri, range=span(0, last_line=200))

    def rows() -> Iterator[tuple[object, ...]]:
        for stretch in range(1, STRETCHES + 1):
            edits, runs = [], []
            for _ in range(RUNS // STRETCHES):
                edits += (seconds(lambda: edit(seeded.choice(uris))) for _ in range(EDITS // RUNS))
                runs.append(seconds(lambda: wire.answer(wire.begin_command("profile", seeded.choice(uris)))["result"]))
            sizes = (each.memory_info().rss for each in (psutil.Process(wire.process.pid), *wire.children()))
            times = (duration(1e9 * statistics.median(each)) for each in (edits, runs))
            yield f"{EDITS * stretch // STRETCHES:,}", *times, *map(byte_size, sizes)

    with Wire() as wire:
        wire.initialize()
        uris = [wire.open(folder / f"{number}.mlir", text) for number in range(DOCUMENTS)]
        table(("After edits", "Edit to hints", "A run", "Server", "Worker"), rows())
