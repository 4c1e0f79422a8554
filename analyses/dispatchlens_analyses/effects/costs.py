"""What one command costs, and exactly which bytes it touches."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.host.commands import Command, Dispatch
from dispatchlens_analyses.host.values import Range, array_type_text
from dispatchlens_analyses.host.workgroups import stated_grid
from dispatchlens_analyses.kernels.footprints import Footprint
from dispatchlens_analyses.kernels.ir import GRID_SLOTS, Kernel
from dispatchlens_analyses.model.caching import own_cache
from dispatchlens_analyses.model.executables import Export
from dispatchlens_analyses.symbolic.nodes import (
    Index,
    Node,
    Parameter,
    bounds,
    first_unknown,
    nodes_in,
    total,
    unknown,
)
from dispatchlens_analyses.symbolic.sizes import Evaluation, Scalar, evaluate
from dispatchlens_grammar.interruption import checkpoint
from dispatchlens_grammar.memoizing import memoized
from dispatchlens_grammar.tree import Op

ParameterValues = dict[Node, Scalar]

_SIZES_KEPT = 256
_WORKING_OP_PREFIXES = ("linalg.", "iree_linalg_ext.", "tensor.pad", "tensor.concat", "iree_encoding.")
_BODY_OP_SUFFIXES = (".yield", ".index")


class Access(NamedTuple):
    """A command's reading or writing of one tensor."""

    range: Range  # Where the tensor is placed in memory.
    is_write: bool
    size: Index  # How many bytes of the range are touched.
    is_exact: bool  # Whether those are surely all bytes of the range.
    binding: int | None = None
    type: str | None = None

    @property
    def element(self) -> str:
        """The element type of the tensor, or `i8` for plain bytes."""
        if not self.type:
            return "i8"
        return "index" if self.type.endswith("index") else self.type.rpartition("x")[2]


class Cost(NamedTuple):
    """What one execution of a command computes, reads and writes."""

    flops: Index
    bytes_read: Index
    bytes_written: Index
    accesses: Sequence[Access]
    root: Op | None = None  # The op that does most of the work.

    @classmethod
    def not_known(cls, missing: Index, accesses: Sequence[Access] = ()) -> "Cost":
        """Returns a cost whose figures are all the same unknown, which carries the reason."""
        return cls(flops=missing, bytes_read=missing, bytes_written=missing, accesses=accesses)

    @property
    def reads(self) -> list[Access]:
        return [access for access in self.accesses if not access.is_write]

    @property
    def writes(self) -> list[Access]:
        return [access for access in self.accesses if access.is_write]

    @property
    def bytes(self) -> Index:
        """The bytes that are read, plus those that are written."""
        return self.bytes_read + self.bytes_written

    @property
    def intensity(self) -> float | None:
        """The FLOPs for each byte, if both are numbers and there are any bytes."""
        traffic = self.bytes
        if isinstance(self.flops, int) and isinstance(traffic, int) and traffic > 0:
            return self.flops / traffic
        return None

    @property
    def why_unknown(self) -> str | None:
        """The reason, if a figure is neither a number nor a formula."""
        missing = first_unknown((self.flops, self.bytes))
        return missing.reason if missing else None


def cost_of(command: Command) -> Cost:
    """Returns the cost of one execution. For a kernel that cannot be analysed, the figures are unknown."""
    if isinstance(command, Dispatch):
        return _dispatch_cost(command)
    return _cost_with(flops=0, accesses=_stated_accesses(command, is_exact=True))


def parameter_values(dispatch: Dispatch, kernel: Kernel) -> ParameterValues:
    """Returns the value of each of a kernel's parameters at a dispatch, in the form that `evaluate` takes.

    The first three parameters are the workgroup count, and the rest are the dispatch's scalar operands.
    """
    grid = stated_grid(dispatch) if kernel.uses_grid else None
    workgroup_counts = [*(grid or ()), 1, 1, 1][:GRID_SLOTS]
    arguments = [*workgroup_counts, *(constant.value for constant in dispatch.constants)]
    values: ParameterValues = {}
    for slot, parameter in kernel.parameters.items():
        if slot < len(arguments):
            argument = arguments[slot]
            is_number = isinstance(argument, int | float | Node)
            values[parameter] = argument if is_number else unknown("an operand is no number")
    return values


def has_fixed_cost(export: Export) -> bool:
    """Returns whether a kernel costs the same at every site. Raises `ProgramError` if it cannot be analysed."""
    return not _work_of(export).size_parameters


def root_op(export: Export) -> Op | None:
    """Returns the op that probably does most of a kernel's work, without knowing any size.

    That is the last op on tensors that is no fill, or the last fill in a kernel that has nothing else.
    """
    if export.function is None:
        return None
    working_ops = [op for op in export.function.walk() if _does_work(op)]
    candidates = [op for op in working_ops if op.name != "linalg.fill"] or working_ops
    return candidates[-1] if candidates else None


