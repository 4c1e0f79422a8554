"""The plan, and not the lowering, cuts attention into blocks of rows."""

from dataclasses import replace

import pytest

from dispatchlens_analyses.kernels.ir import Buffer, Loop, Nest, Store, counters_for
from dispatchlens_analyses.symbolic.nodes import variable
from dispatchlens_hal.compiler.neighbours import neighbours
from dispatchlens_hal.compiler.schedule import schedule
from dispatchlens_hal.compiler.schedules.row_blocks import find_chain
from dispatchlens_hal.compiler.steps import RowBlocks
from dispatchlens_hal.compiler.target import MIB, Caches
from tests.emitting import AVX2, exports_in
from tests.support import kernel_program

MAPS = ", ".join(
    f"affine_map<(b, m, d, k, n) -> ({each})>" for each in ("b, m, d", "b, k, d", "b, k, n", "", "b, m, n")
)


def attention(heads, length):
    kind = f"tensor<{heads}x{length}x16xf32>"
    body = f"""%scale = arith.constant 0.5 : f32
      %out0 = iree_linalg_ext.attention <indexing_maps = [{MAPS}]>
          ins(%in0, %in1, %in2, %scale : {kind}, {kind}, {kind}, f32) outs(%empty0 : {kind}) {{
      ^bb0(%score: f32):
        iree_linalg_ext.yield %score : f32
      }} -> {kind}"""
    (export,) = exports_in(kernel_program([kind] * 3, [kind], body))
    return export.kernel


def rows_of(kernel, target):
    return schedule(kernel, target).plan.nests[0].find(RowBlocks).rows


def test_blocks_follow_the_cache_and_the_threads_and_a_search_varies_them():
    kernel = attention(1, 480)
    large = replace(AVX2, threads=1, caches=Caches(l2_bytes=4 * MIB))
    targets = (replace(large, caches=Caches()), large, replace(large, threads=2))
    assert [rows_of(kernel, target) for target in targets] == [96, 480, 240]
    rivals = [tuning.steps[0] for tuning in neighbours(kernel, targets[0]) if 0 in tuning.steps]
    assert rivals == [(RowBlocks(rows=rows),) for rows in (48, 160, 24)]


@pytest.mark.parametrize("is_scalar", [False, True])
def test_the_scores_of_a_long_sequence_are_never_held_whole(is_scalar):
    length = 16384
    scratch = schedule(attention(1, length), replace(AVX2, is_scalar=is_scalar)).scratch
    assert max(scratch.private_bytes_by_stage) + scratch.shared_bytes < length * length * 4 // 50


@pytest.mark.parametrize(("shift", "is_chain"), [(0, True), (1, False)])
def test_rows_that_depend_on_each_other_are_not_cut(shift, is_chain):
    source, table, target = Buffer("f32", (200,), 0), Buffer("f32", (200,)), Buffer("f32", (200,), 1)
    first, second = counters_for([200, 200])
    body = [
        Nest([first], [200], [Store(table.load([first]), source.load([first]))]),
        Nest([second], [200], [Store(target.load([second]), table.load([(second + shift) % 200]))]),
    ]
    loop = Loop(variable(1), 1, body, is_parallel=True)
    assert (find_chain(loop, [loop]) is not None) == is_chain
