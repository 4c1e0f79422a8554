"""The arguments of entry points: learning what a function expects, and checking what it is given."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from dispatchlens_analyses.errors import InputError
from dispatchlens_analyses.host.evaluator import Host
from dispatchlens_analyses.host.values import Allocation, Array, Handle, array_type_text, byte_length
from dispatchlens_analyses.symbolic.nodes import Index, is_unknown, symbol, unknown
from dispatchlens_analyses.units import counted
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.types import is_float, is_scalar, shaped_type, signless

_LETTERS = "nmkpqrstuvw"


class Shape(NamedTuple):
    """What statistics need of an input: its sizes and element type, or for a scalar its value."""

    sizes: tuple[int, ...]
    element: str
    value: int | float | None = None


class Parameter(NamedTuple):
    """What a function expects. `shape` is None for a buffer view that it says nothing about."""

    shape: Sequence[Index] | None
    element: str | None
    is_scalar: bool = False

    @property
    def is_static(self) -> bool:
        return self.shape is not None and self.element is not None and all(isinstance(size, int) for size in self.shape)

    def __str__(self) -> str:
        return "any buffer view" if self.shape is None else array_type_text(self.shape, self.element)


def takes_input(kind: str | None) -> bool:
    return bool(kind) and (
        kind in ("!hal.buffer_view", "!hal.buffer") or is_scalar(kind or "") or bool(shaped_type(kind or ""))
    )


def argument_types(function: Op) -> list[str | None]:
    return [kind for _, kind in function.regions[0].blocks[0].arguments] if function.regions else []


def is_benchmark(function: Op) -> bool:
    view = function.view_or_none
    return bool(view and re.search(r'iree\.benchmark\s*=\s*"dispatch"', view.attribute("iree.reflection") or ""))


def new_symbol(host: Host, meaning: str, least: int = 1) -> Index:
    count = len(host.symbols)
    name = _LETTERS[count] if count < len(_LETTERS) else f"n{count}"
    host.symbols[name] = meaning
    return symbol(name, least)


def dimension_of(host: Host, array: Array, axis: int) -> Index:
    if array.shape is not None:
        if axis >= len(array.shape):
            raise InputError(
                f"input {array.argument} has rank {len(array.shape)}, and needs a dimension {axis}", host.op
            )
        return array.shape[axis]
    if axis not in array.dimensions:
        array.dimensions[axis] = new_symbol(host, f"dimension {axis} of input {array.argument}")
    return array.dimensions[axis]


def expect(host: Host, array: Array, shape: Sequence[Index], element: str | None) -> None:
    if array.shape is None:
        array.shape, array.element = shape, element
        if element and is_unknown(array.range.length):
            array.range.allocation.size = byte_length(shape, element)
            array.range = array.range.allocation.whole
    elif not fits(array.shape, array.element, shape, element):
        name = "a buffer view" if array.argument is None else f"input {array.argument}"
        given, wanted = array_type_text(array.shape, array.element), array_type_text(shape, element)
        raise InputError(f"{name} is {given}, but the program expects {wanted}", host.op)


def fits(shape: Sequence[Index], element: str | None, wanted_shape: Sequence[Index], wanted: str | None) -> bool:
    def storage(kind: str) -> str:
        return {"i1": "i8", "index": "i64"}.get(kind, signless(kind))

    clashes = (isinstance(a, int) and isinstance(b, int) and a != b for a, b in zip(shape, wanted_shape))
    return (
        len(shape) == len(wanted_shape)
        and not any(clashes)
        and not (element and wanted and storage(element) != storage(wanted))
    )


def open_arguments(host: Host, function: Op) -> list[Any]:
    """Arguments of any size that the function accepts."""
    arguments: list[Any] = []
    position = 0
    for kind in argument_types(function):
        if not kind or not takes_input(kind):
            arguments.append(Handle("!hal.fence") if kind == "!hal.fence" else unknown("it is an argument"))
            continue
        if is_benchmark(function) or is_scalar(kind):
            is_number = is_float(kind) or kind == "i1"
            arguments.append(
                1
                if is_benchmark(function)
                else unknown("it is an argument")
                if is_number
                else new_symbol(host, f"input {position}", 0)
            )
        else:
            array = Array(
                Allocation(unknown("the size of an input is not stated"), "input", function).whole,
                None,
                None,
                argument=position,
            )
            if shaped := shaped_type(kind):
                shape = [
                    dimension_of(host, array, axis) if size is None else size for axis, size in enumerate(shaped.shape)
                ]
                expect(host, array, shape, shaped.element)
            arguments.append(array)
        position += 1
    return arguments


def parameters_of(function: Op, arguments: Sequence[Any]) -> list[Parameter]:
    """Read from open arguments, once the function has been evaluated on them."""
    pairs = ((kind, value) for kind, value in zip(argument_types(function), arguments) if takes_input(kind))
    return [
        Parameter(value.shape, value.element) if isinstance(value, Array) else Parameter((), kind, True)
        for kind, value in pairs
    ]


def given_arguments(function: Op, parameters: Sequence[Parameter], inputs: Sequence[Shape]) -> list[Any]:
    for position, (parameter, given) in enumerate(zip(parameters, inputs)):
        is_loose = parameter.is_scalar and not given.sizes
        if (
            not is_loose
            and parameter.shape is not None
            and not fits(given.sizes, given.element, parameter.shape, parameter.element)
        ):
            found = array_type_text(given.sizes, given.element)
            raise InputError(f"input {position} is {found}, but @{function.symbol} expects {parameter}", function)
    if len(inputs) != len(parameters):
        wanted = ", ".join(map(str, parameters)) or "none"
        raise InputError(
            f"@{function.symbol} takes {counted(len(parameters), 'input')} ({wanted}), but got {len(inputs)}", function
        )
    values: list[Any] = []
    for position, (parameter, given) in enumerate(zip(parameters, inputs)):
        if parameter.is_scalar:
            values.append(unknown("it is an argument") if given.value is None else given.value)
        else:
            place = Allocation(byte_length(given.sizes, given.element), "input", function).whole
            values.append(Array(place, given.sizes, given.element, argument=position))
    return [values.pop(0) if takes_input(kind) else Handle(kind or "") for kind in argument_types(function)]
