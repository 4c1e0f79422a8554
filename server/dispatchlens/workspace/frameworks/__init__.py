"""Runs a model in its own framework, in a child process, and records the values of its nodes."""

import importlib.util
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path, PurePath
from typing import NamedTuple

import msgspec
import numpy as np

from dispatchlens.errors import Error, UsageError
from dispatchlens.workspace.access import Access
from dispatchlens.workspace.files import unreadable
from dispatchlens.workspace.frameworks.graphs import Answer, GraphRecorder
from dispatchlens.workspace.settings import Settings
from dispatchlens.workspace.sources import Source
from dispatchlens_analyses.records import decode_line, encode_subclass
from dispatchlens_hal.drift.recordings import new_recording
from dispatchlens_hal.protocol.drifts import Recording
from dispatchlens_hal.protocol.jobs import Input, RunSettings


class Framework(NamedTuple):
    """What runs the models of one format."""

    name: str
    module: str
    """The module of this package that is run as a program."""
    packages: tuple[str, ...]
    extra: str
    """Our extra that installs those."""
    needs_trust: bool


_FRAMEWORKS = {
    ".onnx": Framework("ONNX Runtime", "onnx_runtime", ("onnx", "onnxruntime"), "iree", needs_trust=False),
    ".pt2": Framework("PyTorch", "pytorch", ("torch",), "torch", needs_trust=True),
}


class Model(NamedTuple):
    """A model's file, as the user named it, and what runs it."""

    name: str
    framework: Framework

    def require_runnable(self, access: Access) -> None:
        """Raises `Error` if the file cannot be read or is not trusted, or if its framework is not installed."""
        access.require_trust()
        try:
            Path(self.name).open("rb").close()
        except (OSError, ValueError) as error:
            raise unreadable(self.name, error) from None
        if self.framework.needs_trust:
            access.require_trust_in(self.name)
        if not all(map(importlib.util.find_spec, self.framework.packages)):
            command = f"pip install {' '.join(self.framework.packages)}"
            raise UsageError(f"to run {self.name}, install what our `{self.framework.extra}` extra has: {command}")

    def record(self, inputs: Sequence[Input], folder: Path, access: Access, settings: Settings) -> Recording:
        """Runs the model on inputs that have values, and writes its tensors into a folder. Raises `Error`."""
        self.require_runnable(access)
        access.files.note(self.name)
        given = GraphRecorder(new_recording(folder))
        for position, argument in enumerate(inputs):
            assert argument.values is not None
            values = argument.values
            whole = values.reshape(argument.shape) if values.size != 1 else np.full(argument.shape, values.reshape(()))
            given.add_argument(str(position), whole)
        command = [sys.executable, "-P", "-m", f"{__name__}.{self.framework.module}", os.path.abspath(self.name)]
        command.append(str(RunSettings(memory_limit=settings.memory_limit).memory_bytes))
        timeout = settings.timeout
        running = f"{self.framework.name} cannot run {self.name}"
        try:
            process = access.processes.run(
                command, msgspec.json.encode(given.recording, enc_hook=encode_subclass), timeout
            )
        except subprocess.TimeoutExpired:
            raise Error(f"{running}: it was stopped at the time limit of {timeout:g} s") from None
        if process.returncode != 0:
            last_line = process.stderr.decode("utf-8", "replace").strip().rpartition("\n")[2]
            raise Error(f"{running}: {last_line or 'it crashed'}")
        answer: Answer | str = msgspec.json.decode(process.stdout, type=Answer | str, dec_hook=decode_line)
        if isinstance(answer, str):
            raise Error(f"{running}: {answer}")
        for data_file in answer.data_files:
            access.files.note(data_file)
        return answer.recording


def model_named(name: str) -> Model | None:
    """Returns the model in the file of this name, or None if no framework runs such a file."""
    framework = _FRAMEWORKS.get(PurePath(name).suffix.lower())
    return Model(name, framework) if framework else None


def model_of(source: Source) -> Model | None:
    """Returns the model that a source was imported from, if there is one."""
    return model_named(source.name) if source.model else None
