"""The kernels around quantised products: the range of a tensor, rounding to integers, and windows of bytes."""

from dataclasses import replace

import numpy as np
import pytest

from dispatchlens_analyses.kernels.folds import folds_in, reduction
from dispatchlens_analyses.kernels.ir import Nest, Store, all_expressions
from dispatchlens_analyses.symbolic.building import build
from dispatchlens_analyses.symbolic.nodes import constant, variable
from dispatchlens_hal.compiler.schedule import schedule
from dispatchlens_hal.compiler.steps import ShareFold
from dispatchlens_hal.compiler.target import host_target
from tests.packed_products import Case, byte_convolution


@pytest.mark.parametrize(
    ("op", "shape", "answer"),
    [("maxnumf", [40001], lambda x: max(x.max(), 2)), ("addf", [-100], lambda x: x.sum() + 2)],
)
def test_threads_share_a_long_fold(op, shape, answer):
    case = Case()
    shape = list(map(case.size, shape))
    x, y = case.operand("f32", shape, "f32"), case.operand("f32", [1], "f32")
    x.array[-1] = case.memory[0].view(np.float32)[-1] = 9
    total = reduction(op, constant(2, "f32"), shape, x.__getitem__)
    case.store(Nest([], [], [Store(y.buffer.load([0]), total)]), np.float32([answer(x.array)]))
    scheduled = schedule(case.kernel, host_target(threads=3))
    assert scheduled.plan.nests[0].find(ShareFold).shares == 3
    assert case.result(scheduled, host_target()) == case.wanted


def test_a_fold_over_a_whole_tensor_is_not_repeated_by_each_workgroup_that_needs_it():
    case = Case()
    x, y = (case.operand("f32", [200, 201], "f32") for _ in "xy")
    row, column = variable(201), variable(200)
    largest = reduction("maximumf", constant(0, "f32"), [200, 201], x.__getitem__)
    store = Store(y.buffer.load([column, row]), build("subf", "f32", x[[column, row]], largest))
    case.store(Nest([row, column], [201, 200], [store]), np.float32(x.array - x.array.max()))
    scheduled = schedule(case.kernel, host_target(threads=3))
    assert scheduled.plan.nests[0].find(ShareFold)
    assert np.array_equal(case.result(scheduled, host_target()), case.wanted)


@pytest.mark.parametrize("is_rounded", [False, True])
def test_floats_become_integers_with_ties_to_even_and_the_least_for_what_does_not_fit(is_rounded):
    floats = np.float32([0.5, 1.5, 2.5, -0.5, -1.5, -2.7, 3e9, -3e9, np.nan, np.inf, 7] * 3)
    case = Case()
    x, y = case.operand("f32", [floats.size], "f32"), case.operand("i32", [floats.size], "i32")
    case.memory[0] = floats.view(np.uint8)
    place = variable(floats.size)
    value = build("roundeven", "f32", x[[place]]) if is_rounded else x[[place]]
    whole = np.where(abs(floats) < 2**31, np.round(floats) if is_rounded else np.trunc(floats), -(2**31))
    nest = Nest([place], [floats.size], [Store(y.buffer.load([place]), build("fptosi", "i32", value))])
    case.store(nest, whole.astype(np.int32))
    np.testing.assert_array_equal(case.result(schedule(case.kernel, host_target()), host_target()), case.wanted)


def test_a_depthwise_convolution_of_bytes_sums_exactly_in_floats():
    case = byte_convolution(6, 1, 1, 3, groups=20, is_channels_last=True)
    target = replace(host_target(), constant_bindings=case.weights)
    scheduled = schedule(case.kernel, target)
    assert "i32" not in {
        each.type for loop in folds_in(all_expressions(scheduled.stages[-1].body)) for each in loop.accumulators
    }
    np.testing.assert_array_equal(case.result(scheduled, target), case.wanted)


@pytest.mark.parametrize("weight", ["s8", "i32"])
def test_a_sum_in_i64_that_is_cut_to_i32_runs_in_i32(weight):
    """IREE's own import of `MatMulInteger` has this form. Its depth is dynamic here, so no range proves anything."""
    case = Case()
    depth = case.size(-12)
    a, b = case.operand("u8", [5, depth], "i64"), case.operand(weight, [depth, 16], "i64")
    zero, y = case.operand("u8", [1], "i64"), case.operand("i32", [5, 16], "i32")
    row, column = variable(5), variable(16)

    def term_at(step):
        return build("muli", "i64", build("subi", "i64", a[row, *step], zero[[0]]), b[*step, column])

    total = build("trunci", "i32", reduction("addi", constant(7 + 2**40, "i64"), [depth], term_at))
    wanted = ((a.array - zero.array) @ b.array + 7).astype(np.int32)
    case.store(Nest([row, column], [5, 16], [Store(y.buffer.load([row, column]), total)]), wanted)
    scheduled = schedule(case.kernel, host_target())
    assert scheduled.plan.nests[0].schedule == ("packed product" if weight == "s8" else "contraction")
    loops = folds_in([root for stage in scheduled.stages for root in all_expressions(stage.body)])
    assert {each.type for loop in loops for each in loop.accumulators} == {"i32"}
    np.testing.assert_array_equal(case.result(scheduled, host_target()), wanted)
