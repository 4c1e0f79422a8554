"""The arguments of entry points: learning what a function expects, and checking what it is given.

The type `!hal.buffer_view` does not say what it holds. So a function is first evaluated on open arguments, which take
on the shapes that its code asserts or imports them as.
"""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dispatchlens_analyses.errors import InputError, ProgramError
from dispatchlens_analyses.host.commands import IMMEDIATE
from dispatchlens_analyses.host.ssa_values import Fence, Value
from dispatchlens_analyses.host.state import HostState
from dispatchlens_analyses.host.values import Allocation, Array, Handle, array_type_text, byte_length
from dispatchlens_analyses.model.declarations import declaration_of, input_name, input_title
from dispatchlens_analyses.model.functions import argument_types_of
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.remedies import Remedy, Setting
from dispatchlens_analyses.symbolic.nodes import Index, is_unknown, symbol, unknown
from dispatchlens_analyses.units import counted
from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.names import names_of
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.types import is_float, is_scalar, shaped_type, signless

_SYMBOL_LETTERS = "nmkpqrstuvw"
_BENCHMARK_MARK = re.compile(r'iree\.benchmark\s*=\s*"dispatch"')
_CALLS = ("util.call", "func.call")
_STORED_AS = {"i1": "i8", "index": "i64"}
_AN_ARGUMENT = "it is an argument"


class Shape(NamedTuple):
    """What a dry run needs of an input: its sizes and element type, and for a scalar its value."""

    sizes: tuple[int, ...]
    element: str
    value: int | float | None = None


class Parameter(NamedTuple):
    """What a function expects of one input. `shape` is None for a buffer view that it says nothing about."""

    shape: Sequence[Index] | None
    element: str | None
    is_scalar: bool = False
    is_storage: bool = False  # A `!hal.buffer` is only bytes, so that any array will do for it.
    is_unused: bool = False  # Any array will do for it too. The shape and the element type are for synthetic data.

    @property
    def is_static(self) -> bool:
        """Returns whether the element type and every size are known."""
        if self.shape is None or self.element is None:
            return False
        return all(isinstance(size, int) for size in self.shape)

    def accepts(self, input_shape: Shape) -> bool:
        """Returns whether an input fits. A scalar of any type fits a scalar parameter, and is converted."""
        if self.shape is None or self.is_storage or self.is_unused or (self.is_scalar and not input_shape.sizes):
            return True
        return fits(input_shape.sizes, input_shape.element, self.shape, self.element)

    def __str__(self) -> str:
        if self.shape is None:
            return "any buffer view"
        return array_type_text(self.shape, self.element)


def is_benchmark(function: Op) -> bool:
    """Returns whether a function is one of IREE's dispatch benchmarks, whose argument is a number of repeats."""
    view = function.view_or_none
    if view is None:
        return False
    return _BENCHMARK_MARK.search(view.attribute("iree.reflection") or "") is not None


def fits(shape: Sequence[Index], element: str | None, wanted_shape: Sequence[Index], wanted: str | None) -> bool:
    """Returns whether an array can have the wanted shape and element type. What is not known fits anything."""
    if len(shape) != len(wanted_shape):
        return False
    for size, wanted_size in zip(shape, wanted_shape):
        if isinstance(size, int) and isinstance(wanted_size, int) and size != wanted_size:
            return False
    if not element or not wanted:
        return True
    return _storage_type(element) == _storage_type(wanted)


def dimension_of(state: HostState, array: Array, axis: int) -> Index:
    """Returns one size of an array. For an open argument it is a symbol, the same one each time."""
    if axis < 0:
        raise MalformedError(f"there is no dimension {axis}")
    if array.shape is None:
        if axis not in array.dimensions:
            meaning = f"dimension {axis} of input {array.argument}"
            array.dimensions[axis] = _new_symbol(state, meaning, 1, state.size_names.get((array.argument, axis)))
        return array.dimensions[axis]
    if axis >= len(array.shape):
        raise InputError(f"{_array_name(array)} has rank {len(array.shape)}, and needs a dimension {axis}", state.op)
    return array.shape[axis]


