"""The values of tensors, and of a kernel's ops at one element, in words."""

from collections.abc import Iterator, Sequence

import numpy as np

from dispatchlens.operations.tensor_slices import Figures, Histogram, Numbers, TensorReader
from dispatchlens.wording.drifts import error_text
from dispatchlens.wording.phrases import dotted
from dispatchlens_analyses.host.values import array_type_text
from dispatchlens_analyses.units import counted
from dispatchlens_grammar.values.types import is_float, storage_bits
from dispatchlens_hal.protocol.captures import CapturedTensor
from dispatchlens_hal.protocol.findings import OpValue

_BARS = " ▁▂▃▄▅▆▇█"
_NUMBERS_IN_TEXT = (4, 5)  # Rows and columns.
_NON_FINITE = {"nan": "NaN", "inf": "Inf", "-inf": "-Inf"}


def number_text(value: int | float | str | None, digits: int = 6) -> str:
    """Returns an integer in full, and a float to some digits."""
    if value is None:
        return "?"
    text = f"{value:.{digits}g}" if isinstance(value, float) else str(value)
    return _NON_FINITE.get(text, text)


def exact_text(value: int | float | None, element: str) -> str:
    """Returns the shortest text that tells a value from the others of its type. Padding has none."""
    if not isinstance(value, float):
        return "" if value is None else str(value)
    is_narrow = is_float(element) and storage_bits(element) <= 32
    text = str(np.float32(value) if is_narrow else value)
    return _NON_FINITE.get(text, text)


def tensor_name(tensor: CapturedTensor) -> str:
    """Returns `output 0 · linalg.matmul · 16x32xf32`."""
    role = "inside the kernel" if tensor.role == "inner" else f"{tensor.role} {tensor.number}"
    return dotted(role, tensor.label, array_type_text(tensor.shape, tensor.element))


def tensor_notes(tensor: CapturedTensor, reference: str | None) -> Iterator[str]:
    """Yields what a reader must know to read a tensor rightly. `reference` names what the call was compared with."""
    if tensor.path is None:
        yield "It is too large to keep."
    if tensor.part_of:
        yield f"This is the part of {tensor.part_of} that the dispatch touches."
    if counterpart := tensor.counterpart:
        partner = f"{counterpart.name} of {reference}" if counterpart.name else reference
        yield f"Its relative error beside {partner} is {error_text(counterpart.relative_error)}."
        if counterpart.is_rescaled:
            yield "One of the two is quantised, so the reference's values are mapped by a fitted scale."
    elif reference and tensor.role in ("output", "result"):
        yield f"It has no partner in {reference}."


def figures_text(figures: Figures) -> str:
    """Returns `512 elements, from 0 to 4, mean 1.5; 2 NaN, 0 Inf, 7 zero`."""
    text = counted(figures.count, "element")
    if figures.min is not None:
        which = "the finite ones " if figures.nan or figures.inf else ""
        text += f", {which}from {number_text(figures.min)} to {number_text(figures.max)}"
        text += f", mean {number_text(figures.mean)}"
    return f"{text}; {figures.nan} NaN, {figures.inf} Inf, {figures.zero} zero"


def tensor_listing(reader: TensorReader) -> Iterator[str]:
    """Yields the lines that stand for the viewer in plain text: a histogram, and the numbers around one element."""
    if not reader.figures.count:
        return
    is_logarithmic = reader.has_wide_range
    if (histogram := reader.histogram(is_logarithmic)).counts:
        yield _bars(histogram) + (" (logarithmic)" if is_logarithmic else "")
    axes, index = reader.usual_axes, reader.place_of_interest
    yield f"around {index}:"
    yield from _table(reader.numbers(axes, index, _NUMBERS_IN_TEXT, is_logarithmic))


def _bars(histogram: Histogram) -> str:
    tallest = max(histogram.counts)
    bars = "".join(_BARS[-(-count * (len(_BARS) - 1) // tallest)] for count in histogram.counts)
    return f"{number_text(histogram.edges[0], 3)} {bars} {number_text(histogram.edges[-1], 3)}"


def _table(numbers: Numbers) -> Iterator[str]:
    cells = [["", *(f"[{column}]" for column in numbers.columns)]]
    for row, values in zip(numbers.rows, numbers.values):
        cells.append([f"[{row}]", *("" if value is None else number_text(value) for value in values)])
    widths = [max(map(len, column)) for column in zip(*cells)]
    for line in cells:
        yield "  ".join(cell.rjust(width) for cell, width in zip(line, widths))


def op_value_text(value: OpValue) -> str:
    """Returns `[0, 3] = Inf` for an element of a tensor, and `Inf, Inf → NaN` for a scalar op."""
    if value.indices is not None:
        return f"{value.indices} = {number_text(value.value)}"
    text = f"{', '.join(map(number_text, value.operands))} → {number_text(value.value)}".lstrip()
    return f"{text} at step {value.step[0]}" if value.step else text


def op_value_lines(values: Sequence[OpValue], has_own_names: bool) -> list[str]:
    """Returns a line for each op. The names of values say nothing to a user who did not write the kernel."""
    names = [f"{value.result} = {value.op}" if has_own_names else value.op for value in values]
    width = max(map(len, names), default=0)
    return [f"{name.ljust(width)}  {op_value_text(value)}" for name, value in zip(names, values)]
