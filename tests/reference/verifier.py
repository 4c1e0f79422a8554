"""Says which kernel IR is well formed: the types of operands, the scopes of variables, and the ranks of accesses."""

from dispatchlens_analyses.kernels import effect_nodes
from dispatchlens_analyses.kernels.elements import BOOLEAN
from dispatchlens_analyses.kernels.ir import AccessRecord, Branch, Effect, Load, Loop, Nest, Repeat, TextRecord
from dispatchlens_analyses.kernels.signatures import CASTS, check_cast, check_operands
from dispatchlens_analyses.symbolic.arithmetic import FLOAT_PREDICATES, INTEGER_PREDICATES
from dispatchlens_analyses.symbolic.nodes import (
    INDEX,
    Constant,
    Operation,
    Parameter,
    Sum,
    Variable,
    bounds,
    lift,
    walk,
)
from dispatchlens_analyses.symbolic.value_nodes import Checked, Comparison, Fold, PassThrough, Result
from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.values.types import PACKED_BIT, is_float
from dispatchlens_hal.compiler.nests import VectorNest


class IllFormedError(AssertionError):
    """The IR breaks a rule, so whatever made it has a bug."""


def require(condition, problem):
    if not condition:
        raise IllFormedError(problem)


def verify(kernel):
    """Checks a kernel as lowering gives it, or a pass over whole kernels."""
    Verifier(kernel).statements(kernel.statements, frozenset())


def verify_schedule(schedule):
    """Checks the stages of a scheduled kernel, and that each temporary which several stages use is shared."""
    verifier = Verifier(schedule.kernel, is_flat=True)
    users = {}
    for stage in schedule.stages:
        require(not lift(stage.count).is_data, "the count of a stage's workgroups depends on data")
        verifier.statements([Loop(stage.workgroup, stage.count, stage.body)], frozenset())
        for buffer in stage.buffers():
            if buffer.is_temporary and users.setdefault(buffer, stage) is not stage:
                placement = schedule.scratch.placements.get(buffer)
                require(placement and placement.arena != "private", "two stages use a private temporary")
    for loop, lanes in schedule.fold_lanes.items():
        require(lanes.counter in loop.counters, "a fold runs a counter across the lanes that is not its own")


class Verifier:
    """Checks statements of one kernel. Once the kernel `is_flat`, each access has a single index."""

    def __init__(self, kernel, is_flat=False):
        self._kernel = kernel
        self._is_flat = is_flat
        self._checked = set()

    def statements(self, statements, scope):
        """Checks statements around which the variables in `scope` are defined."""
        for statement in statements:
            match statement:
                case Nest():
                    self._nest(statement, scope)
                case Loop(counter, extent, body):
                    self._loops([counter], [extent], scope)
                    self.statements(body, scope | {counter})
                case Branch(condition, body, otherwise):
                    self._value(condition, BOOLEAN, scope, "a condition")
                    self.statements([*body, *otherwise], scope)
                case Repeat(condition, body):
                    self._value(condition, BOOLEAN, scope, "a condition")
                    self.statements(body, scope)
                case Effect(record, operands):
                    _check_record(record, operands)
                    for operand in operands:
                        self._value(operand, operand.type, scope, "a recorded value")
                case _:
                    raise IllFormedError(f"{statement} is no statement")

    def _nest(self, nest, scope):
        self._loops(nest.variables, nest.extents, scope)
        self._origin(nest.origin)
        if isinstance(nest, VectorNest):
            inner_loops = 2 if nest.is_tiled or nest.lanes_go_outside else 1
            require(len(nest.variables) >= inner_loops, "a vector nest lacks a loop")
            require(nest.width.bit_count() == 1, "a vector's width is no power of two")
        inside = scope.union(nest.variables)
        for place, value in nest.stores:
            require(isinstance(place, Load), "a store's place is no load")
            require(place.buffer.data is None, "a store goes to constant data")
            self._value(place, place.type, inside, "a place")
            self._value(value, place.type, inside, "a stored value")

    def _loops(self, counters, extents, scope):
        """Checks the loops of a box, so no extent may depend on one of its counters."""
        require(len(counters) == len(extents), "the counts of counters and of extents differ")
        require(scope.isdisjoint(counters) and len(set(counters)) == len(counters), "a counter is defined twice")
        for counter, extent in zip(counters, extents):
            self._value(lift(extent), INDEX, scope, "an extent")
            _check_counter(counter, extent)

    def _value(self, root, wanted_type, scope, what):
        require(root.type == wanted_type and not isinstance(root, Fold), f"{what} is {root.type}, not {wanted_type}")
        require(root.free <= scope, f"{what} uses a variable outside its loop")
        for node in walk([root]):
            if node not in self._checked:
                self._checked.add(node)
                self._node(node)
            if isinstance(node, Load):
                layout = (node.buffer.offset, *node.buffer.shape, *(node.buffer.stated_strides or ()))
                for size in layout:
                    if not isinstance(size, int):
                        self._value(size, INDEX, scope, "the layout of a buffer")

    def _origin(self, origin):
        require(0 <= origin < max(len(self._kernel.origins), 1), "an origin names no op")

    def _node(self, node):
        types = [arg.type for arg in node.args]
        require(isinstance(node, Result) or not any(isinstance(arg, Fold) for arg in node.args), "a fold is an operand")
        match node:
            case Constant():
                require(isinstance(node.value, float) == is_float(node.type), "a constant does not have its type")
            case Variable():
                pass
            case Parameter():
                require(self._kernel.parameters.get(node.slot) is node, "a parameter is not the kernel's")
            case Sum():
                require(set(types) == {INDEX}, "a polynomial has a factor that is no index")
                require(set(node.args) == set().union(*node.terms), "a polynomial's arguments are not its factors")
            case Operation():
                _check_operation(node, types)
            case Comparison():
                _check_signature(node)
                predicates = INTEGER_PREDICATES if node.op == "cmpi" else FLOAT_PREDICATES
                require(node.predicate in predicates, f"{node.op} has no predicate {node.predicate}")
            case Checked():
                require(types == [INDEX, INDEX], "a checked index or its size is no index")
                self._origin(node.origin)
            case Load():
                self._load(node, types)
            case Fold():
                _check_fold(node)
            case Result():
                require(isinstance(node.args[0], Fold), "a result is not that of a fold")
                accumulators = node.loop.accumulators
                require(node.position < len(accumulators), "a result has no accumulator")
                require(node.type == accumulators[node.position].type, "a result and its accumulator differ in type")
            case PassThrough():
                require(node.type == node.value.type, f"a {node.op} changes the type of its value")
                self._side_effect(node, types)
            case effect_nodes.After():
                require(node.type == types[1], "an after changes the type of its value")
            case _:
                raise IllFormedError(f"a kernel cannot hold {type(node).__name__} nodes")

    def _load(self, load, index_types):
        buffer = load.buffer
        require(load.type == buffer.element, "a load and its buffer differ in type")
        require(len(index_types) == len(buffer.shape), "the count of indices is not the rank of the buffer")
        require(all(kind == INDEX for kind in index_types), "a load has an index of another type")
        require(buffer.binding is None or buffer.data is None, "a buffer is both a binding and constant data")
        require(not self._is_flat or buffer.strides == (1,), "an access is not flat")

    def _side_effect(self, node, types):
        match node:
            case effect_nodes.Probe():
                require(types[1] == BOOLEAN, "a probe's guard is no condition")
                self._origin(node.origin)
            case effect_nodes.Screen():
                require(is_float(node.type), "a screen's value is no float")
            case effect_nodes.Blame():
                require(node.blame.type == "i32", "a blame is no i32")
            case effect_nodes.Recorded():
                _check_record(node.record, [node.operand])
            case effect_nodes.WithPlace():
                require(isinstance(node.args[1], Load), f"the place of a {node.op} is no load")
                require(node.op == "prefetch" or types[0] == types[1], "a kept value and its place differ in type")


