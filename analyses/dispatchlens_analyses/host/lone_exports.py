"""Dispatches of exports that nothing in their file dispatches."""

import bisect
from collections.abc import Sequence

from dispatchlens_analyses.errors import InputError, ProgramError
from dispatchlens_analyses.host.arguments import is_benchmark
from dispatchlens_analyses.host.commands import BoundRange, Constant, Dispatch
from dispatchlens_analyses.host.values import Allocation, Range
from dispatchlens_analyses.kernels.ir import GRID_SLOTS, Buffer
from dispatchlens_analyses.model.executables import Export
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.model.push_constants import Ordinals, layout_size, push_constants_of
from dispatchlens_analyses.remedies import Remedy, Setting
from dispatchlens_analyses.symbolic.nodes import Index, Node, Parameter, nodes_in
from dispatchlens_analyses.symbolic.sizes import evaluate
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.constants import Part

_WORD_BITS = 32
_LARGEST_SIZE = (1 << 31) - 1
_EXAMPLE_SIZE = 128
_SPAN_ALIGNMENT = 256


def has_only_kernels(program: Program) -> bool:
    """Returns whether a program has executables, and no host code that gives them data."""
    if not program.sites:
        return bool(program.executables) and not program.entry_points
    return bool(program.entry_points) and all(map(is_benchmark, program.entry_points))


def without_site(export: Export, shapes: Sequence[Sequence[int]] = ()) -> Dispatch:
    """Returns a dispatch of an export that nothing dispatches, with push constants that keep the kernel's assumptions.

    `shapes` give its dynamic sizes. Each is that of the next tensor that can have it, among those that it reads and
    then those that it writes. Raises `ProgramError` if a size stays open, or a shape does not fit.
    """
    op = export.op or export.executable
    words = _Words(export)
    words.fit(shapes)
    words.keep_promises()
    sizes = words.place_spans()
    layout = layout_size(export)
    binding_count = max(max(sizes, default=-1) + 1, layout.bindings)
    bindings = [BoundRange(synthetic_buffer(sizes.get(binding, 0), op), "rw") for binding in range(binding_count)]
    constant_count = max(max(export.kernel.parameters, default=0) + 1 - GRID_SLOTS, layout.constants)
    constants = [Constant(words.known.get(ordinal, 0), "i32") for ordinal in range(constant_count)]
    return Dispatch(op, 1, export, words.workload(), constants, bindings)


