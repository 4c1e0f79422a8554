"""Names the plan that each kind of kernel gets, and checks that a plan alone decides the loops."""

from dataclasses import replace

import numpy as np
import pytest

from dispatchlens_hal.compiler import library
from dispatchlens_hal.compiler.printing import kernel_text, schedule_text
from dispatchlens_hal.compiler.schedule import schedule
from dispatchlens_hal.compiler.steps import (
    Blocking,
    MicroKernel,
    PackedProduct,
    PlanError,
    RegisterTile,
    SlidingWindow,
    StreamRows,
    Vectorize,
    WhyScalar,
)
from dispatchlens_hal.compiler.target import Caches
from tests.emitting import AVX2, AVX512, NEON, exports_in
from tests.stored_plans import apply, plan_from_json
from tests.support import EXAMPLES, kernel_program, our_profile, our_results, small_integers, tensor

VNNI = replace(AVX512, features=f"{AVX512.features},+avx512vnni")


def named_op(op, left, right, result, element="f32", wide=None):
    wide = wide or element
    a, b, c = tensor(left, element), tensor(right, element), tensor(result, wide)
    body = f"""%zero = arith.constant {"0" if wide[0] == "i" else "0.0"} : {wide}
      %zeros = linalg.fill ins(%zero : {wide}) outs(%empty0 : {c}) -> {c}
      %out0 = linalg.{op} ins(%in0, %in1 : {a}, {b}) outs(%zeros : {c}) -> {c}"""
    return kernel_program([a, b], [c], body)


def matmul(m, n, k, **types):
    return named_op("matmul", (m, k), (k, n), (m, n), **types)


def elementwise(op, shape, element="f32"):
    kind = tensor(shape, element)
    return kernel_program([kind], [kind], f"%out0 = arith.{op} %in0, %in0 : {kind}")


MATVEC = named_op("matvec", (12, 4096), (4096,), (12,))
VECMAT = named_op("vecmat", (2048,), (2048, 4096), (4096,))
CONVOLUTION = named_op("conv_2d_nhwc_hwcf", (1, 30, 30, 16), (3, 3, 16, 32), (1, 28, 28, 32))
DEPTHWISE = named_op("depthwise_conv_2d_nhwc_hwc", (1, 30, 30, 32), (3, 3, 32), (1, 28, 28, 32))
NIBBLES = elementwise("addi", (64,), "i4")
# Element i is the sum of the first i inputs, so neighbouring elements loop for different counts of steps.
PREFIX_SUMS = kernel_program(
    ["tensor<40xf32>"],
    ["tensor<40xf32>"],
    """%c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %zero = arith.constant 0.0 : f32
    %out0 = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
      outs(%empty0 : tensor<40xf32>) {
    ^bb0(%unused: f32):
      %i = linalg.index 0 : index
      %sum = scf.for %j = %c0 to %i step %c1 iter_args(%so_far = %zero) -> (f32) {
        %term = tensor.extract %in0[%j] : tensor<40xf32>
        %next = arith.subf %so_far, %term : f32
        scf.yield %next : f32
      }
      %negated = arith.negf %sum : f32
      linalg.yield %negated : f32
    } -> tensor<40xf32>""",
)


def kernel_of(text):
    (export,) = exports_in(text)
    return export.kernel


def choose(kernel, target, fixed=None):
    return schedule(kernel, target, fixed).plan


def nest_plan(text, target):
    (nest,) = choose(kernel_of(text), target).nests
    return nest


@pytest.mark.parametrize(
    ("shape", "target", "mr", "nr", "nc", "kc"),
    [
        ((96, 64, 128), AVX2, 6, 16, 64, None),
        ((96, 64, 128), AVX512, 6, 64, 64, None),
        ((96, 64, 128), NEON, 6, 16, 64, None),
        ((1024, 1024, 4096), AVX2, 6, 16, 64, 1024),
        ((1024, 1024, 4096), AVX512, 6, 64, 64, 684),
        ((1024, 1024, 4096), NEON, 6, 16, 64, 1024),
    ],
)
def test_a_matmul_gets_a_tile_and_blocks(shape, target, mr, nr, nc, kc):
    nest = nest_plan(matmul(*shape), target)
    tile = nest.find(RegisterTile)
    blocking = nest.find(Blocking)
    assert nest.schedule == "contraction"
    assert (tile.mr, tile.nr, blocking.nc, blocking.kc) == (mr, nr, nc, kc)
    assert not tile.packs_a
    assert tile.mr * tile.vectors + tile.vectors < target.registers


def test_a_matmul_of_few_rows_reads_b_in_the_order_of_memory():
    nest = nest_plan(matmul(8, 4096, 1024), AVX2)
    assert (nest.find(RegisterTile).packs_b, nest.find(Blocking).kc) == (False, 32)


@pytest.mark.parametrize(
    ("target", "instruction"),
    [
        (AVX2, "pairs"),
        (replace(AVX2, cpu="znver2"), "halved pairs"),
        (AVX512, "pairs"),
        (VNNI, "quads"),
        (NEON, "singles"),
        (replace(NEON, features="+dotprod,+i8mm"), "signed quads"),
    ],
)
def test_bytes_share_a_lane(target, instruction):
    plan = nest_plan(matmul(64, 64, 256, element="i8", wide="i32"), target)
    assert plan.find(PackedProduct).instruction == instruction


