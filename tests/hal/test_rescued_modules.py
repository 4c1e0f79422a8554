"""`optimize` writes a right module where stock IREE fails or is very slow."""

import os
import sys

import numpy as np
import pytest

from dispatchlens.wording.optimizations import headline
from dispatchlens_analyses.errors import ProgramError
from dispatchlens_hal.iree.tools import IreeTools
from dispatchlens_hal.optimizing import baselines, embedding
from dispatchlens_hal.optimizing.finals import run_finals
from dispatchlens_hal.optimizing.trials import Build
from dispatchlens_hal.protocol.requests import OptimizeRequest
from tests.hal.test_optimized_modules import elementwise, on_iree, optimized, without_timing  # noqa: F401
from tests.support import IREE, assert_close, compiled, job, perform, program, small_integers

# IREE 3.14 copies each flattened slice outside its workgroups, and then refuses its own code.
STEPS = """func.func @main(%x: tensor<?x?xf32>) -> tensor<?xf32> {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %rows = tensor.dim %x, %zero : tensor<?x?xf32>
  %columns = tensor.dim %x, %one : tensor<?x?xf32>
  %count = arith.subi %columns, %one : index
  %length = arith.muli %rows, %count : index
  %steps = flow.dispatch.region -> (tensor<?xf32>{%length}) {
    %l = tensor.extract_slice %x[0, 0] [%rows, %count] [1, 1] : tensor<?x?xf32> to tensor<?x?xf32>
    %r = tensor.extract_slice %x[0, 1] [%rows, %count] [1, 1] : tensor<?x?xf32> to tensor<?x?xf32>
    %before = tensor.collapse_shape %l [[0, 1]] : tensor<?x?xf32> into tensor<?xf32>
    %after = tensor.collapse_shape %r [[0, 1]] : tensor<?x?xf32> into tensor<?xf32>
    %empty = tensor.empty(%length) : tensor<?xf32>
    %d = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
        ins(%after, %before : tensor<?xf32>, tensor<?xf32>) outs(%empty : tensor<?xf32>) {
    ^bb0(%a: f32, %b: f32, %unused: f32):
      %step = arith.subf %a, %b : f32
      linalg.yield %step : f32
    } -> tensor<?xf32>
    flow.return %d : tensor<?xf32>
  }
  %sizes = math.absf %steps : tensor<?xf32>
  return %sizes : tensor<?xf32>
}"""
MAGNITUDES = elementwise("%out = math.absf %in : f32", "tensor<24xf32>")


def test_our_kernel_takes_the_place_of_one_that_iree_cannot_compile(on_iree):  # noqa: F811
    result = optimized(compiled(STEPS), [small_integers((3, 9))], embedding="auto")
    optimization = result.optimization
    assert [trial.status for trial in optimization.trials] == ["failed", "ok", "ok"]
    assert (optimization.speedup, optimization.stock_ns) == (None, None)
    assert "no speed-up to state, as stock IREE fails: iree-compile failed" in optimization.notes[0]
    assert "Stock IREE gave no time" in headline(optimization)
    assert optimization.dispatches[0].reason == "IREE cannot compile its own"
    assert optimization.checks[0].against == "our CPU HAL"
    values = small_integers((5, 21))
    assert_close(on_iree(result, [values]), np.abs(np.diff(values)).ravel())


def test_the_site_is_named_if_ours_may_not_take_it():
    with pytest.raises(ProgramError, match=r"stock IREE fails.*no kernels were to be embedded") as refusal:
        optimized(compiled(STEPS), [small_integers((3, 9))], embedding="none")
    assert refusal.value.op.name == "stream.cmd.dispatch"


def tools_whose_stock_trial(action, tool, folder):
    """IREE's tools, of which one first runs a shell command if it is given the stock module."""
    for name in ("iree-compile", "iree-run-module"):
        first = f'case "$*" in *trial0*) echo >> {folder}/uses; {action};; esac' if name == tool else ""
        (folder / name).write_text(f'#!/bin/sh\n{first}\nexec {IREE.find(name)} "$@"\n')
        os.chmod(folder / name, 0o755)
    return IreeTools(str(folder))


def optimized_with(tools):
    return perform(OptimizeRequest(job=job(compiled(MAGNITUDES)), tools=tools, budget=0.01, embedding="all"))


needs_shell = pytest.mark.skipif(sys.platform == "win32", reason="the stand-ins for the tools are shell scripts")


@needs_shell
@pytest.mark.parametrize(
    ("tool", "action", "reason"),
    [
        ("iree-compile", "exec sleep 600", "too slow for this budget: iree-compile was stopped"),
        ("iree-run-module", "kill -SEGV $$", "stock IREE fails: iree-run-module crashed"),
    ],
)
def test_a_stock_module_that_never_answers_is_not_waited_for(tool, action, reason, tmp_path, monkeypatch, on_iree):  # noqa: F811
    monkeypatch.setattr(baselines, "_LEAST_ALLOWANCE", 1 if tool == "iree-compile" else 60)
    result = optimized_with(tools_whose_stock_trial(action, tool, tmp_path))
    assert result.optimization.speedup is None
    assert reason in result.optimization.notes[0] and "our CPU HAL alone" in result.optimization.notes[1]
    assert (tmp_path / "uses").read_text() == "\n"
    assert_close(on_iree(result, [small_integers((24,))]), np.abs(small_integers((24,))))


@needs_shell
def test_a_wrong_kernel_of_ours_is_not_delivered_for_want_of_stock_iree(tmp_path, monkeypatch):
    spoiled = program(compiled(MAGNITUDES).replace("math.absf", "arith.negf"))
    embeddable = embedding.embeddable
    wrong = spoiled.export_at(spoiled.sites[0])
    monkeypatch.setattr(embedding, "embeddable", lambda _, *rest: embeddable(wrong, *rest))
    with pytest.raises(ProgramError, match=r"stock IREE fails.*with our kernels, result 0 .* our CPU HAL has"):
        optimized_with(tools_whose_stock_trial("exit 1", "iree-compile", tmp_path))


class Runner:
    """Stands in for IREE's tools, for modules whose calls take known times."""

    def __init__(self, seconds):
        self.seconds = {build.binary: value for build, value in seconds.items()}
        self.first_run_seconds = {}
        self.runs = []

    def outputs(self, binary, calls, time_limit=None):
        self.runs.append(binary)
        self.first_run_seconds[binary] = self.seconds[binary]
        return []

    def nanoseconds(self, binary, expected):
        self.runs.append(binary)
        return 1e9 * self.seconds[binary]


@pytest.mark.parametrize(("our_seconds", "is_run_again"), [(0.1, False), (6, True)])
def test_stock_iree_makes_the_further_calls_unless_it_alone_is_slow(our_seconds, is_run_again, tmp_path):
    stock, ours = (Build(name, (), tmp_path / name, status="unverified") for name in ("stock", "ours"))
    runner = Runner({stock: 9, ours: our_seconds})
    runs = baselines._Runs(runner, stock, ours, seconds=30)
    assert runs.outputs("tuning", may_decline=True) == []
    assert (runs.outputs("further", may_decline=True) is not None) == is_run_again

    stock.nanoseconds, ours.nanoseconds = 9e9, 1e9 * our_seconds
    runner.runs.clear()
    verdict = run_finals(runner, stock, [ours], deadline=0, progress=lambda note: None)
    assert verdict.speedup == pytest.approx(9 / our_seconds)
    assert (stock.binary in runner.runs) == is_run_again == (verdict.rounds > 0)
