"""Writes the module that holds the benchmarks of one variant."""

import functools
import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from dispatchlens_analyses.host.commands import Dispatch
from dispatchlens_analyses.model.executables import Export
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.rewrites.benchmarks.batches import SUBMISSION_SIZES
from dispatchlens_analyses.rewrites.benchmarks.flow_form import flow_form
from dispatchlens_analyses.rewrites.benchmarks.grouping import Benchmark
from dispatchlens_analyses.rewrites.benchmarks.hal_form import hal_form
from dispatchlens_analyses.rewrites.benchmarks.stream_form import stream_form
from dispatchlens_analyses.rewrites.devices import (
    command_line,
    compile_flags,
    device_flags,
    module_name,
    stated_devices,
)
from dispatchlens_analyses.rewrites.flow_text import is_flow_dispatch
from dispatchlens_analyses.rewrites.mlir_text import Spelling, safe_name, spelling_of
from dispatchlens_analyses.rewrites.site_text import export_of
from dispatchlens_analyses.rewrites.standalone import standalone_module
from dispatchlens_grammar.tree import Op

# A form returns the host code of one benchmark, given the name of its function.
_Form = Callable[[str, Dispatch, Spelling], str]

_SITES_NAMED = 4


@dataclass
class BenchmarkFile:
    """A module that `iree-compile` and `iree-benchmark-module` take as it is."""

    name: str
    benchmarks: list[Benchmark]
    flags: list[str]  # For iree-compile.
    text: bytes


class _UniqueNames:
    """Hands out names that differ in more than their case, as some file systems demand."""

    def __init__(self) -> None:
        self._taken: set[str] = set()

    def take(self, wanted: str) -> str:
        """Returns the wanted name if it is free, and otherwise numbers it."""
        if wanted.lower() in self._taken:
            return self.take_numbered(wanted)
        self._taken.add(wanted.lower())
        return wanted

    def take_numbered(self, stem: str) -> str:
        """Returns the stem with the first number that makes it free."""
        candidates = (f"{stem}_{number}" for number in itertools.count())
        return self.take(next(name for name in candidates if name.lower() not in self._taken))


class FileWriter:
    """Writes the benchmark files of one program, and keeps their names apart."""

    def __init__(
        self,
        program: Program,
        source_name: str,
        line_of: Callable[[Op], int],
        prefers_stream: bool,
        user_flags: Sequence[str],
    ) -> None:
        self._program = program
        self._source_name = source_name
        self._line_of = line_of
        self._prefers_stream = prefers_stream
        self._user_flags = user_flags
        self._file_names = _UniqueNames()

    def write(self, benchmarks: list[Benchmark], names_sites: bool, fills: bool = True) -> BenchmarkFile:
        """Names the functions of benchmarks that all run the same variant, and returns their file."""
        _name_functions(benchmarks)
        exports = [export_of(benchmark.dispatch) for benchmark in benchmarks]
        stem = self._file_stem(exports[0], self._site_words(benchmarks) if names_sites else [])
        form = self._form_for(benchmarks[0].dispatch)
        # Host code in hal ops is not lowered any further, so the compiler can start from the beginning.
        flags = list(self._user_flags) if form is hal_form else compile_flags(self._program, self._user_flags)
        if form is hal_form:
            form = functools.partial(hal_form, fills=fills)
        spelling = spelling_of(self._program)
        host_code = "".join(form(benchmark.function, benchmark.dispatch, spelling) + "\n" for benchmark in benchmarks)
        text = standalone_module(self._program, self._heading(benchmarks, stem, flags), exports, host_code)
        return BenchmarkFile(f"{stem}.mlir", benchmarks, flags, text)

    def _file_stem(self, export: Export, last_words: Sequence[str]) -> str:
        executable_and_variant = export.path[:-1]
        wanted = safe_name("_".join([module_name(self._program), *executable_and_variant]))
        return "_".join([self._file_names.take(wanted), *last_words, "benchmark"])

    def _site_words(self, benchmarks: Sequence[Benchmark]) -> list[str]:
        """Returns words such as `site2`, unless the benchmarks have every site of their executable."""
        executable = export_of(benchmarks[0].dispatch).executable
        all_sites = self._program.sites_by_executable.get(executable, ())
        included = {site.op for benchmark in benchmarks for site in benchmark.sites}
        words = [f"site{number}" for number, site in enumerate(all_sites, 1) if site.op in included]
        if len(words) == len(all_sites):
            return []
        return words if len(words) <= _SITES_NAMED else [words[0], "to", words[-1]]

    def _form_for(self, dispatch: Dispatch) -> _Form:
        if is_flow_dispatch(dispatch):
            return flow_form
        if not self._prefers_stream and _knows_current_hal_ops(self._program, export_of(dispatch)):
            return hal_form
        return stream_form

    def _heading(self, benchmarks: Sequence[Benchmark], stem: str, flags: Sequence[str]) -> list[str]:
        run_flags = (
            f"--module={stem}.vmfb",
            *device_flags(self._program),
            f"--batch_size={max(SUBMISSION_SIZES)}",
        )
        return [
            f"Benchmarks of dispatches in {self._source_name}. Their buffers hold zeros, not the program's data.",
            *(self._origin_of(benchmark) for benchmark in benchmarks),
            "Compile and run:",
            command_line("iree-compile", *flags, f"{stem}.mlir", "-o", f"{stem}.vmfb"),
            command_line("iree-benchmark-module", *run_flags),
        ]

    def _origin_of(self, benchmark: Benchmark) -> str:
        """Returns the line of the heading that says which sites a function stands for."""
        lines = ", ".join(str(self._line_of(site.op)) for site in benchmark.sites)
        caveat = " (its first execution)" if any(benchmark.sites.values()) else ""
        return f"  @{benchmark.function}: line {lines}{caveat}"


def _name_functions(benchmarks: Sequence[Benchmark]) -> None:
    """Names each function after its export and workload, and numbers those that have both in common."""
    wanted_names = [_function_name(benchmark.dispatch) for benchmark in benchmarks]
    demand = Counter(wanted_names)
    names = _UniqueNames()
    for benchmark, wanted in zip(benchmarks, wanted_names):
        benchmark.function = names.take_numbered(wanted) if demand[wanted] > 1 else names.take(wanted)


def _function_name(dispatch: Dispatch) -> str:
    workload = "x".join(str(size) for size in dispatch.workload)
    parts = [*export_of(dispatch).path, workload]
    return safe_name("_".join(part for part in parts if part))


def _knows_current_hal_ops(program: Program, export: Export) -> bool:
    """Returns whether the release that printed a program can read the hal form.

    The hal ops change from release to release, so any sign of an older release decides against it.
    """
    if export.variant is None or export.op is None or not stated_devices(program):
        return False
    has_named_count_region = " count(" in export.op.own_text()
    if not has_named_count_region:
        return False
    buffer_constants = (op for function in program.initializers for op in function.find("util.buffer.constant"))
    has_alignment_as_attribute = any("{alignment" in op.own_text() for op in buffer_constants)
    return not has_alignment_as_attribute
