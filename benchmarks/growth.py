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
from tests.language_models import TINY, Decoder
from tests.programs import FILL, N_TIMES, commands, step
from tests.support import compiled
from tests.wire import Wire, span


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


def _decoder(layers: int) -> str:
    """Each layer has nine parameters and a dozen sites."""
    return compiled(Decoder(TINY._replace(layers=layers)).text)


def _host_loop(turns: int) -> str:
    return compiled(N_TIMES.replace("tensor.dim %x, %c0 : tensor<?xf32>", f"arith.constant {turns} : index"))


def _chunks(count: int) -> str:
    return "\n// -----\n".join([_sites(4)] * count)


_TOKENS = f"--input=16x{TINY.hidden}xf32"
_NO_FILE = ("--output", os.devnull)
CASES: list[tuple[str, int, Callable[[int], str], tuple[str, ...]]] = [
    ("`link`, executables", 500, _executables, ("link", *_NO_FILE)),
    *(
        (f"`{words[0]}`, sites", 500, _sites, words)
        for words in (
            ("stats", "--format=json"),
            ("check",),
            ("lower",),
            ("run",),
            ("profile",),
            ("sanitize",),
            ("instrument", *_NO_FILE),
            ("report", "--static", *_NO_FILE),
        )
    ),
    ("`stats`, ops in a kernel", 100, _long_kernel, ("stats",)),
    ("`run`, ops in a kernel", 100, _long_kernel, ("run",)),
    ("`check`, sites on one line", 500, lambda count: _sites(count).replace("\n", " "), ("check",)),
    ("`stats --by layer`, layers and their parameters", 8, _decoder, ("stats", "--by=layer")),
    ("`profile`, layers and their parameters", 8, _decoder, ("profile", _TOKENS)),
    ("`check`, chunks", 50, _chunks, ("check",)),
    ("`stats --dumps`, chunks", 50, _chunks, ("stats", "--dumps")),
    ("`run`, turns of a host loop", 500, _host_loop, ("run", "--input=65536xf32=1")),
]


def _editor_requests(text: str) -> tuple[float, int]:
    """Returns the seconds from opening a file to its hints, lenses, outline and sites, and the memory then."""
    with Wire() as wire:
        wire.initialize()

        def ask() -> None:
            uri = wire.open("/model.mlir", text)
            wire.ask("inlayHint", uri, range=span(0, last_line=text.count("\n")))
            for request in ("codeLens", "documentSymbol", "foldingRange"):
                wire.ask(request, uri)
            wire.request("dispatchlens/sites", uri=uri)

        return seconds(ask), psutil.Process(wire.process.pid).memory_info().rss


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
        cases.append(("the server, layers", 8, lambda layers: _editor_requests(_decoder(layers))))
        cases.append(("the server, open files", 10, _open_files))
        for name, count, measure in cases:
            (time, memory), (later, more) = measure(count), measure(10 * count)
            times = f"{duration(1e9 * time)} → {duration(1e9 * later)}", f"{later / time:.1f}×"
            yield name, f"{count} → {10 * count}", *times, f"{byte_size(memory)} → {byte_size(more)}"

    table(("Work", "Size", "Time", "Growth", "Memory"), rows())
