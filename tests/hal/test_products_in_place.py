"""A few rows times a B that is no weight, and what becomes of infinities where a scale leaves the sum."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from dispatchlens_hal.compiler.schedule import schedule
from dispatchlens_hal.compiler.target import host_target
from tests import stored_plans
from tests.emitting import AVX2, AVX512, NEON
from tests.packed_products import weighted_matmul
from tests.reference.verifier import verify_schedule

by_column = partial(weighted_matmul, has_columns_first=True)
CASES = {
    "bf16 with steps left over": (AVX2, partial(by_column, 1, 53, 1, 150, "bf16", scales=None)),
    "bf16 in rows of an odd length": (NEON, partial(by_column, 2, 16, 1, 131, "bf16", scales=None)),
    "five rows of floats": (AVX2, partial(by_column, 5, 17, 1, 128, "f32", scales=None)),
    "several groups in a vector": (AVX512, partial(by_column, 1, 18, 9, 32, "u4", True, scales="f16", is_flat=True)),
    "long groups": (NEON, partial(by_column, 2, 16, 2, 64, "s4")),
    "bytes": (AVX2, partial(by_column, 1, 50, 9, 16, "s8", True)),
}


@pytest.mark.parametrize("name", CASES)
def test_products_in_place_are_exact(name):
    """A plan for any processor runs on this one."""
    target, make = CASES[name]
    case = make()
    scheduled = schedule(case.kernel, replace(target, threads=2))
    assert scheduled.plan.nests[0].schedule == "product in place"
    verify_schedule(scheduled)
    from_plan = stored_plans.apply(stored_plans.plan_from_json(scheduled.plan.to_json()), case.kernel)
    np.testing.assert_array_equal(case.result(from_plan, host_target()), case.wanted)


def test_few_rows_read_long_rows_of_b_side_by_side():
    case = weighted_matmul(3, 160, 1, 70, "f32", scales=None, is_flat=True)
    scheduled = schedule(case.kernel, host_target(threads=2))
    assert "packs nothing" in str(scheduled.plan) and "kc=24" in str(scheduled.plan)
    np.testing.assert_array_equal(case.result(scheduled, host_target()), case.wanted)


def test_one_of_dynamic_rows_reads_in_place():
    case = by_column(-3, 16, 1, 128, "bf16", scales=None, is_flat=True)
    scheduled = schedule(case.kernel, host_target())
    assert "B in place" in str(scheduled.plan)
    for rows in (0, 1, 3):
        case.values = dict.fromkeys(case.values, rows)
        result = case.result(scheduled, host_target())
        np.testing.assert_array_equal(result[:rows], case.wanted[:rows])
        assert (result[rows:].view(np.uint8) == 255).all()


@pytest.mark.parametrize(("element", "is_weight"), [("s4", True), ("u4", False)])
def test_an_infinite_activation_gives_what_the_program_gives(element, is_weight):
    case = by_column(3, 21, 4, 32, element, has_zeros=True)
    rows = case.memory[0].view(np.float32).reshape(3, -1)
    rows[0, 70], rows[2, 3] = np.inf, -np.inf
    with np.errstate(invalid="ignore"):
        wanted = (rows[:, None] * case.dequantized.reshape(21, -1)).sum(axis=-1)
    assert np.isposinf(wanted).any() and np.isneginf(wanted).any() and np.isnan(wanted).any()
    target = replace(host_target(), constant_bindings=case.weights if is_weight else ())
    scheduled = schedule(case.kernel, target)
    assert ("streams B" if is_weight else "B in place") in str(scheduled.plan)
    np.testing.assert_array_equal(case.result(scheduled, target), wanted)
