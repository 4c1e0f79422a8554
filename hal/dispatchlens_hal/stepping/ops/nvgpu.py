"""nvgpu: the matrix instructions of NVIDIA's GPUs."""

import numpy as np

from dispatchlens_grammar.values.types import bit_width
from dispatchlens_hal.stepping.accesses import read_box
from dispatchlens_hal.stepping.frames import Frame
from dispatchlens_hal.stepping.matrices import multiply_add
from dispatchlens_hal.stepping.matrix_layouts import NVIDIA_SUBGROUP, mma_sync
from dispatchlens_hal.stepping.reading import OpReader, Step, steps
from dispatchlens_hal.stepping.subgroups import Subgroups
from dispatchlens_hal.stepping.values import Data

_REGISTER_BITS = 32
_TILE_ROWS = 8
_LANES_IN_A_ROW = 4


@steps("nvgpu.mma.sync")
def matrix_instruction(op: OpReader) -> Step:
    names = [op.view.one(field) for field in ("left", "right", "accumulator")]
    m, _, k = op.view.integers("mmaShape")
    per_register = max(_REGISTER_BITS // bit_width(op.type("left").element), 1)
    instruction = mma_sync(m, k, per_register, has_rows_first=False)
    return op.gives(lambda frame: multiply_add(frame, op.source_op, instruction, [frame.data(name) for name in names]))


@steps("nvgpu.ldmatrix")
def load_matrices(op: OpReader) -> Step:
    """Loads tiles of eight rows. Each of eight lanes names a row, and four lanes share its elements."""
    memory = op.view.one("memory")
    starts = op.indices("index")
    tile_count, per_register = op.shape()
    lanes = np.arange(NVIDIA_SUBGROUP)
    rows, columns = np.broadcast_arrays(
        lanes // _LANES_IN_A_ROW, lanes % _LANES_IN_A_ROW * per_register + np.arange(per_register)[:, None]
    )
    if op.flag("transpose"):
        rows, columns = columns, rows
    naming_lanes = np.arange(tile_count)[:, None, None] * _TILE_ROWS + rows

    def compute(frame: Frame) -> Data:
        subgroups = Subgroups(frame, op.source_op, NVIDIA_SUBGROUP)
        view = frame.view(memory)
        is_used = subgroups.lanes < tile_count * _TILE_ROWS
        row = read_box(
            frame, op.source_op, view, starts(frame), [len(view.sizes) - 1], (_LANES_IN_A_ROW * per_register,), is_used
        )
        return subgroups.by_thread(subgroups.by_lane(row).moved(lambda array: array[columns, naming_lanes]))

    return op.gives(compute)
