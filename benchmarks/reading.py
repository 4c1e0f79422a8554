"""Large files in the editor and on the command line, beside IREE's language server and iree-opt."""

import os
import re
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import psutil

from benchmarks.measuring import EXAMPLES, IREE, LENS, ROUNDS, best_of, call, peak_bytes, seconds, table
from dispatchlens_analyses.units import byte_size, duration
from tests.wire import SERVE, Wire, span

TRANSFORMER = (EXAMPLES / "transformer.stream.mlir").read_text()
# The wheel has IREE's server as a function of its library, and no program that calls it.
_IREE_SERVER = """import ctypes, sys
arguments = (ctypes.c_char_p * 3)(b"server", b"--log=error")
ctypes.CDLL(sys.argv[1]).ireeMlirLspServerRunMain(2, arguments)"""
IREE_STATISTICS = "--pass-pipeline=builtin.module(iree-stream-dump-statistics{output-format=csv})"


def many_transformers(copies: int) -> str:
    """One module, in which all but the device has a new name in each copy."""
    head, body = re.match(r"(.*?@__device_0 = [^\n]*\n)(.*)\}\s*", TRANSFORMER, re.DOTALL).groups()
    return head + "".join(re.sub(r"@(?!__device_0)(\w+)", rf"@\1_{number}", body) for number in range(copies)) + "}\n"


def _of_megabytes(size: int) -> str:
    return many_transformers(size * 10**6 // len(TRANSFORMER))


def _session(command: list[str], text: str, edits: int) -> list[float]:
    """Seconds to the first hover, from an edit to a hover and to a screen of hints; and the memory then."""
    lines = text.split("\n")
    at = next(n for n in range(len(lines) // 2, len(lines)) if "util.func public" in lines[n]) + 1
    with Wire(command) as wire:
        offered = wire.initialize()
        is_incremental = offered["textDocumentSync"]["change"] == 2
        wire.ask("documentSymbol", wire.open("/small.mlir", TRANSFORMER))
        time.sleep(5)

        def hover(uri: str) -> None:
            assert wire.ask("hover", uri, position={"line": at, "character": 6})

        def hints(uri: str) -> None:
            assert wire.ask("inlayHint", uri, range=span(at, last_line=at + 60 + 2 * edits))

        def after_an_edit(ask: Callable[[str], None]) -> float:
            lines.insert(at, f"    %new{wire.versions[uri]} = arith.constant 1 : index")
            change = (f"{lines[at]}\n", span(at)) if is_incremental else ("\n".join(lines),)
            return seconds(lambda: (wire.change(uri, *change), ask(uri)))

        opening, uri = seconds(lambda: hover(wire.open("/large.mlir", text))), Path("/large.mlir").as_uri()
        asked = (hover, hints if "inlayHintProvider" in offered else hover)
        edited = [statistics.median(after_an_edit(ask) for _ in range(edits)) for ask in asked]
        wire.until(lambda: wire.diagnostics.get(uri, {}).get("version") == wire.versions[uri])
        return [opening, *edited, psutil.Process(wire.process.pid).memory_info().rss]


def _statistics(path: Path, rounds: int = ROUNDS) -> tuple[list[float], list[int]]:
    commands = (*LENS, "stats", path, "--format=csv"), (IREE.find("iree-opt"), IREE_STATISTICS, path, "-o", os.devnull)
    times = best_of(*(partial(seconds, partial(call, *each)) for each in commands), rounds=rounds)
    return times, [peak_bytes(*each) for each in commands]


def _with_inline_weights(megabytes: int) -> str:
    """Each weight takes two hexadecimal digits for a byte."""
    count = megabytes * 10**6 // 20 // 8
    weights = "".join(
        f'  util.global private @weight{number} = dense<"0x{os.urandom(4 * count).hex()}"> : tensor<{count}xi32>\n'
        for number in range(20)
    )
    return TRANSFORMER.replace("  util.initializer {", weights + "  util.initializer {", 1)


def run(folder: Path) -> None:
    def row(name: str, ours: float, theirs: float) -> tuple[str, ...]:
        shown = (byte_size(each) if isinstance(each, int) else duration(1e9 * each) for each in (ours, theirs))
        return name, *shown, f"{theirs / ours:.3g}×"

    def rows() -> Iterator[tuple[str, ...]]:
        library = Path(IREE.find("iree-opt")).with_name("libIREECompiler.so")
        _session(SERVE, _of_megabytes(8), 1)  # The first start on a machine compiles the scanner.
        for size in (8, 80):
            (path := folder / "large.mlir").write_text(text := _of_megabytes(size))
            ours = _session(SERVE, text, 15)
            theirs = _session([sys.executable, "-c", _IREE_SERVER, str(library)], text, 3)
            names = "open to first hover", "edit to hover", "edit to hints (IREE: hover)", "memory of the server"
            yield from (row(f"{size} MB: {name}", *pair) for name, *pair in zip(names, ours, theirs))
            times, peaks = _statistics(path, ROUNDS if size == 8 else 1)
            yield from (row(f"{size} MB: `stats`", *times), row(f"{size} MB: memory of `stats`", *peaks))
        path.write_text(_with_inline_weights(200))
        times, peaks = _statistics(path)
        yield from (row("200 MB of weights: `stats`", *times), row("200 MB of weights: memory of `stats`", *peaks))

    table(("Work", "Ours", "IREE", "Our lead"), rows())
