"""What the program that times a model is asked, and what it answers."""

import msgspec

from dispatchlens_hal.protocol.profiles import Timing


class TimingRequest(msgspec.Struct, frozen=True, kw_only=True):
    model_path: str
    inputs_path: str
    """A .npz file with an array for each input."""
    folder: str
    """Where the optimised graph and the profile may be written."""
    threads: int
    memory_bytes: int
    sizes: dict[str, int]
    """The dimensions that the user has fixed, by name."""


class KernelTime(msgspec.Struct, frozen=True, kw_only=True):
    """The nodes of ONNX Runtime's optimised graph that together stand for a part of the model."""

    operators: list[str]
    values: list[str]
    """The values of the model's graph that it computes, also in passing. One that ONNX Runtime added has none."""
    median_ns: float | None
    """Its time inside a call, or None if the profile lacks it."""


class NodeTimes(msgspec.Struct, frozen=True, kw_only=True):
    version: str
    total: Timing
    """The time of a whole call, with the profiler off."""
    kernels: list[KernelTime]
