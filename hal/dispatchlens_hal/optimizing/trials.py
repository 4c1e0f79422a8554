"""Compiles one module at a time, compares its outputs with the right ones, and times it."""

import contextlib
import math
import shlex
import shutil
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from dispatchlens_grammar.origins import without_folders
from dispatchlens_hal.iree.tools import IreeError, IreeTools
from dispatchlens_hal.optimizing.judging import Judge
from dispatchlens_hal.optimizing.references import Comparison
from dispatchlens_hal.optimizing.running import ExportTime, ModuleRunner
from dispatchlens_hal.protocol.optimizations import (
    COMMAND_FILE,
    MODULE_FILE,
    OutputCheck,
    SiteChoice,
    Trial,
    TrialStatus,
)
from dispatchlens_hal.protocol.progress import Activity, Progress

_BINARY_FILE = "module.vmfb"
_STREAM_FILE = "stream.mlir"
_HUNG_AFTER = 4  # Times as long as the first trials took.
_LEAST_COMPILE_LIMIT = 20


@dataclass(eq=False)
class Build:
    """A module that was tried, and how that went. Its files are in `folder` for as long as it may still win."""

    name: str
    flags: Sequence[str]
    folder: Path
    site_count: int = 0
    """How many sites run our kernels."""
    embeds_all: bool = False
    """Whether those are all the sites that can take them."""
    packed_bytes: int = 0
    status: TrialStatus = "skipped"
    reason: str | None = None
    failure: IreeError | None = None
    checks: list[OutputCheck] = field(default_factory=list)
    is_confirmed: bool = False
    """Whether it has passed the further calls too, and not only the tuning call."""
    nanoseconds: float | None = None
    seconds_taken: float = 0
    export_times: dict[str, ExportTime] | None = None
    sites: list[SiteChoice] = field(default_factory=list)

    @property
    def time(self) -> float:
        """The nanoseconds of a call, or infinity if it has not been timed."""
        return self.nanoseconds or math.inf

    @property
    def binary(self) -> Path:
        return self.folder / _BINARY_FILE

    @property
    def stream_file(self) -> Path:
        """The module that it was made from, if that is not the job's own."""
        return self.folder / _STREAM_FILE

    def fail(self, error: IreeError) -> None:
        self.status = "failed"
        self.failure = error.with_traceback(None)  # Its frames hold the module's text.
        self.reason = error.cause.replace(f"{self.folder}/", "").replace(f"{self.folder.parent}/", "")
        self.nanoseconds = None

    def files(self) -> dict[str, bytes]:
        """Returns its IR, its objects, and a script with the one command that compiles them."""
        paths = sorted(set(self.folder.iterdir()) - {self.binary, self.stream_file})
        return {path.name: path.read_bytes() for path in paths}

    def row(self, is_chosen: bool) -> Trial:
        return Trial(
            name=self.name,
            flags=list(self.flags),
            embedded=self.site_count,
            status=self.status,
            reason=self.reason,
            median_ns=self.nanoseconds,
            is_chosen=is_chosen,
        )


class Bench(NamedTuple):
    """What runs modules, and what judges their outputs."""

    runner: ModuleRunner
    judge: Judge
    is_timed: bool
    """False under an emulator, whose times say nothing of the processor."""


class Trials:
    """Makes the builds of one search, each in a folder of its own. The stock module is added first."""

    def __init__(self, tools: IreeTools, folder: Path, progress: Progress) -> None:
        self.builds: list[Build] = []
        self.bench: Bench | None = None
        """None if this machine cannot run the modules."""
        self._tools = tools
        self._folder = folder
        self._progress = progress

    @property
    def stock(self) -> Build:
        return self.builds[0]

    @property
    def compile_limit(self) -> float | None:
        """The seconds after which the compiler counts as hung. It is None until a module has compiled."""
        seconds = [build.seconds_taken for build in self.builds[:2] if build.status != "failed"]
        return math.ceil(max(_HUNG_AFTER * max(seconds), _LEAST_COMPILE_LIMIT)) if seconds else None

    def add(self, name: str, flags: Sequence[str]) -> Build:
        """Returns a new build, which counts as skipped until it is compiled."""
        self._progress(Activity(doing=f"trying {name}"))
        self.builds.append(Build(name, flags, self._folder / f"trial{len(self.builds)}"))
        return self.builds[-1]

    def compile(
        self, build: Build, text: bytes, objects: Mapping[str, bytes], flags: Sequence[str], time_limit: float | None
    ) -> None:
        """Compiles a build's module, which is then `unverified` or `failed`. No path of this machine gets into it."""

        def flags_in(folder: Path) -> list[str]:
            return [*flags, *([f"--iree-hal-executable-object-search-path={folder}"] if objects else [])]

        text = without_folders(text)
        command = shlex.join(["iree-compile", *flags_in(Path()), MODULE_FILE, "-o", _BINARY_FILE])
        script = f"# Run this in the folder that holds it.\n{command}\n".encode()
        build.folder.mkdir()
        for name, content in {MODULE_FILE: text, COMMAND_FILE: script, **objects}.items():
            (build.folder / name).write_bytes(content)
        with self._recording(build):
            arguments = [*flags_in(build.folder), "-", "-o", str(build.binary)]
            self._tools.run("iree-compile", *arguments, stdin=text, timeout=time_limit)
            build.status = "unverified"
            build.reason = "this machine cannot run it"

    def measure(self, build: Build) -> None:
        """Checks a compiled build on the tuning call and, if it is right, times it."""
        if self.bench is None or build.status != "unverified":
            return
        with self._recording(build):
            _passes(build, self.bench.judge.compare_tuning_call(build.binary))
        if build.reason is None:
            self.time(build)

    def time(self, build: Build) -> None:
        """Times a build that has made the tuning call."""
        if self.bench and self.bench.is_timed:
            runner = self.bench.runner
            with self._recording(build):
                build.nanoseconds = runner.nanoseconds(build.binary, 1e9 * runner.first_run_seconds[build.binary])

    def confirm(self, build: Build) -> bool:
        """Checks a build that is `ok` on the further calls, and returns whether it has passed everything."""
        if self.bench and build.status == "ok" and not build.is_confirmed:
            self._progress(Activity(doing=f"checking {build.name} on other inputs"))
            with self._recording(build):
                build.is_confirmed = _passes(build, self.bench.judge.compare_further_calls(build.binary))
        return build.is_confirmed

    def export_times(self, build: Build) -> dict[str, ExportTime]:
        """Returns the times of the exports of a timed build. There are none if IREE cannot profile it."""
        if build.export_times is None:
            build.export_times = {}
            if self.bench and build.nanoseconds and build.binary.exists():
                with contextlib.suppress(IreeError):
                    build.export_times = self.bench.runner.export_times(build.binary, build.nanoseconds)
        return build.export_times

    def remove_files_but_for(self, kept: Collection[Build]) -> None:
        for build in self.builds:
            if build not in kept:
                shutil.rmtree(build.folder, ignore_errors=True)

    @contextlib.contextmanager
    def _recording(self, build: Build) -> Iterator[None]:
        """Adds the time of a step to a build, and makes a tool's failure its status."""
        start = time.monotonic()
        try:
            yield
        except IreeError as error:
            build.fail(error)
        build.seconds_taken += time.monotonic() - start


def _passes(build: Build, comparison: Comparison) -> bool:
    build.checks += comparison.checks
    build.status = "differs" if comparison.mismatch else "ok"
    build.reason = comparison.mismatch
    if comparison.mismatch:
        build.nanoseconds = None
    return not comparison.mismatch
