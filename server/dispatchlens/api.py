"""The Python API."""

import functools
import itertools
import logging
import os
import re
import sys
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Concatenate, NamedTuple, ParamSpec, Self, TypeVar, get_args

from dispatchlens.errors import Error, UsageError
from dispatchlens.formats.json_reports import as_json
from dispatchlens.operations.call import CallRequest, call_function
from dispatchlens.operations.drift import DriftRequest, drift, drift_from_loaded
from dispatchlens.operations.optimize import DEFAULT_BUDGET, OptimizeRequest, optimize_to_files
from dispatchlens.operations.profile import ProfileRequest, profile
from dispatchlens.operations.stats import StatsRequest, stats
from dispatchlens.operations.verify import VerifyRequest, verify
from dispatchlens.workspace.access import Access
from dispatchlens.workspace.calls import CallSpec
from dispatchlens.workspace.inputs import from_array, input_called, read_inputs
from dispatchlens.workspace.references import Reference
from dispatchlens.workspace.settings import with_values
from dispatchlens.workspace.settings_files import settings_above
from dispatchlens.workspace.sources import open_source
from dispatchlens.workspace.workspace import Workspace
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.statistics.groups import GROUPINGS, Grouping
from dispatchlens_hal.processes.errors import RunCancelledError
from dispatchlens_hal.processes.forks import forks_delayed
from dispatchlens_hal.protocol.jobs import Input
from dispatchlens_hal.protocol.optimizations import Embedding
from dispatchlens_hal.worker.client import Worker

if TYPE_CHECKING:
    import torch

_RECURSION_LIMIT = 10_000  # Regions may nest 500 deep.
_Choice = TypeVar("_Choice", bound=str)
_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_MUTABLE_GLOBAL = re.compile(r"\b(is_)?mutable\b|resource<variable>")
_log = logging.getLogger("dispatchlens")


class _GlobalsHome(NamedTuple):
    """The worker process that holds a module's globals: who started it, and which of its workers it is."""

    client_pid: int
    generation: int