class _Words:
    """Chooses the push constants of an export, one value after the other."""

    def __init__(self, export: Export) -> None:
        self._export = export
        self._kernel = export.kernel
        self._op = export.op or export.executable
        self._values = push_constants_of(export.function or self._op)
        self.known = dict.fromkeys(self._values.high_words, 0)  # By ordinal.
        self._least: dict[int, int] = {}  # What is promised of each low word that has a range.

    def fit(self, shapes: Sequence[Sequence[int]]) -> None:
        """Sets the words that give the kernel's tensors these shapes."""
        tensors = iter(self._tensors() if shapes else ())
        for position, shape in enumerate(shapes):
            if not any(self._takes(span, shape) for span in tensors):
                raise self._refusal(f"input {position} has the sizes of no further tensor of {self._export.name}")

    def keep_promises(self) -> None:
        """Takes the values of the first site, among those that the kernel was compiled for, that suits the shapes."""
        promises = self._values.promises
        for site in range(max((len(promise.alternatives) for _, promise in promises), default=1)):
            row = [(words, promise.alternatives[site % len(promise.alternatives)]) for words, promise in promises]
            values = [(self._value(words), assumption) for words, assumption in row]
            if all(value is None or assumption.largest_up_to(value) == value for value, assumption in values):
                break
        else:
            broken = next(each for value, each in values if value is not None and each.largest_up_to(value) != value)
            raise self._refusal(f"{self._export.name} was compiled for other sizes: one must be {broken}")
        for words, assumption in row:
            least = assumption.least + -assumption.least % assumption.divisor
            if assumption.least == assumption.most:
                self.known.update(zip(words, divmod(least, 1 << _WORD_BITS)[::-1]))
            else:
                self._least[words[0]] = least

    def place_spans(self) -> dict[int, int]:
        """Puts tensors whose offsets are free one after the other, and returns the size of each binding."""
        sizes: dict[int, int] = {}
        for span in self._kernel.spans:
            length = self._evaluated(span.byte_length)
            if not isinstance(length, int):
                raise self._open_size()
            binding = span.binding or 0
            end = sizes.get(binding, 0)
            for ordinal in self._open_words(span.offset):
                least = self._least.get(ordinal, 0)
                after = max(end + -end % _SPAN_ALIGNMENT, least)
                self.known[ordinal] = after if self._may_be(ordinal, after) else least
            offset = self._evaluated(span.offset)
            sizes[binding] = max(end, (max(offset, 0) if isinstance(offset, int) else 0) + length)
        return sizes

    def workload(self) -> list[int]:
        """Returns the workload operands. All words are set from here on."""
        values = {position: self._value(words) for position, words in self._values.workload.items() if words}
        if None in values.values():
            raise self._open_size()
        self.known = self._least | self.known
        region = self._export.count_region
        arguments = region.blocks[0].arguments if region and region.blocks else ()
        count = sum(argument.type == "index" for argument in arguments) if self._export.variant else 0
        return [values.get(position) or 1 for position in range(count)]

    def _tensors(self) -> list[Buffer]:
        """Returns those that the kernel reads and then the others, each in the order of their declarations."""
        return list(dict.fromkeys((*self._tensors_read(), *self._kernel.spans)))

    def _tensors_read(self) -> list[Buffer]:
        read = {footprint.span for footprint in self._export.footprints if not footprint.is_write}
        return [span for span in self._kernel.spans if span in read]

    def _takes(self, span: Buffer, shape: Sequence[int]) -> bool:
        """Gives a tensor a shape, if it can have that."""
        earlier = dict(self.known)
        if len(shape) == len(span.shape) and all(map(self._solve, span.shape, shape)):
            return True
        self.known = earlier
        return False

    def _solve(self, size: Index, wanted: int) -> bool:
        """Sets the word that a size grows with, if it has one. Returns whether the size is then as wanted."""
        for ordinal in self._open_words(size)[:1]:

            def size_at(word: int, ordinal: int = ordinal) -> int:
                self.known[ordinal] = word
                value = self._evaluated(size)
                return value if isinstance(value, int) else 0

            # Where several words give the size, as before a division that rounds up, the last fills it.
            self.known[ordinal] = bisect.bisect_right(range(_LARGEST_SIZE), wanted, key=size_at) - 1
        return self._evaluated(size) == wanted

    def _may_be(self, ordinal: int, value: int) -> bool:
        return all(promise.holds_for(value) for words, promise in self._values.promises if words[0] == ordinal)

    def _value(self, words: Ordinals) -> int | None:
        if not all(word in self.known for word in words):
            return None
        return sum(self.known[word] << _WORD_BITS * position for position, word in enumerate(words))

    def _open_words(self, value: Index) -> list[int]:
        ordinals = {parameter.slot - GRID_SLOTS for parameter in nodes_in([value], Parameter)}
        return sorted(ordinal for ordinal in ordinals if ordinal >= 0 and ordinal not in self.known)

    def _evaluated(self, value: Index) -> Index:
        parameters = ((slot - GRID_SLOTS, parameter) for slot, parameter in self._kernel.parameters.items())
        known: dict[Node, int] = {node: self.known[ordinal] for ordinal, node in parameters if ordinal in self.known}
        return evaluate(value, known)

    def _open_size(self) -> ProgramError:
        message = "its sizes come from push constants, and this file has no site that gives them"
        return ProgramError(message, self._op, remedy=self._remedy())

    def _refusal(self, message: str) -> InputError:
        return InputError(message, self._op, remedy=self._remedy())

    def _remedy(self) -> Remedy:
        """Returns an example of each tensor with a new dynamic size or, if there is none, of each that is read."""
        given: set[Parameter] = set()
        spans = []
        for span in self._tensors():
            parameters = set(nodes_in(span.shape, Parameter))
            if not parameters <= given:
                spans.append(span)
            given |= parameters
        return Remedy(Setting.INPUTS, tuple(map(_example_of, spans or self._tensors_read())))


def _example_of(span: Buffer) -> str:
    sizes = (size if isinstance(size, int) else _EXAMPLE_SIZE for size in span.shape)
    return "x".join(map(str, (*sizes, span.element)))


def synthetic_buffer(size: int, op: Op) -> Range:
    """Returns a constant whose bytes are missing, so that the device makes them up when it learns their type."""
    return Allocation(size, "constant", op, [Part(0, size, None)]).whole
