"""Turns each op into a step, once, and runs the steps of a block.

A step is a function of a frame. All that an op's text says is read before it runs, since it may run a million times.
"""

import functools
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from dispatchlens_analyses.errors import LEFT_OUT
from dispatchlens_analyses.host.edges import TERMINATORS
from dispatchlens_analyses.kernels.checks import expect_count
from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.ops.spellings import GAP
from dispatchlens_grammar.ops.view import View as Fields
from dispatchlens_grammar.tree import Block, Op
from dispatchlens_grammar.values.attributes import as_int, as_word
from dispatchlens_grammar.values.types import Shaped
from dispatchlens_hal.stepping.accesses import both, contents, within_sizes
from dispatchlens_hal.stepping.faults import RefusalError
from dispatchlens_hal.stepping.frames import Frame, Seen
from dispatchlens_hal.stepping.memory import Value, View
from dispatchlens_hal.stepping.values import Array, Data, Index, Shape, as_index, rearranged, static_shape, type_of

Step = Callable[[Frame], None]
Indices = Callable[[Frame], list[Index]]
Preparation = Callable[["OpReader"], Step]
_AnyPreparation = TypeVar("_AnyPreparation", bound=Preparation)

PREPARATIONS: dict[str, Preparation] = {}


def steps(*names: str) -> Callable[[_AnyPreparation], _AnyPreparation]:
    """Registers a function as the one that makes the step of the named ops."""

    def register(preparation: _AnyPreparation) -> _AnyPreparation:
        PREPARATIONS.update(dict.fromkeys(names, preparation))
        return preparation

    return register


class OpReader:
    """One op, as its preparation sees it. An op in a `vector.mask` has that op's mask and results."""

    def __init__(self, op: Op, masking: "OpReader | None" = None) -> None:
        self.source_op = op
        self.name = op.name
        self.results: Sequence[str] = masking.results if masking else op.results
        self._masking = masking

    @property
    def view(self) -> Fields:
        return self.source_op.view

    @functools.cached_property
    def mask(self) -> str | None:
        return (self._masking or self).view.optional("mask")

    @property
    def mnemonic(self) -> str:
        return self.name.partition(".")[2]

    def type(self, field: str = "result") -> Shaped:
        """Returns the type that the op states for a field, or for its first result."""
        stated = self.view.result_types if field == "result" else self.view.all(f"{field}_type")
        if not stated:
            raise MalformedError(f"it states no type for its {field}")
        return type_of(stated[0])

    def shape(self, field: str = "result") -> Shape:
        return static_shape(self.type(field))

    def case(self, *attributes: str) -> str | None:
        """Returns the case of an enumeration, which the custom and the generic form may call by different names."""
        stated = next(filter(None, map(self.view.attribute, attributes)), None)
        return None if stated is None else as_word(stated).rpartition(" ")[2]

    def flag(self, name: str) -> bool:
        """Returns whether the op has a unit attribute, or a boolean one that is true."""
        return name in self.view.all("flag") or self.view.attribute(name) not in (None, "false")

    def integer(self, name: str, default: int) -> int:
        return default if self.view.attribute(name) is None else self.view.integer(name)

    def indices(self, field: str) -> Indices:
        """Returns a function that gives the integers of a field, which may mix numbers and values."""
        return self.indices_in(self.view.all(field))

    def indices_in(self, texts: Sequence[str]) -> Indices:
        items = [text if text.startswith("%") else as_int(text) for text in texts]
        op = self.source_op

        def read(frame: Frame) -> list[Index]:
            indices: list[Index] = []
            for item in items:
                if isinstance(item, int):
                    indices.append(item)
                    continue
                data = frame.data(item)
                if data.origins is not None:
                    frame.run.report_use(op, data.origins, "takes an index or a size from")
                indices.append(as_index(data.values))
            return indices

        return read

    def body(self, region: int = 0) -> "Body":
        regions = self.source_op.regions
        if region >= len(regions):
            raise MalformedError("it lacks a region")
        if len(regions[region].blocks) > 1:
            raise MalformedError("a region of several blocks is not supported here")
        return Body(regions[region].blocks[0])

    def gives(self, compute: Callable[[Frame], Value | None]) -> Step:
        """Returns the step of an op that has one result, or none when it works on memrefs."""
        name = self.results[0] if self.results else None

        def step(frame: Frame) -> None:
            result = compute(frame)
            if name is not None and result is not None:
                frame[name] = result

        return step

    def gives_all(self, compute: Callable[[Frame], Sequence[Value]]) -> Step:
        names = self.results

        def step(frame: Frame) -> None:
            results = compute(frame)
            if len(results) < len(names):
                expect_count(names, len(results), "results")
            frame.update(zip(names, results))

        return step

    def rearranges(self, move: Callable[..., Array], *fields: str) -> Step:
        """Returns the step of an op that only picks, repeats or reorders the elements of its operands."""
        names = [name for field in fields for name in self.view.all(field)]
        if len(names) != 1 or not self.results:
            return self.gives(lambda frame: rearranged(move, [frame.data(name) for name in names]))
        source, result = names[0], self.results[0]

        def step(frame: Frame) -> None:
            frame[result] = frame.data(source).moved(move)

        return step


