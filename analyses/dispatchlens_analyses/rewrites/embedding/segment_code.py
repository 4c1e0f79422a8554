"""Replaces all submissions of a segment by one dispatch of object code, whose weights an initializer packs."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.host.segments import ALLOCATE, DEALLOCATE, Resource, Role, Segment
from dispatchlens_analyses.host.size_formulas import HostValue
from dispatchlens_analyses.host.values import Allocation, Range
from dispatchlens_analyses.model.functions import enclosing_function
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.rewrites.devices import on_clause
from dispatchlens_analyses.rewrites.edits import Edit, lines_before, removal
from dispatchlens_analyses.rewrites.embedding.host_sizes import HostSizes
from dispatchlens_analyses.rewrites.embedding.load_time import as_in_initializer, joined, ops_behind, weights_are_loaded
from dispatchlens_analyses.rewrites.embedding.shims import Entry, export_name, shim_executable
from dispatchlens_analyses.rewrites.mlir_text import block, execution, initializer, spelling_of
from dispatchlens_analyses.symbolic.nodes import INDEX, Index, Parameter
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.types import bit_width, is_float

_EXECUTABLE = "dispatchlens_graphs"
_CONSTANT = "!stream.resource<constant>"
_TRANSIENT = "!stream.resource<transient>"
_TIMEPOINT = "!stream.timepoint"
_WORD_BITS = 32


class GraphCall(NamedTuple):
    """One dispatch. Its bindings are the work area, the packed weights, and then the resources."""

    symbol: str
    threads: int
    resources: Mapping[Allocation, bool]
    """Each with whether it is written."""
    operands: Mapping[Parameter, HostValue]
    """Each is passed in as many words as its parameter needs."""
    work_bytes: Index
    zeroed_bytes: int
    """How much of the start of the work area must be zero."""

    @property
    def entry(self) -> Entry:
        words = sum(map(word_count, self.operands))
        return Entry(self.symbol, self.threads, range(2 + len(self.resources)), (), range(words), 0, False)


def word_count(parameter: Parameter) -> int:
    """Returns how many push constants a parameter takes."""
    return 2 if bit_width(parameter.type) > _WORD_BITS else 1


class SegmentCode(NamedTuple):
    """What runs in the place of a segment, and what runs for it when the module is loaded."""

    segment: Segment
    call: GraphCall
    signed_sizes: Mapping[Parameter, bool]
    """The operands that are indices in 32 bits, and whether each may be negative."""
    packing_calls: Sequence[GraphCall]
    copied_weights: Mapping[Range, int]
    """Where among the packed weights each weight goes that is read as it is."""
    packed_bytes: int


class SegmentsCode(NamedTuple):
    """The code of some segments, and the object files that they share."""

    codes: Sequence[SegmentCode]
    object_files: Sequence[str]

    @property
    def sites(self) -> list[Op]:
        return [command.op for code in self.codes for command in code.segment.commands]


class RewrittenSegments(NamedTuple):
    declarations: list[str]
    initializers: list[Edit]
    edits: list[Edit]


def check_rewritable(program: Program, segment: Segment) -> None:
    """Raises `ProgramError` unless a segment is for one device, and an initializer can have its weights."""
    last = segment.executions[-1]
    if len({on_clause(op) for op in segment.members if op.name in (ALLOCATE, last.name)}) > 1:
        raise ProgramError("its submissions are for several devices", last)
    if _ops_behind_weights(program, segment, list(segment.resources)) is None:
        raise ProgramError("its weights are not there yet when the module is loaded", last)


def _ops_behind_weights(program: Program, segment: Segment, allocations: Sequence[Allocation]) -> list[Op] | None:
    weights = (resource for resource in map(segment.resources.__getitem__, allocations) if resource.role is Role.WEIGHT)
    names = [name for weight in weights for name in (weight.name, weight.size_name)]
    return ops_behind(program, names, segment.executions[-1])


def rewritten_segments(program: Program, segments: SegmentsCode) -> RewrittenSegments:
    """Returns what has to be added to a module, and changed in it, for it to run the code of some segments."""
    entries = [call.entry for code in segments.codes for call in (code.call, *code.packing_calls)]
    rewritten = RewrittenSegments([shim_executable(_EXECUTABLE, entries, segments.object_files)], [], [])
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


class _Captured(NamedTuple):
    """A resource inside a submission."""

    name: str
    type: str
    size: str
    inner_name: str

    @property
    def sized_type(self) -> str:
        return f"{self.type}{{{self.size}}}"

    def __str__(self) -> str:
        return f"{self.name} as {self.inner_name}: {self.sized_type}"


class _SegmentRewrite:
    def __init__(self, program: Program, code: SegmentCode, name: str) -> None:
        self._program = program
        self._code = code
        self._segment = code.segment
        self._on = on_clause(code.segment.executions[-1])
        self._prefix = f"%{name}_"
        self._numbers = {resource.name: number for number, resource in enumerate(code.segment.resources.values())}
        self.packed_global = f"@{name}_packed_weights"

    def replacement(self) -> list[str]:
        """Returns the ops that stand where the segment's last member did, and that define all the members' results."""
        prefix = self._prefix
        call = self._code.call
        members = self._segment.members
        sizes = HostSizes(prefix)
        values = [self._operand(sizes, parameter, value) for parameter, value in call.operands.items()]
        words = [word for parameter, value in zip(call.operands, values) for word in _words(sizes, value, parameter)]
        work = self._own("work", _TRANSIENT, sizes.of_site(call.work_bytes, values))
        packed = (
            self._own("packed", _CONSTANT, sizes.number(self._code.packed_bytes)) if self._code.packed_bytes else None
        )

        # A dispatch cannot bind staging memory, so it gets a transient, which is copied from or to that.
        resources = [self._segment.resources[allocation] for allocation in call.resources]
        originals = list(map(self._captured, resources))
        bound = [
            self._own(f"staged{number}", _TRANSIENT, original.size) if "staging" in original.type else original
            for number, original in enumerate(originals)
        ]
        staged = [
            (original, stand_in, is_written)
            for original, stand_in, is_written in zip(originals, bound, call.resources.values())
            if original != stand_in
        ]
        zero = sizes.number(0)
        commands = [
            *(_copy(original, zero, stand_in, zero, original.size) for original, stand_in, _ in staged),
            *_commands(sizes, call, work, (packed, "ro"), bound, words),
            *(
                _copy(stand_in, zero, original, zero, original.size)
                for original, stand_in, is_written in staged
                if is_written
            ),
        ]

        internal = {resource.name for resource in self._segment.resources.values() if resource.role is Role.INTERNAL}
        transients = [work, *(stand_in for _, stand_in, _ in staged)]
        made = [op for op in members if op.name == ALLOCATE and op.results[0] not in internal]
        freed = [op for op in members if op.name == DEALLOCATE and op.view.one("source") not in internal]
        own_timepoints = [op.results[-1] for op in members]
        awaited = dict.fromkeys(name for op in members for name in op.view.all("await") if name not in own_timepoints)
        allocations = [*map(self._allocation_like, made), *(self._allocation(each) for each in transients)]
        deallocations = [*map(self._deallocation_like, freed), *(self._deallocation(each) for each in transients)]
        captures = dict.fromkeys([*transients, *filter(None, [packed]), *originals])
        submit = f"stream.cmd.execute{self._on} await({prefix}allocated) => with({', '.join(map(str, captures))})"
        checks = self._size_checks(sizes)
        return [
            *sizes.lines,
            *checks,
            *([f"{packed.name} = util.global.load immutable {self.packed_global} : {_CONSTANT}"] if packed else []),
            f"{prefix}ready = {joined(awaited)}",
            *(f"{name}, {prefix}allocated{number} = {text}" for number, (name, text) in enumerate(allocations)),
            f"{prefix}allocated = {joined(f'{prefix}allocated{number}' for number in range(len(allocations)))}",
            execution(f"{prefix}done = {submit}", commands),
            *(f"{prefix}freed{number} = {text}" for number, text in enumerate(deallocations)),
            f"{prefix}freed = {joined(f'{prefix}freed{number}' for number in range(len(deallocations)))}",
            *(f"{name} = {joined([f'{prefix}freed'])}" for name in own_timepoints),
        ]

    def _operand(self, sizes: HostSizes, parameter: Parameter, value: HostValue) -> str:
        """Returns the name of a value's low bits, as an integer as wide as its parameter."""
        name, kind = value
        if kind == INDEX or is_float(kind):
            integer = f"i{bit_width(kind)}"
            name = sizes.define(f"arith.{'index_cast' if kind == INDEX else 'bitcast'} {name} : {kind} to {integer}")
            kind = integer
        return _resized(sizes, name, kind, f"i{bit_width(parameter.type)}")

    def _size_checks(self, sizes: HostSizes) -> list[str]:
        checks = []
        for parameter, is_signed in self._code.signed_sizes.items():
            value = self._code.call.operands[parameter]
            whole = self._operand(sizes, Parameter(parameter.slot, "i64"), value)
            if is_signed:
                whole = sizes.combined("addi", [whole, sizes.number(1 << _WORD_BITS - 1, "i64")], "i64")
            fits = sizes.define(f"arith.cmpi ult, {whole}, {sizes.number(1 << _WORD_BITS, 'i64')} : i64")
            checks.append(f'cf.assert {fits}, "a dynamic size does not fit 32 bits"')
        return checks

    def _own(self, name: str, kind: str, size: str) -> _Captured:
        return _Captured(f"{self._prefix}{name}", kind, size, f"{self._prefix}{name}_in")

    def _captured(self, resource: Resource) -> _Captured:
        inner_name = f"{self._prefix}resource{self._numbers[resource.name]}"
        return _Captured(resource.name, resource.type, resource.size_name, inner_name)

    def _allocation(self, resource: _Captured, lifetime: str = "") -> tuple[str, str]:
        opening = f"stream.resource.alloca uninitialized{lifetime}{self._on} await({self._prefix}ready)"
        return resource.name, f"{opening} => {resource.sized_type} => {_TIMEPOINT}"

    def _allocation_like(self, op: Op) -> tuple[str, str]:
        resource = _Captured(op.results[0], op.view.one("result_type"), op.view.one("result_size"), "")
        return self._allocation(resource, " indeterminate" if " indeterminate " in op.own_text() else "")

    def _deallocation(self, resource: _Captured, queue: str | None = None) -> str:
        opening = f"stream.resource.dealloca{self._on if queue is None else queue} await({self._prefix}done)"
        return f"{opening} => {resource.name} : {resource.sized_type} => {_TIMEPOINT}"

    def _deallocation_like(self, op: Op) -> str:
        resource = _Captured(op.view.one("source"), op.view.one("source_type"), op.view.one("source_size"), "")
        return self._deallocation(resource, (" origin" if " origin " in op.own_text() else "") + on_clause(op))

    def packing_initializer(self) -> str:
        """Returns the initializer that packs and copies the weights. Nothing needs the originals after it."""
        prefix = self._prefix
        code = self._code
        sizes = HostSizes(prefix)
        allocations = [weight.allocation for weight in code.copied_weights]
        allocations += (allocation for call in code.packing_calls for allocation in call.resources)
        weights = {allocation: self._captured(self._segment.resources[allocation]) for allocation in allocations}
        packed = self._own("packed", _CONSTANT, sizes.number(code.packed_bytes))
        work_bytes = sizes.combined(
            "maxsi", [sizes.number(1), *(sizes.of_site(call.work_bytes, []) for call in code.packing_calls)]
        )
        work = self._own("work", _TRANSIENT, work_bytes)

        copies = [
            _copy(
                weights[allocation], sizes.of_site(offset, []), packed, sizes.number(place), sizes.of_site(length, [])
            )
            for (allocation, offset, length), place in code.copied_weights.items()
        ]
        # The fill touches the pages behind the last weight, which a kernel prefetches.
        commands = [_zeroing(sizes, packed, packed.size), *([block("stream.cmd.concurrent", copies)] if copies else [])]
        for call in code.packing_calls:
            commands += _commands(sizes, call, work, (packed, "rw"), [weights[each] for each in call.resources], [])
        definitions = _ops_behind_weights(self._program, self._segment, list(weights))
        assert definitions is not None, "`check_rewritable` has passed"
        captures = ", ".join(map(str, [work, packed, *weights.values()]))
        # Without `once`, IREE would keep the command buffer for next time, and crashes on that in an initializer.
        submit = f"stream.cmd.execute once{self._on} await({prefix}loaded) => with({captures})"
        lines = [
            *map(as_in_initializer, definitions),
            *sizes.lines,
            *weights_are_loaded(self._program, self._segment.executions[-1], prefix),
            *(
                f"{each.name} = stream.resource.alloc uninitialized{self._on} : {each.sized_type}"
                for each in (work, packed)
            ),
            execution(f"{prefix}done = {submit}", commands),
            f"{prefix}ready = stream.timepoint.await {prefix}done => {packed.name} : {packed.sized_type}",
            f"util.global.store {prefix}ready, {self.packed_global} : {_CONSTANT}",
        ]
        return initializer(lines, spelling_of(self._program))


