import subprocess

import numpy as np
import pytest

from dispatchlens_analyses.model.program import program_of
from dispatchlens_analyses.statistics.iree_csv import csv_report
from dispatchlens_analyses.statistics.lowering import lowering
from dispatchlens_analyses.statistics.whole_program import statistics
from dispatchlens_grammar.document import Document
from tests.programs import FILL, LAYERS, N_TIMES, SLICES, UNTIL_SMALL, commands, contraction, step
from tests.support import EXAMPLES, IREE, compiled, kernel_program, our_run, program, stats, tensor

DYNAMIC = (EXAMPLES / "dynamic.stream.mlir").read_text()


def main_of(report):
    return next(function for function in report.functions if function.name == "main")


@pytest.mark.parametrize("source", [LAYERS, SLICES, UNTIL_SMALL], ids=["layers", "slices", "loop"])
def test_csv_equals_irees(source):
    text = compiled(source)
    dump = "--pass-pipeline=builtin.module(iree-stream-dump-statistics{output-format=csv})"
    theirs = subprocess.run(
        [IREE.find("iree-opt"), dump, "-"], input=text, capture_output=True, text=True, check=True
    ).stderr
    assert csv_report(program(text)).strip() == theirs.strip()


@pytest.mark.parametrize("phase", ["flow", "stream", "executable-sources", "executable-configurations"])
def test_the_cost_of_a_matmul_in_every_phase(phase):
    (site,) = stats(compiled(contraction("matmul", (7, 12), (12, 20), (7, 20)), phase)).dispatches
    assert (site.flops, site.bytes_read, site.bytes_written) == (
        2 * 7 * 12 * 20,
        4 * (7 * 12 + 12 * 20),
        4 * 7 * 20,
    )


def test_a_strided_convolution_reads_only_what_its_windows_cover():
    source = contraction(
        "conv_2d_nhwc_hwcf", (1, 9, 9, 3), (3, 3, 3, 8), (1, 4, 4, 8), "{strides = dense<2> : tensor<2xi64>}"
    )
    (site,) = stats(compiled(source)).dispatches
    assert (site.flops, site.bytes_read) == (2 * 4 * 4 * 8 * 27, 4 * (9 * 9 * 3 + 27 * 8))


def test_attention_and_softmax_follow_their_closed_forms():
    q = tensor((2, 5, 8))
    k = tensor((2, 7, 8))
    v = tensor((2, 7, 4))
    out = tensor((2, 5, 4))
    maps = ", ".join(
        f"affine_map<(b, m, d, k, n) -> ({results})>" for results in ("b, m, d", "b, k, d", "b, k, n", "", "b, m, n")
    )
    body = f"""%scale = arith.constant 0.5 : f32
      %out0 = iree_linalg_ext.attention <indexing_maps = [{maps}]> ins(%in0, %in1, %in2, %scale : {q}, {k}, {v}, f32) outs(%empty0 : {out}) {{
      ^bb0(%score: f32):
        iree_linalg_ext.yield %score : f32
      }} -> {out}"""
    assert stats(kernel_program([q, k, v], [out], body)).dispatches[0].flops == 2 * 5 * 7 * (2 * 8 + 1 + 5 + 2 * 4)
    softmax = f"%out0 = linalg.softmax dimension(2) ins(%in0 : {q}) outs(%empty0 : {q}) -> {q}"
    assert stats(kernel_program([q], [q], softmax)).dispatches[0].flops == 5 * 80


def test_dynamic_sizes_are_expressions_until_they_are_given():
    function = main_of(stats(DYNAMIC))
    assert (function.flops, function.flops_figure.formula, function.symbols) == (
        None,
        "261·n²",
        {"n": "dimension 0 of input 0"},
    )
    assert main_of(stats(DYNAMIC, (30, 64, "f32"))).flops == 261 * 30**2


