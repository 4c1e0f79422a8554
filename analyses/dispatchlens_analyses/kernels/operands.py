"""Reads an op's operands, attributes, regions and types, and refuses those that are not what its lowering needs."""

from collections.abc import Sequence

from dispatchlens_analyses.kernels.checks import expect_count, expect_dimension, expect_type
from dispatchlens_analyses.kernels.elements import element_type
from dispatchlens_analyses.kernels.scope import Scope
from dispatchlens_analyses.kernels.tensors import Binding, Data, Memory, Tensor, Value
from dispatchlens_analyses.symbolic.nodes import INDEX, Index, Node, plain
from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.ops.view import View
from dispatchlens_grammar.tree import Block, Op
from dispatchlens_grammar.values.attributes import as_int
from dispatchlens_grammar.values.types import Shaped, require_shaped

_ORDINAL_LIMIT = 1 << 32


def as_scalar(value: Value, role: str) -> Node:
    """Returns a value that must be a scalar. `role` names it in the message if it is not."""
    if not isinstance(value, Node):
        raise _wrong_kind(value, role, "a scalar")
    return value


def as_tensor(value: Value, role: str) -> Tensor:
    if not isinstance(value, Tensor):
        raise _wrong_kind(value, role, "a tensor")
    return value


def as_memory(value: Value, role: str) -> Memory:
    if not isinstance(value, Memory):
        raise _wrong_kind(value, role, "a memref or a dispatch tensor")
    return value


def as_binding(value: Value, role: str) -> Binding:
    if not isinstance(value, Binding):
        raise _wrong_kind(value, role, "a binding")
    return value


def as_data(value: Value, role: str) -> Data:
    if not isinstance(value, (Node, Tensor)):
        raise _wrong_kind(value, role, "a scalar or a tensor")
    return value


def _wrong_kind(value: Value, role: str, expected: str) -> MalformedError:
    kinds = {Node: "a scalar", Tensor: "a tensor", Memory: "a memref or a dispatch tensor", Binding: "a binding"}
    actual = next(name for kind, name in kinds.items() if isinstance(value, kind))
    return MalformedError(f"its {_spelled(role)} is {actual}, but should be {expected}")


def _spelled(field: str) -> str:
    """Returns a field's name as words, such as `lower bound` for `static_lower_bound`."""
    return field.removeprefix("static_").replace("_", " ")


class OpReader:
    """One op of a kernel, as its lowering sees it.

    A `field` is a name that the op's grammar gives to some of its operands, such as `source` or `static_offset`.
    """

    __slots__ = ("_scope", "name", "source_op")

    def __init__(self, op: Op, scope: Scope) -> None:
        self.source_op = op
        self.name = op.name
        self._scope = scope

    @property
    def view(self) -> View:
        return self.source_op.view

    @property
    def mnemonic(self) -> str:
        """Returns the op's name without its dialect."""
        return self.name.partition(".")[2]

    @property
    def result_count(self) -> int:
        return len(self.source_op.results)

    def has(self, field: str) -> bool:
        return bool(self.view.all(field))

    def value(self, field: str) -> Value:
        return self._scope.use(self.view.one(field))

    def values(self, field: str) -> list[Value]:
        return [self._scope.use(name) for name in self.view.all(field)]

    def scalar(self, field: str) -> Node:
        return as_scalar(self.value(field), field)

    def scalar_of_type(self, field: str, element: str) -> Node:
        scalar = self.scalar(field)
        expect_type(scalar, element, f"its {field}")
        return scalar

    def scalars(self, field: str) -> list[Node]:
        return [as_scalar(value, field) for value in self.values(field)]

    def tensor(self, field: str) -> Tensor:
        return as_tensor(self.value(field), field)

    def tensors(self, field: str) -> list[Tensor]:
        return [as_tensor(value, field) for value in self.values(field)]

    def data(self, *fields: str) -> list[Data]:
        """Returns the scalars and tensors in some fields."""
        return [as_data(self._scope.use(name), field) for field in fields for name in self.view.all(field)]

    def indices(self, field: str, count: int | None = None) -> list[Index]:
        """Returns a field of numbers, values of type `index`, or both. It must hold `count`, if that is given."""
        indices = [self._index(text, field) for text in self.view.all(field)]
        if count is not None and len(indices) != count:
            expect_count(indices, count, f"{_spelled(field)} operands")
        return indices

    def _index(self, text: str, field: str) -> Index:
        if not text.startswith("%"):
            return as_int(text)
        scalar = as_scalar(self._scope.use(text), field)
        expect_type(scalar, INDEX, text)
        return plain(scalar)

    def dimension(self, attribute: str, rank: int) -> int:
        """Returns an attribute that names one of `rank` dimensions."""
        dimension = self.view.integer(attribute)
        expect_dimension(dimension, rank)
        return dimension

    def ordinal(self, attribute: str) -> int:
        """Returns an attribute that numbers a binding, a push constant or the like."""
        ordinal = self.view.integer(attribute)
        if not 0 <= ordinal < _ORDINAL_LIMIT:
            raise MalformedError(f"its {attribute} cannot be {ordinal}")
        return ordinal

    def block(self, region: int = 0) -> Block:
        """Returns the entry block of one of the op's regions."""
        regions = self.source_op.regions
        if region >= len(regions):
            raise MalformedError("it lacks a region")
        return regions[region].blocks[0]

    def result_type(self) -> str:
        """Returns the type of the first result, as the text states it."""
        if not self.view.result_types:
            raise MalformedError("it states no result type")
        return self.view.result_types[0]

    def result_element(self) -> str:
        return element_type(self.result_type())

    def shaped_result(self) -> Shaped:
        return require_shaped(self.result_type())

    def result_shape(self) -> list[Index]:
        """Returns the shape of the first result. Its dynamic sizes are the op's `result_dim` operands."""
        return complete_shape(self.shaped_result(), self.indices("result_dim"))


def complete_shape(shaped: Shaped, dynamic_sizes: Sequence[Index]) -> list[Index]:
    """Returns the shape of a type, with the given sizes in place of its question marks."""
    if len(dynamic_sizes) != shaped.dynamic_count:
        raise MalformedError(f"the dynamic sizes of {shaped} are not given")
    remaining = iter(dynamic_sizes)
    return [next(remaining) if size is None else size for size in shaped.shape]
