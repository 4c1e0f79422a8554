"""What the worker is asked to do. This module is light: the server imports it without numpy or LLVM."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from dispatchlens_analyses.host.arguments import Shape

CHECKS = ("nan", "bounds", "uninitialized", "race", "division")
Json = dict[str, Any]
# Takes a note such as {"doing": "timing", "line": 12, "done": 3, "total": 40}.
Progress = Callable[[Json], None]


@dataclass(frozen=True)
class Input:
    """`values` is a numpy array of all elements, or of one to repeat. Without it the data is synthetic."""

    shape: tuple[int, ...]
    element: str
    values: Any = None

    @property
    def outline(self) -> Shape:
        is_scalar = not self.shape and self.values is not None and not self.element.startswith("complex")
        return Shape(self.shape, self.element, self.values.item() if is_scalar else None)


@dataclass(frozen=True)
class RunSettings:
    threads: int | None = None
    memory_limit: int | None = None
    parameters: Sequence[tuple[str, str]] = ()  # Scope and path.
    is_scalar: bool = False

    @property
    def thread_count(self) -> int:
        return self.threads or (
            len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        )

    @property
    def memory_bytes(self) -> int:
        import psutil

        return self.memory_limit or psutil.virtual_memory().total // 2


@dataclass(frozen=True)
class Job:
    """Sites are named by the offset of their op. `text` may be the path of a large file, which the worker maps."""

    text: bytes | str
    chunk: int = 0
    function: str | None = None
    inputs: Sequence[Input] | None = None
    settings: RunSettings = RunSettings()
    selection: frozenset[int] | None = None
    options: Json = field(default_factory=dict)
    avoided: Mapping[int, str] = field(default_factory=dict)  # Sites that ended an earlier worker, and how.
