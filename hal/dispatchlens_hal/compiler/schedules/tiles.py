"""Cuts a loop into blocks, and reorders loops. The threads and the phases of a row are both built on that."""

from typing import NamedTuple

from dispatchlens_analyses.kernels.ir import Loop, Nest, Statement, delinearize
from dispatchlens_analyses.symbolic.nodes import Index, Variable, ceil_div, minimum, product, variable
from dispatchlens_hal.compiler.nests import with_loops
from dispatchlens_hal.compiler.steps import require


class Cut(NamedTuple):
    """A nest as a loop over its blocks."""

    number: Variable
    block_count: Index
    nest: Nest  # The points of one block.

    def around(self, body: list[Statement], is_parallel: bool = False) -> list[Statement]:
        """Returns the loop over the blocks."""
        return [Loop(self.number, self.block_count, body, is_parallel)]


def with_loop_moved(nest: Nest, loop: int, position: int) -> Nest:
    """Returns the nest with one loop at another position."""
    loops = list(nest.loops.items())
    loops.insert(position, loops.pop(loop))
    return with_loops(nest, dict(loops))


def cut(nest: Nest, loop: int, block: Index) -> Cut:
    """Returns the blocks of one loop, each at one point of the loops outside it and with all of those inside it."""
    require(0 <= loop < len(nest.variables), f"the nest has no loop {loop}")
    require(not isinstance(block, int) or block > 0, "a block must have at least one step")
    extent = nest.extents[loop]
    grid = [*nest.extents[:loop], ceil_div(extent, block)]
    number = variable(product(grid))
    *outer_point, block_number = delinearize(number, grid)

    length = block if extent % block == 0 else minimum(block, extent - block_number * block)
    counter = variable(length)
    point = [*outer_point, block_number * block + counter]
    inner_loops = list(nest.loops.items())[loop + 1 :]
    part = with_loops(nest.substituted(dict(zip(nest.variables, point))), dict([(counter, length), *inner_loops]))
    return Cut(number, product(grid), part)
