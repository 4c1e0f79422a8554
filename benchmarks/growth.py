"""Each kind of input at a usual size and at ten times that. Linear growth gives a ratio of at most ten."""

import itertools
import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import psutil

from benchmarks.measuring import LENS, best_of, call, peak_bytes, seconds, table
from benchmarks.reading import TRANSFORMER
from dispatchlens_analyses.units import byte_size, duration
from tests.programs import FILL, commands, step
from tests.wire import Wire


def _sites(count: int) -> str:
    return commands(FILL + (step(0, 64) + step(64, 0)) * (count // 2))


def _executables(count: int) -> str:
    executable, host = commands("$sites").split("util.func")
    copies, sites = (
        "".join(text.replace("@step", f"@step{number}") for number in range(count))
        for text in (executable, step(0, 64))
    )
    return f"{copies}util.func{host}".replace("$sites", sites.replace("$slab", "!stream.resource<transient>{%size}"))


def _long_kernel(count: int) -> str:
    names = ["%loaded", *(f"%value{number}" for number in range(count - 1)), "%result"]
    ops = (f"{new} = arith.addf {old}, %loaded : tensor<16xf32>" for old, new in itertools.pairwise(names))
    return commands(FILL + step(0, 64), kernel="\n".join(ops))


CASES: list[tuple[str, int, Callable[[int], str], tuple[str, ...]]] = [
    ("`link`, executables", 500, _executables, ("link", "--output", os.devnull)),
    ("`stats`, sites", 500, _sites, ("stats", "--format=json")),
    ("`check`, sites", 500, _sites, ("check",)),
    ("`run`, sites", 500, _sites, ("run",)),
    ("`report --static`, sites", 500, _sites, ("report", "--static", "--output", os.devnull)),
    ("`stats`, ops in a kernel", 100, _long_kernel, ("stats",)),
    ("`run`, ops in a kernel", 100, _long_kernel, ("run",)),
    ("`check`, sites on one line", 500, lambda count: _sites(count).replace("\n", " "), ("check",)),
]


def _open_files(count: int) -> tuple[float, int]:
    with Wire() as wire:
        wire.initialize()

        def open_all() -> None:
            uris = [wire.open(f"/{n}.mlir", TRANSFORMER.replace("main", f"main{n}")) for n in range(count)]
            wire.until(lambda: all(uri in wire.diagnostics for uri in uris))

        return seconds(open_all), psutil.Process(wire.process.pid).memory_info().rss


def run(folder: Path) -> None:
    def measured(make: Callable[[int], str], words: tuple[str, ...], count: int) -> tuple[float, int]:
        (path := folder / "input.mlir").write_text(make(count))
        return best_of(partial(seconds, partial(call, *LENS, *words, path)))[0], peak_bytes(*LENS, *words, path)

    def rows() -> Iterator[tuple[str, ...]]:
        cases = [(name, count, partial(measured, make, words)) for name, count, make, words in CASES]
        for name, count, measure in (*cases, ("the server, open files", 10, _open_files)):
            (time, memory), (later, more) = measure(count), measure(10 * count)
            times = f"{duration(1e9 * time)} → {duration(1e9 * later)}", f"{later / time:.1f}×"
            yield name, f"{count} → {10 * count}", *times, f"{byte_size(memory)} → {byte_size(more)}"

    table(("Work", "Size", "Time", "Ratio", "Memory"), rows())
