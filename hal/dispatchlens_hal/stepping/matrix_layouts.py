"""Which element of a matrix each lane of a subgroup holds, for the matrix instructions of GPUs.

An instruction adds `left[b, m, k] * right[b, k, n]` to `accumulator[b, m, n]`. Most have one block `b`.
"""

import functools
import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.values.attributes import as_dictionary, as_int, as_list, body_of
from dispatchlens_grammar.values.patterns import split_list
from dispatchlens_hal.stepping.values import Array

_INTRINSIC = re.compile(
    r"(?P<family>[A-Z_]+?\d?)_(?P<result>[A-Z]+\d+)_(?P<m>\d+)x(?P<n>\d+)x(?P<k>\d+)(?:x(?P<blocks>\d+)B|x\d)?_(?P<type>\w+)"
)
AMD_SUBGROUP = 64
NVIDIA_SUBGROUP = 32
_WMMA_SUBGROUP = 32


class Digit(NamedTuple):
    """A factor of one index of a matrix. It counts through lanes if it has a `lane_stride`, else through registers."""

    axis: str
    size: int
    lane_stride: int | None = None


class Layout(NamedTuple):
    """The digits of a matrix. Those of one axis are listed from the most significant."""

    digits: tuple[Digit, ...]
    order: tuple[int, ...] | None = None
    """The order of the digits in a tile or in a lane's registers, if it is not that of the list."""

    def size(self, axis: str) -> int:
        return math.prod(digit.size for digit in self.digits if digit.axis == axis)

    def with_axes(self, old: str, new: str) -> "Layout":
        names = dict(zip(old, new))
        return self._replace(digits=tuple(each._replace(axis=names.get(each.axis, each.axis)) for each in self.digits))


class Instruction(NamedTuple):
    left: Layout
    right: Layout
    accumulator: Layout
    lanes: int
    """How many lanes share the matrices. It is 1 for whole tiles."""


@functools.lru_cache(maxsize=256)
def places_of(layout: Layout, axes: str, lanes: int) -> Array:
    """Returns the row-major position, in a matrix with these axes, of each register of each lane."""
    weights: dict[int, int] = {}
    weight = 1
    for axis in reversed(axes):
        for position in reversed(range(len(layout.digits))):
            if layout.digits[position].axis == axis:
                weights[position] = weight
                weight *= layout.digits[position].size
    places = np.zeros((1, lanes), np.int64)
    for position in layout.order or range(len(layout.digits)):
        _, size, lane_stride = layout.digits[position]
        if lane_stride is None or lanes == 1:
            places = (places[:, None] + np.arange(size)[:, None] * weights[position]).reshape(-1, lanes)
        else:
            places = places + np.arange(lanes) // lane_stride % size * weights[position]
    return places


def _layout(*digits: tuple[str, int] | tuple[str, int, int]) -> Layout:
    return Layout(tuple(Digit(*digit) for digit in digits if digit[1] > 1))


def _symmetric(left: Layout, accumulator: Layout, lanes: int) -> Instruction:
    """Returns an instruction whose right operand lies as the transpose of its left one does."""
    return Instruction(left, left.with_axes("m", "n"), accumulator, lanes)


