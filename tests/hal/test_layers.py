"""The plans for the layers of networks give numpy's results, with the vectors of AVX2 and of AVX-512."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from dispatchlens_analyses.kernels.effect_nodes import PrefetchHint
from dispatchlens_analyses.kernels.ir import Buffer, Loop, all_expressions
from dispatchlens_analyses.symbolic.building import substitute
from dispatchlens_analyses.symbolic.nodes import bounds, nodes_in, variable
from dispatchlens_analyses.symbolic.sizes import evaluate
from dispatchlens_hal.compiler.neighbours import Tuning, neighbours
from dispatchlens_hal.compiler.schedule import schedule
from dispatchlens_hal.compiler.steps import (
    Blocking,
    FixedSplit,
    MicroKernel,
    OneRow,
    RegisterTile,
    RepackFilters,
    RowPhases,
    ShortSum,
    SlidingWindow,
    StreamRows,
    TransposeTiles,
)
from dispatchlens_hal.compiler.target import Caches
from dispatchlens_hal.machine import data_cache_bytes
from tests import emitting
from tests.layers import DYNAMIC, SIZE, Layer, convolution, f32, global_pooling, linear, nest, softmax, total, transpose
from tests.support import kernel_program, our_results, type_of

AVX2 = replace(emitting.AVX2, threads=2, caches=Caches(l2_bytes=32 << 10))
AVX512 = replace(emitting.AVX512, threads=3)


def step_of(kind, scheduled):
    return scheduled.plan.nests[0].find(kind)


@pytest.mark.parametrize(
    ("layer", "processor"),
    [
        (linear(49, 40, 24, "clamp"), AVX512),
        (linear(197, 197, 16), AVX2),
        (linear(3, 13, 9, weights=()), AVX2),
        (convolution(7, 16, 24, 1), AVX512),
        (convolution(9, 3, 40, 3, stride=2), AVX2),
        (convolution(29, 2, 20, 2, stride=2), AVX2),
    ],
)
def test_channels_that_fill_no_whole_panel_are_stored_straight_from_the_registers(layer, processor):
    assert step_of(MicroKernel, layer.check(processor)).stores_directly


@pytest.mark.parametrize(
    ("layer", "processor", "kind"),
    [
        (linear(50, 72, 16, "erf"), AVX2, RegisterTile),
        (convolution(13, 24, None, 3, activation="silu"), AVX512, SlidingWindow),
        (convolution(7, 20, None, 7), AVX2, SlidingWindow),
        (convolution(5, 16, None, 5, stride=2), AVX2, RepackFilters),
        (convolution(7, 256, None, 3), AVX2, FixedSplit),
        (softmax(37, 37), AVX2, RowPhases),
        (softmax(1, 100), AVX512, RowPhases),
        (global_pooling(9, 96), replace(AVX2, threads=1), StreamRows),
        (transpose(125, 190), AVX2, TransposeTiles),
    ],
)
def test_a_layer_gets_its_step(layer, processor, kind):
    assert step_of(kind, layer.check(processor))


@pytest.mark.parametrize("filters", [8, 5])
def test_the_pixels_of_a_convolution_with_few_filters_share_their_loads(filters):
    scheduled = convolution(14, 20, filters, 3).check(AVX2)
    assert step_of(MicroKernel, scheduled).unrolls_window
    assert step_of(RegisterTile, scheduled).mr <= 7


def test_rows_of_any_length_go_through_phases():
    assert step_of(RowPhases, softmax(DYNAMIC, DYNAMIC).check(AVX2, sizes=(1, 9, 70)))


@pytest.mark.parametrize(
    ("layer", "kind", "sizes"),
    [
        (linear(DYNAMIC, 40, 24, "clamp"), OneRow, (0, 1, 2, 50)),
        (linear(DYNAMIC, 16, 24, weights=()), OneRow, (0, 1, 2)),
        (linear(9, 16, DYNAMIC), ShortSum, (0, 5, 192, 193, 500)),
    ],
)
def test_a_launch_runs_the_stage_for_its_class_of_sizes(layer, kind, sizes):
    scheduled = layer.check(AVX2, sizes=sizes)
    assert step_of(kind, scheduled)
    assert sum(stage.is_constant for stage in scheduled.stages) <= 1
    general = next(stage for stage in scheduled.stages if not stage.is_constant)
    assert [evaluate(general.count, {SIZE: size}) > 0 for size in (1, sizes[-1])] == [False, True]


@pytest.mark.parametrize("filters", [1, 16])
def test_a_long_signal_is_shared_out_though_its_batch_is_dynamic(filters):
    def statements(x, w, y):
        def store(n, t, f):
            return y.load([n, t, f]), total(
                [8, 3], lambda c, k: f32("mulf", x.load([n, t + 2 * k, c]), w.load([f, c, k]))
            )

        return [nest([batch, DYNAMIC, filters], store)]

    def answer(x, w):
        return np.einsum("ntck,fck->ntf", sliding_window_view(x, 5, 1)[..., ::2], w)

    batch = DYNAMIC % 4
    layer = Layer([(batch, DYNAMIC + 4, 8), (filters, 8, 3), (batch, DYNAMIC, filters)], statements, answer, (1,))
    packing, work = layer.check(AVX2, sizes=(1, 39, 4001)).stages
    assert packing.is_constant and evaluate(work.count, {SIZE: 4001}) >= 2


def test_the_groups_of_a_convolution_take_turns_on_a_few_pixels():
    def statements(x, w, y):
        def store(g, m, n):
            return y.load([m, g, n]), total([8], lambda k: f32("mulf", x.load([m, g, k]), w.load([g, n, k])))

        return [nest([6, 900, 8], store)]

    layer = Layer([(900, 6, 8), (6, 8, 8), (900, 6, 8)], statements, partial(np.einsum, "mgk,gnk->mgn"), (1,))
    assert step_of(Blocking, layer.check(AVX2)).row_groups >= 8


def test_weights_are_not_prefetched_far_past_their_end_however_many_rows_there_are():
    layer = linear(DYNAMIC, 256, 64)
    general = schedule(layer.kernel, layer.target(AVX2)).stages[1]
    places = [hint.place for hint in nodes_in(all_expressions(general.body), PrefetchHint)]
    (weight,) = {place for place in places if place.buffer.is_temporary and place.args[0].op == "sum"}
    (index,) = substitute(weight.args, {counter: min(bounds(counter).high, 10**6) for counter in weight.free})
    assert evaluate(index, {SIZE: 10**7}) < 2 * weight.buffer.shape[0]


def test_the_threads_share_whichever_factor_is_larger():
    def blocking(layer):
        return step_of(Blocking, schedule(layer.kernel, layer.target(replace(emitting.AVX2, threads=2))))

    many_rows, many_weights = blocking(linear(3136, 144, 24)), blocking(linear(49, 960, 160))
    assert many_rows.nc == 144 and many_rows.row_groups % 2 == 0
    assert many_weights.row_groups == 1 and many_weights.nc <= 480


@pytest.mark.parametrize("has_weights_for_each", [False, True])
def test_weights_are_packed_ahead_of_a_loop_unless_it_moves_them(has_weights_for_each):
    def statements(x, w, y):
        band, hidden = variable(2), Buffer("f32", (6, 16))
        matrix = band if has_weights_for_each else 0

        def product(m, n):
            return hidden.load([m, n]), total([8], lambda k: f32("mulf", x.load([band, m, k]), w.load([matrix, n, k])))

        body = [nest([6, 16], product), nest([6, 16], lambda m, n: (y.load([band, m, n]), hidden.load([m, n])))]
        return [Loop(band, 2, body, is_parallel=True)]

    def answer(x, w):
        return x @ (w if has_weights_for_each else w[:1]).transpose(0, 2, 1)

    scheduled = Layer([(2, 6, 8), (2, 16, 8), (2, 6, 16)], statements, answer, weights=(1,)).check(AVX2)
    assert [stage.is_constant for stage in scheduled.stages] == ([False] if has_weights_for_each else [True, False])


def test_neighbours_are_other_plans_with_the_same_results():
    layer = linear(50, 48, 16, "clamp")
    target = layer.target(AVX2)
    tunings = neighbours(layer.kernel, target)[:3]
    assert [type(tuning.steps[0][-1]) for tuning in tunings] == [RegisterTile, Blocking, MicroKernel]
    further = neighbours(layer.kernel, target, tunings[0])[1]
    assert further.steps[0][0] == tunings[0].steps[0][0]
    assert Tuning.from_json(further.to_json()) == further
    plans = {layer.check(AVX2, tuning.steps).plan for tuning in (*tunings, further)}
    assert len(plans - {schedule(layer.kernel, target).plan}) == 4


@pytest.mark.parametrize(
    ("op", "bound"), [("maximumf", 0.0), ("maximumf", -0.0), ("minimumf", 0.0), ("minimumf", -0.0)]
)
def test_a_bound_keeps_nan_and_orders_the_zeros(op, bound):
    x = np.array([np.nan, -0.0, 0.0, -1, 1], np.float32)
    kind = type_of(x)
    body = f"%bound = arith.constant dense<{bound}> : {kind}\n%out0 = arith.{op} %in0, %bound : {kind}"
    (got,) = our_results(kernel_program([kind], [kind], body), [x])
    extreme = max if op == "maximumf" else min
    wanted = [extreme(value, bound, key=lambda number: (number, np.copysign(1, number))) for value in x[1:]]
    assert np.isnan(got[0]) and got[1:].tobytes() == np.array(wanted, np.float32).tobytes()


def test_the_caches_are_read_from_the_system(tmp_path):
    for number, (level, kind, size) in enumerate([(1, "Data", 48), (1, "Instruction", 32), (2, "Unified", 1024)]):
        folder = tmp_path / f"sys/devices/system/cpu/cpu0/cache/index{number}"
        folder.mkdir(parents=True)
        for name, text in {"level": level, "type": kind, "size": f"{size}K"}.items():
            (folder / name).write_text(f"{text}\n")
    assert data_cache_bytes(tmp_path) == {1: 48 << 10, 2: 1 << 20}
    assert data_cache_bytes(tmp_path / "elsewhere") == {}
