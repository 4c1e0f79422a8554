"""What the search does with graphs: it says why there is none, remembers their plans, and builds them under flags."""

import re

import pytest

from dispatchlens.wording.optimizations import contents, notes, optimization_lines
from dispatchlens_hal.compiler.neighbours import neighbours
from dispatchlens_hal.iree.tools import IreeTools
from dispatchlens_hal.optimizing import flag_search, graph_search
from dispatchlens_hal.optimizing.candidates import FlagSet
from dispatchlens_hal.protocol.requests import InputProgram, OptimizeRequest
from tests.programs import contraction
from tests.support import HOST_CPU, IREE, compiled, job, perform

PRODUCT = contraction("matmul", (24, 40), (40, 48), (24, 48))
TWO_SITES = """func.func @main(%a: tensor<24x40xf32>, %b: tensor<40x40xf32>) -> tensor<24x40xf32> {
  %none = arith.constant dense<0.0> : tensor<24x40xf32>
  %x = linalg.matmul ins(%a, %b : tensor<24x40xf32>, tensor<40x40xf32>) outs(%none : tensor<24x40xf32>) -> tensor<24x40xf32>
  %y = linalg.matmul ins(%x, %b : tensor<24x40xf32>, tensor<40x40xf32>) outs(%none : tensor<24x40xf32>) -> tensor<24x40xf32>
  return %y : tensor<24x40xf32>
}"""


def test_a_segment_without_a_graph_gets_a_note_with_the_reason_and_its_line():
    with_scalable_tiles = [
        *HOST_CPU[:2],
        "--iree-llvmcpu-target-triple=aarch64-linux-gnu",
        "--iree-llvmcpu-target-cpu=neoverse-n2",
        "--iree-llvmcpu-enable-scalable-vectorization",
        "--iree-opt-data-tiling",
    ]
    text = IREE.run("iree-compile", *with_scalable_tiles, "--compile-to=stream", "-", stdin=PRODUCT.encode()).decode()
    tools = IreeTools(compile_flags=("--iree-llvmcpu-enable-scalable-vectorization",))
    optimization = perform(OptimizeRequest(job=job(text), tools=tools, budget=0.01, embedding="all")).optimization
    (note,) = (sentence for sentence in notes(optimization) if "graph" in sentence)
    match = re.fullmatch(r"Note: \d sites could not be fused into a graph: the layout of .* \(line (\d+)\)\.", note)
    assert match, note
    assert "func.func" in text.splitlines()[int(match[1]) - 1]
    assert note in contents(optimization) and note in optimization_lines(optimization)


@pytest.fixture
def with_graphs_far_ahead(monkeypatch):
    """Stands in for all timing. A search of plans takes the first neighbour of each kernel."""

    def time(_, build):
        build.nanoseconds = 1000.0 if "graph" in build.name else 9000.0

    def better_plans(timer, start, *_):
        starts.append(start)
        (kernel,) = {launch.step.kernel for wave in timer._waves for launch in wave}
        return start or {kernel: neighbours(kernel.kernel, timer.target)[0]}

    starts = []
    monkeypatch.setattr("dispatchlens_hal.optimizing.trials.Trials.time", time)
    monkeypatch.setattr("dispatchlens_hal.optimizing.running.ModuleRunner.nanoseconds", lambda _, __, guess: guess)
    monkeypatch.setattr("dispatchlens_hal.optimizing.running.ModuleRunner.export_times", lambda *_: {})
    monkeypatch.setattr("dispatchlens_hal.optimizing.trials.Trials.confirm", lambda _, build: build.status == "ok")
    monkeypatch.setattr(graph_search, "_better_plans", better_plans)
    plans = {}
    monkeypatch.setattr("dispatchlens_hal.optimizing.remembering.read_entry", lambda _, key: plans.get(key))
    monkeypatch.setattr(
        "dispatchlens_hal.optimizing.remembering.write_entry", lambda _, key, plan: plans.update({key: plan})
    )
    return starts


def test_a_leading_graph_gets_the_flags_and_the_next_search_starts_from_its_plans(with_graphs_far_ahead, monkeypatch):
    monkeypatch.setattr(flag_search, "FLAG_SETS", [FlagSet("tiled", ("--iree-opt-data-tiling",), True)])
    work = job(compiled(TWO_SITES), threads=2)
    source = InputProgram(TWO_SITES.encode(), tuple(HOST_CPU), '"model.mlir"')
    first = perform(OptimizeRequest(job=work, input_program=source, budget=600)).optimization
    assert {trial.name: trial.status for trial in first.trials} == dict.fromkeys(
        ["stock IREE", "our graph", "our graph, with searched plans", "our kernels", "tiled, our graph"], "ok"
    )

    monkeypatch.setattr("dispatchlens_hal.optimizing.building.Builder.compile_ours", lambda *_: None)
    second = perform(OptimizeRequest(job=work, budget=600)).optimization
    assert [trial.name for trial in second.trials] == ["stock IREE", "our graph"]
    assert [len(start) for start in with_graphs_far_ahead] == [0, 1]
