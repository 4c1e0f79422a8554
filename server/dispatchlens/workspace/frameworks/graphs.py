"""What the programs that run a framework share: recording a graph's values, and answering the front."""

import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import msgspec
import numpy as np
import psutil

from dispatchlens.workspace.importers.apart import ModelError, print_answer
from dispatchlens.workspace.inputs import element_type
from dispatchlens_analyses.records import decode_line
from dispatchlens_analyses.units import counted
from dispatchlens_grammar.positions import Line
from dispatchlens_grammar.values.types import is_float
from dispatchlens_hal.comparing import is_integer
from dispatchlens_hal.drift.kernel_ops import allowed_error_of
from dispatchlens_hal.drift.recordings import add_tensor, new_recording, values_of
from dispatchlens_hal.protocol.arrays import NumpyArray
from dispatchlens_hal.protocol.drifts import GraphNode, RecordedTensor, Recording


class Answer(msgspec.Struct, frozen=True):
    """A recorded run of a model."""

    recording: Recording
    data_files: Sequence[str] = ()
    """The files that were read besides the model's own."""


class GraphRecorder:
    """Writes the values of a graph to a recording as they are made. Each value is known by its name in the graph."""

    def __init__(self, recording: Recording, memory_limit: int | None = None) -> None:
        self.recording = recording
        self._process = psutil.Process()
        self._memory_limit = memory_limit
        self._memory_at_start = self._process.memory_info().rss
        self._numbers: dict[str, int] = {}
        self._sources: dict[str, list[int]] = {}  # The recorded tensors that a value is, or was computed from.

    def add_argument(self, name: str, values: NumpyArray) -> None:
        self.add(name, values, [], None)
        self.recording.arguments.append(self._numbers[name])

    def add(self, name: str, values: NumpyArray | None, operands: Iterable[str], node: GraphNode | None) -> None:
        """Records a value. Of one that is no array, such as a sequence, only the operands are kept.

        Raises `ModelError` if the process has grown by more than its memory limit.
        """
        if self._memory_limit and self._process.memory_info().rss - self._memory_at_start > self._memory_limit:
            raise ModelError(f"it has passed the memory limit at {node.name if node else name}")
        sources = sorted({number for operand in operands for number in self._sources.get(operand, ())})
        if values is not None:
            element = element_type(values.dtype)
            number = len(self.recording.tensors)
            tensor = RecordedTensor(
                line=Line(number + 1),
                offset=number,
                shape=values.shape,
                element=element,
                operands=sources,
                rounding_error=allowed_error_of(*filter(is_float, [element])),
                is_exact=is_integer(values),
                made_by=node,
            )
            self._numbers[name] = add_tensor(self.recording, tensor, values)
            sources = [number]
        self._sources[name] = sources

    def has(self, name: str) -> bool:
        return name in self._numbers

    def finish(self, results: Sequence[str], framework: str, is_quantised: bool) -> Recording:
        """Returns the recording, with the values of some names as its results."""
        if missing := [name for name in results if not self.has(name)]:
            raise ModelError(f"its result {missing[0]} is no tensor of numbers that take whole bytes")
        numbers = [self._numbers[name] for name in results]
        return msgspec.structs.replace(self.recording, results=numbers, framework=framework, is_quantised=is_quantised)


def require_count(names: Sequence[str], inputs: Sequence[NumpyArray]) -> None:
    """Raises `ModelError` unless there is an input for each of a model's names."""
    if len(names) != len(inputs):
        raise ModelError(
            f"it takes {counted(len(names), 'input')} ({', '.join(names)}), and the program takes {len(inputs)}"
        )


def converted(name: str, values: NumpyArray, dtype: np.dtype[np.generic]) -> NumpyArray:
    """Returns an input in the type that a model wants. MLIR's integers are signless, so their bits are kept."""
    if is_integer(values) != (dtype.kind in "iub"):
        raise ModelError(f"its input {name} is of {dtype}, and the program's is of {values.dtype}")
    with np.errstate(over="ignore"):
        result = values.astype(dtype)
    if is_integer(values):
        is_lost = dtype.itemsize != values.itemsize and (result != values).any()
    else:
        is_lost = (np.isfinite(values) & ~np.isfinite(result)).any()
    if is_lost:
        raise ModelError(f"its input {name} is of {dtype}, which cannot hold the given values")
    return result


def answer(run_model: Callable[[Path, Sequence[NumpyArray], GraphRecorder], Answer]) -> None:
    """Is the main function of a program that runs a framework.

    Its arguments are the model's file and the memory limit, and its standard input is a recording of the inputs. It
    prints an `Answer`, or the message of a `ModelError`.
    """
    path, memory_limit = sys.argv[1:]
    given = msgspec.json.decode(sys.stdin.buffer.read(), type=Recording, dec_hook=decode_line)
    inputs = [values_of(given, number).reshape(given.tensors[number].shape) for number in given.arguments]
    recorder = GraphRecorder(new_recording(Path(given.path).parent), int(memory_limit))
    print_answer(lambda: run_model(Path(path), inputs, recorder))
