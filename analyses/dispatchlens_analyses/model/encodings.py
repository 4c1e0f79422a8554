"""Tiled layouts: what `linalg.pack` makes, and how a tensor with a resolved encoding lies in memory."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from dispatchlens_analyses.symbolic.nodes import Index, ceil_div
from dispatchlens_grammar.values.attributes import as_int, as_list
from dispatchlens_grammar.values.types import Shaped

_LISTS = re.compile(r"(innerDimsPos|innerTileSizes|outerDimsPerm)\s*=\s*(\[.*?\])")


class Tiling(NamedTuple):
    dimensions: Sequence[int]
    tiles: Sequence[Index]
    outer_order: Sequence[int]

    def packed_shape(self, shape: Sequence[Index]) -> list[Index]:
        tiles = dict(zip(self.dimensions, self.tiles))
        return [*(ceil_div(shape[place], tiles.get(place, 1)) for place in self._order(len(shape))), *self.tiles]

    def packed_indices(self, indices: Sequence[Index]) -> list[Index]:
        tiles = dict(zip(self.dimensions, self.tiles))
        outer = (indices[place] // tiles.get(place, 1) for place in self._order(len(indices)))
        return [*outer, *(indices[place] % tile for place, tile in tiles.items())]

    def plain_indices(self, packed: Sequence[Index]) -> list[Index]:
        rank = len(packed) - len(self.tiles)
        indices = dict(zip(self._order(rank), packed))
        for place, tile, inner in zip(self.dimensions, self.tiles, packed[rank:]):
            indices[place] = indices[place] * tile + inner
        return [indices[place] for place in range(rank)]

    def _order(self, rank: int) -> Sequence[int]:
        return self.outer_order or range(rank)


def tiling_of(shaped: Shaped) -> Tiling | None:
    """None for a tensor whose encoding is still open, which we keep row by row."""
    encoding = "".join(shaped.attributes)
    lists = {name: [as_int(item) for item in as_list(text)] for name, text in reversed(_LISTS.findall(encoding))}
    if not lists.get("innerDimsPos"):
        return None
    return Tiling(lists["innerDimsPos"], lists["innerTileSizes"], lists.get("outerDimsPerm", ()))
