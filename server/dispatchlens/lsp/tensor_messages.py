"""What the server and the extension's tensor viewer say to each other."""

from typing import Annotated

import msgspec

from dispatchlens.operations.tensor_slices import Axes, Figures, HeatMap, Shown
from dispatchlens_hal.protocol.common import Data

TENSOR_SLICE = "dispatchlens/tensorSlice"


class SiteChoice(msgspec.Struct, frozen=True, kw_only=True):
    """A site whose tensors can be asked for."""

    site: int
    name: str
    executions: int


class TensorChoice(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    name: str
    shape: tuple[int, ...]
    notes: list[str]
    is_signless: bool
    has_reference: bool


class ViewedTensors(msgspec.Struct, frozen=True, kw_only=True):
    """The answer of `viewTensors`. It has no values; `dispatchlens/tensorSlice` gives those."""

    view: str
    """What that request calls these tensors."""
    function: str | None
    site: int | None
    """The position of their site among the program's, or null for the function's arguments and results."""
    execution: int
    backend: str
    data: Data
    notes: list[str]
    tensors: list[TensorChoice]
    chosen: int
    """The position of the tensor that the cursor is on."""
    sites: list[SiteChoice]


class SliceParams(msgspec.Struct, frozen=True, kw_only=True, rename="camel", forbid_unknown_fields=True):
    """The parameters of `dispatchlens/tensorSlice`. The server chooses what is left out."""

    uri: str
    view: str
    tensor: Annotated[int, msgspec.Meta(ge=0)]
    shown: Shown = "values"
    axes: Axes | None = None
    index: tuple[int, ...] | None = None
    """The element that the slice goes through, and that the numbers are around."""
    is_unsigned: bool | None = None
    is_logarithmic: bool | None = None


class NumberTable(msgspec.Struct, frozen=True, kw_only=True):
    rows: list[int]
    columns: list[int]
    texts: list[list[str]]
    levels: list[list[int]]


class Bar(msgspec.Struct, frozen=True, kw_only=True):
    """A bin of a histogram."""

    count: int
    low: str
    high: str


class SlicePictures(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    axes: Axes
    index: tuple[int, ...]
    element: str
    """The element at the index, with all its digits."""
    heat_map: HeatMap
    is_diverging: bool
    """Whether the middle of the colour scale is zero."""
    scale_labels: list[str]
    """The values at even steps along the colour scale, from its lowest to its highest. A constant has none."""
    numbers: NumberTable
    histogram: list[Bar]


class TensorSlice(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    """The answer of `dispatchlens/tensorSlice`. Its size does not depend on the tensor's."""

    summary: str
    figures: Figures
    is_unsigned: bool
    is_logarithmic: bool
    pictures: SlicePictures | None
    """An empty tensor has none."""
    is_old: bool
    """Whether the program, the settings, the inputs or a file have changed since the run."""
