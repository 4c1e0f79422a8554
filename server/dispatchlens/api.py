"""The Python API."""

import itertools
import logging
import os
import sys
import weakref
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self, TypeVar, get_args

from dispatchlens.errors import Error, UsageError
from dispatchlens.formats.json_reports import as_json
from dispatchlens.operations.call import CallRequest, call_function
from dispatchlens.operations.drift import drift_between
from dispatchlens.operations.optimize import DEFAULT_BUDGET, OptimizeRequest, optimize
from dispatchlens.operations.profile import ProfileRequest, profile
from dispatchlens.operations.stats import StatsRequest, stats
from dispatchlens.operations.verify import VerifyRequest, verify
from dispatchlens.workspace.calls import Call
from dispatchlens.workspace.execution import parameter_files
from dispatchlens.workspace.files import read_file, refuse_overwriting, write_folder
from dispatchlens.workspace.inputs import from_array, parse_inputs
from dispatchlens.workspace.reading import as_text
from dispatchlens.workspace.settings import Settings, with_values
from dispatchlens.workspace.settings_files import settings_above
from dispatchlens.workspace.sources import Source, is_onnx_file, open_source
from dispatchlens.workspace.workspace import Workspace
from dispatchlens_analyses.statistics.groups import GROUPINGS, Grouping
from dispatchlens_hal.protocol.jobs import Input
from dispatchlens_hal.protocol.optimizations import Embedding
from dispatchlens_hal.worker.client import Worker

_RECURSION_LIMIT = 10_000  # Regions may nest 500 deep.
_Choice = TypeVar("_Choice", bound=str)
_log = logging.getLogger("dispatchlens")


class Module:
    """A loaded file. An input is a numpy array, a number, or a string as for `--input`."""

    def __init__(self, workspace: Workspace) -> None:
        # Profiling has a worker of its own, so that a crash in it cannot take the globals of `call` along.
        self._calling = replace(workspace, shared_worker=Worker())
        self._profiling = replace(workspace, shared_worker=Worker())
        workers = (self._calling.worker, self._profiling.worker)
        self._closers = [weakref.finalize(self, worker.close) for worker in workers]
        self._generation_with_globals: int | None = None

    def stats(self, function: str | None = None, *inputs: Any, by: str | None = None) -> dict[str, Any]:
        """Returns what `dispatchlens stats --format json` prints. The inputs give the function's dynamic sizes."""
        call = Call(function=_function_name(function), inputs=_as_inputs(inputs) or None)
        outcome = stats(self._calling, StatsRequest(call=call, by=_grouping(by)))
        return as_json(outcome.statistics, outcome.overview)

    def call(self, function: str | None = None, *inputs: Any) -> list[Any]:
        """Runs a function on our CPU HAL, and returns its results as numpy arrays. Globals persist between calls."""
        self._refuse_if_globals_are_lost()
        call = Call(function=_function_name(function), inputs=_as_inputs(inputs))
        answer = call_function(self._calling, CallRequest(call=call, keeps_globals=True))
        self._generation_with_globals = self._calling.worker.generation
        return answer.results

    def profile(self, function: str | None = None, *inputs: Any, by: str | None = None) -> dict[str, Any]:
        """Returns what `dispatchlens profile --format json` prints. Without inputs, the data is synthetic."""
        call = Call(function=_function_name(function), inputs=_as_inputs(inputs) or None)
        return as_json(profile(self._profiling, ProfileRequest(call=call, by=_grouping(by))))

    def verify(self, function: str | None = None, *inputs: Any, against: "Module | None" = None) -> dict[str, Any]:
        """Returns what `dispatchlens verify --format json` prints. A reference runs as it was loaded."""
        call = Call(function=_function_name(function), inputs=_as_inputs(inputs) or None)
        if against is None:
            return as_json(verify(self._profiling, VerifyRequest(call=call)).report)
        if not isinstance(against, Module):
            raise UsageError(f"'against' must be a module from load, not {type(against).__name__}")
        reference = replace(against._profiling, shared_worker=self._profiling.worker)
        return as_json(drift_between(self._profiling, call, reference))

    def optimize(
        self,
        output: str | os.PathLike[str],
        function: str | None = None,
        *inputs: Any,
        budget: float = DEFAULT_BUDGET,
        embed: str = "auto",
        keep: str | os.PathLike[str] | None = None,
    ) -> dict[str, Any]:
        """Writes the fastest module for stock IREE. Returns what `dispatchlens optimize --format json` prints."""
        call = Call(function=_function_name(function), inputs=_as_inputs(inputs) or None)
        request = OptimizeRequest(call=call, budget=budget, embedding=_one_of(get_args(Embedding), embed, "embed"))
        workspace = self._profiling
        weights = [file.path for file in parameter_files(workspace.file, workspace.settings)]

        def write(folder: Path, files: Mapping[str, bytes]) -> None:
            refuse_overwriting([str(folder / name) for name in files], [workspace.file.name, *weights])
            write_folder(folder, files)

        refuse_overwriting([os.fspath(output)], [workspace.file.name, *weights])
        optimized = optimize(workspace, request)
        write(Path(output).parent, optimized.files(Path(output).name))
        if keep is not None:
            write(Path(keep), optimized.build_files)
        return as_json(optimized.optimization)

    def close(self) -> None:
        """Ends the worker processes. That also happens when the module is collected."""
        for closer in self._closers:
            closer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _refuse_if_globals_are_lost(self) -> None:
        worker = self._calling.worker
        worker.start()
        if self._generation_with_globals not in (None, worker.generation):
            self._generation_with_globals = None
            raise Error(
                "the worker ended since the last call, and the module's globals with it; the next call starts afresh"
            )


