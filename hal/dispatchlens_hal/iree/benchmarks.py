"""Reads the JSON that `iree-benchmark-module --benchmark_format=json` prints."""

import json
from typing import Literal

import msgspec

_NANOSECONDS_PER_UNIT = {"s": 1e9, "ms": 1e6, "us": 1e3, "ns": 1.0}


class _Repetition(msgspec.Struct):
    """A row of Google Benchmark's JSON."""

    name: str
    run_type: str
    real_time: float
    time_unit: Literal["s", "ms", "us", "ns"]


class _BenchmarkOutput(msgspec.Struct):
    benchmarks: list[_Repetition]


def read_samples(output: bytes) -> dict[str, list[float]] | None:
    """Returns the nanoseconds of each repetition by the function's name, or None if the output holds no report."""
    _, brace, rest = output.partition(b"{")
    try:
        # Google Benchmark may print NaN, which only the standard library's parser takes.
        report = msgspec.convert(json.loads(brace + rest), _BenchmarkOutput)
    except (json.JSONDecodeError, UnicodeDecodeError, msgspec.ValidationError):
        return None
    samples: dict[str, list[float]] = {}
    for row in report.benchmarks:
        if row.run_type == "iteration":
            function = row.name.removeprefix("BM_").partition("/")[0]
            samples.setdefault(function, []).append(row.real_time * _NANOSECONDS_PER_UNIT[row.time_unit])
    return samples
