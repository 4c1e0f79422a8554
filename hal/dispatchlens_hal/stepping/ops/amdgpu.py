"""amdgpu and rocdl: the buffers, lane permutations and matrix instructions of AMD's GPUs."""

import math
from collections.abc import Callable

import numpy as np

from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.values.attributes import as_int
from dispatchlens_grammar.values.types import bit_width, is_float
from dispatchlens_hal.stepping.frames import Frame
from dispatchlens_hal.stepping.matrices import multiply_add
from dispatchlens_hal.stepping.matrix_layouts import mfma, wmma
from dispatchlens_hal.stepping.memory import View
from dispatchlens_hal.stepping.ops.memref import extent_of
from dispatchlens_hal.stepping.ops.vector import poison_like
from dispatchlens_hal.stepping.reading import OpReader, Step, nothing, steps
from dispatchlens_hal.stepping.reductions import combiner_of, reduced
from dispatchlens_hal.stepping.scalars import converted
from dispatchlens_hal.stepping.subgroups import Subgroups
from dispatchlens_hal.stepping.values import Array, Data, number, rearranged, settled, side_by_side, where

_ROW = 16  # Lanes, as DPP counts them. A row has four banks of four.
_ALL_ROWS = 0xF
_NO_LANE = -1
_WORD_BYTES = 4
_SPARSE_OPERAND_BITS = 64  # In each lane. The longer instructions of CDNA4 have another layout.


@steps(
    "amdgpu.sched_barrier",
    "amdgpu.memory_counter_wait",
    *(f"rocdl.{name}" for name in ("s.setprio", "s.waitcnt", "sched.barrier", "sched.group.barrier", "iglp.opt")),
)
def scheduling_hint(op: OpReader) -> Step:
    return nothing


@steps("amdgpu.fat_raw_buffer_cast")
def guarded_buffer(op: OpReader) -> Step:
    """Gives a memref whose accesses the hardware checks against the bytes that it covers."""
    source = op.view.one("source")
    text = op.source_op.own_text()
    resets_offset = "resetOffset" in text
    is_guarded = op.view.attribute("boundsCheck") != "false"
    valid_bytes = op.indices_in(op.view.all("extra")[:1] if "validBytes" in text else ())

    def compute(frame: Frame) -> View:
        view = frame.view(source)
        shift = view.offset if resets_offset else 0
        limit = view.offset - shift + extent_of(view.sizes, view.strides)
        for size in valid_bytes(frame):
            limit = size // view.storage.data.itemsize
        capacity = settled(np.minimum(np.atleast_1d(limit), view.capacity - shift))
        return view._replace(
            base=view.base + shift, capacity=capacity, offset=view.offset - shift, is_guarded=is_guarded
        )

    return op.gives(compute)


def _in_row(lanes: Array, positions: Array) -> Array:
    return np.where((positions >= 0) & (positions < _ROW), lanes - lanes % _ROW + positions, _NO_LANE)


