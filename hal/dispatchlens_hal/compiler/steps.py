"""The decisions that a plan is made of. Each is a frozen value of plain numbers and names.

A step names a loop by its position in the nest that the step applies to, where 0 is the outermost.
"""

from collections.abc import Mapping
from enum import StrEnum

import msgspec


class PlanError(Exception):
    """A plan does not fit the kernel that it was applied to."""


def require(condition: bool, problem: str) -> None:
    """Raises `PlanError` unless the condition holds."""
    if not condition:
        raise PlanError(problem)


def require_vector_width(width: int) -> None:
    """Raises `PlanError` unless a vector can have this many lanes."""
    require(width > 0 and width.bit_count() == 1, f"a vector's width must be a power of two, not {width}")


class Step(msgspec.Struct, frozen=True, kw_only=True, tag=True, tag_field="step"):
    """One decision about a nest. `str()` gives its line in the listing of a plan."""


def step_from_fields(fields: Mapping[str, object]) -> Step:
    """Returns the step whose JSON has these fields."""
    kinds = [Step]
    for kind in kinds:
        kinds += kind.__subclasses__()
    return msgspec.convert(fields, next(kind for kind in kinds if kind.__name__ == fields["step"]))


class RegisterTile(Step, frozen=True, kw_only=True):
    """Gives a nest the contraction schedule, with `mr` rows by `nr` columns of results in registers."""

    sum_number: int
    """Which of the nest's sums of products this is about."""
    swaps_factors: bool
    """Whether the product's first factor, not its second, plays the part of B."""
    column_loop: int
    """The loop that runs along the tile's columns."""
    mr: int
    """The rows of the tile."""
    vectors: int
    """The registers that one row of the tile takes."""
    lanes: int
    """The results in one register."""
    products_per_lane: int
    """How many products one instruction adds to a lane: 1, or 2 of 16-bit integers or of bf16."""
    packs_a: bool
    """Whether A is copied into a buffer first. Otherwise it is read where it lies."""
    packs_b: bool = True
    """The same for B, which may already lie as one panel."""

    @property
    def nr(self) -> int:
        """The columns of the tile, which is also the width of a panel of B."""
        return self.vectors * self.lanes

    def __str__(self) -> str:
        return _phrases(
            f"register tile: mr={self.mr}, nr={self.nr} ({self.vectors} x {self.lanes} lanes)",
            f"columns along loop {self.column_loop}",
            _when(self.sum_number > 0, f"sum {self.sum_number}"),
            _when(self.swaps_factors, "factors swapped"),
            _when(self.products_per_lane > 1, f"{self.products_per_lane} products per lane"),
            f"packs {' and '.join(filter(None, (_when(self.packs_a, 'A'), _when(self.packs_b, 'B')))) or 'nothing'}",
        )


class PackAhead(Step, frozen=True, kw_only=True):
    """Packs all of B in a stage of its own. B is constant, so the device runs that stage only once."""

    def __str__(self) -> str:
        return "B is packed ahead, and kept"


class PanelTile(msgspec.Struct, frozen=True, kw_only=True):
    """A register tile of a packed product, and the blocks that it runs in."""

    most_rows: int | None
    """It is used if the product has at most this many rows, and more than the tile before it takes. None is any."""
    mr: int
    """The rows of the tile."""
    vectors: int
    """The registers that one row of the tile takes."""
    kc: int | None
    """The steps of the sum's outermost loop that are unpacked into memory at once, or None to unpack in registers."""
    mc: int
    """The most rows that a workgroup takes."""
    column_tiles: int
    """The most tiles that a workgroup takes side by side."""
    prefetch_bytes: int | None
    """How far ahead the tile prefetches B, or None if the tiles of a block share the prefetching of the next."""

    def __str__(self) -> str:
        return _phrases(
            f"tile{_when(self.most_rows is not None, f' for up to {self.most_rows} rows')}: mr={self.mr}",
            f"{self.vectors} vectors",
            "streams B" if self.kc is None else f"unpacks B with kc={self.kc}",
            f"workgroups of {self.mc} rows by {self.column_tiles} tiles",
            _when(self.prefetch_bytes is not None, f"prefetches {self.prefetch_bytes} bytes ahead"),
        )


