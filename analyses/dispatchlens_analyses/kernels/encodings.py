"""Tiled layouts: what `linalg.pack` makes, and how a tensor with a resolved encoding lies in memory."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from dispatchlens_analyses.kernels.checks import expect_count, expect_dimensions, expect_permutation
from dispatchlens_analyses.kernels.ir import delinearize
from dispatchlens_analyses.symbolic.nodes import Index, ceil_div
from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.values.attributes import as_int, as_list
from dispatchlens_grammar.values.types import Shaped

_INTEGERS = r"\[[\d, ]*\]"
_TILES = rf"innerDimsPos = {_INTEGERS}, innerTileSizes = {_INTEGERS}, outerDimsPerm = {_INTEGERS}"
_TILES += r"(?:, scalableTiles = \[(?:false,? ?)*\])?"
_PLAIN_OR_TILED = re.compile(
    r"#iree_encoding\.identity\b|#iree_encoding\.layout<\[(?:#iree_encoding\.identity_resolver(?:<>)?|"
    rf"#iree_cpu\.cpu_encoding_resolver<configuration = \{{encoding_info = \{{{_TILES}\}}\}}>)\]>"
)


class Tiling(NamedTuple):
    """A layout that cuts some dimensions into tiles.

    The packed tensor has an outer dimension for each plain one, which counts tiles, and then the dimensions of a tile.
    """

    dimensions: Sequence[int]  # The plain dimensions that are cut, in the order that they have inside a tile.
    tiles: Sequence[Index]  # The size of a tile along each of those.
    outer_order: Sequence[int]  # The order of the outer dimensions. It is empty if they keep theirs.
    factors: Sequence[Sequence[int]] = ()  # For a GPU, the factors that each size of a tile is split into.
    factor_order: Sequence[int] = ()  # The order that all those factors have inside a tile.

    def check(self, rank: int) -> None:
        """Raises `MalformedError` unless a tensor of that rank can have this layout."""
        expect_dimensions(self.dimensions, rank)
        expect_count(self.tiles, len(self.dimensions), "tile sizes")
        expect_permutation(self._outer_dimensions(rank), rank)
        if any(isinstance(tile, int) and tile <= 0 for tile in self.tiles):
            raise MalformedError("a tile size is not a positive number")
        if self.factors:
            expect_permutation(self.factor_order, sum(map(len, self.factors)))
            if list(map(math.prod, self.factors)) != list(self.tiles):
                raise MalformedError("a swizzle does not fit its tile")

    @property
    def tile_shape(self) -> Sequence[Index]:
        factors = [factor for group in self.factors for factor in group]
        return [factors[position] for position in self.factor_order] or self.tiles

    def packed_shape(self, shape: Sequence[Index]) -> list[Index]:
        """Returns the shape of the packed tensor. The last tile along a dimension is padded."""
        tiles = self._tiles_by_dimension()
        outer = [ceil_div(shape[axis], tiles.get(axis, 1)) for axis in self._outer_dimensions(len(shape))]
        return [*outer, *self.tile_shape]

    def packed_indices(self, indices: Sequence[Index]) -> list[Index]:
        """Returns where an element of the plain tensor lies in the packed one."""
        tiles = self._tiles_by_dimension()
        outer = [indices[axis] // tiles.get(axis, 1) for axis in self._outer_dimensions(len(indices))]
        inner = [indices[axis] % tile for axis, tile in tiles.items()]
        digits = [digit for index, group in zip(inner, self.factors) for digit in delinearize(index, group)]
        return outer + ([digits[position] for position in self.factor_order] or inner)

    def plain_indices(self, packed: Sequence[Index]) -> list[Index]:
        """Returns where an element of the packed tensor lies in the plain one."""
        rank = len(packed) - len(self.tiles)
        indices = dict(zip(self._outer_dimensions(rank), packed))
        for axis, tile, inner in zip(self.dimensions, self.tiles, packed[rank:]):
            indices[axis] = indices[axis] * tile + inner
        return [indices[axis] for axis in range(rank)]

    def _tiles_by_dimension(self) -> dict[int, Index]:
        return dict(zip(self.dimensions, self.tiles))

    def _outer_dimensions(self, rank: int) -> Sequence[int]:
        return self.outer_order or range(rank)


def tiling_of(shaped: Shaped) -> Tiling | None:
    """Returns the layout that a tensor's encoding states. A tensor whose encoding is still open is kept row by row."""
    encoding = "".join(shaped.attributes)
    dimensions = _integer_list(encoding, "innerDimsPos")
    if not dimensions:
        return None
    tiling = Tiling(dimensions, _integer_list(encoding, "innerTileSizes"), _integer_list(encoding, "outerDimsPerm"))
    if swizzle := re.search(r"expandShape\s*=\s*(\[\[\[.*?\]\]\])", encoding):
        # Each factor is spelled as its kind, its size, and what else its kind needs.
        factors = [[as_int(as_list(factor)[1]) for factor in as_list(group)] for group in as_list(swizzle[1])]
        tiling = tiling._replace(factors=factors, factor_order=_integer_list(encoding, "permutation"))
    tiling.check(len(shaped.shape))
    return tiling


def lies_as_in_iree(type_text: str) -> bool:
    """Returns whether we keep a tensor as IREE does. Its layout may still be open, or depend on the processor."""
    return "#iree_encoding." not in _PLAIN_OR_TILED.sub("", type_text)


def _integer_list(encoding: str, name: str) -> list[int]:
    """Returns the first list of that name in an encoding, which has one for each device that it was resolved for."""
    entry = re.search(rf"{name}\s*=\s*(\[.*?\])", encoding)
    if entry is None:
        return []
    return [as_int(item) for item in as_list(entry[1])]
