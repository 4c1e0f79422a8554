"""Sets the sizes of a call's inputs against what a model says of its dimensions."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dispatchlens.errors import Error
from dispatchlens.workspace.importers import ImportedModel
from dispatchlens_hal.protocol.jobs import Input

_SIZES_NAMED = 4


class _Size(NamedTuple):
    """A dynamic dimension of an input, with the size that a call gives it."""

    input: str
    axis: int
    name: str
    value: int

    def __str__(self) -> str:
        return f"dimension {self.axis} of '{self.input}'"


def refuse_unfit_sizes(model: ImportedModel, inputs: Sequence[Input]) -> None:
    """Raises `Error` for a size outside the model's range for it, or for two different sizes of one name."""
    firsts: dict[str, _Size] = {}
    for size in _dynamic_sizes(model, inputs):
        size_range = model.size_ranges.get(size.name)
        if reason := size_range and size_range.why_not(str(size), size.value):
            raise Error(reason)
        first = firsts.setdefault(size.name, size)
        # An ONNX model's names promise nothing, and some exporters give all its dynamic sizes the same one.
        if size_range and size.value != first.value:
            cause = "; a dynamic size of 1 is not broadcast" if 1 in (size.value, first.value) else ""
            raise Error(_disagreement(first, size) + cause)


def suspect_sizes(model: ImportedModel, inputs: Sequence[Input]) -> str:
    """Returns which inputs may have made two sizes differ that an op takes to be equal."""
    sizes = list(_dynamic_sizes(model, inputs))
    firsts: dict[str, _Size] = {}
    for size in sizes:
        if size.name and size.value != (first := firsts.setdefault(size.name, size)).value:
            return _disagreement(first, size)
    suspects = sorted(sizes, key=lambda size: size.value != 1)[:_SIZES_NAMED]
    return ", ".join(f"{size.name or 'a size'}={size.value} in '{size.input}'" for size in suspects)


def _disagreement(first: _Size, second: _Size) -> str:
    return f"{first} is {first.value} and {second} is {second.value}, but the model calls both {first.name}"


def _dynamic_sizes(model: ImportedModel, inputs: Sequence[Input]) -> Iterator[_Size]:
    for value, argument in zip(model.inputs, inputs):
        if len(value.dimensions) == len(argument.shape):
            for axis, (dimension, size) in enumerate(zip(value.dimensions, argument.shape)):
                if isinstance(dimension, str):
                    yield _Size(value.name, axis, dimension, size)
