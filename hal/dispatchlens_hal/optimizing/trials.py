"""Builds one module, and has it prove itself: it must give stock IREE's results before it is timed."""

import contextlib
import shlex
import time
from dataclasses import dataclass, field
from pathlib import Path

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.model.executables import exports_of
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.rewrites.devices import compile_flags
from dispatchlens_hal.comparing import difference, why_telling_little
from dispatchlens_hal.iree_tools import IreeError
from dispatchlens_hal.optimizing.candidates import FlagSet
from dispatchlens_hal.optimizing.embedding import EmbeddedModule, Embedder
from dispatchlens_hal.optimizing.running import ExportTime, ModuleRunner
from dispatchlens_hal.protocol.arrays import NumpyArray
from dispatchlens_hal.protocol.optimizations import Trial, TrialStatus
from dispatchlens_hal.protocol.progress import Activity, Progress
from dispatchlens_hal.protocol.requests import OptimizeRequest

_MODULE_FILE = "module.mlir"
_BINARY_FILE = "module.vmfb"
_COMMAND_FILE = "build.sh"
_CALL_TOLERANCE = 1e-3  # Rounding adds up over a call, so this is ten times the tolerance of one dispatch in f32.
# A program that rounds to a narrow type on the way can turn the last bit of a sum into the last bit of that type.
_TOLERANCES_BY_ELEMENT = {"f16": 2e-2, "bf16": 6e-2, "i8": 6e-2}
_HUNG_AFTER = 10  # Times as long as the stock module took to run.
_LEAST_TIME_LIMIT = 10.0


@dataclass(eq=False)
class Stream:
    """The program at the stream phase, under one set of flags."""

    flag_set: FlagSet
    program: Program
    embedder: Embedder | None = None
    why_not_embedded: str = ""

    @property
    def text(self) -> bytes:
        chunk = self.program.chunk
        return chunk.document.text[chunk.start : chunk.end]


@dataclass(eq=False)
class Build:
    """A module that was tried, and how that went."""

    name: str
    stream: Stream
    embedded: EmbeddedModule | None = None
    status: TrialStatus = "skipped"
    reason: str | None = None
    folder: Path = Path()
    nanoseconds: float | None = None
    seconds_taken: float = 0
    export_times: dict[str, ExportTime] | None = field(default=None, repr=False)

    @property
    def binary(self) -> Path:
        return self.folder / _BINARY_FILE

    @property
    def site_count(self) -> int:
        """How many sites run our kernels."""
        return sum(len(unit.sites) for unit in self.embedded.choice) if self.embedded else 0

    def row(self, is_chosen: bool) -> Trial:
        return Trial(
            name=self.name,
            flags=list(self.stream.flag_set.flags),
            embedded=self.site_count,
            status=self.status,
            reason=self.reason,
            median_ns=self.nanoseconds,
            is_chosen=is_chosen,
        )


class Trials:
    """Makes the builds of one search, each in a folder of its own. The first one is the stock module."""

    def __init__(self, request: OptimizeRequest, runner: ModuleRunner | None, folder: Path, progress: Progress) -> None:
        self.builds: list[Build] = []
        self.caveats: list[str] = []
        self._request = request
        self._runner = runner
        self._folder = folder
        self._progress = progress
        self._expected: list[NumpyArray] = []

    def attempt(self, build: Build, time_limit: float | None = None) -> Build:
        """Compiles, verifies and times a build. What goes wrong becomes its status."""
        self._progress(Activity(doing=f"trying {build.name}"))
        start = time.monotonic()
        build.folder = self._folder / f"trial{len(self.builds)}"
        self.builds.append(build)
        try:
            self._compile(build, time_limit)
            self._judge(build)
        except IreeError as error:
            build.status = "failed"
            build.reason = error.cause.replace(f"{build.folder}/", "")
        build.seconds_taken += time.monotonic() - start
        return build

    def export_times(self, build: Build) -> dict[str, ExportTime]:
        """Returns the times of the exports of a build that is `ok`. There are none if IREE cannot profile it."""
        if build.export_times is None:
            build.export_times = {}
            if self._runner and build.nanoseconds:
                with contextlib.suppress(IreeError):
                    build.export_times = self._runner.export_times(build.binary, build.nanoseconds)
        return build.export_times

    def files_of(self, build: Build) -> dict[str, bytes]:
        """Returns the IR of a build, its objects, and a script with the one command that compiles them."""
        command = shlex.join(["iree-compile", *self._arguments(build, Path())])
        script = f"# Run this in the folder that holds it.\n{command}\n".encode()
        if build.embedded:
            return {_MODULE_FILE: build.embedded.text, _COMMAND_FILE: script, **build.embedded.objects}
        return {_MODULE_FILE: build.stream.text, _COMMAND_FILE: script}

    def _arguments(self, build: Build, folder: Path) -> list[str]:
        stream = build.stream
        flags = [*compile_flags(stream.program), *self._request.tools.compile_flags, *stream.flag_set.flags]
        if build.embedded:
            flags.append(f"--iree-hal-executable-object-search-path={folder}")
        return [*flags, str(folder / _MODULE_FILE), "-o", str(folder / _BINARY_FILE)]

    def _compile(self, build: Build, time_limit: float | None) -> None:
        build.folder.mkdir()
        for name, content in self.files_of(build).items():
            (build.folder / name).write_bytes(content)
        self._request.tools.run("iree-compile", *self._arguments(build, build.folder), timeout=time_limit)
        (build.folder / _MODULE_FILE).unlink()  # With its weights, it can be as large as the model.

    def _judge(self, build: Build) -> None:
        runner = self._runner
        if runner is None:
            build.status = "unverified"
            build.reason = "this machine cannot run it"
            return
        start = time.monotonic()
        results = runner.results(build.binary)
        seconds = time.monotonic() - start
        if build is self.builds[0]:
            self._take_as_reference(results)
            runner.time_limit = max(_HUNG_AFTER * seconds, _LEAST_TIME_LIMIT)
        elif mismatch := self._mismatch(results):
            build.status = "differs"
            build.reason = mismatch
            return
        build.nanoseconds = runner.nanoseconds(build.binary, self.builds[0].nanoseconds or seconds * 1e9)
        build.status = "ok"

    def _take_as_reference(self, results: list[NumpyArray]) -> None:
        self._expected = results
        for number, result in enumerate(results):
            if reason := why_telling_little(result):
                self.caveats.append(f"result {number} {reason} on these inputs, so agreeing on it shows little")

    def _mismatch(self, results: list[NumpyArray]) -> str | None:
        request = self._request
        floor = _tolerance_of(self.builds[0].stream.program)
        for number, (result, expected) in enumerate(zip(results, self._expected, strict=True)):
            if mismatch := difference(
                result, expected, request.rtol, request.atol, ("this", "stock IREE"), least_tolerance=floor
            ):
                return f"result {number}: {mismatch}"
        return None


def _tolerance_of(program: Program) -> float:
    """Returns the least relative tolerance for a call's results, from the narrowest type that its kernels write."""
    tolerance = _CALL_TOLERANCE
    for export in (export for executable in program.executables for export in exports_of(executable)):
        with contextlib.suppress(ProgramError):
            written = (footprint.span.element for footprint in export.footprints if footprint.is_write)
            tolerance = max([tolerance, *(_TOLERANCES_BY_ELEMENT.get(element, 0) for element in written)])
    return tolerance