# Each takes the lanes, the op's argument and the size of a subgroup, and gives the lane that each reads from.
_PERMUTATIONS: dict[str, Callable[[Array, list[int], int], Array]] = {
    "quad_perm": lambda lanes, picks, size: lanes - lanes % 4 + np.array(picks)[lanes % 4],
    "row_shl": lambda lanes, distance, size: _in_row(lanes, lanes % _ROW + distance[0]),
    "row_shr": lambda lanes, distance, size: _in_row(lanes, lanes % _ROW - distance[0]),
    "row_ror": lambda lanes, distance, size: _in_row(lanes, (lanes - distance[0]) % _ROW),
    "wave_shl": lambda lanes, _, size: np.where(lanes + 1 < size, lanes + 1, _NO_LANE),
    "wave_shr": lambda lanes, _, size: lanes - 1,
    "wave_rol": lambda lanes, _, size: (lanes + 1) % size,
    "wave_ror": lambda lanes, _, size: (lanes - 1) % size,
    "row_mirror": lambda lanes, _, size: lanes ^ (_ROW - 1),
    "row_half_mirror": lambda lanes, _, size: lanes ^ (_ROW // 2 - 1),
    "row_bcast_15": lambda lanes, _, size: lanes - lanes % _ROW - 1,
    "row_bcast_31": lambda lanes, _, size: np.where(lanes >= 2 * _ROW, 2 * _ROW - 1, _NO_LANE),
}


@steps("amdgpu.dpp")
def permute_lanes(op: OpReader) -> Step:
    old, source = op.view.one("old"), op.view.one("source")
    kind = op.case("kind") or ""
    if kind not in _PERMUTATIONS:
        raise MalformedError(f"'{kind}' is not a permutation of lanes")
    argument = [as_int(item) for item in op.view.listed("perm_argument") if item not in ("unit", "")]
    rows, banks = op.integer("row_mask", _ALL_ROWS), op.integer("bank_mask", _ALL_ROWS)
    gives_zero = op.flag("bound_ctrl")

    def compute(frame: Frame) -> Data:
        subgroups = Subgroups(frame, op.source_op)
        own = subgroups.lanes
        lanes = _PERMUTATIONS[kind](own, argument, subgroups.size)
        before = frame.data(old)
        is_valid = (lanes >= 0) & subgroups.has_active(lanes)
        read = subgroups.exchanged(frame.data(source), lanes)
        result = where(is_valid, read, number(0, before.element) if gives_zero else before)
        return where((rows >> own // _ROW & banks >> own % _ROW // 4 & 1) != 0, result, before)

    return op.gives(compute)


@steps("amdgpu.swizzle_bitmode")
def swizzle_lanes(op: OpReader) -> Step:
    source = op.view.one("source")
    kept, added, flipped = (op.view.integer(f"{name}_mask") for name in ("and", "or", "xor"))

    def compute(frame: Frame) -> Data:
        subgroups = Subgroups(frame, op.source_op, 2 * _ROW)
        return subgroups.exchanged(frame.data(source), (subgroups.lanes & kept | added) ^ flipped)

    return op.gives(compute)


@steps("amdgpu.mfma", "amdgpu.wmma")
def matrix_instruction(op: OpReader) -> Step:
    names = [op.view.one(field) for field in ("left", "right", "accumulator")]
    sizes = op.view.optional("sizes")
    m, _, k = map(int, sizes.split("x")) if sizes else map(op.view.integer, "mnk")
    modifiers = [name for name in ("cbsz", "abid", "subwordOffset") if op.integer(name, 0)]
    modifiers += [name for name in ("negateA", "negateB", "negateC", "clamp") if op.flag(name)]
    if modifiers or op.case("blgp") not in (None, "none"):
        raise MalformedError(f"its modifier {(modifiers or ['blgp'])[0]} is not supported")
    element = op.type("accumulator").element
    operand_size, accumulator_size = (math.prod(op.shape(field)) for field in ("left", "accumulator"))
    if op.mnemonic == "mfma":
        instruction = mfma(m, k, op.integer("blocks", 1), is_f64=element == "f64")
    else:
        instruction = wmma(k, repeats_operands=operand_size == k)
    # On RDNA3, a 16-bit accumulator takes every other element.
    stride = 2 if op.mnemonic == "wmma" and accumulator_size == _ROW else 1
    is_signed = [not op.flag("unsignedA"), not op.flag("unsignedB")]

    def compute(frame: Frame) -> Data:
        *factors, before = (frame.data(name) for name in names)
        if not is_float(element):
            factors = [converted(factor, element, signed) for factor, signed in zip(factors, is_signed)]
        if stride == 1:
            return multiply_add(frame, op.source_op, instruction, [*factors, before])
        after = multiply_add(frame, op.source_op, instruction, [*factors, before.moved(lambda array: array[::stride])])
        is_used = (np.arange(accumulator_size) % stride == 0)[:, None]
        return where(is_used, after.moved(lambda array: array.repeat(stride, axis=0)), before)

    return op.gives(compute)


@steps("amdgpu.sparse_mfma")
def sparse_matrix_instruction(op: OpReader) -> Step:
    """Takes a left operand with two of every four elements. Two bits for each say which of the four it is."""
    left, right, accumulator, positions = map(op.view.one, ("left", "right", "accumulator", "positions"))
    sizes = op.view.optional("sizes")
    m, _, k = map(int, sizes.split("x")) if sizes else map(op.view.integer, "mnk")
    (count,) = op.shape("left")
    if count * bit_width(op.type("left").element) != _SPARSE_OPERAND_BITS:
        raise MalformedError(f"its size {m}x{m}x{k} is not supported")
    instruction = mfma(m, k, blocks=1, is_f64=False)
    chosen_set = 0 if op.integer("cbsz", 0) else op.integer("abid", 0)
    kept = np.arange(count)[:, None]

    def compute(frame: Frame) -> Data:
        sparse = frame.data(left)
        places = kept // 2 * 4 + (frame.data(positions).values[chosen_set].astype(np.int64) >> 2 * kept & 3)
        is_there = places[:, None] == np.arange(2 * count)[:, None]
        spread = where(is_there, sparse.moved(lambda array: array[:, None]), number(0, sparse.element))
        dense = reduced(combiner_of("add", sparse.element), spread, [0])
        return multiply_add(frame, op.source_op, instruction, [dense, frame.data(right), frame.data(accumulator)])

    return op.gives(compute)


@steps("amdgpu.ext_packed_fp8")
def extend_packed(op: OpReader) -> Step:
    source = op.view.one("source")
    shape, element = op.shape(), op.type().element
    count = math.prod(shape)
    picks = (op.integer("word_index", op.integer("index", 0)) * count + np.arange(count)).reshape(shape)

    def compute(frame: Frame) -> Data:
        data = frame.data(source).moved(lambda array: array.reshape(-1, array.shape[-1]))
        picked = data.moved(lambda array: array.take(picks, axis=0, mode="clip"))
        return where(
            (picks < data.shape[0])[..., None], converted(picked, element), poison_like(frame, op, number(0, element))
        )

    return op.gives(compute)


@steps("amdgpu.packed_trunc_2xfp8")
def truncate_packed(op: OpReader) -> Step:
    element = op.type().element
    left, right, existing = op.view.one("left"), op.view.optional("right"), op.view.optional("existing")
    is_replaced = (np.arange(_WORD_BYTES) // 2 == op.view.integer("word_index"))[:, None]

    def compute(frame: Frame) -> Data:
        first = converted(frame.data(left), element)
        undefined = poison_like(frame, op, first)
        second = converted(frame.data(right), element) if right else undefined
        pairs = rearranged(lambda *arrays: np.array(side_by_side(*arrays) * 2), [first, second])
        return where(is_replaced, pairs, frame.data(existing) if existing else undefined)

    return op.gives(compute)
