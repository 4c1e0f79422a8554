"""The calls on which a module is checked: the user's own, and others that it was not tuned on."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.host.arguments import Parameter
from dispatchlens_analyses.host.dry_runs import dry_run
from dispatchlens_analyses.host.transients import transients_position
from dispatchlens_analyses.host.values import byte_length
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.symbolic.nodes import bounds
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.scalars import float_limits
from dispatchlens_grammar.values.types import is_float
from dispatchlens_hal.arrays import array_from
from dispatchlens_hal.device.arguments import Call
from dispatchlens_hal.optimizing.steering import is_defined_for_large_integers, steering_inputs
from dispatchlens_hal.protocol.arrays import NumpyArray
from dispatchlens_hal.protocol.jobs import Input, Job
from dispatchlens_hal.synthetic import fill_synthetic

_RESIZINGS: tuple[Callable[[int], int], ...] = (lambda _: 1, lambda size: size + 1, lambda size: 2 * size)
_SIZE_IN_OTHER_FUNCTIONS = 8
_HEADROOM = 16  # The squares of huge values can still be summed, so that no order of a sum overflows.


class Scenario(NamedTuple):
    """Calls that are made one after another on a freshly loaded module."""

    name: str
    jobs: Callable[[], list[Job]]
    """Makes the calls anew, with the same values each time. Inputs can be large, so they are not kept."""
    is_extreme: bool = False
    """Whether its values may be ones for which ops are undefined or only approximate, such as a shift by 99."""


def scenarios(program: Program, job: Job) -> Iterator[Scenario]:
    """Yields the user's call, and then the others. Some of those may be ones that the program refuses."""
    variations = _Variations(program, job)
    repeats = 2 if _has_state(program) else 1  # The second call shows what the first has left in the globals.

    def scenario(name: str, inputs: Callable[[], list[Input]], is_extreme: bool = False) -> Scenario:
        return Scenario(name, lambda: [variations.job_with(inputs())] * repeats, is_extreme)

    yield scenario("the tuning call", variations.given)
    if variations.has_splat:
        yield scenario("other values", variations.ordinary)
    tried = {variations.types_after(lambda size: size)}
    for resize in _RESIZINGS:
        if (types := variations.types_after(resize)) not in tried:
            tried.add(types)
            yield scenario(f"the sizes {types}", functools.partial(variations.ordinary, resize))
    if variations.free_integers:
        is_extreme = not is_defined_for_large_integers(variations.call.dry_run())
        yield scenario("full-range integers", variations.full_range, is_extreme)
    if variations.floats:
        for name, values in _SPECIAL_VALUES.items():
            yield scenario(name, functools.partial(variations.with_special_values, values), is_extreme=True)
    for function in program.own_entry_points:
        if function is not variations.call.function:
            yield Scenario(f"@{function.symbol}", functools.partial(variations.then_calling, function, repeats > 1))


def _has_state(program: Program) -> bool:
    views = (variable.view_or_none for variable in program.globals)
    return any(view and view.attribute("is_mutable") is not None for view in views)


def _huge_values(array: NumpyArray) -> Sequence[float]:
    huge = math.sqrt(float(float_limits(array.dtype).max)) / _HEADROOM
    return huge, -huge


_SPECIAL_VALUES: dict[str, Callable[[NumpyArray], Sequence[float]]] = {
    "a NaN": lambda _: (math.nan,),
    "infinities": lambda _: (math.inf, -math.inf),
    "huge values": _huge_values,
}


