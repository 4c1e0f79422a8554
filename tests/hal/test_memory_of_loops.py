"""A loop drops a buffer on each turn. No way of running it may hold them all."""

import numpy as np
import pytest

from dispatchlens_hal.compiler.library import KernelLibrary
from dispatchlens_hal.measure.context import RunContext
from dispatchlens_hal.protocol.findings import Check
from dispatchlens_hal.protocol.requests import RunRequest, SanitizeRequest, TraceRequest
from dispatchlens_hal.worker import session
from tests.support import ROOFLINE, compiled, job, our_profile, our_run, perform, program, small_integers

TURNS = 300
WIDTH = 64
TABLE_BYTES = TURNS * WIDTH * 4
LIMIT = 12 * TABLE_BYTES
# Each turn copies the table of all sums so far.
RUNNING_SUMS = """func.func @main(%rows: tensor<300x64xf32>) -> tensor<300x64xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %turns = arith.constant 300 : index
  %no_sum = arith.constant dense<0.0> : tensor<1x64xf32>
  %no_sums = arith.constant dense<0.0> : tensor<300x64xf32>
  %end:2 = scf.for %turn = %c0 to %turns step %c1 iter_args(%sum = %no_sum, %sums = %no_sums)
      -> (tensor<1x64xf32>, tensor<300x64xf32>) {
    %row = tensor.extract_slice %rows[%turn, 0] [1, 64] [1, 1] : tensor<300x64xf32> to tensor<1x64xf32>
    %next = arith.addf %sum, %row : tensor<1x64xf32>
    %table = tensor.insert_slice %next into %sums[%turn, 0] [1, 64] [1, 1] : tensor<1x64xf32> into tensor<300x64xf32>
    scf.yield %next, %table : tensor<1x64xf32>, tensor<300x64xf32>
  }
  return %end#1 : tensor<300x64xf32>
}"""
# No two turns need a buffer of the same size.
GROWING = """func.func @main(%piece: tensor<1024xf32>) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %turns = arith.constant 100 : index
  %start = tensor.cast %piece : tensor<1024xf32> to tensor<?xf32>
  %end = scf.for %turn = %c0 to %turns step %c1 iter_args(%all = %start) -> tensor<?xf32> {
    %longer = tensor.concat dim(0) %all, %piece : (tensor<?xf32>, tensor<1024xf32>) -> tensor<?xf32>
    %negated = arith.negf %longer : tensor<?xf32>
    scf.yield %negated : tensor<?xf32>
  }
  return %end : tensor<?xf32>
}"""
ROWS = small_integers((TURNS, WIDTH))


def test_the_peak_of_a_run_does_not_grow_with_its_turns():
    peaks = [
        our_run(compiled(RUNNING_SUMS.replace("constant 300", f"constant {turns}")), [ROWS]).peak_transient_bytes
        for turns in (10, TURNS)
    ]
    assert peaks[0] == peaks[1] > 0


@pytest.mark.parametrize("phase", ["flow", "stream"])
def test_a_profile_times_the_whole_call_within_the_limit(phase):
    profile = our_profile(compiled(RUNNING_SUMS, phase), [ROWS], threads=1, memory_limit=LIMIT)
    assert profile.total.median_ns
    assert {(site.status, site.calls) for site in profile.dispatches} == {("ok", TURNS)}


def test_a_trace_and_a_checked_run_stay_within_the_limit():
    limited = job(compiled(RUNNING_SUMS), [ROWS], threads=1, memory_limit=LIMIT)
    assert perform(TraceRequest(job=limited, ring_bytes=1 << 16)).trace.total.median_ns
    checked = perform(SanitizeRequest(job=limited, checks=frozenset(Check)))
    assert (checked.stopped, checked.findings) == (None, [])


def test_replayed_calls_reuse_the_buffers_and_stay_right():
    text = compiled(RUNNING_SUMS)
    context = RunContext(program(text), KernelLibrary(), ROOFLINE, progress=lambda note: None)
    for seed in range(3):
        rows = small_integers((TURNS, WIDTH), seed=seed)
        result = session.perform(context, RunRequest(job=job(text, [rows], memory_limit=LIMIT), keeps_globals=True))
        np.testing.assert_array_equal(result.results[0], rows.cumsum(axis=0))


@pytest.mark.parametrize("memory_limit, reason", [(3 << 20, "memory limit"), (None, "sizes keep changing")])
def test_a_call_whose_buffers_cannot_be_reused_is_not_replayed(memory_limit, reason):
    profile = our_profile(compiled(GROWING), threads=1, memory_limit=memory_limit)
    assert reason in profile.total.reason
    assert {site.status for site in profile.dispatches} == {"ok"}
