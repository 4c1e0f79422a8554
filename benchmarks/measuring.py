"""Times and memory of us and of our peers. Rivals take turns, and each one's best round counts."""

import contextlib
import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import psutil

from dispatchlens_hal.iree.tools import IreeTools
from tests.support import HOST_CPU

EXAMPLES = Path(__file__).parent.parent / "examples"
IREE = IreeTools()
LENS = [sys.executable, "-m", "dispatchlens"]
ROUNDS = 3
NANOSECONDS = {"s": 1e9, "ms": 1e6, "us": 1e3, "ns": 1}


def best_of(*rivals: Callable[[], float], rounds: int = ROUNDS) -> list[float]:
    return [min(column) for column in zip(*([rival() for rival in rivals] for _ in range(rounds)))]


def seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def call(*command: object) -> bytes:
    return subprocess.run(list(map(str, command)), capture_output=True, check=True).stdout


def lens_json(*words: object) -> dict:
    return json.loads(call(*LENS, *words, "--format=json"))


def peak_bytes(*command: object) -> int:
    """Resident memory of a command and all that it starts, sampled every few milliseconds."""
    peak = 0
    with psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                peak = max(peak, sum(each.memory_info().rss for each in (process, *process.children(recursive=True))))
            time.sleep(0.003)
    if process.returncode:
        raise RuntimeError(f"{command} failed")
    return peak


def compile_to(source: Path, suffix: str, *flags: str) -> Path:
    IREE.run("iree-compile", str(source), *HOST_CPU, *flags, "-o", str(target := source.with_suffix(suffix)))
    return target


def to_stream(source: Path) -> Path:
    return compile_to(source, ".stream.mlir", "--compile-to=stream")


def iree_ns(binary: Path, flags: Sequence[str], threads: int = 1) -> float:
    device = (
        ["--device=local-task", f"--task_topology_group_count={threads}"] if threads > 1 else ["--device=local-sync"]
    )
    repeats = "--benchmark_repetitions=10", "--benchmark_min_time=0.01s", "--benchmark_format=json"
    printed = IREE.run(
        "iree-benchmark-module", f"--module={binary}", *device, "--device_allocator=caching", *flags, *repeats
    )
    runs = (each for each in json.loads(printed)["benchmarks"] if each["run_type"] == "iteration")
    return min(each["real_time"] * NANOSECONDS[each["time_unit"]] for each in runs)


def our_ns(path: Path, flags: Sequence[str] = (), threads: int = 1) -> float:
    return lens_json("profile", path, f"--threads={threads}", *flags)["total"]["min_ns"]


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Markdown, a row at a time."""
    print(f"| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
    print()