def nothing(frame: Frame) -> None:
    """Is the step of an op that changes no value."""


def prepare(op: Op, masking: OpReader | None = None) -> Step:
    """Returns the step of an op. Raises `RefusalError` if it has none."""
    preparation = PREPARATIONS.get(op.name)
    if preparation is None:
        raise RefusalError(LEFT_OUT if op.name == GAP else f"{op.name} is not supported in a kernel", op)
    try:
        return preparation(OpReader(op, masking))
    except (MalformedError, ValueError, IndexError) as error:
        raise not_understood(op, error) from error


def not_understood(op: Op, error: Exception) -> RefusalError:
    """Returns the refusal for an op that is malformed, or whose operands have shapes that numpy cannot combine."""
    reason = error if isinstance(error, MalformedError) else f"its operands do not fit it ({error})"
    return RefusalError(f"{op.name} is not understood: {reason}", op)


class Body:
    """The steps of a block, or of some of its ops."""

    def __init__(self, block: Block, ops: Sequence[Op] | None = None) -> None:
        ops = block.ops if ops is None else ops
        self.arguments = [argument.name for argument in block.arguments]
        self.terminator = ops[-1] if ops and ops[-1].name.endswith(TERMINATORS) else None
        self._steps = [(op, prepare(op)) for op in ops if op is not self.terminator]
        self._yielded: list[str] = []
        if self.terminator and not self.terminator.name.startswith("cf."):
            self._yielded = [*self.terminator.view.all("condition"), *self.terminator.view.all("operand")]

    def __call__(self, frame: Frame, arguments: Sequence[Value] = ()) -> list[Value]:
        """Runs the block, and returns the operands of its terminator."""
        if len(arguments) != len(self.arguments):
            expect_count(self.arguments, len(arguments), "block arguments")
        frame.update(zip(self.arguments, arguments))
        self.run(frame)
        return [frame[name] for name in self._yielded]

    def run(self, frame: Frame) -> None:
        """Runs the block, whose arguments the frame has already."""
        listener = frame.run.listener
        for op, step in self._steps:
            try:
                step(frame)
            except (MalformedError, ValueError, IndexError) as error:
                raise not_understood(op, error) from error
            except MemoryError:
                raise RefusalError(f"{op.name} needs more memory than there is", op) from None
            if listener and op.results and listener.wants(op):
                listener.on_results(op, [_seen(frame, op, frame[name]) for name in op.results], frame.instances)


def _seen(frame: Frame, op: Op, value: Value) -> Seen | None:
    is_defined = None
    if isinstance(value, View) and value.is_tensor:
        is_defined = within_sizes(value.sizes)
        value = contents(frame, op, value)
    if not isinstance(value, Data):
        return None
    is_defined = both(is_defined, None if value.origins is None else value.origins == 0)
    if is_defined is None:
        return Seen(np.moveaxis(value.values, -1, 0), None)
    values, is_defined = (np.moveaxis(array, -1, 0) for array in np.broadcast_arrays(value.values, is_defined))
    return Seen(values, is_defined)


def names_used_by(op: Op) -> list[str]:
    """Returns the values from outside that an op or anything in its regions uses."""
    used: dict[str, None] = {}
    defined: set[str] = set()
    for inner in op.walk():
        if inner is not op:
            defined.update(inner.results)
        defined.update(name for region in inner.regions for block in region.blocks for name, _ in block.arguments)
        fields = inner.view_or_none.fields if inner.view_or_none else {}
        used.update((text, None) for texts in fields.values() for text in texts if text.startswith("%"))
    return [name for name in used if name not in defined]
