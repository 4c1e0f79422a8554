"""The user's IREE, as command-line tools. They are started without a shell."""

import importlib.util
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from dispatchlens_analyses.errors import ProgramError

HOW_TO_GET = (
    "install it with `pip install iree-base-compiler iree-base-runtime` (our `iree` extra), "
    "or name the folder of your own build's tools with --iree-path"
)
HOST_CPU = (
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
)
_DIAGNOSTIC = re.compile(r"^(.*?):(\d+):(\d+): (error|warning): (.*)$", re.MULTILINE)


class IreeError(ProgramError):
    """`diagnostics` has the line, byte column, severity and text of each message that has a place."""

    def __init__(self, message: str, diagnostics: Sequence[tuple[int, int, str, str]] = ()) -> None:
        super().__init__(message)
        self.diagnostics = diagnostics


@dataclass(frozen=True)
class IreeTools:
    folder: str | None = None
    compile_flags: Sequence[str] = ()
    run_flags: Sequence[str] = ()
    device: str | None = None

    def find(self, tool: str) -> str:
        if self.folder:
            places = [self.folder, os.path.join(self.folder, "tools"), os.path.join(self.folder, "bin")]
        else:
            # The wheels' own binaries start faster than the scripts that wrap them.
            package = importlib.util.find_spec("iree")
            roots = (package and package.submodule_search_locations) or ()
            places = [os.path.join(root, inner) for root in roots for inner in ("compiler/_mlir_libs", "_runtime_libs")]
            places += (
                [str(Path(sys.executable).parent)] if places and os.path.isdir(places[0]) else []
            ) + os.get_exec_path()
        if found := shutil.which(
            tool, path=os.pathsep.join(filter(os.path.isabs, map(os.path.abspath, places) if self.folder else places))
        ):
            return found
        raise IreeError(
            f"{tool} is not in {self.folder}"
            if self.folder
            else f"this needs IREE, and {tool} was not found; {HOW_TO_GET}"
        )

    def run(self, tool: str, *arguments: str, given: bytes | None = None, timeout: float | None = None) -> bytes:
        """Gives what the tool prints."""
        path, shown = self.find(tool), shlex.join([tool, *arguments])
        try:
            done = subprocess.run(
                [path, *arguments], input=given or b"", capture_output=True, timeout=timeout, check=False
            )
        except subprocess.TimeoutExpired:
            raise IreeError(
                f"{tool} was stopped at the time limit of {timeout:g} s. The command was: {shown}"
            ) from None
        except OSError as error:
            raise IreeError(f"{tool} could not be started: {error.strerror}. The command was: {shown}") from None
        if done.returncode == 0:
            return done.stdout
        said = (done.stderr or done.stdout)[:1_000_000].decode("utf-8", "replace")
        diagnostics = [
            (int(line), int(column), severity, text[:600])
            for _, line, column, severity, text in _DIAGNOSTIC.findall(said)
        ]
        first = (
            next((each[3] for each in diagnostics if each[2] == "error"), None)
            or " ".join(said.strip().splitlines()[:3])[:600]
        )
        how = f"crashed ({signal.strsignal(-done.returncode)})" if done.returncode < 0 else "failed"
        raise IreeError(f"{tool} {how}{f': {first}' if first else ''}. The command was: {shown}", diagnostics)