def _check_counter(counter, extent):
    require(isinstance(counter, Variable) and counter.type == INDEX, "a counter is no variable of the type index")
    # Index arithmetic is simplified on the strength of this bound.
    is_within_bound = counter.extent is None or bounds(extent - counter.extent).low <= 0
    require(is_within_bound, "a loop is longer than its counter's bound")


def _check_fold(loop):
    own = {*loop.counters, *loop.accumulators}
    require(len(own) == len(loop.counters) + len(loop.accumulators), "a fold defines a variable twice")
    require(len(loop.args) == len(loop.counters) + 2 * len(loop.accumulators), "a fold lacks a value, or has too many")
    for counter, extent in loop.loops.items():
        require(lift(extent).type == INDEX and lift(extent).free.isdisjoint(own), "a fold has an ill-formed extent")
        _check_counter(counter, extent)
    for accumulator, initial, following in zip(loop.accumulators, loop.initial, loop.following):
        require(isinstance(accumulator, Variable), "an accumulator is no variable")
        require(accumulator.type == initial.type == following.type, "an accumulator changes its type")
        require(initial.free.isdisjoint(own), "a fold starts from one of its own variables")


def _check_operation(node, types):
    match node.op:
        case "select":
            fits = types == [BOOLEAN, node.type, node.type]
        case "floordiv" | "mod":
            fits = [*types, node.type] == [INDEX] * 3
        case "multiply_add":
            fits = types == [node.type] * 3
        case "logistic" | "gelu" | "doubled_gelu" | "exp_of_nonpositive":
            fits = [*types, node.type] == ["f32", "f32"]
        case "unfused_subf":
            fits = [*types, node.type] == ["f32"] * 3
        case "subnormal":
            fits = [*types, node.type] == ["i32", "f32"]
        case "dot2" | "dot4" | "signed_dot4":
            fits = types == ["i32", "i32", node.type] and node.type in ("i32", "f32" if node.op == "dot2" else "i32")
        case "extui" if node.type == PACKED_BIT:
            fits = types == [BOOLEAN]
        case _:
            _check_signature(node)
            fits = node.op in CASTS or (node.type == types[0] and node.op not in ("cmpi", "cmpf"))
    require(fits, f"{node.op} cannot give {node.type} from {', '.join(types)}")


def _check_signature(node):
    try:
        check_operands(node.op, node.args)
        if node.op in CASTS:
            check_cast(node.op, node.args[0].type, node.type)
    except MalformedError as error:
        raise IllFormedError(str(error)) from None


def _check_record(record, operands):
    require(isinstance(record, TextRecord) or len(operands) == 1, "a record of a value or an access takes one operand")
    require(not isinstance(record, AccessRecord) or isinstance(operands[0], Load), "a recorded access is no load")