class PackedProduct(Step, frozen=True, kw_only=True):
    """Gives a nest the schedule that keeps all of B in narrow panels: for bytes, quantised weights, or few rows."""

    sum_number: int
    """Which of the nest's sums of products this is about."""
    swaps_factors: bool
    """Whether the product's first factor, not its second, plays the part of B."""
    instruction: str | None
    """How bytes are multiplied, as a name in `BYTE_PRODUCTS`, or None for a sum of floats."""
    reads_subnormals: bool
    """Whether weights of four bits are multiplied as subnormal floats, which saves converting them."""
    lanes: int
    """The results in one register."""
    panel_vectors: int
    """The width of a panel, in registers."""
    packs_ahead: bool
    """Whether B is a weight, whose panels are filled only once."""
    line_bytes: int
    """The size of a cache line."""
    tiles: tuple[PanelTile, ...]
    """One tile for each class of sizes that the rows can be in."""

    def __str__(self) -> str:
        summary = _phrases(
            f"panels: {self.panel_vectors} x {self.lanes} lanes",
            _when(self.sum_number > 0, f"sum {self.sum_number}"),
            _when(self.swaps_factors, "factors swapped"),
            _when(self.instruction is not None, f"bytes in {self.instruction}"),
            _when(self.reads_subnormals, "nibbles as subnormals"),
            _when(self.packs_ahead, "packed ahead"),
        )
        return "\n  ".join([summary, *map(str, self.tiles)])


class MinimalFiltering(Step, frozen=True, kw_only=True):
    """Gives a 3×3 convolution of bytes the schedule that finds each patch of 2×2 results by Winograd's method."""

    sum_number: int
    """Which of the nest's sums of products this is about."""
    swaps_factors: bool
    """Whether the product's first factor, not its second, is the filter."""
    lanes: int
    """The results in one register."""
    mr: int
    """The patches of a tile."""
    vectors: int
    """The registers that one patch of the tile takes."""
    lines: int
    """The most lines of patches that a workgroup takes."""
    panels: int
    """The most panels of filters that it takes."""
    packs_ahead: bool
    """Whether the filters are a weight, which is transformed only once."""

    def __str__(self) -> str:
        return _phrases(
            f"patches of 2 x 2: mr={self.mr}, {self.vectors} x {self.lanes} lanes",
            _when(self.sum_number > 0, f"sum {self.sum_number}"),
            _when(self.swaps_factors, "factors swapped"),
            f"workgroups of {self.lines} lines by {self.panels} panels",
            _when(self.packs_ahead, "packed ahead"),
        )


class ProductInPlace(Step, frozen=True, kw_only=True):
    """Gives a nest the schedule for a few rows times a B that is read where it lies, with the lanes along the sum."""

    sum_number: int
    """Which of the nest's sums of products this is about."""
    swaps_factors: bool
    """Whether the product's first factor, not its second, plays the part of B."""
    reads_subnormals: bool
    """Whether integers are multiplied as subnormal floats, which saves converting them."""
    lanes: int
    """The words of B in one register."""
    mr: int
    """The rows of a tile."""
    nr: int
    """The columns of a tile."""
    tiles_per_block: int
    """The tiles that stand side by side before an epilogue."""
    blocks: int
    """The most such blocks that a workgroup takes."""
    prefetches: bool
    """Whether each tile prefetches the columns of the next."""

    def __str__(self) -> str:
        return _phrases(
            f"B in place: mr={self.mr}, nr={self.nr}, {self.lanes} lanes along the sum",
            _when(self.sum_number > 0, f"sum {self.sum_number}"),
            _when(self.swaps_factors, "factors swapped"),
            _when(self.reads_subnormals, "integers as subnormals"),
            f"workgroups of {self.blocks} blocks of {self.tiles_per_block} tiles",
            _when(self.prefetches, "prefetches"),
        )


class ShortSum(Step, frozen=True, kw_only=True):
    """Begins the steps for a class of sizes: those launches whose dynamic sum is short enough to need no blocks."""

    steps: int
    """The most steps of the sum's outermost loop."""

    def __str__(self) -> str:
        return f"if the sum has at most {self.steps} steps:"


class OneRow(Step, frozen=True, kw_only=True):
    """Begins the steps for a class of sizes: those launches whose dynamic rows are just one."""

    def __str__(self) -> str:
        return "if there is one row:"


class ReadAhead(Step, frozen=True, kw_only=True):
    """Prefetches a large array that a sum reads only once."""

    distance: int
    """How many bytes ahead, along a row."""
    rows: int
    """How many rows ahead, where the sum runs down short rows."""

    def __str__(self) -> str:
        return f"read ahead: {self.distance} bytes or {self.rows} rows"


class BypassCaches(Step, frozen=True, kw_only=True):
    """Runs a nest's last loop across the lanes, and writes its large result without reading it into the caches."""

    width: int
    """The lanes."""

    def __str__(self) -> str:
        return f"stores bypass the caches: {self.width} lanes"