def _command(
    method: Callable[Concatenate["Module", _Arguments], _Result],
) -> Callable[Concatenate["Module", _Arguments], _Result]:
    """Makes a method refuse a closed module, and makes it safe to fork while another thread is in it."""

    @functools.wraps(method)
    def guarded(module: "Module", /, *arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Result:
        if not module._close.alive:
            raise UsageError("the module has been closed; load it again")
        try:
            with forks_delayed():
                return method(module, *arguments, **keywords)
        except RunCancelledError:
            raise Error("the module was closed in the middle of this call") from None

    return guarded


class Results(list[Any]):
    """The results of a call. `written` has the arguments that it wrote in place, such as a KV cache, by name."""

    def __init__(self, results: Iterable[Any], written: dict[str, Any]) -> None:
        super().__init__(results)
        self.written = written


class Module:
    """A loaded file. An input is a numpy array, a number, or a string as for `--input`.

    Inputs are given in order, or by name as keywords or in a mapping.
    """

    def __init__(self, workspace: Workspace) -> None:
        # Profiling has a worker of its own, so that a crash in it cannot take the globals of `call` along.
        self._calling = replace(workspace, shared_worker=Worker())
        self._profiling = replace(workspace, shared_worker=Worker())
        self._close = weakref.finalize(self, _close, self._calling, self._profiling)
        self._globals_home: _GlobalsHome | None = None

    @_command
    def stats(
        self, /, function: str | None = None, *inputs: Any, by: str | None = None, **named: Any
    ) -> dict[str, Any]:
        """Returns what `dispatchlens stats --format json` prints. The inputs give the function's dynamic sizes."""
        call = CallSpec(function=_function_name(function), inputs=self._as_inputs(inputs, named) or None)
        outcome = stats(self._calling, StatsRequest(call=call, by=_grouping(by)))
        return as_json(outcome.statistics, outcome.overview)

    @_command
    def call(self, /, function: str | None = None, *inputs: Any, **named: Any) -> Results:
        """Runs a function on our CPU HAL, and returns its results as numpy arrays. Globals persist between calls."""
        self._refuse_if_globals_are_lost()
        call = CallSpec(function=_function_name(function), inputs=self._as_inputs(inputs, named))
        answer = call_function(self._calling, CallRequest(call=call, keeps_globals=True))
        self._globals_home = _GlobalsHome(os.getpid(), self._calling.worker.generation)
        return Results(answer.results, {argument.name: argument.values for argument in answer.written})

    @_command
    def profile(
        self, /, function: str | None = None, *inputs: Any, by: str | None = None, **named: Any
    ) -> dict[str, Any]:
        """Returns what `dispatchlens profile --format json` prints. Without inputs, the data is synthetic."""
        call = CallSpec(function=_function_name(function), inputs=self._as_inputs(inputs, named) or None)
        return as_json(profile(self._profiling, ProfileRequest(call=call, by=_grouping(by))))

    @_command
    def verify(
        self,
        /,
        function: str | None = None,
        *inputs: Any,
        against: "Module | str | os.PathLike[str] | None" = None,
        **named: Any,
    ) -> dict[str, Any]:
        """Returns what `dispatchlens verify --format json` prints.

        A reference is a file, or a module that runs as it was loaded. A model runs in its framework, unless it was
        loaded with a backend, an IREE, compile flags or parameters.
        """
        call = CallSpec(function=_function_name(function), inputs=self._as_inputs(inputs, named) or None)
        if against is None:
            return as_json(verify(self._profiling, VerifyRequest(call=call)).report)
        if isinstance(against, str | os.PathLike):
            return as_json(
                drift(self._profiling, DriftRequest(call=call, reference=Reference(path=os.fspath(against))))
            )
        if not isinstance(against, Module):
            raise UsageError(f"'against' must be a path or a module from load, not {type(against).__name__}")
        if not against._close.alive:
            raise UsageError("the module for 'against' has been closed; load it again")
        reference = replace(against._profiling, shared_worker=self._profiling.worker)
        return as_json(drift_from_loaded(self._profiling, call, reference))

    @_command
    def optimize(
        self,
        /,
        output: str | os.PathLike[str],
        function: str | None = None,
        *inputs: Any,
        budget: float = DEFAULT_BUDGET,
        embed: str = "auto",
        keep: str | os.PathLike[str] | None = None,
        runner: str | None = None,
        runner_tools: str | None = None,
        **named: Any,
    ) -> dict[str, Any]:
        """Writes the fastest module for stock IREE. Returns what `dispatchlens optimize --format json` prints."""
        call = CallSpec(function=_function_name(function), inputs=self._as_inputs(inputs, named) or None)
        embedding = _one_of(get_args(Embedding), embed, "embed")
        request = OptimizeRequest(
            call=call, budget=budget, embedding=embedding, runner=runner, runner_tools=runner_tools
        )
        workspace = self._profiling
        with workspace.files.releasing_outputs():
            return as_json(optimize_to_files(workspace, request, Path(output), None if keep is None else Path(keep)))

    def close(self) -> None:
        """Ends the worker processes, and refuses any further call. That also happens when the module is collected."""
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _refuse_if_globals_are_lost(self) -> None:
        """Raises `Error`, once, if this call would not find the globals that the last one left."""
        home = self._globals_home
        if home is None:
            return
        worker = self._calling.worker
        if home.client_pid != os.getpid():
            if not _has_mutable_globals(self._calling.source.program):
                return
            cause = "this process was forked after a call, and the module's globals stay with its parent"
        elif worker.pid is None or worker.generation != home.generation:
            cause = "the worker ended since the last call, and the module's globals with it"
        else:
            return
        self._globals_home = None
        raise Error(f"{cause}; the next call starts afresh")

    def _as_inputs(self, values: Sequence[Any], named: Mapping[str, Any]) -> tuple[Input, ...]:
        given: list[Any] = [*values, named]
        inputs: list[Input] = []
        for is_text, group in itertools.groupby(given, lambda value: isinstance(value, str)):
            if is_text:
                inputs += read_inputs(list(group), self._calling.files)
                continue
            for value in group:
                if isinstance(value, Mapping):
                    inputs += itertools.starmap(self._named_input, value.items())
                else:
                    inputs.append(from_array(value))
        return tuple(inputs)

    def _named_input(self, name: object, value: Any) -> Input:
        if not isinstance(name, str) or not name:
            raise UsageError(f"the name of an input must be a string, not {name!r:.40}")
        if not isinstance(value, str):
            return from_array(value, name)
        return input_called(name, read_inputs([value], self._calling.files))


def _close(calling: Workspace, profiling: Workspace) -> None:
    calling.access.processes.cancel()
    calling.worker.close()
    profiling.worker.close()
    calling.access.close()


def _has_mutable_globals(program: Program) -> bool:
    """Returns whether a call may change a global: by storing to it, or by writing into its buffer."""
    return any(_MUTABLE_GLOBAL.search(op.own_text()) for op in program.globals)


def load(
    path: "str | os.PathLike[str] | torch.nn.Module | torch.export.ExportedProgram",
    *,
    example_inputs: Any = None,
    example_kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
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
    """Reads IR or a model from a file, or takes a live PyTorch module.

    `example_inputs`, `example_kwargs` and `dynamic_shapes` are what `torch.export.export` takes with such a module. The
    other keywords are the flags of the same names, and win over `dispatchlens.toml`.
    """
    file = path if isinstance(path, str | os.PathLike) else None
    if file is None and not _is_of_pytorch(path):
        raise UsageError(f"load takes the path of a file or a torch.nn.Module, not {type(path).__name__}")
    if file is not None and not (example_inputs is example_kwargs is dynamic_shapes is None):
        raise UsageError("example_inputs, example_kwargs and dynamic_shapes are for a torch.nn.Module, not a file")
    if chunk is not None and not isinstance(chunk, int):
        raise UsageError(f"'chunk' must be a whole number, not {chunk!r:.40}")
    sys.setrecursionlimit(max(sys.getrecursionlimit(), _RECURSION_LIMIT))
    access = Access(may_execute=True, trusts_files=bool(trust))
    settings, trust_note = settings_above(None if file is None else Path(file), trust, access.files)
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
    if not isinstance(path, str | os.PathLike):
        from dispatchlens.workspace.importers.pytorch.live_modules import save_module

        path = save_module(path, access.temporary_folder(), example_inputs, example_kwargs, dynamic_shapes)
        access.trust(os.fspath(path))  # We wrote it.
    with forks_delayed():
        # A mapped file would follow the next compilation that writes to its path, so the module keeps a copy.
        source = open_source(os.fspath(path), settings, access, chunk, may_map=False)
        workspace = Workspace(source, settings, access, on_note=_log.info)
        if source.is_input_program:
            workspace.compiled = workspace.source  # Once, for both workers.
    return Module(workspace)


def _is_of_pytorch(value: object) -> bool:
    pytorch = sys.modules.get("torch")  # Whoever has such a value has imported it.
    return pytorch is not None and isinstance(value, pytorch.nn.Module | pytorch.export.ExportedProgram)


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
