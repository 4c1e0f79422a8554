"""Replaces all submissions of a segment by one dispatch of object code, whose weights an initializer packs."""

from collections.abc import Sequence
from typing import NamedTuple

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.host.segments import ALLOCATE, DEALLOCATE, Role, Segment
from dispatchlens_analyses.host.values import Allocation
from dispatchlens_analyses.model.functions import enclosing_function
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.rewrites.devices import on_clause
from dispatchlens_analyses.rewrites.edits import Edit, lines_before, removal
from dispatchlens_analyses.rewrites.embedding.graph_calls import EXECUTABLE, WORD_BITS, SegmentCode, SegmentsCode
from dispatchlens_analyses.rewrites.embedding.load_time import as_in_initializer, joined, ops_behind, weights_are_loaded
from dispatchlens_analyses.rewrites.embedding.shims import shim_executable
from dispatchlens_analyses.rewrites.embedding.submissions import SizedResource, SubmissionWriter
from dispatchlens_analyses.rewrites.mlir_text import initializer, spelling_of
from dispatchlens_analyses.symbolic.nodes import Parameter
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.types import bit_width

_CONSTANT = "!stream.resource<constant>"
_TRANSIENT = "!stream.resource<transient>"
_TIMEPOINT = "!stream.timepoint"


class RewrittenSegments(NamedTuple):
    """New members of the module, new initializers above their functions, and the changes to those functions."""

    declarations: list[str]
    initializers: list[Edit]
    edits: list[Edit]


def check_rewritable(program: Program, segment: Segment) -> None:
    """Raises `ProgramError` unless a segment is for one device, and an initializer can have its weights."""
    last = segment.executions[-1]
    if len({on_clause(op) for op in segment.members if op.name in (ALLOCATE, last.name)}) > 1:
        raise ProgramError("its submissions are for several devices", last)
    if _ops_behind_weights(program, segment) is None:
        raise ProgramError("its weights are not there yet when the module is loaded", last)


def _ops_behind_weights(program: Program, segment: Segment) -> list[Op] | None:
    weights = (resource for resource in segment.resources.values() if resource.role is Role.WEIGHT)
    names = [name for weight in weights for name in (weight.name, weight.size_name)]
    return ops_behind(program, names, segment.executions[-1])


def rewritten_segments(program: Program, segments: SegmentsCode) -> RewrittenSegments:
    """Returns what has to be added to a module, and changed in it, for it to run the code of some segments."""
    entries = [call.entry for code in segments.codes for call in (code.call, *code.packing_calls)]
    rewritten = RewrittenSegments([shim_executable(EXECUTABLE, entries, segments.object_files)], [], [])
    for number, code in enumerate(segments.codes):
        rewrite = _SegmentRewrite(program, code, f"dispatchlens_graph{number}")
        members = code.segment.members
        function = enclosing_function(members[-1])
        assert function
        rewritten.edits.append(lines_before(members[-1], rewrite.replacement()))
        rewritten.edits.extend(Edit(op.start, op.end, b"") if op is members[-1] else removal(op) for op in members)
        if code.packed_bytes:
            rewritten.declarations.append(f"util.global private {rewrite.packed_global} : {_CONSTANT}")
            # IREE records a function's command buffers, with their buffers, in an initializer just above it.
            rewritten.initializers.append(lines_before(function, [rewrite.packing_initializer()]))
    return rewritten