class Blocking(Step, frozen=True, kw_only=True):
    """Cuts a contraction into blocks that fit the caches, and into workgroups. Rows count the first row loop."""

    nc: int
    """The columns of B that a workgroup packs. It is a multiple of the tile's `nr`."""
    kc: int | None
    """The steps of the sum's outermost loop that are packed at once, or None for all."""
    mc: int | None
    """The most rows that a workgroup takes, or None for no limit."""
    strip: int
    """The rows that are computed before the epilogue stores them."""
    row_groups: int
    """How many workgroups share the rows of one block of columns, so that every thread has work."""

    def __str__(self) -> str:
        return _phrases(
            f"blocking: nc={self.nc}, kc={self.kc or 'all'}, mc={self.mc or 'all'}",
            f"strips of {self.strip} rows",
            _when(self.row_groups > 1, f"rows shared by {self.row_groups} workgroups"),
        )


class MicroKernel(Step, frozen=True, kw_only=True):
    """Shapes the loop that accumulates one register tile."""

    unroll: int
    """How many steps of the sum one turn of its innermost loop takes."""
    unrolls_window: bool
    """Whether the sum's innermost loop, such as a row of a convolution's filter, is fully unrolled."""
    stores_directly: bool
    """Whether results go from the registers to their places, without a buffer and an epilogue nest."""
    prefetches_a: bool = False
    """Whether each tile prefetches the rows of A that the next one reads."""
    prefetches_c: bool = False
    """Whether each tile starts by prefetching the places of its results, and what the epilogue reads beside them."""

    def __str__(self) -> str:
        return _phrases(
            f"micro-kernel: unroll {self.unroll}",
            _when(self.unrolls_window, "window row written out"),
            _when(self.prefetches_a, "prefetches A"),
            _when(self.prefetches_c, "prefetches C"),
            "stores directly" if self.stores_directly else "stores through a buffer",
        )


class Prefetch(Step, frozen=True, kw_only=True):
    """Prefetches the next block of B while the micro-kernel works on this one, so that packing never waits."""

    rate: int
    """The cache lines to prefetch in 1024 turns of the micro-kernel's loop."""
    turns: int
    """The turns in which that covers a block. With more rows than were planned for, it then goes no further."""
    line_bytes: int
    """The size of a cache line."""

    def __str__(self) -> str:
        return f"prefetch B: {self.rate} lines of {self.line_bytes} bytes in 1024 turns"


class RepackFilters(Step, frozen=True, kw_only=True):
    """Copies the filters that a fold reads into the order of the lanes, before the nest runs."""

    loads: tuple[int, ...]
    """Which of the fold's loads read such a filter."""
    is_ahead: bool = False
    """Whether all are weights, which are copied only once."""

    def __str__(self) -> str:
        return _phrases(f"repack filters: loads {list(self.loads)}", _when(self.is_ahead, "ahead"))


class SlidingWindow(Step, frozen=True, kw_only=True):
    """Gives a nest the sliding-window schedule, which sums several neighbouring results at once."""

    results_at_once: int
    """How many neighbours along the nest's last loop but one are summed together."""
    width: int
    """The lanes of the vectors along the nest's last loop."""
    unrolls_side: bool
    """Whether the side of the window along which it slides is unrolled."""
    prefetches: bool = False
    """Whether the image's next lines are prefetched, and the places of the next results."""

    def __str__(self) -> str:
        return _phrases(
            f"sliding window: {self.results_at_once} results at once, {self.width} lanes",
            _when(self.unrolls_side, "side written out"),
            _when(self.prefetches, "prefetches"),
        )


class Split(Step, frozen=True, kw_only=True):
    """Cuts one loop into blocks for the threads. A workgroup gets one block, at one point of the loops outside it."""

    loop: int
    """The loop that is cut."""


class FixedSplit(Split, frozen=True, kw_only=True):
    """A split whose blocks have a size that is known when compiling."""

    block: int
    """The steps in a block."""
    spans_outer_loops: bool = False
    """Whether a workgroup gets all points of the loops outside it too, such as some channels of a whole small image."""

    def __str__(self) -> str:
        return _phrases(
            f"threads: loop {self.loop} in blocks of {self.block}", _when(self.spans_outer_loops, "outermost")
        )


class DynamicSplit(Split, frozen=True, kw_only=True):
    """A split whose blocks get their size when the kernel is launched, from the sizes that it is given."""

    work_per_workgroup: int
    """Roughly how many instructions make a workgroup worth its cost."""
    max_workgroups: int
    """The count of workgroups to aim for when there is plenty of work."""
    multiple: int
    """A block's size is rounded up to a multiple of this."""

    def __str__(self) -> str:
        return (
            f"threads: loop {self.loop} in multiples of {self.multiple}, aiming for up to "
            f"{self.max_workgroups} workgroups of {self.work_per_workgroup} instructions or more"
        )


