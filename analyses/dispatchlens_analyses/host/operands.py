"""Reads the operands of a host op as the types that its meaning needs.

Every assumption about the form of an op is checked here. One that fails raises `MalformedError`, whose message
completes the sentence "this op is not understood: ...".
"""

from collections.abc import Iterator, Sized

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.host.commands import IMMEDIATE, Constant, Machine, Timepoint
from dispatchlens_analyses.host.ssa_values import Fence, Value, as_size, range_of, timepoint_of
from dispatchlens_analyses.host.values import Range, opaque_range
from dispatchlens_analyses.symbolic.nodes import Index, Node, unknown
from dispatchlens_analyses.units import counted
from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.tree import Op, Region
from dispatchlens_grammar.values.types import Shaped, bit_width, is_float, signless


def require_count(items: Sized, count: int, noun: str) -> None:
    """Raises `MalformedError` unless an op has `count` of these items, each of which is called `noun`."""
    if len(items) != count:
        raise MalformedError(f"it needs {counted(count, noun)}, but has {len(items)}")


def result_type(op: Op, position: int = 0) -> str:
    """Returns the type that an op states for one of its results."""
    types = op.view.result_types
    if position >= len(types):
        raise MalformedError(f"it states no type for result {position}")
    return types[position]


def region_of(op: Op, position: int = 0) -> Region:
    """Returns one of the regions that an op must have."""
    if position >= len(op.regions):
        raise MalformedError(f"it needs {counted(position + 1, 'region')}, but has {len(op.regions)}")
    return op.regions[position]


def take_shape(shaped: Shaped, dynamic_sizes: Iterator[Index]) -> list[Index]:
    """Returns the shape of a type, with the next of the dynamic sizes in the place of each `?`."""
    shape: list[Index] = []
    for static_size in shaped.shape:
        size = next(dynamic_sizes, None) if static_size is None else static_size
        shape.append(unknown("a size is not stated") if size is None else size)
    return shape


class OperandReader:
    """The SSA values of the function that is running, and the op whose operands are read from them.

    A `name` is that of an SSA value, such as `%size`. A `field` is a name that the op's grammar gives to operands.
    """

    op: Op

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.values: dict[str, Value] = {}

    def value_named(self, name: str) -> Value:
        """Returns an SSA value. One that is not defined is an error on an exact machine, and otherwise unknown."""
        try:
            return self.values[name]
        except KeyError:
            if self.machine.is_exact:
                raise ProgramError(f"{name} is not defined", self.op) from None
            return unknown(f"{name} is not defined")

    def operand(self, field: str) -> Value:
        """Returns an operand that the op must have."""
        return self.value_named(self.op.view.one(field))

    def operands(self, field: str) -> list[Value]:
        """Returns the operands of a field that may have any number of them."""
        return [self.value_named(name) for name in self.op.view.all(field)]

    def size(self, field: str) -> Index:
        """Returns an operand that is a size, an offset or an index."""
        return as_size(self.operand(field))

    def sizes(self, field: str) -> list[Index]:
        """Returns operands that are sizes, offsets or indices."""
        return [as_size(self.value_named(name)) for name in self.op.view.all(field)]

    def size_or_zero(self, field: str) -> Index:
        """Returns an offset that the op may leave out."""
        return self.size(field) if self.op.view.all(field) else 0

    def shape(self, shaped: Shaped, field: str) -> list[Index]:
        """Returns the shape of a type whose dynamic sizes are the operands of a field."""
        return take_shape(shaped, iter(self.sizes(field)))

    def constant_named(self, name: str, stated_type: str) -> Constant:
        """Returns a scalar that goes to the device as a value of that type."""
        value = self.value_named(name)
        scalar_type = signless(stated_type)
        if not isinstance(value, (int, float, Node)):
            return Constant(unknown("an operand is no number"), scalar_type)
        if not isinstance(value, Node):
            bit_width(scalar_type)  # Raises for a type that is no number's.
        if isinstance(value, float) and not is_float(scalar_type):
            raise MalformedError(f"{name} is a float, but is used as {stated_type}")
        return Constant(value, scalar_type)

    def push_constants(self) -> list[Constant]:
        """Returns the scalar operands of a dispatch command. The hal dialect leaves out their type, which is i32."""
        view = self.op.view
        types = dict(view.typed_operands())
        return [self.constant_named(name, types.get(name, "i32")) for name in view.all("operand")]

    def pattern(self) -> Constant:
        """Returns the value that a fill, a splat or a store writes."""
        view = self.op.view
        return self.constant_named(view.one("scalar"), view.one("scalar_type"))

    def awaited(self) -> Timepoint:
        """Returns the join of the timepoints and fences that the op waits for."""
        return IMMEDIATE.union(*map(timepoint_of, self.operands("await")))

    def signal(self, timepoint: Timepoint) -> Timepoint:
        """Lets the fences that the op signals, if it has any, stand for a timepoint. Returns the timepoint."""
        for fence in self.operands("fence"):
            if isinstance(fence, Fence):
                fence.timepoint = timepoint
        return timepoint

    def resource_named(self, name: str, size_name: str | None = None) -> Range:
        """Returns the bytes of a value. Without a device, one that is not known becomes an opaque resource."""
        known_range = range_of(self.value_named(name))
        if known_range is not None:
            return known_range
        if self.machine.is_exact:
            raise ProgramError(f"{name} is not a buffer", self.op)
        size = as_size(self.value_named(size_name)) if size_name else unknown(f"the size of {name} is not stated")
        resource = opaque_range(size)
        self.values[name] = resource  # Later uses must name the same bytes.
        return resource

    def resource(self, field: str) -> Range:
        """Returns the bytes of an operand that is a resource, a buffer, a tensor or a buffer view."""
        view = self.op.view
        return self.resource_named(view.one(field), view.optional(f"{field}_size"))

    def resources(self, field: str) -> list[Range]:
        """Returns the bytes of stream resources, for each of which the op states a size."""
        names = self.op.view.all(field)
        size_names = self.op.view.all(f"{field}_size")
        require_count(size_names, len(names), "resource size")
        return list(map(self.resource_named, names, size_names))

    def subrange(self, field: str, length_field: str = "length") -> Range:
        """Returns the part of a resource that starts at the operand `<field>_offset`."""
        return self.resource(field).part(self.size(f"{field}_offset"), self.size(length_field))

    def windows(self, field: str, count: int) -> list[tuple[Index, Index]]:
        """Returns the offset and the length that the op binds of each of its `count` resources in a field."""
        offsets = self.sizes(f"{field}_offset")
        lengths = self.sizes(f"{field}_length")
        require_count(offsets, count, "offset")
        require_count(lengths, count, "length")
        return list(zip(offsets, lengths))
