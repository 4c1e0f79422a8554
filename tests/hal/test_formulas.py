"""Formulas that are computed as a whole keep their bounds and their special values, and look-alikes are left alone."""

import math
import operator

import numpy as np
import pytest

from dispatchlens_analyses.kernels.folds import reduction
from dispatchlens_analyses.symbolic.building import build, checked, compare, select
from dispatchlens_analyses.symbolic.nodes import constant
from dispatchlens_hal.compiler.assembling import assemble
from dispatchlens_hal.compiler.emit.stages import emit_module
from dispatchlens_hal.compiler.printing import schedule_text
from dispatchlens_hal.compiler.schedule import schedule
from dispatchlens_hal.compiler.steps import RowPhases
from dispatchlens_hal.compiler.target import Instruments, Target
from tests.emitting import AVX2
from tests.layers import DYNAMIC, Layer, f32, nest, total
from tests.support import kernel_program, our_results, type_of
from tests.test_plans import AVX512

SPECIALS = np.array([0, -0.0, np.inf, -np.inf, np.nan, 3e38, -3e38, 7, -7, 1e-30, -1e-30], np.float32)
ERF = np.vectorize(math.erf, [float])


def run(body, x, count=1):
    return our_results(kernel_program([type_of(x)], [type_of(x)] * count, body.replace("$t", type_of(x))), [x])


def test_gelu_keeps_its_bound_and_its_special_values_in_each_spelling():
    x = np.concatenate([SPECIALS, np.linspace(-7, 7, 50_001), np.geomspace(1e-20, 1, 500)]).astype(np.float32)
    body = """%one = arith.constant dense<1.0> : $t
    %half = arith.constant dense<0.5> : $t
    %root = arith.constant dense<1.41421356> : $t
    %scaled = arith.divf %in0, %root : $t
    %erf = math.erf %scaled : $t
    %gate = arith.addf %erf, %one : $t
    %half_gate = arith.mulf %gate, %half : $t
    %out0 = arith.mulf %in0, %half_gate : $t
    %half_x = arith.mulf %half, %in0 : $t
    %out1 = arith.mulf %gate, %half_x : $t
    %doubled = arith.mulf %in0, %gate : $t
    %out2 = arith.mulf %doubled, %half : $t"""
    with np.errstate(invalid="ignore", over="ignore"):
        gate = 1 + ERF(x.astype(float) / math.sqrt(2))
        rounded = gate.astype(np.float32)
        erf_saturated = np.where(rounded < 1e-8, 0, rounded)
        in_f32 = [x * (erf_saturated / 2), x / 2 * erf_saturated, x * erf_saturated / 2]
    count = len(SPECIALS)
    for got, wanted in zip(run(body, x, 3), in_f32):
        np.testing.assert_array_equal(got[:count], wanted[:count])
        assert (np.signbit(got) == np.signbit(x))[~np.isnan(got)].all()
        assert (np.abs(got[count:] - x[count:] * gate[count:] / 2) <= 2e-7 * np.abs(x[count:])).all()


def test_erf_keeps_its_digits_down_to_the_least_normal_number_and_never_passes_one():
    x = np.concatenate([np.geomspace(1.2e-38, 1e-30, 200), np.linspace(3, 5, 5000)]).astype(np.float32)
    (got,) = run("%out0 = math.erf %in0 : $t", x)
    np.testing.assert_allclose(got, ERF(x), rtol=5e-7)
    assert got.max() == 1 and (got[x >= 4] == 1).all()


def test_softmax_keeps_its_bound_and_its_special_values():
    x = np.random.default_rng(0).integers(-40 * 64, 40 * 64, (23, 43)).astype(np.float32) / 64  # Differences are exact.
    x[0, 5], x[1, 42], x[2], x[3], x[4, 1:], x[5, ::2], x[22, 7] = np.nan, np.inf, -np.inf, -3e38, -3e38, -np.inf, 3e38
    (got,) = run("%out0 = linalg.softmax dimension(1) ins(%in0 : $t) outs(%empty0 : $t) -> $t", x)
    with np.errstate(invalid="ignore"):
        weights = np.exp(x.astype(float) - np.fmax.reduce(x, 1, keepdims=True))
    np.testing.assert_allclose(got, weights / weights.sum(1, keepdims=True), rtol=5e-7)


def rowwise(rows, columns, formula, answer):
    """A layer whose `formula` takes a function from a column to its element, the row and the column."""

    def statements(x, y):
        return [nest([rows, columns], lambda m, n: (y.load([m, n]), formula(lambda k: x.load([m, k]), m, n)))]

    return Layer([(rows, columns)] * 2, statements, answer)