def expect_shape(state: HostState, array: Array, shape: Sequence[Index], element: str | None) -> None:
    """Gives an open argument this shape and element type. Raises `InputError` if any other array does not fit them."""
    if array.shape is None:
        array.shape = shape
        array.element = element
        if element and is_unknown(array.range.length):
            array.range.allocation.size = byte_length(shape, element)
            array.range = array.range.allocation.whole
    elif not fits(array.shape, array.element, shape, element):
        actual = array_type_text(array.shape, array.element)
        wanted = array_type_text(shape, element)
        raise InputError(f"{_array_name(array)} is {actual}, but the program expects {wanted}", state.op)


def open_arguments(state: HostState, function: Op) -> list[Value]:
    """Returns arguments that stand for any that a function accepts."""
    arguments: list[Value] = []
    position = 0
    for argument_type in argument_types_of(function):
        if _takes_input(argument_type):
            arguments.append(_open_input(state, function, argument_type, position))
            position += 1
        elif argument_type == "!hal.fence":
            arguments.append(Fence(IMMEDIATE))
        else:
            arguments.append(unknown(_AN_ARGUMENT))
    return arguments


def parameters_of(program: Program, function: Op, arguments: Sequence[Value]) -> list[Parameter]:
    """Returns what a function expects, read from the open arguments that it has been evaluated on."""
    parameters: list[Parameter] = []
    for index, (argument_type, argument) in enumerate(zip(argument_types_of(function), arguments)):
        if isinstance(argument, Array) and argument.shape is None and _is_unused(program, function, index):
            parameters.append(_unused_parameter(function, len(parameters)))
        elif isinstance(argument, Array):
            parameters.append(Parameter(argument.shape, argument.element, is_storage=argument_type == "!hal.buffer"))
        elif _takes_input(argument_type):
            parameters.append(Parameter((), argument_type, is_scalar=True))
    return parameters


def _is_unused(program: Program, function: Op, index: int, callers: tuple[Op, ...] = ()) -> bool:
    """Returns whether a function does nothing with an argument, or only passes it to others that do nothing."""
    if function in callers or not function.regions:
        return False
    body = function.regions[0]
    arguments = body.blocks[0].arguments
    definition = names_of(function).scopes[body].get(arguments[index].name) if index < len(arguments) else None
    if definition is None:
        return False
    for start, _ in definition.uses:
        user = program.chunk.op_at(start)
        view = user.view_or_none if user and user.name in _CALLS else None
        callee = program.lookup(view.attribute("callee") or "", function) if view else None
        if view is None or callee is None:
            return False
        passed_as = (place for place, operand in enumerate(view.all("operand")) if operand == definition.name)
        if not all(_is_unused(program, callee, place, (*callers, function)) for place in passed_as):
            return False
    return True


def _unused_parameter(function: Op, position: int) -> Parameter:
    """Returns an input that the code says nothing about, with its declared type or else as a single byte."""
    declared = declaration_of(function).inputs
    shaped = shaped_type(declared[position].type) if position < len(declared) else None
    if shaped is None:
        return Parameter((1,), "i8", is_unused=True)
    return Parameter([1 if size is None else size for size in shaped.shape], shaped.element, is_unused=True)


def given_arguments(function: Op, parameters: Sequence[Parameter], inputs: Sequence[Shape]) -> list[Value]:
    """Returns the arguments for a call with these inputs. Raises `InputError` if they do not fit the parameters."""
    _check_inputs(function, parameters, inputs)
    arguments: list[Value] = []
    position = 0
    for argument_type in argument_types_of(function):
        if _takes_input(argument_type) and position < len(inputs):
            arguments.append(_given_input(function, parameters[position], inputs[position], position))
            position += 1
        elif argument_type == "!hal.fence":
            arguments.append(Fence(IMMEDIATE))
        else:
            arguments.append(Handle(argument_type))
    return arguments


def _takes_input(argument_type: str) -> bool:
    """Returns whether the user gives an argument of this type, unlike a fence or a device."""
    if argument_type in ("!hal.buffer_view", "!hal.buffer"):
        return True
    return is_scalar(argument_type) or shaped_type(argument_type) is not None


def _storage_type(element: str) -> str:
    return _STORED_AS.get(element, signless(element))


def _array_name(array: Array) -> str:
    function = array.range.allocation.op
    return "a buffer view" if array.argument is None or function is None else input_title(function, array.argument)


def _new_symbol(state: HostState, meaning: str, least: int, name: str | None = None) -> Index:
    """Returns a size that has a letter of its own, or else the source's name, which several dimensions may share."""
    if name is None:
        taken = {*state.symbols, *state.size_names.values()}
        names = itertools.chain(_SYMBOL_LETTERS, (f"n{number}" for number in itertools.count(len(_SYMBOL_LETTERS))))
        name = next(name for name in names if name not in taken)
    state.symbols.setdefault(name, meaning)
    return symbol(name, least)


