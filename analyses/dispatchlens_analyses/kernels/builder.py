"""Walks the ops of a kernel, and calls the lowering of each. The lowerings are in `ops/`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from dispatchlens_analyses.errors import LEFT_OUT, ProgramError
from dispatchlens_analyses.kernels.checks import expect_count, expect_some, expect_types
from dispatchlens_analyses.kernels.context import STRUCTURED_DIALECTS, Context
from dispatchlens_analyses.kernels.effect_nodes import Noted, Probe, Watch
from dispatchlens_analyses.kernels.elements import BOOLEAN, constant_of, part_type
from dispatchlens_analyses.kernels.ir import GRID_SLOTS, Buffer, Kernel, Load, loads_in
from dispatchlens_analyses.kernels.operands import OpReader, as_scalar
from dispatchlens_analyses.kernels.scope import Scope
from dispatchlens_analyses.kernels.signatures import CASTS, DIVISIONS, check_cast, check_operands
from dispatchlens_analyses.kernels.statements import StatementWriter
from dispatchlens_analyses.kernels.tensors import Binding, Memory, Tensor, Value, boxed, indices_from, places_in
from dispatchlens_analyses.symbolic.building import build
from dispatchlens_analyses.symbolic.nodes import INDEX, Index, Node, Parameter, lift, product, variable
from dispatchlens_analyses.symbolic.value_nodes import Complex
from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.ops.spellings import GAP
from dispatchlens_grammar.tree import Block, Op
from dispatchlens_grammar.values.types import is_float

Lowering = Callable[["KernelBuilder", OpReader], Value | Sequence[Value] | None]
"""Builds what an op means. It returns the op's result, a list of its results, or None if it has none."""

LOWERINGS: dict[str, Lowering] = {}
_AnyLowering = TypeVar("_AnyLowering", bound=Lowering)

# Each use of a tensor rebuilds its expression, so a longer chain of fused ops would take quadratic time.
_LONGEST_FUSION = 24
_TERMINATORS = (".yield", ".return", "scf.condition")
_TENSOR_STORES = ("tensor.store", "store_to_buffer")


def lowers(*names: str) -> Callable[[_AnyLowering], _AnyLowering]:
    """Registers a function as the lowering of the named ops."""

    def register(lowering: _AnyLowering) -> _AnyLowering:
        LOWERINGS.update(dict.fromkeys(names, lowering))
        return lowering

    return register


class Probes(NamedTuple):
    """What to build into a kernel beside its work."""

    divisions: bool = False
    """Whether each integer division is marked with its op, so that a fault can be traced to it."""
    floats: bool = False
    """Whether each float op is marked in the same way."""
    watched: tuple[int, ...] = ()
    """The ops whose results are summarized, as positions in the walk of the kernel's function."""
    empty_tensors: bool = False
    """Whether the elements of each `tensor.empty` are marked with that op, so that a use of them can be found."""
    notes: bool = False
    """Whether each op's result is marked with the op, and each structured op's is kept in a temporary."""


