"""A 3×3 convolution of bytes is exact by Winograd's method too."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from dispatchlens_analyses.symbolic.building import build
from dispatchlens_hal.compiler.schedule import schedule
from dispatchlens_hal.compiler.target import host_target
from tests import stored_plans
from tests.emitting import AVX2, NEON
from tests.packed_products import Case, byte_convolution
from tests.reference.verifier import verify_schedule
from tests.test_plans import VNNI


def is_by_patches(scheduled):
    return "patches of 2 x 2" in str(scheduled.plan)


def check(case):
    scheduled = schedule(case.kernel, replace(AVX2, threads=2, constant_bindings=case.weights))
    assert scheduled.plan.nests[0].schedule == "packed product"
    verify_schedule(scheduled)
    from_plan = stored_plans.apply(stored_plans.plan_from_json(scheduled.plan.to_json()), case.kernel)
    np.testing.assert_array_equal(case.result(from_plan, host_target()), case.wanted)
    return scheduled


def test_groups_of_an_odd_size_with_a_narrow_last_panel():
    assert is_by_patches(check(byte_convolution(9, 34, 20, 3, groups=2)))


def extremes(height, width, channels):
    """Two images, channels last. Each factor is 255, 0 or -255, and some sums are as large as they can be."""
    case = Case()
    height, width = case.size(height), case.size(width)
    image = case.operand("u8", [2, height + 2, width + 2, channels], "i32")
    weight = case.operand("u8", [3, 3, channels, 16], "i32", is_weight=True)
    zeros = case.operand("u8", [16], "i32", is_weight=True)
    for operand, memory in zip((image, weight, zeros), case.memory):
        operand.array[...] = 255 * (operand.array > 127)
        if operand is image:
            operand.array[0] = 255
        else:
            operand.array[..., :2] = [255, 0] if operand is weight else [0, 255]
        memory[:] = operand.array.reshape(-1)

    def factors_at(number, y, x, column, down, across, channel):
        tap = build("subi", "i32", weight[down, across, channel, column], zeros[[column]])
        return image[number, y + down, x + across, channel], tap

    windows = sliding_window_view(image.array, (3, 3), (1, 2))
    wanted = np.einsum("nyxchw,hwcf->nyxf", windows, weight.array - zeros.array, optimize=True)
    return case.sums("i32", [2, height, width, 16], [3, 3, channels], factors_at, wanted)


@pytest.mark.parametrize("sizes", [(6, 12, 916), (-5, -7, 32)], ids=["static", "dynamic"])
def test_the_largest_sums_that_fit(sizes):
    assert is_by_patches(check(extremes(*sizes)))


@pytest.mark.parametrize(
    ("target", "case"),
    [(AVX2, (8, 1840, 16, 3)), (AVX2, (8, 32, 16, 3, 2)), (VNNI, (8, 32, 16, 3)), (NEON, (8, 32, 16, 3))],
    ids=["sums that would overflow", "a stride", "four products at once", "no pairs"],
)
def test_other_convolutions_are_summed_directly(target, case):
    case = byte_convolution(*case)
    assert not is_by_patches(schedule(case.kernel, replace(target, constant_bindings=case.weights)))
