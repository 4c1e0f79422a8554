"""The results that hold arrays: those of a call, and the operands of one dispatch."""

import msgspec

from dispatchlens_hal.protocol.arrays import NumpyArray
from dispatchlens_hal.protocol.common import Data, StandIn

REPRODUCER_NAME = "reproducer.mlir"


class WrittenArgument(msgspec.Struct, frozen=True):
    """An input that a call has written in place, such as a KV cache, as the call left it."""

    name: str
    position: int
    values: NumpyArray
    element: str


class RunResult(msgspec.Struct, frozen=True, kw_only=True):
    """What a call returned."""

    function: str | None
    results: list[NumpyArray]
    elements: list[str]
    """The element type of each result, which may be one that numpy lacks."""
    written: list[WrittenArgument]
    synthetic: list[StandIn]
    peak_transient_bytes: int


class Reproducer(msgspec.Struct, frozen=True, kw_only=True):
    """A module that runs one dispatch alone, with the operands and results that it had on our device."""

    export: str
    """The name of the export that is dispatched."""
    data: Data
    text: bytes
    """The module. Its heading says how to compile and run it."""
    arrays: dict[str, NumpyArray]
    """The inputs and the expected results, by the names of their .npy files."""

    @property
    def files(self) -> dict[str, bytes | NumpyArray]:
        """Returns everything to write, by file name, with the module first."""
        return {REPRODUCER_NAME: self.text, **self.arrays}
