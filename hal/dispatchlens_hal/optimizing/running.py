"""Runs compiled modules with IREE's own tools: for their results, their time, and the time of each export."""

import math
import re
import statistics
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dispatchlens_analyses.host.values import Array
from dispatchlens_grammar.values.types import storage_bits
from dispatchlens_hal.arrays import array_from
from dispatchlens_hal.backends.iree_backend import parse_timings
from dispatchlens_hal.backends.iree_profiles import read_rows
from dispatchlens_hal.device.arguments import Call
from dispatchlens_hal.iree_tools import IreeError, IreeTools
from dispatchlens_hal.measure.iree_device import IreeDevice, input_flags, parameters_flag
from dispatchlens_hal.protocol.arrays import NumpyArray
from dispatchlens_hal.protocol.jobs import RunSettings

_PRINTED_SCALAR = re.compile(rb"^[if](?:32|64)=(\S+)$", re.MULTILINE)
_SECONDS_OF_A_TIMING = 0.35
_REPETITIONS = 7
_FEWEST_REPETITIONS = 3
_MOST_PROFILED_CALLS = 40
_MOST_PROFILED_DISPATCHES = 30_000


class ExportTime(NamedTuple):
    """What an export takes in one call."""

    nanoseconds: float
    executions: int


class ModuleRunner:
    """Makes one call of any build of a module. The inputs are written once, into `folder`."""

    def __init__(self, call: Call, settings: RunSettings, tools: IreeTools, device: IreeDevice, folder: Path) -> None:
        self._call = call
        self._tools = tools
        self._folder = folder
        self._flags = [
            *device.flags,
            *map(parameters_flag, settings.parameters),
            f"--function={call.function.symbol}",
            *input_flags(call, folder),
        ]
        self.time_limit: float | None = None
        """The seconds after which a run counts as hung."""

    def results(self, binary: Path) -> list[NumpyArray]:
        """Returns the results of the call. A tensor is flat, unless the host code does not show its element type."""
        _, types = self._call.function.view.signature
        values = self._call.dry_run().results or [None] * len(types)
        elements = [value.element if isinstance(value, Array) else None for value in values]
        paths = [
            self._folder / f"result{number}.{'bin' if element else 'npy'}" if kind.startswith("!") else None
            for number, (kind, element) in enumerate(zip(types, elements))
        ]
        printed = self._run(
            "iree-run-module", binary, *(f"--output=@{path}" if path else "--output=-" for path in paths)
        )
        scalars = iter(_PRINTED_SCALAR.findall(printed))
        return [
            _loaded(path, element)
            if path
            else np.array([float(next(scalars))], np.float32 if "f" in kind else np.int64)
            for path, element, kind in zip(paths, elements, types)
        ]

    def nanoseconds(self, binary: Path, expected_ns: float) -> float:
        """Returns the median time of a call. `expected_ns` is a guess, which decides how often it is repeated."""
        repetitions = min(max(_calls_in_a_timing(expected_ns), _FEWEST_REPETITIONS), _REPETITIONS)
        seconds = _SECONDS_OF_A_TIMING / _REPETITIONS
        timings = parse_timings(
            self._benchmark(
                binary,
                f"--benchmark_repetitions={repetitions}",
                f"--benchmark_min_time={seconds:g}s",
                "--benchmark_format=json",
            )
        )
        for timing in (timings or {}).values():
            if timing.median_ns:
                return timing.median_ns
        raise IreeError("iree-benchmark-module printed no timings")

    def export_times(self, binary: Path, call_ns: float) -> dict[str, ExportTime]:
        """Returns the times of the exports inside the call, by their names. Each execution counts with its median."""
        dispatch_count = sum(map(len, self._call.dry_run().dispatches.values()))
        most_calls = min(_MOST_PROFILED_CALLS, _MOST_PROFILED_DISPATCHES // max(dispatch_count, 1))
        calls = max(min(_calls_in_a_timing(call_ns), most_calls), _FEWEST_REPETITIONS)
        bundle = self._folder / "profile.ireeprof"
        profiling = ("--device_profiling_mode=host-execution", f"--device_profiling_output={bundle}")
        self._benchmark(binary, f"--benchmark_min_time={calls}x", *profiling)
        rows = self._tools.run("iree-profile", "dispatch", "--format=jsonl", "--dispatch_events", str(bundle))

        times = {}
        for name, export in read_rows(rows).items():
            durations = [execution.duration_ns for execution in sorted(export.executions)]
            if executions := len(durations) // calls:
                in_calls = durations[-executions * calls :]  # Any others ran when the module was loaded.
                medians = (statistics.median(in_calls[position::executions]) for position in range(executions))
                times[name] = ExportTime(sum(medians), executions)
        return times

    def _benchmark(self, binary: Path, *flags: str) -> bytes:
        return self._run("iree-benchmark-module", binary, "--device_allocator=caching", *flags)

    def _run(self, tool: str, binary: Path, *flags: str) -> bytes:
        return self._tools.run(tool, f"--module={binary}", *self._flags, *flags, timeout=self.time_limit)


def _calls_in_a_timing(call_ns: float) -> int:
    return math.ceil(_SECONDS_OF_A_TIMING * 1e9 / max(call_ns, 1))


def _loaded(path: Path, element: str | None) -> NumpyArray:
    if element is None:
        array: NumpyArray = np.load(path)
        return array
    data = np.fromfile(path, np.uint8)
    return array_from(data, element, [data.size * 8 // storage_bits(element)])
