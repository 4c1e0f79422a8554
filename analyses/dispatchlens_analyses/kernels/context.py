"""Where the lowering is in a kernel, and the facts that it records about the op there: its work and its bounds."""

import contextlib
from collections.abc import Iterator, Sequence

from dispatchlens_analyses.kernels.elements import BOOLEAN
from dispatchlens_analyses.kernels.ir import Kernel, Loop, Requirement, Storage
from dispatchlens_analyses.symbolic.building import all_of, checked, select, summed
from dispatchlens_analyses.symbolic.nodes import Index, Node, bounds, constant, is_below, lift, plain
from dispatchlens_grammar.tree import Op

STRUCTURED_DIALECTS = ("linalg.", "iree_linalg_ext.")


class Context:
    """The current op, and the loops and conditions around it."""

    def __init__(self, kernel: Kernel, function: Op) -> None:
        self.kernel = kernel
        self.op = function
        self.loops: list[Loop] = []
        """The loop statements around the current op, the outermost first."""
        self.is_in_scalar_body = False
        """Whether the op is in a region that computes one element, such as a linalg op's. That is an expression."""
        self.loop_indices: Sequence[Index] = ()
        """The point of the iteration space that the scalar body computes."""
        self.guard: Node = constant(1, BOOLEAN)
        """What holds in the current branch, where an `scf.if` has become a select and computes both."""
        self.softmax_sources: set[frozenset[Storage]] = set()
        """For each sum of the terms of a softmax so far, the memory that it reads."""
        self._repeats: Index = 1
        self._origin_numbers: dict[Op, int] = {}
        self.origin()

    def origin(self) -> int:
        """Returns the position of the current op in `Kernel.origins`, and adds it there if need be."""
        if self.op not in self._origin_numbers:
            self._origin_numbers[self.op] = len(self.kernel.origins)
            self.kernel.origins.append(self.op)
        return self._origin_numbers[self.op]

    @contextlib.contextmanager
    def repeated(self, times: Index) -> Iterator[None]:
        """Counts the work inside this many times."""
        outer_repeats = self._repeats
        self._repeats = outer_repeats * times
        yield
        self._repeats = outer_repeats

    def uncounted(self) -> contextlib.AbstractContextManager[None]:
        """Leaves out the work inside, for an op that states its work as a whole."""
        return self.repeated(0)

    @contextlib.contextmanager
    def scalar_body(self, repeats: Index, loop_indices: Sequence[Index] | None = None) -> Iterator[None]:
        """Enters a scalar body that runs `repeats` times. Without `loop_indices`, it keeps those around it."""
        was_in_scalar_body = self.is_in_scalar_body
        outer_indices = self.loop_indices
        self.is_in_scalar_body = True
        if loop_indices is not None:
            self.loop_indices = loop_indices
        with self.repeated(repeats):
            yield
        self.is_in_scalar_body = was_in_scalar_body
        self.loop_indices = outer_indices

    @contextlib.contextmanager
    def guarded(self, condition: Node) -> Iterator[None]:
        """Enters one side of a select, whose value matters only where the condition holds."""
        outer_guard = self.guard
        self.guard = all_of([outer_guard, condition])
        yield
        self.guard = outer_guard

    def count_work(self, flops: Index) -> None:
        """Adds FLOPs for each time that the current op runs. Those in a linalg op's body count for that op."""
        flops *= self._repeats
        for loop in reversed(self.loops):
            flops = summed(flops, loop.counter, loop.extent)
        worker = self._worker()
        self.kernel.work[worker] = self.kernel.work.get(worker, 0) + flops

    def _worker(self) -> Op:
        for ancestor in self.op.ancestors():
            if ancestor.name.startswith(STRUCTURED_DIALECTS):
                return ancestor
        return self.op

    def checked(self, index: Index, size: Index) -> Index:
        """Returns an index that the running kernel keeps in `[0, size)`, and that `sanitize` reports if it is not."""
        if not is_below(index, size):
            # An index in a branch that is not taken is no fault.
            index = select(self.guard, index, 0)
        return plain(checked(index, size, self.origin()))

    def require(self, needed: Index, available: Index) -> None:
        """Notes that `needed <= available` must hold, if that is in doubt and can be checked before a launch."""
        if needed is available:
            return
        excess = lift(needed - available)
        _, greatest_excess = bounds(excess)
        if greatest_excess > 0 and not excess.free and not excess.is_data:
            self.kernel.requirements.append(Requirement(needed, available, self.op))

    def expect_equal(self, extent: Index, size: Index) -> None:
        """Notes that a loop is meant to cover all of a dimension, if that is in doubt and can be checked."""
        if extent is size:
            return
        difference = lift(extent - size)
        if bounds(difference) != (0, 0) and not difference.free and not difference.is_data:
            self.kernel.equal_sizes.append(Requirement(extent, size, self.op))
