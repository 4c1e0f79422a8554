"""Large f32 matmuls on one thread, beside the OpenBLAS in numpy."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.measuring import best_of, our_ns, seconds, table, to_stream
from benchmarks.programs import matmul


def _row(size: int, folder: Path) -> tuple[str, ...]:
    (source := folder / "matmul.mlir").write_text(matmul(size, size, size))
    stream, (a, b, c) = to_stream(source), np.random.default_rng(0).random((3, size, size), np.float32)
    ours, theirs = best_of(
        lambda: our_ns(stream), lambda: 1e9 * min(seconds(lambda: np.matmul(a, b, out=c)) for _ in range(8))
    )
    return f"{size}³", *(f"{2 * size**3 / each:.0f} GFLOP/s" for each in (ours, theirs)), f"{theirs / ours:.2f}×"


def run(folder: Path) -> None:
    rows: Iterator[tuple[str, ...]] = (_row(size, folder) for size in (1024, 2048, 3000))
    table(("Matmul", "Ours", "OpenBLAS", "Our speed"), rows)