class _SegmentRewrite:
    def __init__(self, program: Program, code: SegmentCode, name: str) -> None:
        self._program = program
        self._code = code
        self._segment = code.segment
        self._on = on_clause(code.segment.executions[-1])
        self._prefix = f"%{name}_"
        self.packed_global = f"@{name}_packed_weights"

    def replacement(self) -> list[str]:
        """Returns the ops that stand where the segment's last member did, and that define all the members' results."""
        prefix = self._prefix
        writer = SubmissionWriter(prefix)
        transients = self._write_call(writer)
        checks = [self._size_check(writer, parameter) for parameter in self._code.extents]
        loads = [f"{prefix}packed = util.global.load immutable {self.packed_global} : {_CONSTANT}"]

        members = self._segment.members
        own_timepoints = [op.results[-1] for op in members]
        awaited = dict.fromkeys(name for op in members for name in op.view.all("await") if name not in own_timepoints)
        return [
            *writer.sizes.lines,
            *checks,
            *(loads if self._code.packed_bytes else []),
            f"{prefix}ready = {joined(awaited)}",
            *self._allocations(transients),
            writer.text(f"{prefix}done = stream.cmd.execute{self._on} await({prefix}allocated) =>"),
            *self._deallocations(transients),
            *(f"{name} = {joined([f'{prefix}freed'])}" for name in own_timepoints),
        ]

    def _write_call(self, writer: SubmissionWriter) -> list[SizedResource]:
        """Writes the commands of a call, and returns the transients that they need."""
        call = self._code.call
        operands = [writer.low_bits(value, bit_width(parameter.type)) for parameter, value in call.operands.items()]
        work = SizedResource(f"{self._prefix}work", _TRANSIENT, writer.sizes.of_site(call.work_bytes, operands))
        # Without packed weights, the work area stands in their place.
        packed = (self._packed(writer), False) if self._code.packed_bytes else (work, True)
        resources = {self._sized(allocation): is_written for allocation, is_written in call.resources.items()}

        # A dispatch cannot bind staging memory, so it gets a transient, which is copied from and to that.
        stand_ins = {
            resource: SizedResource(f"{self._prefix}staged{number}", _TRANSIENT, resource.size)
            for number, resource in enumerate(resources)
            if "<staging>" in resource.type
        }
        for resource, stand_in in stand_ins.items():
            writer.copy(resource, stand_in, resource.size)
        bindings = [(stand_ins.get(resource, resource), is_written) for resource, is_written in resources.items()]
        writer.call(call, [(work, True), packed, *bindings])
        for resource in filter(resources.get, stand_ins):
            writer.copy(stand_ins[resource], resource, resource.size)
        return [work, *stand_ins.values()]

    def _size_check(self, writer: SubmissionWriter, parameter: Parameter) -> str:
        sizes = writer.sizes
        size = writer.low_bits(self._code.call.operands[parameter], 2 * WORD_BITS)
        fits = sizes.define(f"arith.cmpi ult, {size}, {sizes.number(1 << WORD_BITS, 'i64')} : i64")
        return f'cf.assert {fits}, "a dynamic size does not fit {WORD_BITS} bits"'

    def _allocations(self, transients: Sequence[SizedResource]) -> list[str]:
        """Returns the ops that allocate what the segment leaves behind and some transients, by `<prefix>allocated`."""
        lifetimes = dict.fromkeys(transients, "")
        for op in self._segment.members:
            if op.name == ALLOCATE and not self._is_internal(op.results[0]):
                resource = SizedResource(op.results[0], op.view.one("result_type"), op.view.one("result_size"))
                lifetimes[resource] = " indeterminate" if " indeterminate " in op.own_text() else ""
        timepoints = [f"{self._prefix}allocated{number}" for number in range(len(lifetimes))]
        lines = [
            f"{resource.name}, {timepoint} = {ALLOCATE} uninitialized{lifetime}{self._on} "
            f"await({self._prefix}ready) => {resource.sized_type} => {_TIMEPOINT}"
            for timepoint, (resource, lifetime) in zip(timepoints, lifetimes.items())
        ]
        return [*lines, f"{self._prefix}allocated = {joined(timepoints)}"]

    def _deallocations(self, transients: Sequence[SizedResource]) -> list[str]:
        """Returns the ops that free what the segment frees and some transients, by `<prefix>freed`."""
        queues = dict.fromkeys(transients, self._on)
        for op in self._segment.members:
            if op.name == DEALLOCATE and not self._is_internal(op.view.one("source")):
                resource = SizedResource(*map(op.view.one, ("source", "source_type", "source_size")))
                queues[resource] = (" origin" if " origin " in op.own_text() else "") + on_clause(op)
        timepoints = [f"{self._prefix}freed{number}" for number in range(len(queues))]
        lines = [
            f"{timepoint} = {DEALLOCATE}{queue} await({self._prefix}done) => "
            f"{resource.name} : {resource.sized_type} => {_TIMEPOINT}"
            for timepoint, (resource, queue) in zip(timepoints, queues.items())
        ]
        return [*lines, f"{self._prefix}freed = {joined(timepoints)}"]

    def packing_initializer(self) -> str:
        """Returns the initializer that packs and copies the weights. Nothing needs the originals after it."""
        prefix = self._prefix
        code = self._code
        writer = SubmissionWriter(prefix)
        sizes = writer.sizes
        packed = self._packed(writer)
        work_sizes = [sizes.of_site(call.work_bytes, []) for call in code.packing_calls]
        work = SizedResource(f"{prefix}work", _TRANSIENT, sizes.combined("maxsi", [sizes.number(1), *work_sizes]))

        writer.zero(packed, packed.size)  # This touches the pages behind the last weight, which a kernel prefetches.
        for (allocation, offset, length), place in code.copied_weights.items():
            assert isinstance(offset, int), "only a weight at a static place is copied"
            writer.copy(self._sized(allocation), packed, sizes.of_site(length, []), (offset, place))
        for call in code.packing_calls:
            writer.call(call, [(work, True), (packed, True), *((self._sized(each), False) for each in call.resources)])

        definitions = _ops_behind_weights(self._program, self._segment)
        assert definitions is not None, "`check_rewritable` has passed"
        allocate = f"stream.resource.alloc uninitialized{self._on}"
        lines = [
            *map(as_in_initializer, definitions),
            *sizes.lines,
            *weights_are_loaded(self._program, self._segment.executions[-1], prefix),
            *(f"{resource.name} = {allocate} : {resource.sized_type}" for resource in (work, packed)),
            # Without `once`, IREE would keep the command buffer for next time, and crashes on that in an initializer.
            writer.text(f"{prefix}done = stream.cmd.execute once{self._on} await({prefix}loaded) =>"),
            f"{prefix}ready = stream.timepoint.await {prefix}done => {packed.name} : {packed.sized_type}",
            f"util.global.store {prefix}ready, {self.packed_global} : {_CONSTANT}",
        ]
        return initializer(lines, spelling_of(self._program))

    def _packed(self, writer: SubmissionWriter) -> SizedResource:
        return SizedResource(f"{self._prefix}packed", _CONSTANT, writer.sizes.number(self._code.packed_bytes))

    def _sized(self, allocation: Allocation) -> SizedResource:
        resource = self._segment.resources[allocation]
        return SizedResource(resource.name, resource.type, resource.size_name)

    def _is_internal(self, name: str) -> bool:
        return any(each.name == name and each.role is Role.INTERNAL for each in self._segment.resources.values())