def test_a_smaller_cache_gets_shallower_blocks():
    small_cache = replace(AVX2, caches=Caches(l2_bytes=12 << 10))
    assert nest_plan(matmul(96, 64, 128), small_cache).find(Blocking).kc == 64


def test_a_convolution_is_a_contraction_that_reads_the_image_in_place():
    tile = nest_plan(CONVOLUTION, AVX2).find(RegisterTile)
    assert (tile.mr, tile.nr, tile.packs_a) == (6, 16, False)


def test_a_depthwise_convolution_slides():
    sliding = SlidingWindow(results_at_once=7, width=8, unrolls_side=True, prefetches=True)
    assert nest_plan(DEPTHWISE, AVX2).steps == (sliding,)


def test_a_matrix_of_few_rows_times_a_vector_sums_each_row_across_the_lanes():
    plan = choose(kernel_of(MATVEC), AVX512)
    assert [reduction.width for reduction in plan.reductions] == [64]
    assert plan.scalar_reason is None


def test_a_vector_times_a_wide_matrix_streams_its_rows():
    assert nest_plan(VECMAT, AVX2).find(StreamRows) == StreamRows(rows=8)


@pytest.mark.parametrize(("target", "width"), [(AVX2, 8), (AVX512, 16), (NEON, 4)])
def test_a_small_elementwise_kernel_is_one_vector_loop_on_one_thread(target, width):
    assert nest_plan(elementwise("addf", (10, 30)), target).steps == (Vectorize(part="body", loop=0, width=width),)


@pytest.mark.parametrize(
    ("text", "reason"),
    [(PREFIX_SUMS, WhyScalar.UNEVEN_LOOP), (NIBBLES, WhyScalar.SUB_BYTE_STORES)],
    ids=["uneven loop", "nibbles"],
)
def test_a_fallback_has_a_reason(text, reason):
    plan = choose(kernel_of(text), AVX2)
    assert plan.scalar_reason == reason.value
    assert reason.value in str(plan)
    assert choose(kernel_of(text), replace(AVX2, is_scalar=True)).scalar_reason is None


def test_the_reason_reaches_the_profile_also_from_the_disk_cache():
    numbers = small_integers((40,))
    np.testing.assert_array_equal(our_results(PREFIX_SUMS, [numbers])[0], np.cumsum(numbers) - numbers)
    (site,) = our_profile(PREFIX_SUMS, [numbers]).dispatches
    assert site.scalar_reason == WhyScalar.UNEVEN_LOOP.value


PROGRAMS = {
    "matmul": matmul(100, 70, 5000),
    "bytes": matmul(9, 20, 70, element="i8", wide="i32"),
    "matvec": MATVEC,
    "vecmat": VECMAT,
    "depthwise": DEPTHWISE,
    "prefix sums": PREFIX_SUMS,
    "dynamic": (EXAMPLES / "dynamic.stream.mlir").read_text("utf-8"),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_stored_plan_builds_the_same_loops_without_a_target(name):
    for export in exports_in(PROGRAMS[name]):
        kernel = export.kernel
        text_before = kernel_text(kernel)
        chosen = schedule(kernel, VNNI)
        stored = plan_from_json(chosen.plan.to_json())
        assert stored == choose(kernel, VNNI)
        assert schedule_text(apply(stored, kernel)) == schedule_text(chosen)
        assert kernel_text(kernel) == text_before


@pytest.mark.parametrize(("kc", "mc", "strip"), [(None, None, 5), (7, None, 12), (16, 10, 5)])
def test_other_block_sizes_give_the_same_product(kc, mc, strip, monkeypatch, tmp_path):
    blocking = Blocking(nc=192, kc=kc, mc=mc, strip=strip, row_groups=1)  # 192 is a multiple of every `nr` here.
    plans = []

    def schedule_with_blocking(kernel, target, fixed):
        scheduled = schedule(kernel, target, {0: [blocking]})
        plans.append(scheduled.plan)
        return scheduled

    monkeypatch.setenv("DISPATCHLENS_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(library, "schedule", schedule_with_blocking)
    a = small_integers((23, 37))
    b = small_integers((37, 200))
    np.testing.assert_array_equal(our_results(matmul(23, 200, 37), [a, b])[0], a @ b)
    assert plans[0].nests[0].find(Blocking) == blocking


@pytest.mark.parametrize(
    ("step", "problem"),
    [
        (Blocking(nc=20, kc=None, mc=None, strip=6, row_groups=1), "multiple of nr"),
        (Blocking(nc=16, kc=0, mc=None, strip=6, row_groups=1), "positive"),
        (MicroKernel(unroll=3, unrolls_window=False, stores_directly=False), "no multiple of 3"),
        (StreamRows(rows=8), "no use for"),
    ],
)
def test_a_step_that_does_not_fit_is_refused(step, problem):
    with pytest.raises(PlanError, match=problem):
        choose(kernel_of(matmul(96, 64, 128)), AVX2, {0: [step]})


def test_the_plan_of_another_kernel_is_refused():
    with pytest.raises(PlanError):
        apply(choose(kernel_of(CONVOLUTION), AVX2), kernel_of(DEPTHWISE))
    with pytest.raises(PlanError, match="needs a scalar plan"):
        apply(choose(kernel_of(elementwise("addf", (40,))), AVX2), kernel_of(PREFIX_SUMS))
