"""Runs compiled modules with IREE's own tools: for their results, their time, and the time of each export."""

import itertools
import math
import statistics
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dispatchlens_analyses.rewrites.call_sequences import SEQUENCE_FLAGS, SEQUENCE_FUNCTION, Step, call_sequence
from dispatchlens_grammar.values.types import is_float, storage_bits
from dispatchlens_hal.arrays import array_from
from dispatchlens_hal.device.arguments import Call
from dispatchlens_hal.iree.benchmarks import read_samples
from dispatchlens_hal.iree.profiles import read_rows
from dispatchlens_hal.iree.tools import IreeError, IreeTools
from dispatchlens_hal.measure.iree_device import IreeDevice, input_flags, parameter_flags
from dispatchlens_hal.measure.timing import summarize_samples
from dispatchlens_hal.optimizing.outputs import Output, outputs_of
from dispatchlens_hal.protocol.arrays import NumpyArray
from dispatchlens_hal.protocol.jobs import RunSettings
from dispatchlens_native.cache import digest

_HUNG_AFTER = 20  # Times as long as the first module took for the user's call.
_LEAST_TIME_LIMIT = 10.0
_SECONDS_OF_A_TIMING = 0.35
_REPETITIONS = 7
FEWEST_REPETITIONS = 3
_MOST_PROFILED_CALLS = 40
_MOST_PROFILED_DISPATCHES = 30_000


class ExportTime(NamedTuple):
    """What an export takes in one call."""

    nanoseconds: float
    executions: int


class PreparedCalls(NamedTuple):
    """Calls whose inputs have been written into a folder, and the flags with which IREE's tools make them."""

    folder: Path
    flags: list[str]
    outputs: list[Output]


class ModuleRunner:
    """Runs any build of a module. It times one call, and gives the outputs of any. Its files go in `folder`."""

    def __init__(self, call: Call, settings: RunSettings, tools: IreeTools, device: IreeDevice, folder: Path) -> None:
        self._call = call
        self._tools = tools
        self._folder = folder
        self._numbers = itertools.count()
        self._flags = [*device.flags, *parameter_flags(call.program, settings.parameters, folder)]
        self._timed_call = [f"--function={call.function.symbol}", *input_flags(call, folder)]
        self.first_run_seconds: dict[Path, float] = {}
        """How long the first run of each module took, with its loading."""

    def prepare(self, calls: Sequence[Call]) -> PreparedCalls:
        """Returns calls that are to be made one after another, on one loaded module."""
        folder = self._folder / f"calls{next(self._numbers)}"
        flags = []
        for number, call in enumerate(calls):
            (folder / str(number)).mkdir(parents=True)
            flags += input_flags(call, folder / str(number))
        steps = [Step(call.function, call.written_inputs()) for call in calls]
        if len(steps) == 1 and not steps[0].returned_inputs:
            flags.append(f"--function={calls[0].function.symbol}")
        else:
            flags += [f"--module={self._sequence_module(steps)}", f"--function={SEQUENCE_FUNCTION}"]
        return PreparedCalls(folder, flags, outputs_of(calls))

    def _sequence_module(self, steps: Sequence[Step]) -> Path:
        text = call_sequence(self._call.program, steps)
        binary = self._folder / f"{digest(text)}.vmfb"
        if not binary.exists():
            self._tools.run("iree-compile", *SEQUENCE_FLAGS, "-", "-o", str(binary), stdin=text)
        return binary

    def outputs(self, binary: Path, calls: PreparedCalls, time_limit: float | None = None) -> list[NumpyArray]:
        """Returns the outputs of some calls, flat. Without a limit, a run that takes far too long counts as hung."""
        suffixes = ("bin" if output.element else "npy" for output in calls.outputs)
        paths = [self._folder / f"output{number}.{suffix}" for number, suffix in enumerate(suffixes)]
        start = time.monotonic()
        flags = [*calls.flags, *(f"--output=@{path}" for path in paths)]
        self._run("iree-run-module", binary, flags, time_limit)
        self.first_run_seconds.setdefault(binary, time.monotonic() - start)
        return [_loaded(path, output) for path, output in zip(paths, calls.outputs)]

    def nanoseconds(self, binary: Path, expected_ns: float) -> float:
        """Returns the median time of a call. `expected_ns` is a guess, which decides how often it is repeated."""
        repetitions = min(max(_calls_in_a_timing(expected_ns), FEWEST_REPETITIONS), _REPETITIONS)
        seconds = _SECONDS_OF_A_TIMING / _REPETITIONS
        samples = read_samples(
            self._benchmark(
                binary,
                f"--benchmark_repetitions={repetitions}",
                f"--benchmark_min_time={seconds:g}s",
                "--benchmark_format=json",
            )
        )
        for timing in map(summarize_samples, (samples or {}).values()):
            if timing.median_ns:
                return timing.median_ns
        raise IreeError("iree-benchmark-module printed no timings")

    def export_times(self, binary: Path, call_ns: float) -> dict[str, ExportTime]:
        """Returns the times of the exports inside the call, by their names. Each execution counts with its median."""
        dispatch_count = sum(map(len, self._call.dry_run().dispatches.values()))
        most_calls = min(_MOST_PROFILED_CALLS, _MOST_PROFILED_DISPATCHES // max(dispatch_count, 1))
        calls = max(min(_calls_in_a_timing(call_ns), most_calls), FEWEST_REPETITIONS)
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
        return self._run("iree-benchmark-module", binary, [*self._timed_call, "--device_allocator=caching", *flags])

    def _run(self, tool: str, binary: Path, flags: Sequence[str], time_limit: float | None = None) -> bytes:
        if time_limit is None and self.first_run_seconds:
            usual_seconds = self.first_run_seconds.get(binary) or next(iter(self.first_run_seconds.values()))
            time_limit = math.ceil(max(_HUNG_AFTER * usual_seconds, _LEAST_TIME_LIMIT))
        return self._tools.run(tool, f"--module={binary}", *self._flags, *flags, timeout=time_limit)


def is_slow_to_time(call_ns: float) -> bool:
    """Returns whether the fewest repetitions of a call take longer than a timing should."""
    return _calls_in_a_timing(call_ns) < FEWEST_REPETITIONS


def _calls_in_a_timing(call_ns: float) -> int:
    return math.ceil(_SECONDS_OF_A_TIMING * 1e9 / max(call_ns, 1))


def _loaded(path: Path, output: Output) -> NumpyArray:
    if output.element is None:
        array: NumpyArray = np.load(path)
        return array.reshape(-1)
    data = np.fromfile(path, np.uint8)
    if output.is_scalar:  # IREE's virtual machine widens a narrow one.
        return data.view(f"{'f' if is_float(output.element) else 'i'}{data.size}")
    return array_from(data, output.element, [data.size * 8 // storage_bits(output.element)])
