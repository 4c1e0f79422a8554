"""A program that reads a `TimingRequest`, times the model on ONNX Runtime, and prints its `NodeTimes`."""

import json
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import onnx
import onnxruntime

from dispatchlens.workspace.node_timing.fusions import fusions_between
from dispatchlens.workspace.node_timing.messages import KernelTime, NodeTimes, TimingRequest
from dispatchlens_hal.measure.timing import summarize_samples

_WARMING_RUNS = 2
_FEWEST_RUNS = 5
_MOST_RUNS = 200
_MOST_PROFILED_RUNS = 15
_SAMPLING_NS = 1e9
_ONLY_FATAL_ERRORS = 4
_EVENT_SUFFIX = "_kernel_time"
_NS_PER_TICK = 1000

Feeds = Mapping[str, np.ndarray]


def time_model(request: TimingRequest) -> NodeTimes:
    """Times the model as its users run it, and then each node of the graph that ONNX Runtime has made of it."""
    onnxruntime.set_default_logger_severity(_ONLY_FATAL_ERRORS)
    _limit_memory(request.memory_bytes)
    feeds = dict(np.load(request.inputs_path))
    optimized_path = Path(request.folder, "optimized.onnx")
    samples = _time_calls(request, feeds, optimized_path)

    original = onnx.load(request.model_path, load_external_data=False)
    optimized = onnx.load(optimized_path, load_external_data=False)
    fusions = fusions_between(original.graph, optimized.graph)
    # The profile knows a node only by its name, which may be missing or repeated.
    for position, node in enumerate(optimized.graph.node):
        node.name = _event_name(position)
    optimized_path.write_bytes(optimized.SerializeToString())
    times = _time_kernels(request, feeds, optimized_path, min(len(samples), _MOST_PROFILED_RUNS))

    kernels = []
    for positions, values in fusions:
        parts = [times.get(_event_name(position)) for position in positions]
        operators = [optimized.graph.node[position].op_type for position in positions]
        median = None if None in parts else float(sum(filter(None, parts)))
        kernels.append(KernelTime(operators=operators, values=values, median_ns=median))
    return NodeTimes(version=onnxruntime.__version__, total=summarize_samples(samples), kernels=kernels)


def _event_name(position: int) -> str:
    return f"dispatchlens.{position}"


def _limit_memory(limit: int) -> None:
    allocator, kind = onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR, onnxruntime.OrtMemType.DEFAULT
    memory = onnxruntime.OrtMemoryInfo("Cpu", allocator, 0, kind)
    onnxruntime.create_and_register_allocator(memory, onnxruntime.OrtArenaCfg({"max_mem": limit}))


def _options(request: TimingRequest) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = request.threads
    options.log_severity_level = _ONLY_FATAL_ERRORS
    options.add_session_config_entry("session.use_env_allocators", "1")
    for name, size in request.sizes.items():
        options.add_free_dimension_override_by_name(name, size)
    return options


def _warm_session(path: str, options: Any, feeds: Feeds) -> Any:
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    for _ in range(_WARMING_RUNS):
        session.run(None, feeds)
    return session


def _time_calls(request: TimingRequest, feeds: Feeds, optimized_path: Path) -> list[int]:
    """Returns the nanoseconds of several calls, and writes the optimised graph."""
    options = _options(request)
    options.optimized_model_filepath = str(optimized_path)
    options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "optimized.data")
    session = _warm_session(request.model_path, options, feeds)
    samples: list[int] = []
    while len(samples) < _FEWEST_RUNS or (sum(samples) < _SAMPLING_NS and len(samples) < _MOST_RUNS):
        start = time.perf_counter_ns()
        session.run(None, feeds)
        samples.append(time.perf_counter_ns() - start)
    return samples


def _time_kernels(request: TimingRequest, feeds: Feeds, optimized_path: Path, runs: int) -> dict[str, float]:
    """Returns the median nanoseconds of each node of the optimised graph, by name."""
    options = _options(request)
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.enable_profiling = True
    options.profile_file_prefix = str(Path(request.folder, "profile"))
    session = _warm_session(str(optimized_path), options, feeds)
    for _ in range(runs):
        session.run(None, feeds)
    ticks: dict[str, list[int]] = defaultdict(list)
    for event in json.loads(Path(session.end_profiling()).read_bytes()):
        if event["name"].endswith(_EVENT_SUFFIX):
            ticks[event["name"].removesuffix(_EVENT_SUFFIX)].append(event["dur"])
    warm = {name: durations[_WARMING_RUNS:] for name, durations in ticks.items()}
    return {name: statistics.median(durations) * _NS_PER_TICK for name, durations in warm.items() if len(durations) > 1}


if __name__ == "__main__":
    try:
        answer = time_model(msgspec.json.decode(sys.stdin.buffer.read(), type=TimingRequest))
    except Exception as error:  # ONNX Runtime's errors share no other base.
        sys.exit(" ".join(str(error).split()))
    sys.stdout.buffer.write(msgspec.json.encode(answer))
