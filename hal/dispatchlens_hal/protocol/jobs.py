"""What every request says: which program to run, on which inputs, and within which limits."""

import os

import msgspec

from dispatchlens_analyses.host.arguments import Shape
from dispatchlens_analyses.host.values import array_type_text
from dispatchlens_analyses.remedies import NO_TERMS, Terms
from dispatchlens_grammar.positions import UserFile
from dispatchlens_hal import machine
from dispatchlens_hal.protocol.arrays import NumpyArray


class Input(msgspec.Struct, frozen=True):
    """One argument of a call."""

    shape: tuple[int, ...]
    element: str
    values: NumpyArray | None = None
    """All elements, or one to repeat. Without them the data is synthetic."""
    name: str | None = None
    """The argument that the user gave it for. A job's inputs are in order, and have no names."""

    @property
    def outline(self) -> Shape:
        """Returns what a static analysis needs of the argument: its type and, for a real scalar, its value."""
        if self.shape or self.values is None or self.element.startswith("complex"):
            return Shape(self.shape, self.element, None)
        return Shape(self.shape, self.element, self.values.item())

    def __str__(self) -> str:
        """Returns all of the argument that can decide a size, such as `4x8xf32` or `i32=7`."""
        text = array_type_text(self.shape, self.element)
        value = self.outline.value
        return text if value is None else f"{text}={value}"


class ParameterFile(msgspec.Struct, frozen=True):
    """An .irpa or .safetensors file of weights."""

    scope: str
    """The scope that the file serves. A file with an empty scope serves every scope."""
    path: str


class RunSettings(msgspec.Struct, frozen=True):
    """How the device is set up."""

    threads: int | None = None
    memory_limit: int | None = None
    parameters: tuple[ParameterFile, ...] = ()
    is_scalar: bool = False
    """Whether kernels get the plain scalar schedule in place of the vector one."""

    @property
    def thread_count(self) -> int:
        """Returns the number of threads, which by default is that of the cores this process may use."""
        return self.threads or machine.core_count()

    @property
    def memory_bytes(self) -> int:
        """Returns the memory limit, which by default is half of the memory that this process may use."""
        return self.memory_limit or machine.memory_bytes() // 2


class FileStamp(msgspec.Struct, frozen=True):
    """Tells one version of a file from another."""

    size: int
    modified_ns: int
    changed_ns: int = 0
    """When the file last changed in any way. Unlike the time of modification, a copy cannot keep it."""


def file_stamp(path: str) -> FileStamp | None:
    """Returns the stamp of a file, or None if there is no such file."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):  # A path with a NUL in it is a ValueError.
        return None
    return FileStamp(status.st_size, status.st_mtime_ns, status.st_ctime_ns)


class LargeFile(msgspec.Struct, frozen=True):
    """A file that the worker maps into memory itself, so that its text need not be sent."""

    path: str
    stamp: FileStamp | None
    """What the file was like when the client read it."""


class Job(msgspec.Struct, frozen=True, kw_only=True):
    """A call of one function of one module."""

    text: bytes | LargeFile | None
    """None stands for the text of the worker's last request."""
    compiled_from: UserFile | None = None
    """The input program of the text, if it has one. Messages cite its lines."""
    chunk: int = 0
    """Which module is meant, in a text that holds several."""
    is_put_back: bool = False
    """Whether the chunk, if it is a dump that lacks parts of its program, is put back into that."""
    function: str | None = None
    """The function to call, or None for the program's usual entry point."""
    inputs: tuple[Input, ...] | None = None
    """The arguments, or None for synthetic ones."""
    settings: RunSettings = RunSettings()
    selection: frozenset[int] | None = None
    """The offsets of the sites to measure, or None for all of them."""
    terms: Terms = NO_TERMS
    """How the front words remedies, for the errors that become a part of a result."""

    def selects(self, offset: int) -> bool:
        """Returns whether the site at an offset is to be measured."""
        return self.selection is None or offset in self.selection