def load(
    path: str | os.PathLike[str],
    *,
    chunk: int | None = None,
    parameters: Sequence[str | os.PathLike[str]] = (),
    dims: Mapping[str, int] | None = None,
    backend: str | None = None,
    threads: int | None = None,
    timeout: float | None = None,
    memory_limit: int | str | None = None,
    iree_compile_flags: Sequence[str] = (),
    iree_path: str | os.PathLike[str] | None = None,
    trust: bool = False,
) -> Module:
    """Reads IR or an ONNX model. The keywords are the flags of the same names, and win over `dispatchlens.toml`."""
    if not isinstance(path, str | os.PathLike):
        raise UsageError(f"load takes the path of a file, not {type(path).__name__}")
    if chunk is not None and not isinstance(chunk, int):
        raise UsageError(f"'chunk' must be a whole number, not {chunk!r:.40}")
    sys.setrecursionlimit(max(sys.getrecursionlimit(), _RECURSION_LIMIT))
    settings, trust_note = settings_above(Path(path), trust)
    if trust_note:
        _log.warning("%s (trust=True)", trust_note)
    parameter_files = (
        parameters if isinstance(parameters, Iterable) and not isinstance(parameters, str) else [parameters]
    )
    keywords = {
        "parameters": [os.fspath(file) if isinstance(file, os.PathLike) else file for file in parameter_files],
        "dims": [f"{name}={size}" for name, size in dims.items()] if isinstance(dims, Mapping) else dims,
        "backend": backend,
        "threads": threads,
        "timeout": timeout,
        "memory_limit": memory_limit,
        "iree_compile_flags": iree_compile_flags,
        "iree_path": os.fspath(iree_path) if isinstance(iree_path, os.PathLike) else iree_path,
    }
    settings = with_values(settings, keywords, "load")
    workspace = Workspace(_own_source(os.fspath(path), settings, chunk), settings, on_note=_log.info)
    if workspace.file.is_input_program:
        workspace.compiled = workspace.source  # Once, for both workers.
    return Module(workspace)


def _own_source(name: str, settings: Settings, chunk: int | None) -> Source:
    """A mapped file would follow the next compilation that writes to its path, so the module keeps a copy."""
    if is_onnx_file(name):
        return open_source(name, settings, chunk)
    return Source.of_text(name, as_text(name, read_file(Path(name)), settings), chunk)


def _function_name(function: object) -> str | None:
    if function is None or isinstance(function, str):
        return function
    kind = type(function).__name__
    raise UsageError(f"the first argument is the function's name, or None for the usual one, and not {kind}")


def _grouping(by: object) -> Grouping | None:
    return None if by is None else _one_of(GROUPINGS, by, "by")


def _one_of(choices: Sequence[_Choice], value: object, keyword: str) -> _Choice:
    for choice in choices:
        if choice == value:
            return choice
    raise UsageError(f"'{keyword}' must be one of {', '.join(choices)}, not {value!r:.40}")


def _as_inputs(values: Sequence[Any]) -> tuple[Input, ...]:
    inputs: list[Input] = []
    for is_text, group in itertools.groupby(values, lambda value: isinstance(value, str)):
        alike = list(group)
        inputs += parse_inputs(alike) if is_text else map(from_array, alike)
    return tuple(inputs)