def _does_work(op: Op) -> bool:
    return op.name.startswith(_WORKING_OP_PREFIXES) and not op.name.endswith(_BODY_OP_SUFFIXES)


@memoized
def _dispatch_cost(dispatch: Dispatch) -> Cost:
    checkpoint()
    try:
        return _kernel_cost(dispatch)
    except ProgramError as error:
        return Cost.not_known(unknown(error.message), _stated_accesses(dispatch, is_exact=False))


def _kernel_cost(dispatch: Dispatch) -> Cost:
    """Returns the cost that follows from the kernel's body. Raises `ProgramError` if that cannot be analysed."""
    export = dispatch.export
    if export is None:
        raise ProgramError("its executable is not in this file")
    known = parameter_values(dispatch, export.kernel)
    work = _work_of(export).at(known)
    accesses = [_kernel_access(dispatch, *touched, known) for touched in zip(export.footprints, work.tensors)]
    return _cost_with(flops=work.flops, accesses=accesses, root=work.root)


def _work_of(export: Export) -> "_Work":
    return own_cache(export.function or export.executable, "work", lambda: _Work(export))


class _TouchedTensor(NamedTuple):
    """The extent, the touched bytes and the type of a footprint at given sizes. None depends on its offset."""

    length: Index
    size: Index
    type: str


class _SizedWork(NamedTuple):
    flops: Index
    root: Op | None
    tensors: list[_TouchedTensor]


class _Work:
    """Works out what a kernel does once for each set of sizes. Most of its sites differ only in their offsets."""

    def __init__(self, export: Export) -> None:
        self._export = export
        self._lengths = [footprint.end - footprint.start for footprint in export.footprints]
        sizes = [size for footprint in export.footprints for size in (footprint.size, *footprint.span.shape)]
        self.size_parameters = nodes_in([*export.kernel.work.values(), *self._lengths, *sizes], Parameter)
        self._by_sizes: dict[tuple[Scalar | None, ...], _SizedWork] = {}

    def at(self, known: ParameterValues) -> _SizedWork:
        sizes = tuple(map(known.get, self.size_parameters))
        if sizes not in self._by_sizes:
            if len(self._by_sizes) >= _SIZES_KEPT:
                self._by_sizes.clear()
            self._by_sizes[sizes] = self._evaluated(known)
        return self._by_sizes[sizes]

    def _evaluated(self, known: ParameterValues) -> _SizedWork:
        export = self._export
        value_of = Evaluation(known).of
        tensors = [
            _TouchedTensor(
                length=value_of(length),
                size=value_of(footprint.size),
                type=array_type_text([value_of(size) for size in footprint.span.shape], footprint.span.element),
            )
            for footprint, length in zip(export.footprints, self._lengths)
        ]
        flops_by_op = {op: value_of(flops) for op, flops in export.kernel.work.items()}
        return _SizedWork(total(flops_by_op.values()), _heaviest_op(flops_by_op) or root_op(export), tensors)


def _kernel_access(dispatch: Dispatch, footprint: Footprint, tensor: _TouchedTensor, known: ParameterValues) -> Access:
    """Returns the bytes that one of the kernel's footprints touches at a dispatch."""
    span = footprint.span
    if span.binding is None or span.binding >= len(dispatch.bindings):
        raise ProgramError(f"the site has no binding {span.binding}")
    start = evaluate(footprint.start, known)
    binding_range = dispatch.bindings[span.binding].range.placed
    is_located = first_unknown((start, tensor.length)) is None
    return Access(
        range=binding_range.part(start, tensor.length) if is_located else binding_range,
        is_write=footprint.is_write,
        size=tensor.size,
        is_exact=is_located and footprint.is_exact,
        binding=span.binding,
        type=tensor.type,
    )


def _heaviest_op(flops_by_op: Mapping[Op, Index]) -> Op | None:
    return max(
        (op for op, flops in flops_by_op.items() if flops != 0),
        key=lambda op: bounds(flops_by_op[op]).high,
        default=None,
    )


def _stated_accesses(command: Command, is_exact: bool) -> list[Access]:
    """Returns accesses to the whole of each range that a command names, in the modes that it states."""
    accesses = []
    for binding, bound in enumerate(command.ranges):
        read = Access(bound.range.placed, is_write=False, size=bound.range.length, is_exact=is_exact, binding=binding)
        if bound.access != "wo":
            accesses.append(read)
        if bound.access != "ro":
            accesses.append(read._replace(is_write=True))
    return accesses


def _cost_with(flops: Index, accesses: Sequence[Access], root: Op | None = None) -> Cost:
    bytes_read = _distinct_bytes(accesses, is_write=False)
    bytes_written = _distinct_bytes(accesses, is_write=True)
    return Cost(flops, bytes_read, bytes_written, accesses, root)


def _distinct_bytes(accesses: Sequence[Access], is_write: bool) -> Index:
    """Returns the bytes of the reads or of the writes. A tensor that is bound twice counts once."""
    distinct = {(access.range, access.size) for access in accesses if access.is_write == is_write}
    return total(size for _, size in distinct)