def _open_input(state: HostState, function: Op, argument_type: str, position: int) -> Value:
    if is_benchmark(function):
        return 1
    if not is_scalar(argument_type):
        return _open_array(state, function, argument_type, position)
    if is_float(argument_type) or argument_type == "i1":
        return unknown(_AN_ARGUMENT)
    return _new_symbol(state, f"input {position}", least=0)


def _open_array(state: HostState, function: Op, argument_type: str, position: int) -> Array:
    allocation = Allocation(unknown("the size of an input is not stated"), "input", function)
    array = Array(allocation.whole, shape=None, element=None, argument=position)
    shaped = shaped_type(argument_type)
    if shaped is not None:
        shape = [dimension_of(state, array, axis) if size is None else size for axis, size in enumerate(shaped.shape)]
        expect_shape(state, array, shape, shaped.element)
    return array


def _check_inputs(function: Op, parameters: Sequence[Parameter], inputs: Sequence[Shape]) -> None:
    for position, (parameter, input_shape) in enumerate(zip(parameters, inputs)):
        if not parameter.accepts(input_shape):
            actual = array_type_text(input_shape.sizes, input_shape.element)
            message = f"{input_title(function, position)} is {actual}, but @{function.symbol} expects {parameter}"
            raise InputError(message + _cause_of_misfit(input_shape, parameter), function)
    if len(inputs) != len(parameters):
        count = counted(len(parameters), "input")
        wanted = ", ".join(_examples_of(function, parameters)) or "none"
        raise InputError(f"@{function.symbol} takes {count} ({wanted}), but got {len(inputs)}", function)


def _cause_of_misfit(given: Shape, parameter: Parameter) -> str:
    """Returns the end of a message that says how an input differs from what is wanted, where that is a usual slip."""
    wanted = parameter.shape or ()

    def fits_as(sizes: Sequence[int]) -> bool:
        return fits(sizes, None, wanted, None)

    if fits_as(given.sizes):
        return ": convert its elements"
    if len(given.sizes) < len(wanted) and fits_as((1, *given.sizes)):
        return ": it lacks the first dimension, such as a batch of 1"
    if len(given.sizes) != len(wanted):
        return ""
    wrong = [axis for axis, size in enumerate(given.sizes) if not fits([size], None, [wanted[axis]], None)]
    if all(given.sizes[axis] == 1 for axis in wrong):
        return f": an input's size of 1 is not broadcast, so repeat it along dimension {wrong[0]}"
    if len(wanted) > 1 and Counter(given.sizes) == Counter(wanted):
        return ": its dimensions are in another order"
    return ""


def _examples_of(function: Op, parameters: Sequence[Parameter]) -> Iterator[str]:
    """Yields the type of each input, after its name if the function gives it one."""
    for position, parameter in enumerate(parameters):
        name = input_name(function, position)
        yield str(parameter) if name == f"input{position}" else f"{name}={parameter}"


def _given_input(function: Op, parameter: Parameter, input_shape: Shape, position: int) -> Value:
    if not parameter.is_scalar:
        return _given_array(function, input_shape, position)
    value = input_shape.value
    if value is None:
        return unknown(_AN_ARGUMENT)
    if isinstance(value, int) or is_float(parameter.element or ""):
        return value
    if not value.is_integer():
        message = f"{input_title(function, position)} is {value}, but @{function.symbol} expects {parameter}"
        raise InputError(message, function)
    return int(value)


def _given_array(function: Op, input_shape: Shape, position: int) -> Array:
    try:
        size = byte_length(input_shape.sizes, input_shape.element)
    except MalformedError as error:  # A synthetic input has whatever element type the program states.
        raise ProgramError(f"input {position} cannot be made: {error}", function) from None
    return Array(Allocation(size, "input", function).whole, input_shape.sizes, input_shape.element, argument=position)


def dynamic_sizes_error(function: Op, parameters: Sequence[Parameter]) -> InputError:
    """Returns the error for a call that has no inputs to give its dynamic sizes."""
    examples = tuple(str(parameter).replace("×", "x") for parameter in parameters)
    return InputError(f"@{function.symbol} has dynamic sizes", function, remedy=Remedy(Setting.INPUTS, examples))