def mfma(m: int, k: int, blocks: int, is_f64: bool, passes: int = 1) -> Instruction:
    """Returns an instruction of AMD's CDNA, whose matrices are `m` by `k` and `k` by `m`.

    One that stands for several `passes` of a shorter instruction has the registers of one after those of the other.
    """
    depth_lanes = AMD_SUBGROUP // (m * blocks) if m * blocks else 0
    if not depth_lanes or k % depth_lanes or (is_f64 and blocks > 1):
        raise MalformedError(f"the instruction {m}x{m}x{k} with {blocks} blocks is not supported")
    left = _layout(
        ("b", blocks, m), ("m", m, 1), ("k", passes), ("k", depth_lanes, m), ("k", k // depth_lanes // passes)
    )
    row_lanes = AMD_SUBGROUP // m
    if is_f64:
        accumulator = _layout(("m", 4), ("m", row_lanes, m), ("n", m, 1))
    elif m == 4:
        accumulator = _layout(("b", blocks, m), ("m", 4), ("n", m, 1))
    else:
        accumulator = _layout(("b", blocks), ("m", m // row_lanes // 4), ("m", row_lanes, m), ("m", 4), ("n", m, 1))
    return _symmetric(left, accumulator, AMD_SUBGROUP)


def wmma(k: int, repeats_operands: bool) -> Instruction:
    """Returns a 16 by 16 instruction of AMD's RDNA. On RDNA3, both halves of a subgroup hold all of each operand."""
    if repeats_operands:
        return _symmetric(
            _layout(("m", 16, 1), ("k", k)), _layout(("m", 8), ("m", 2, 16), ("n", 16, 1)), _WMMA_SUBGROUP
        )
    left = _layout(("m", 16, 1), ("k", 2, 16), ("k", k // 2))
    return _symmetric(left, _layout(("m", 2, 16), ("m", 8), ("n", 16, 1)), _WMMA_SUBGROUP)


def mma_sync(m: int, k: int, per_register: int, has_rows_first: bool) -> Instruction:
    """Returns NVIDIA's instruction of 8 columns, whose registers hold `per_register` elements of an operand each.

    IREE orders the left operand's registers by rows first, and the hardware by columns first.
    """
    rows = (("m", m // 8), ("m", 8, 4))
    depth = (("k", k // 4 // per_register), ("k", 4, 1), ("k", per_register))
    left = _layout(*rows, *depth) if has_rows_first else _layout(depth[0], *rows, *depth[1:])
    return Instruction(left, _layout(("n", 8, 4), *depth), _layout(*rows, ("n", 4, 1), ("n", 2)), NVIDIA_SUBGROUP)


def _whole_tiles(m: int, n: int, k: int, blocks: int) -> Instruction:
    batch = ("b", blocks)
    return Instruction(
        _layout(batch, ("m", m), ("k", k)), _layout(batch, ("k", k), ("n", n)), _layout(batch, ("m", m), ("n", n)), 1
    )


def _intrinsic(name: str, is_distributed: bool) -> Instruction:
    """Returns the instruction of one of IREE's names, such as `MFMA_F32_16x16x16_F16`."""
    parts = _INTRINSIC.fullmatch(name)
    if parts is None:
        raise MalformedError(f"the intrinsic {name} is not supported")
    m, n, k, blocks = (int(parts[group] or 1) for group in ("m", "n", "k", "blocks"))
    if not is_distributed:
        return _whole_tiles(m, n, k, blocks)
    match parts["family"]:
        case "MFMA":
            return mfma(m, k, blocks, parts["result"] == "F64")
        case "VMFMA":
            return mfma(m, k, blocks, is_f64=False, passes=2 if parts["type"].startswith("F8") else 1)
        case "VDMFMA":
            # Two rows of a sparse instruction make one dense row, whose elements two neighbouring lanes share.
            left = _layout(("m", m, 2), ("k", 4, n), ("k", 2, 1), ("k", k // 8))
            right = _layout(("k", 4, n), ("k", k // 4), ("n", n, 1))
            return Instruction(left, right, _layout(("m", 4, n), ("m", 2), ("n", n, 1)), AMD_SUBGROUP)
        case "WMMAR3" | "WMMAR4" | "WMMA":
            return wmma(k, repeats_operands=parts["family"] == "WMMAR3")
        case "NV_MMA_SYNC":
            return mma_sync(m, k, per_register=k // 8, has_rows_first=True)
    raise MalformedError(f"the intrinsic {name} is not supported once it is distributed among lanes")


def instruction_of(kind: str, is_distributed: bool) -> Instruction:
    """Returns the instruction that the `kind` of an `iree_codegen.inner_tiled` names."""
    name = kind.partition("<")[0]
    settings = as_dictionary(kind)
    if name == "#iree_gpu.data_tiled_mma_layout":
        return _data_tiled(settings, is_distributed)
    if name not in ("#iree_gpu.mma_layout", "#iree_gpu.virtual_mma_layout"):
        raise MalformedError(f"the kind {name} is not supported")
    instruction = _intrinsic(settings.get("intrinsic") or split_list(body_of(kind))[0], is_distributed)
    if is_distributed and settings.get("col_major") == "true":
        return instruction._replace(accumulator=instruction.accumulator.with_axes("mn", "nm"))
    return instruction


def _data_tiled(settings: dict[str, str], is_distributed: bool) -> Instruction:
    """Returns several instructions as one. Its tiles lie in memory in the order in which lanes load them."""
    intrinsic = _intrinsic(settings.get("intrinsic", ""), is_distributed=True)
    if is_distributed and as_int(settings.get("subgroups_k", "1")) > 1:
        raise MalformedError("a reduction that is distributed among subgroups is not supported")
    layouts = []
    for operand, (layout, axes) in enumerate(zip(intrinsic[:3], ("km", "kn", "nm"))):
        assert isinstance(layout, Layout)
        tile = _Tile(layout)
        for axis in axes:
            interleaved = as_list(settings.get(f"operands_interleaving_intrinsics_{axis}", "[]"))
            tile.repeat(axis, as_int(settings.get(f"intrinsics_{axis}", "1")), str(operand) in interleaved)
        for axis in axes if not is_distributed else ():
            tile.repeat(axis, as_int(settings.get(f"subgroups_{axis}", "1")), is_interleaved=False)
        layouts.append(Layout(tuple(tile.digits), tuple(tile.order)))
    left, right, accumulator = layouts
    return Instruction(left, right, accumulator, intrinsic.lanes if is_distributed else 1)


class _Tile:
    """The digits of a data-tiled operand while they are built up, from those of one instruction."""

    def __init__(self, layout: Layout) -> None:
        self.digits = list(layout.digits)
        self.order = sorted(range(len(self.digits)), key=self._rank)

    def _rank(self, position: int) -> tuple[int, int]:
        """Puts the registers that are more significant than a lane first, then the lanes, and then the rest."""
        digit = self.digits[position]
        if digit.lane_stride is not None:
            return 1, -digit.lane_stride
        is_outer = _has_lanes(self.digits[position + 1 :], digit.axis)
        return (0, -position) if is_outer else (2, position)

    def repeat(self, axis: str, count: int, is_interleaved: bool) -> None:
        """Adds a most significant digit. It comes first in the tile, or if it is interleaved just after the lanes."""
        if count == 1:
            return
        self.digits.insert(0, Digit(axis, count))
        self.order = [position + 1 for position in self.order]
        lanes = [n for n, position in enumerate(self.order) if self.digits[position].lane_stride is not None]
        self.order.insert(lanes[-1] + 1 if is_interleaved else 0, 0)


def _has_lanes(digits: Sequence[Digit], axis: str) -> bool:
    return any(digit.axis == axis and digit.lane_stride is not None for digit in digits)