def maximum(length, element):
    return reduction("maxnumf", constant(-math.inf, "f32"), [length], lambda k: element(*k))


def softmax_of(rows, columns, score, scores):
    def formula(x, m, n):
        top = maximum(columns, lambda k: score(x(k), m, k))

        def weight(k):
            return f32("exp", f32("subf", score(x(k), m, k), top))

        return f32("divf", weight(n), total([columns], weight))

    def answer(x):
        weights = np.exp(scores(x) - scores(x).max(1, keepdims=True))
        return weights / weights.sum(1, keepdims=True)

    return rowwise(rows, columns, formula, answer)


def causal_softmax(size):
    return softmax_of(
        size,
        size,
        lambda x, m, k: select(compare("sle", k, m), f32("mulf", x, 3), constant(-math.inf, "f32")),
        lambda x: np.where(np.tri(len(x)), x * 3, -np.inf),
    )


def test_a_masked_softmax_computes_its_mask_and_its_exp_once_for_any_count_of_rows():
    scheduled = causal_softmax(DYNAMIC).check(AVX2, sizes=(1, 4, 7, 8, 9, 38))
    assert RowPhases(rows=8, abreast=4, prefetches=True) in scheduled.plan.nests[0].steps
    text = schedule_text(scheduled)
    assert text.count("= select") == text.count("= exp_of_nonpositive") == 4 + 1  # Abreast, and left over.


def test_a_huge_scaled_score_is_not_fused_into_its_distance_from_the_maximum():
    layer = softmax_of(5, 24, lambda x, m, k: f32("mulf", f32("addf", x, 2), 1.1e30), lambda x: (x + 2) * 1.1e30)
    layer.check(AVX2)


def test_an_exp_beside_the_maximum_of_part_of_its_row_may_overflow():
    def formula(x, m, n):
        def scaled(k):
            return f32("mulf", x(k), 1024)

        return f32("exp", f32("subf", scaled(n), maximum(2, scaled)))

    layer = rowwise(6, 16, formula, lambda x: np.where(x > (top := x[:, :2].max(1, keepdims=True)), np.inf, x == top))
    layer.check(AVX2)


def test_a_norm_of_zero_still_divides_to_nan():
    def formula(x, m, n):
        def element(k):
            return select(compare("eq", m, 2), constant(0, "f32"), x(k))

        return f32("divf", element(n), f32("sqrt", total([20], lambda k: f32("mulf", element(k), element(k)))))

    def answer(x):
        return np.where(np.arange(9)[:, None] == 2, np.nan, x / np.linalg.norm(x, axis=1, keepdims=True))

    rowwise(9, 20, formula, answer).check(AVX2)


def test_the_rows_of_a_gather_are_not_prefetched():
    def statements(table, ids, y):
        def store(m, n):
            row = checked(build("index_cast", "index", build("fptosi", "i32", ids.load([m]))), 4096, 0)
            return y.load([m, n]), f32("subf", table.load([row, n]), total([32], lambda k: table.load([row, k])))

        return [nest([16, 32], store)]

    def answer(table, ids):
        rows = table[ids.astype(int).clip(0)]
        return rows - rows.sum(1, keepdims=True)

    scheduled = Layer([(4096, 32), (16,), (16, 32)], statements, answer).check(AVX2)
    assert RowPhases(rows=16, abreast=4) in scheduled.plan.nests[0].steps


@pytest.mark.parametrize(
    ("predicate", "holds", "left", "right"),
    [
        ("ult", operator.lt, lambda m, n: 3 * n, lambda m, n: m + 20),
        ("eq", operator.eq, lambda m, n: m, lambda m, n: 12 - n),
        ("sge", operator.ge, lambda m, n: n + (m - 4) * 2**32, lambda m, n: 5),
        ("ult", lambda a, b: (a >= 0) & (a < b), lambda m, n: n - m, lambda m, n: 6),
    ],
)
def test_a_mask_that_is_made_of_indices(predicate, holds, left, right):
    def formula(x, m, n):
        return select(compare(predicate, left(m, n), right(m, n)), x(n), constant(9, "f32"))

    grid = np.indices((9, 21))
    rowwise(9, 21, formula, lambda x: np.where(holds(left(*grid), right(*grid)), x, 9)).check(AVX2)


@pytest.mark.parametrize("target", [AVX512, Target("aarch64-unknown-linux-gnu", "generic", "+neon")])
def test_chains_in_lockstep_compile_for_other_processors(target):
    llvm_ir = emit_module(schedule(causal_softmax(32).kernel, target), target, Instruments())
    assert " asm " in llvm_ir and assemble(llvm_ir, target.processor).code