class _Variations:
    """Makes other inputs from those of one call."""

    def __init__(self, program: Program, job: Job) -> None:
        self.call = Call(program, job)
        self._job = job
        self._transients = transients_position(self.call.function)
        self._data = [
            position
            for position, parameter in enumerate(self.call.parameters)
            if not parameter.is_scalar and not parameter.is_storage
        ]
        elements = {position: self.call.inputs[position].element for position in self._data}
        self.floats = [position for position, element in elements.items() if _is_floating(element)]
        integers = [position for position, element in elements.items() if not _is_floating(element) and element != "i1"]
        self.free_integers = sorted(set(integers) - steering_inputs(self.call.dry_run())) if integers else []

    @property
    def has_splat(self) -> bool:
        """Whether the user gave an input one value everywhere, which hides wrong indices and lost terms."""
        return any(_is_splat(self.call.inputs[position]) for position in self._data)

    def job_with(self, inputs: Sequence[Input]) -> Job:
        """Returns the call on other inputs. The buffer for its transients is left out, and so is sized anew."""
        own = tuple(argument for position, argument in enumerate(inputs) if position != self._transients)
        return msgspec.structs.replace(self._job, function=self.call.function.symbol, inputs=own, selection=None)

    def given(self) -> list[Input]:
        """Returns the user's inputs, with values for the synthetic ones."""
        return _with_values(self.call)

    def types_after(self, resize: Callable[[int], int]) -> str:
        return ", ".join(map(str, self._resized(resize)))

    def ordinary(self, resize: Callable[[int], int] = lambda size: size) -> list[Input]:
        """Returns inputs at other sizes. They repeat the user's values, for which the program is surely defined."""
        inputs = self._resized(resize)
        for position in self._data:
            given, shape = self.call.inputs[position], inputs[position].shape
            if given.values is None or _is_splat(given) or not given.values.size:
                inputs[position] = _synthetic(shape, given.element, self.call.element_as_used(position), position)
            else:
                inputs[position] = Input(shape, given.element, np.resize(given.values, shape))
        return inputs

    def full_range(self) -> list[Input]:
        inputs = self.ordinary()
        generator = np.random.default_rng(0)
        for position in self.free_integers:
            shape, element = inputs[position].shape, inputs[position].element
            data = generator.integers(0, 256, bounds(byte_length(shape, element))[0], np.uint8)
            inputs[position] = Input(shape, element, array_from(data, element, shape))
        return inputs

    def with_special_values(self, values_for: Callable[[NumpyArray], Sequence[float]]) -> list[Input]:
        """Returns ordinary inputs, with a few special values at seeded places in each tensor of floats."""
        inputs = self.ordinary()
        generator = np.random.default_rng(0)
        for position in self.floats:
            if (array := inputs[position].values) is not None and array.size:
                values = values_for(array)
                with np.errstate(all="ignore"):
                    array.flat[generator.integers(0, array.size, len(values))] = values
        return inputs

    def then_calling(self, function: Op, shares_state: bool) -> list[Job]:
        """Returns a call of another function, after the user's own if that may have changed a global."""
        program = self.call.program
        parameters = enumerate(dry_run(program, function).parameters)
        inputs = (
            _any_input(parameter) for position, parameter in parameters if position != transients_position(function)
        )
        job = msgspec.structs.replace(self._job, function=function.symbol, inputs=tuple(inputs), selection=None)
        job = msgspec.structs.replace(job, inputs=tuple(_with_values(Call(program, job))))
        return [self.job_with(self.given()), job] if shares_state else [job]

    def _resized(self, resize: Callable[[int], int]) -> list[Input]:
        """Returns the inputs with other dynamic sizes and counts. Equal ones stay equal, as the program may need."""
        inputs = self._with_scalars()
        for position, (parameter, argument) in enumerate(zip(self.call.parameters, inputs)):
            if parameter.is_scalar and argument.values is not None:
                if argument.element != "i1" and argument.values.dtype.kind in "iu" and argument.values > 0:
                    inputs[position] = Input((), argument.element, np.array(resize(int(argument.values))))
            elif position in self._data:
                stated = parameter.shape or argument.shape
                shape = (size if isinstance(own, int) else resize(size) for size, own in zip(argument.shape, stated))
                inputs[position] = Input(tuple(shape), argument.element)
        return inputs

    def _with_scalars(self) -> list[Input]:
        return [
            argument if position in self._data else _with_value(self.call, position)
            for position, argument in enumerate(self.call.inputs)
        ]


def _is_floating(element: str) -> bool:
    return is_float(element) or element.startswith("complex")


def _is_splat(argument: Input) -> bool:
    values = argument.values
    return values is not None and math.prod(argument.shape) > 1 and bool((values == values.flat[0]).all())


def _any_input(parameter: Parameter) -> Input:
    if parameter.shape is None or parameter.element is None:
        raise ProgramError("the function does not say what it expects")
    shape = tuple(size if isinstance(size, int) else _SIZE_IN_OTHER_FUNCTIONS for size in parameter.shape)
    return Input(shape, parameter.element)


def _with_values(call: Call) -> list[Input]:
    return [_with_value(call, position) for position in range(len(call.inputs))]


def _with_value(call: Call, position: int) -> Input:
    argument = call.inputs[position]
    if argument.values is not None:
        return argument
    if call.parameters[position].is_scalar:
        return Input((), argument.element, np.array(1))
    return _synthetic(argument.shape, argument.element, call.element_as_used(position), position)


def _synthetic(shape: tuple[int, ...], element: str, element_as_used: str, seed: int) -> Input:
    data = np.empty(bounds(byte_length(shape, element))[0], np.uint8)
    fill_synthetic(data, element_as_used, shape, seed, is_weight=False)
    return Input(shape, element, array_from(data, element, shape))
