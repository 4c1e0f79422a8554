"""A product runs on bytes if the program widened its weight from them, and is exact whether or not it did."""

import numpy as np
import pytest

from dispatchlens_hal.compiler.schedule import schedule
from dispatchlens_hal.compiler.target import host_target
from tests.hal.test_graphs import run_as_graphs
from tests.support import compiled, job

DEPTH, COLUMNS = 40, 24
RANDOM = np.random.default_rng(0)
BYTES = RANDOM.integers(-128, 128, (DEPTH, COLUMNS), np.int8)
BYTES[:2] = [[-128], [127]]
ZEROS = RANDOM.integers(-128, 128, (DEPTH, COLUMNS), np.int8)


def program_with(zeros, axes):
    """Bytes times `BYTES - zeros` in i32, summed in i64. A second result makes it a graph of two commands."""
    wide = f"tensor<{DEPTH}x{COLUMNS}xi32>"
    narrow, zero_type = wide.replace("i32", "i8"), f"tensor<{'x'.join(map(str, zeros.shape))}xi8>"
    same = "affine_map<(k, n) -> (k, n)>"
    return f"""
    util.global private @weight : {wide}
    util.initializer {{
      %bytes = arith.constant dense<{BYTES.tolist()}> : {narrow}
      %zeros = arith.constant dense<{zeros.tolist()}> : {zero_type}
      %empty = tensor.empty() : {wide}
      %weight = linalg.generic {{indexing_maps = [{same}, affine_map<(k, n) -> ({axes})>, {same}],
          iterator_types = ["parallel", "parallel"]}} ins(%bytes, %zeros : {narrow}, {zero_type}) outs(%empty : {wide}) {{
      ^bb0(%byte: i8, %zero: i8, %out: i32):
        %left = arith.extsi %byte : i8 to i32
        %right = arith.extsi %zero : i8 to i32
        %difference = arith.subi %left, %right : i32
        linalg.yield %difference : i32
      }} -> {wide}
      util.global.store %weight, @weight : {wide}
      util.return
    }}
    func.func @main(%x: tensor<9x{DEPTH}xi8>) -> (tensor<9x{COLUMNS}xi64>, tensor<9x{DEPTH}xi8>) {{
      %weight = util.global.load @weight : {wide}
      %none = arith.constant dense<0> : tensor<9x{COLUMNS}xi64>
      %y = linalg.matmul ins(%x, %weight : tensor<9x{DEPTH}xi8>, {wide})
          outs(%none : tensor<9x{COLUMNS}xi64>) -> tensor<9x{COLUMNS}xi64>
      %twice = arith.addi %x, %x : tensor<9x{DEPTH}xi8>
      return %y, %twice : tensor<9x{COLUMNS}xi64>, tensor<9x{DEPTH}xi8>
    }}"""


@pytest.mark.parametrize("is_folded", [False, True])
@pytest.mark.parametrize(("zeros", "axes"), [(ZEROS[0], "n"), (ZEROS[:, 0], "k")], ids=["by column", "by step"])
def test_a_widened_weight_is_multiplied_as_bytes_if_its_zero_point_stays_along_the_sum(zeros, axes, is_folded):
    text = compiled(program_with(zeros, axes), "stream", f"--iree-opt-const-eval={is_folded:d}")
    assert ("_initializer_" in text) != is_folded
    x = RANDOM.integers(-128, 128, (9, DEPTH), np.int8)
    (result, _), steps = run_as_graphs(job(text, [x], threads=2))
    weight = BYTES.astype(np.int64) - (zeros if axes == "n" else zeros[:, None])
    np.testing.assert_array_equal(result, x @ weight)
    plans = [str(schedule(step.kernel.kernel, host_target()).plan) for step in steps]
    assert plans and any("bytes in" in plan for plan in plans) == (axes == "n")
