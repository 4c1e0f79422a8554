"""Products of bytes and of quantised weights are exact, in every coding and every kind of tile."""

from dataclasses import replace
from functools import partial

import msgspec
import numpy as np
import pytest

from dispatchlens_hal.compiler.dot_products import BYTE_PRODUCTS
from dispatchlens_hal.compiler.emit.stages import emit_module
from dispatchlens_hal.compiler.neighbours import neighbours
from dispatchlens_hal.compiler.schedule import schedule
from dispatchlens_hal.compiler.steps import PackedProduct
from dispatchlens_hal.compiler.target import Caches, Instruments, host_target
from tests import stored_plans
from tests.emitting import AVX2, AVX512, NEON
from tests.packed_products import byte_convolution, byte_matmul, flushing_subnormals, object_code, weighted_matmul
from tests.reference.verifier import verify_schedule

CASES = {
    "bytes": partial(byte_matmul, 13, 37, 50),
    "bytes in several blocks": partial(byte_matmul, 61, 40, 300, ("s8", "u8")),
    "one row of bytes": partial(byte_matmul, 1, 70, 64, zeros="a"),
    "heads": partial(byte_matmul, 9, 16, 32, ("s8", "s8"), heads=3, zeros=""),
    "ragged heads": partial(byte_matmul, 9, 10, 32, heads=3),
    "sums in i64": partial(byte_matmul, 8, 16, 32, kind="i64"),
    "no weight, and a dynamic depth": partial(byte_matmul, 20, 9, -21, ("u8", "u8"), is_weight=False),
    "strided convolution": partial(byte_convolution, 5, 8, 10, 3, stride=2),
    "dilated groups": partial(byte_convolution, 4, 6, 16, 2, dilation=3, groups=2, is_channels_last=True),
    "one row of nibbles": partial(weighted_matmul, 1, 70, 3, 32),
    "nibbles by column": partial(weighted_matmul, 3, 22, 2, 16, "u4", True, has_columns_first=True, scales="f16"),
    "signed nibbles by column": partial(weighted_matmul, 2, 16, 1, 384, has_columns_first=True),
    "many rows of nibbles": partial(weighted_matmul, 70, 20, 7, 16, has_zeros=True, is_flat=True),
    "groups that fill no word": partial(weighted_matmul, 2, 20, 3, 12, "u4"),
    "bytes with scales": partial(weighted_matmul, 1, 33, 1, 50, "u8", has_zeros=True),
    "many rows of bytes with scales": partial(weighted_matmul, 70, 16, 4, 32, "s8"),
    "floats": partial(weighted_matmul, 7, 50, 1, 33, "f32", scales=None),
    "halves": partial(weighted_matmul, 1, 50, 1, 33, "f16", has_columns_first=True, scales=None),
}


def target_for(case):
    """Its caches are so small that these products take several blocks."""
    return replace(host_target(threads=2), constant_bindings=case.weights, caches=Caches(4096, 16384))


def packed_step(scheduled):
    (step,) = (step for nest in scheduled.plan.nests for step in nest.steps if isinstance(step, PackedProduct))
    return step


@pytest.mark.parametrize("name", CASES)
def test_products_are_exact(name):
    case = CASES[name]()
    scheduled = schedule(case.kernel, target_for(case))
    assert scheduled.stages[0].is_constant == packed_step(scheduled).packs_ahead == bool(case.weights)
    verify_schedule(scheduled)
    from_plan = stored_plans.apply(stored_plans.plan_from_json(scheduled.plan.to_json()), case.kernel)
    np.testing.assert_array_equal(case.result(from_plan, target_for(case)), case.wanted)


@pytest.mark.parametrize("instruction", BYTE_PRODUCTS)
def test_every_way_to_multiply_bytes(instruction):
    """An instruction that this processor lacks is emitted field by field, on the same packed operands."""
    case = byte_matmul(3, 8, 22)
    step = msgspec.structs.replace(packed_step(schedule(case.kernel, target_for(case))), instruction=instruction)
    scheduled = schedule(case.kernel, target_for(case), {0: [step]})
    np.testing.assert_array_equal(case.result(scheduled, target_for(case)), case.wanted)


@pytest.mark.parametrize(
    ("target", "features", "intrinsic"),
    [
        (AVX2, "+avxvnni", "vpdpbusd.256"),
        (AVX512, "+avx512vnni", "vpdpbusd.512"),
        (NEON, "+dotprod", "neon.sdot"),
        (NEON, "+dotprod,+i8mm", "neon.usdot"),
    ],
)
def test_other_processors_get_their_instruction(target, features, intrinsic):
    """LLVM must take the code, and the same plan must give the right sums here."""
    case = byte_matmul(5, 20, 24)
    target = replace(target, features=f"{target.features},{features}", constant_bindings=case.weights)
    scheduled = schedule(case.kernel, target)
    assert intrinsic in emit_module(scheduled, target, Instruments())
    assert b"llvm." not in object_code(scheduled, target)
    np.testing.assert_array_equal(case.result(scheduled, host_target()), case.wanted)


@pytest.mark.skipif(not host_target().is_x86, reason="only x86 reads weights as subnormal floats")
@pytest.mark.parametrize("reads_subnormals", [False, True])
def test_nibbles_take_rows_of_any_magnitude_where_subnormals_are_flushed(reads_subnormals):
    case = weighted_matmul(4, 8, 2, 16)
    powers = np.float32([[2.0**-90], [2.0**100], [0], [1]])
    rows = case.memory[0].view(np.float32).reshape(4, -1)
    rows *= powers
    rows[3, 5] = np.nan
    wanted = case.wanted * powers
    wanted[3] = np.nan
    step = packed_step(schedule(case.kernel, target_for(case)))
    step = msgspec.structs.replace(step, reads_subnormals=reads_subnormals)
    scheduled = schedule(case.kernel, target_for(case), {0: [step]})
    with flushing_subnormals():
        result = case.result(scheduled, target_for(case))
    np.testing.assert_array_equal(result, wanted)


def test_the_rivals_of_a_plan_are_exact():
    case = byte_matmul(9, 16, 12)
    rivals = [tuning for tuning in neighbours(case.kernel, target_for(case)) if "panels" in str(tuning)]
    assert len(rivals) > 2
    for tuning in rivals[:3]:
        fresh = byte_matmul(9, 16, 12)
        scheduled = schedule(fresh.kernel, target_for(fresh), tuning.steps)
        np.testing.assert_array_equal(fresh.result(scheduled, target_for(fresh)), fresh.wanted)


@pytest.mark.parametrize("case", [partial(byte_matmul, -30, 20, 24), partial(weighted_matmul, -30, 20, 2, 16)])
def test_dynamic_rows_share_one_packed_weight(case):
    case = case()
    scheduled = schedule(case.kernel, target_for(case))
    assert [tile.most_rows for tile in packed_step(scheduled).tiles] == [1, 8, None]
    assert sum(stage.is_constant for stage in scheduled.stages) == 1
    for rows in (0, 1, 2, 8, 9, 30):
        case.values = dict.fromkeys(case.values, rows)
        result = case.result(scheduled, target_for(case)).reshape(30, 20)
        np.testing.assert_array_equal(result[:rows], case.wanted.reshape(30, 20)[:rows])
        assert (result[rows:].view(np.uint8) == 255).all()
