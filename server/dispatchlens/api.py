"""The Python API."""

import os
import sys
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from dispatchlens.errors import Error
from dispatchlens.workbench import Workbench
from dispatchlens.workspace.inputs import from_array, parse_input
from dispatchlens.workspace.settings import Settings, checked
from dispatchlens.workspace.sources import Source, open_source
from dispatchlens_hal.worker.client import Worker

_RECURSION = 10_000  # Regions may nest 500 deep.


class Module:
    """A loaded file. Inputs are numpy arrays, numbers, or strings as for `--input`."""

    def __init__(self, source: Source, settings: Settings) -> None:
        self._source, self._settings = source, settings
        # Profiling has a worker of its own, so that a crash in it cannot take the globals of `call` along.
        self._caller, self._profiler = Worker(), Worker()
        self._closers = [weakref.finalize(self, worker.close) for worker in (self._caller, self._profiler)]
        self._generation: int | None = None

    def stats(self, function: str | None = None, *inputs: Any) -> dict[str, Any]:
        """What `dispatchlens stats --format json` prints. Inputs give the dynamic sizes of `function`."""
        self._source.refuse_errors(is_thorough=False)
        return self._bench(self._caller, function, inputs).stats()

    def call(self, function: str | None = None, *inputs: Any) -> list[Any]:
        """Runs a function on our CPU HAL, and gives its results as numpy arrays. Globals persist between calls."""
        self._caller.start()
        if self._generation not in (None, self._caller.generation):
            self._generation = None
            raise Error(
                "the worker ended since the last call, and the module's globals with it; the next call starts afresh"
            )
        bench = Workbench(self._source, self._settings._replace(function=function), self._caller, _as_inputs(inputs))
        results: list[Any] = bench.execute("run", keep=True)["results"]
        self._generation = self._caller.generation
        return results

    def profile(self, function: str | None = None, *inputs: Any) -> dict[str, Any]:
        """What `dispatchlens profile --format json` prints. Without inputs the data is synthetic."""
        return self._bench(self._profiler, function, inputs).profile()

    def close(self) -> None:
        """Ends the worker processes. That also happens when the module is collected."""
        for closer in self._closers:
            closer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _bench(self, worker: Worker, function: str | None, inputs: Sequence[Any]) -> Workbench:
        return Workbench(self._source, self._settings._replace(function=function), worker, _as_inputs(inputs) or None)


def _as_inputs(values: Sequence[Any]) -> list[Any]:
    return [parse_input(value) if isinstance(value, str) else from_array(value) for value in values]


def load(
    path: str | os.PathLike[str],
    *,
    chunk: int | None = None,
    parameters: Sequence[str | os.PathLike[str]] = (),
    backend: str = "numba",
    threads: int | None = None,
    timeout: float = 300,
    memory_limit: int | str | None = None,
) -> Module:
    """Reads a file of IR. The keywords are the flags of the same names."""
    sys.setrecursionlimit(max(sys.getrecursionlimit(), _RECURSION))
    files = [os.fspath(each) for each in ([parameters] if isinstance(parameters, str | os.PathLike) else parameters)]
    settings = Settings(
        **checked(
            {
                "parameters": files,
                "backend": backend,
                "threads": threads,
                "timeout": timeout,
                "memory_limit": memory_limit,
            },
            "load",
        )
    )
    return Module(open_source(Path(path), settings, chunk).scheduled(settings), settings)