@pytest.mark.parametrize("phase", ["flow", "stream"])
def test_trip_counts_multiply_through(phase):
    text = compiled(N_TIMES, phase)
    assert main_of(stats(text)).flops_figure.formula == "n²"
    assert [main_of(stats(text, (n, "f32"))).flops for n in (5, 100_000)] == [25, 10**10]


@pytest.mark.parametrize("phase", ["flow", "stream", "hal"])
def test_what_only_a_run_decides_is_unknown_and_not_zero(phase):
    function = main_of(stats(compiled(UNTIL_SMALL, phase)))
    assert function.dispatches is None and "only a run decides" in function.dispatches_figure.reason
    assert function.not_evaluated == []


def test_an_unknown_kernel_op_makes_its_cost_unknown():
    (site,) = stats(commands(step(0, 64), kernel="%result = future.op %loaded : tensor<16xf32>")).dispatches
    assert site.flops is None and "future.op" in site.flops_figure.reason


@pytest.mark.parametrize("text", [(EXAMPLES / "hidden_nan.stream.mlir").read_text(), None], ids=["stream", "flow"])
def test_peak_memory_is_what_the_device_allocates(text):
    text = text or compiled(LAYERS, "flow")
    assert main_of(stats(text)).peak_transient_bytes == our_run(text).peak_transient_bytes > 0
    assert (
        main_of(stats(DYNAMIC, (9, 64, "f32"))).peak_transient_bytes
        == our_run(DYNAMIC, [np.ones((9, 64), np.float32)]).peak_transient_bytes
    )


def test_live_bytes_and_the_critical_path():
    report = stats(commands(FILL + step(0, 64) + step(0, 128) + step(64, 192)))
    first, second, third = (site.line for site in report.dispatches)
    assert [site.live_bytes for site in report.dispatches] == [128, 192, 128]
    assert {tensor.producer for tensor in main_of(report).fullest.tensors} == {first - 1, first, second}
    assert report.submissions[0].critical_path == [first - 1, first, third]


def test_globals_say_where_they_come_from():
    assert [(entry.bytes, entry.source) for entry in stats(compiled(LAYERS)).globals] == [(16 * 24 * 4, "inline")]
    assert {entry.source for entry in stats((EXAMPLES / "transformer.stream.mlir").read_text()).globals} == {
        "parameter"
    }


def test_lowering_updates_a_dead_tensor_in_place_and_adds_only_needed_barriers():
    flow = program(compiled(SLICES, "flow"))
    plan = lowering(flow, flow.entry_point(None))
    assert [command.kind for command in plan.commands] == ["dispatch", "barrier", "copy", "barrier", "dispatch"]
    assert sorted((allocation.kind, allocation.bytes) for allocation in plan.allocations) == [
        ("output", 48),
        ("output", 96),
    ]


def test_an_update_outside_its_target_is_a_warning_and_still_follows_the_copy():
    flow = program("""util.func public @main(%part: tensor<2xf32>, %whole: tensor<6xf32>) -> (tensor<6xf32>, tensor<6xf32>) {
      %c7 = arith.constant 7 : index
      %new = flow.tensor.update %part, %whole[%c7] : tensor<2xf32> -> %whole as tensor<6xf32>
      util.return %new, %whole : tensor<6xf32>, tensor<6xf32>
    }""")
    plan = lowering(flow, flow.entry_point(None))
    assert [command.kind for command in plan.commands] == ["copy", "barrier", "copy"]
    assert "bytes 28 to 36 of 24" in plan.warnings[0]


def test_an_edit_to_a_kernel_reaches_the_cost_of_its_site():
    document = Document(commands(step(0, 64)).encode())
    assert statistics(program_of(document.chunks[0])).dispatches[0].flops == 16
    start = document.text.index(b"arith.negf %loaded")
    document.edit(start, start + 18, b"math.fma %loaded, %loaded, %loaded")
    assert statistics(program_of(document.chunks[0])).dispatches[0].flops == 32