class KernelBuilder:
    """One attempt at lowering a kernel. The values that the `copied` ops define go to temporaries at once."""

    def __init__(self, function: Op, workgroup_size: Sequence[int], probes: Probes, copied: set[Op]) -> None:
        self.kernel = Kernel()
        self.context = Context(self.kernel, function)
        self._scope = Scope()
        self.statements = StatementWriter(self.context, self._scope)
        self.workgroup_size = workgroup_size
        self.grid = [self._parameter(slot, INDEX) for slot in range(GRID_SLOTS)]
        """The workgroup count along x, y and z."""
        self.workgroup = variable(product(self.grid))
        """The position of the current workgroup in the grid, with x changing fastest."""
        self._probes = probes
        self._copied = copied
        ops = list(function.walk()) if probes.watched else []
        self._watch_slots = {ops[position]: slot for slot, position in enumerate(probes.watched)}

    def push_constant(self, ordinal: int, element: str) -> Node:
        if part_type(element):
            raise MalformedError(f"a push constant of type {element} is not supported")
        return self._parameter(GRID_SLOTS + ordinal, element)

    def _parameter(self, slot: int, element: str) -> Node:
        return self.kernel.parameters.setdefault(slot, Parameter(slot, element))

    def apply(self, name: str, *operands: Node) -> Node:
        """Returns a scalar op whose result has the type of its operands, and counts its work."""
        check_operands(name, operands)
        if name in CASTS or name in ("cmpi", "cmpf"):
            raise MalformedError(f"{name} cannot stand for a body, since its result has another type")
        return self._scalar_op(name, operands[0].type, operands)

    def compare(self, name: str, predicate: str, *operands: Node) -> Node:
        """Returns `cmpi` or `cmpf` of the operands, and counts its work."""
        check_operands(name, operands)
        return self._scalar_op(name, BOOLEAN, operands, predicate)

    def convert(self, name: str, element: str, *operands: Node) -> Node:
        """Returns one of arith's casts of an operand to an element type. That is no work."""
        check_operands(name, operands)
        check_cast(name, operands[0].type, element)
        return self._probed(name, build(name, element, *operands), operands)

    def _scalar_op(self, name: str, element: str, operands: Sequence[Node], predicate: str = "") -> Node:
        if self._is_work(element, operands):
            self.context.count_work(2 if name == "fma" else 1)
        return self._probed(name, build(name, element, *operands, predicate=predicate), operands)

    def _is_work(self, element: str, operands: Sequence[Node]) -> bool:
        """Returns whether a scalar op counts as a FLOP. Arithmetic on indices and on push constants does not."""
        if operands[0].type == INDEX:
            return False
        if self.context.is_in_scalar_body and is_float(element):
            return True
        return any(operand.is_data for operand in operands)

    def _probed(self, name: str, result: Node, operands: Sequence[Node]) -> Node:
        """Marks the result of a scalar op with the current op, if the probes ask for that."""
        is_probed_division = self._probes.divisions and name in DIVISIONS
        is_probed_float = self._probes.floats and is_float(result.type)
        if not is_probed_division and not is_probed_float:
            return result
        return Probe(result, self.context.guard, operands, self.context.origin())

    def undefined(self, element: str) -> Node:
        """Returns what stands for an element of the current op's empty tensor."""
        zero = constant_of(0, element)
        if not self._probes.empty_tensors or part_type(element):
            return zero
        return Probe(zero, self.context.guard, (), self.context.origin())

    def lower_block(self, block: Block, arguments: Sequence[Value] = (), shared: Sequence[Tensor] = ()) -> list[Value]:
        """Lowers the ops of a block, and returns the operands of its terminator.

        The block's last arguments are the `shared` places, which it updates in place.
        """
        owner = block.region.owner
        if len(block.region.blocks) > 1:
            raise ProgramError("a kernel with several blocks is not supported", owner)
        names = [name for name, _ in block.arguments]
        expect_count(names, len(arguments) + len(shared), "block arguments")
        with self._scope.region():
            self._define(names, arguments, owner)
            for name, places in zip(names[len(arguments) :], shared):
                self._scope.define_shared(name, places, owner)
            return self._lower_ops(block.ops)

    def lower_scalar_block(self, block: Block, arguments: Sequence[Node]) -> list[Node]:
        """Lowers a block that must yield scalars."""
        return [as_scalar(value, "yielded value") for value in self.lower_block(block, arguments)]

    def lower_scalar_body(
        self, block: Block, arguments: Sequence[Node], yields: Sequence[str], repeats: Index
    ) -> list[Node]:
        """Lowers a block to expressions of the types in `yields`. Its work counts `repeats` times."""
        with self.context.scalar_body(repeats):
            yielded = self.lower_scalar_block(block, arguments)
        expect_types(yielded, yields, "the yielded values")
        return yielded

    def inline(self, function: Op, arguments: Sequence[Value]) -> list[Value]:
        """Lowers the body of a function in place of a call, and returns its results."""
        with self._scope.region(is_isolated=True):
            return self.lower_block(function.regions[0].blocks[0], arguments)

    def lower_alone(self, op: Op, values: Mapping[str, Value]) -> list[Value]:
        """Lowers one op, given the values that it uses. It returns the results even of an op that names none."""
        for name, value in values.items():
            if isinstance(value, Tensor):
                self._scope.define_shared(name, value, op)
            else:
                self._scope.define(name, value, op)
        return _as_list(LOWERINGS[op.name](self, OpReader(op, self._scope)))

    def _lower_ops(self, ops: Sequence[Op]) -> list[Value]:
        outer_op = self.context.op
        yielded: list[Value] = []
        for op in ops:
            self.context.op = op
            if op.name.endswith(_TERMINATORS):
                terminator = OpReader(op, self._scope)
                yielded = terminator.values("condition") + terminator.values("operand")
            else:
                self._lower_op(op)
        self.context.op = outer_op
        return yielded

    def _lower_op(self, op: Op) -> None:
        lowering = LOWERINGS.get(op.name)
        if lowering is None:
            raise ProgramError(LEFT_OUT if op.name == GAP else f"{op.name} is not supported in a kernel", op)
        first_use = len(self._scope.uses)
        results = _as_list(lowering(self, OpReader(op, self._scope)))
        if op in self._watch_slots:
            expect_some(results, "result to watch")
            results[0] = self._watched(results[0], self._watch_slots[op])
        if self._probes.notes and results:
            results[0] = self._noted(results[0], op, first_use)
        tensors = [result for result in results if isinstance(result, Tensor)]
        if tensors:
            self._limit_fusion(tensors, first_use)
        names = op.results
        if len(names) > len(results):
            expect_count(names, len(results), "results")
        self._define(names, results, op)

    def _define(self, names: Sequence[str], values: Sequence[Value], op: Op) -> None:
        is_copied = op in self._copied and not self.context.is_in_scalar_body
        for name, value in zip(names, values):
            self._scope.define(name, self._copy_of(value) if is_copied else value, op)

    def _copy_of(self, value: Value) -> Value:
        """Returns a value that later stores leave as it is. A memref is meant to change, and is not copied."""
        if isinstance(value, Tensor):
            return self.statements.copy_of(value)
        if isinstance(value, Node):
            return self.statements.copy_of(boxed(value)).value
        return value

    def _limit_fusion(self, results: Sequence[Tensor], first_use: int) -> None:
        """Notes how long a chain of ops ends in an op's results, and materializes them if it is too long."""
        longest_chain = 0
        for definition in self._scope.uses[first_use:]:
            operand = definition.value
            if isinstance(operand, Tensor) and not isinstance(operand.value, Load):
                longest_chain = max(longest_chain, operand.fused_ops)
        for result in results:
            result.fused_ops = longest_chain + 1
            if result.fused_ops > _LONGEST_FUSION:
                self.statements.materialize(result)

    def _watched(self, value: Value, slot: int) -> Value:
        """Returns the same value, built so that computing it adds to the summary in a slot."""
        if isinstance(value, Tensor) and not isinstance(value.value, Complex):
            watched = Watch(value.value, value.variables, slot)
            return self.statements.copy_of(Tensor(value.shape, value.variables, watched))
        if isinstance(value, Node) and not isinstance(value, Complex):
            return Watch(value, map(lift, self.context.loop_indices), slot)
        raise MalformedError("only real numbers and tensors of them can be watched")

    def _noted(self, value: Value, op: Op, first_use: int) -> Value:
        """Returns the same value, marked as the current op's. Constants, sizes and complex numbers stay unmarked."""
        context = self.context
        if isinstance(value, Tensor) and value.value.is_data and not isinstance(value.value, Complex):
            is_whole = not (context.loops or context.is_in_scalar_body or self.kernel.uses_grid)  # And so no tile.
            if is_whole and op.name.startswith(STRUCTURED_DIALECTS):
                value = self.statements.copy_of(self._noted_tensor(value))
            return self._noted_tensor(value)
        if not isinstance(value, Node) or isinstance(value, Complex):
            return value
        if not (value.is_data or (value.free and context.is_in_scalar_body)):
            return value
        used = () if op.regions else (definition.value for definition in self._scope.uses[first_use:])
        operands = [operand for operand in used if isinstance(operand, Node) and not isinstance(operand, Complex)]
        return Noted(value, context.guard, operands, context.origin(), is_element=False)

    def _noted_tensor(self, tensor: Tensor) -> Tensor:
        indices = map(lift, indices_from(tensor.variables, tensor.shape))
        noted = Noted(tensor.value, self.context.guard, indices, self.context.origin(), is_element=True)
        return Tensor(tensor.shape, tensor.variables, noted)

    def destination(self, tensor: Tensor) -> Tensor:
        """Returns places that hold a tensor and may be overwritten. They are a copy unless nothing else needs it."""
        loads = loads_in([tensor.value])
        # Once an attempt has failed on a stale value, nothing is updated in place.
        if len(loads) == 1 and not self._copied:
            buffer = loads[0].buffer
            if buffer.is_temporary or self._is_result_stored_to(buffer):
                places = places_in(buffer, buffer.element)
                if places.shape == tensor.shape and places.at(tensor.variables) is tensor.at(tensor.variables):
                    return places
        return self.statements.copy_of(tensor)

    def _is_result_stored_to(self, span: Buffer) -> bool:
        """Returns whether a result of the current op goes straight into this part of a binding."""
        op = self.context.op
        if op.parent is None:
            return False
        for sibling in op.parent.children():
            if sibling.name.endswith(_TENSOR_STORES) and sibling.view.one("source") in op.results:
                target = self._scope.peek(sibling.view.one("target"))
                place = target.places.value if isinstance(target, Memory) else None
                if isinstance(place, Load) and place.buffer is span:
                    return True
        return False


def _as_list(results: Value | Sequence[Value] | None) -> list[Value]:
    if results is None:
        return []
    if isinstance(results, (Node, Tensor, Memory, Binding)):
        return [results]
    return list(results)
