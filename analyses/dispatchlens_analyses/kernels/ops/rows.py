"""What the ops that work along one dimension share, such as sort and scan."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dispatchlens_analyses.kernels.builder import KernelBuilder
from dispatchlens_analyses.kernels.ir import delinearize
from dispatchlens_analyses.symbolic.nodes import Index, product


class Row(NamedTuple):
    """The elements of a tensor that differ only in their index along one axis."""

    other_indices: Sequence[Index]
    axis: int

    def at(self, position: Index) -> list[Index]:
        """Returns the indices of one element of the row."""
        return [*self.other_indices[: self.axis], position, *self.other_indices[self.axis :]]


@contextlib.contextmanager
def loop_over_rows(builder: KernelBuilder, shape: Sequence[Index], axis: int) -> Iterator[Row]:
    """Puts the statements inside in a parallel loop over all dimensions but one, and gives the current row."""
    other_sizes = [*shape[:axis], *shape[axis + 1 :]]
    with builder.statements.loop(product(other_sizes), is_parallel=True) as row_number:
        yield Row(delinearize(row_number, other_sizes), axis)