def _commands(
    sizes: HostSizes,
    call: GraphCall,
    work: _Captured,
    packed_with_access: tuple[_Captured | None, str],
    resources: Sequence[_Captured],
    words: Sequence[str],
) -> list[str]:
    """Returns the commands that make a call. Without packed weights, the work area stands in their place."""
    packed, packed_access = packed_with_access
    accesses = [
        "rw",
        packed_access if packed else "rw",
        *("rw" if is_written else "ro" for is_written in call.resources.values()),
    ]
    zero = sizes.number(0)
    bindings = [
        f"{access} {each.inner_name}[{zero} for {each.size}] : {each.sized_type}"
        for access, each in zip(accesses, [work, packed or work, *resources])
    ]
    operands = f"({', '.join(words)} : {', '.join(['i32'] * len(words))})" if words else ""
    return [
        _zeroing(sizes, work, sizes.number(call.zeroed_bytes)),
        block(f"stream.cmd.dispatch @{_EXECUTABLE}::@{export_name(call.entry)}{operands}", [",\n".join(bindings)]),
    ]


def _zeroing(sizes: HostSizes, target: _Captured, length: str) -> str:
    zeroed = f"{target.inner_name}[{sizes.number(0)} for {length}]"
    return f"stream.cmd.fill {sizes.number(0, 'i32')}, {zeroed} : i32 -> {target.sized_type}"


def _copy(source: _Captured, source_offset: str, target: _Captured, target_offset: str, length: str) -> str:
    places = f"{source.inner_name}[{source_offset}], {target.inner_name}[{target_offset}]"
    return f"stream.cmd.copy {places}, {length} : {source.sized_type} -> {target.sized_type}"


def _resized(sizes: HostSizes, name: str, kind: str, wanted: str) -> str:
    if kind == wanted:
        return name
    return sizes.define(
        f"arith.{'trunci' if bit_width(kind) > bit_width(wanted) else 'extui'} {name} : {kind} to {wanted}"
    )


def _words(sizes: HostSizes, name: str, parameter: Parameter) -> Iterator[str]:
    kind = f"i{bit_width(parameter.type)}"
    yield _resized(sizes, name, kind, "i32")
    if word_count(parameter) > 1:
        yield _resized(sizes, sizes.combined("shrui", [name, sizes.number(_WORD_BITS, kind)], kind), kind, "i32")