class TransposeTiles(Step, frozen=True, kw_only=True):
    """Takes a large transpose through tiles."""

    loaded: int
    """The length of a tile along the rows that are loaded."""
    stored: int
    """Its length along the rows that are stored."""

    def __str__(self) -> str:
        return f"transpose: tiles of {self.loaded} x {self.stored}"


class RowPhases(Step, frozen=True, kw_only=True):
    """Runs each fold along the rows for a few rows, before the next one starts on them."""

    rows: int
    """The rows that go through each phase together."""
    abreast: int = 1
    """The rows that one loop takes side by side, each with an accumulator of its own."""
    prefetches: bool = False
    """Whether the last fold prefetches the operands of the next rows."""

    def __str__(self) -> str:
        return _phrases(
            f"phases: {self.rows} rows at a time",
            _when(self.abreast > 1, f"{self.abreast} abreast"),
            _when(self.prefetches, "prefetches"),
        )


class RowBlocks(Step, frozen=True, kw_only=True):
    """Takes the nests of a parallel loop, such as those of attention, through their rows a block at a time."""

    rows: int
    """The rows of a block."""

    def __str__(self) -> str:
        return f"the next nests take {self.rows} rows at a time"


class ShareFold(Step, frozen=True, kw_only=True):
    """Cuts a fold that gives a single value into shares for the threads, which are then combined in order."""

    shares: int
    """How many there are."""

    def __str__(self) -> str:
        return f"threads: the fold in {self.shares} shares"


class StreamRows(Step, frozen=True, kw_only=True):
    """Runs a long sum down the columns of a wide array a few rows at a time, so that it reads in memory order."""

    rows: int
    """The rows that one pass over the partial sums adds."""

    def __str__(self) -> str:
        return f"stream: {self.rows} rows at a time"


class PartStep(Step, frozen=True, kw_only=True):
    """Says how to run one of the plain nests that a schedule ends in."""

    part: str
    """What that nest is for: `body`, `pack B` or `epilogue`, say."""


class Vectorize(PartStep, frozen=True, kw_only=True):
    """Runs one loop across the lanes of a vector."""

    loop: int
    """The loop that becomes the innermost one, and runs across the lanes."""
    width: int
    """The lanes. A vector may take several registers."""
    transposed_with: int | None = None
    """The loop along which loads are contiguous, if squares of them are transposed in registers."""
    unrolled_steps: tuple[int, ...] = ()
    """For each fold, inner ones first, how many of its steps are unrolled. 0 leaves it alone."""
    lanes_go_outside: bool = False
    """Whether the vector loop goes outside the loop before it, so that a filter stays in registers."""

    def __str__(self) -> str:
        return _phrases(
            f"{self.part}: loop {self.loop} across {self.width} lanes",
            _when(self.transposed_with is not None, f"transposed with loop {self.transposed_with}"),
            _when(bool(self.unrolled_steps), f"folds unrolled by {list(self.unrolled_steps)}"),
            _when(self.lanes_go_outside, "lanes outside"),
        )


class WhyScalar(StrEnum):
    """Why a nest, or a whole kernel, does not run across the lanes of a vector."""

    SCALAR_KERNEL = "the whole kernel is scalar"
    SINGLE_POINT = "it has no loop over its results"
    REDUCES_ALONG_ROWS = "its reduction reads memory better across the lanes"
    RUNS_ONCE = "it is short and runs only once"
    SUB_BYTE_STORES = "it stores elements that are smaller than a byte"
    SHARED_PLACE = "several steps of its loop store to one place"
    UNEVEN_LOOP = "it has an inner loop whose length differs from one element to the next"


class Scalar(PartStep, frozen=True, kw_only=True):
    """Visits the points of a nest one at a time. Its folds may still run across lanes: see `Reduction`."""

    reason: WhyScalar
    """Why no loop of the nest is vectorized."""

    def __str__(self) -> str:
        return f"{self.part}: one point at a time, as {self.reason}"


class Reduction(msgspec.Struct, frozen=True, kw_only=True):
    """Runs a fold that gives one value across lanes: each lane takes a share, and the shares are then combined."""

    fold_number: int
    """Which fold this is about, among those of the scheduled kernel that could run so."""
    loop: int
    """The fold's loop that runs across the lanes."""
    width: int
    """The lanes. A vector may take several registers."""

    def __str__(self) -> str:
        return f"reduction {self.fold_number}: loop {self.loop} across {self.width} lanes"


def _when(condition: bool, phrase: str) -> str:
    return phrase if condition else ""


def _phrases(*phrases: str) -> str:
    return ", ".join(filter(None, phrases))
