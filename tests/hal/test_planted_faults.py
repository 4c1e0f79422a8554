"""The sanitizer finds each planted fault, and has nothing to say about the program that it was planted in."""

import os

import numpy as np
import pytest

from dispatchlens_analyses.checking import lint_findings
from dispatchlens_hal.protocol.requests import SanitizeRequest
from tests import planted_faults
from tests.support import compiled, job, kernel_program, perform, program

SEEDS = range(int(os.environ.get("MUTANTS", 3)))
ROW = "tensor<9xf32>"


def sanitized(text, inputs=None, **keywords):
    return perform(SanitizeRequest(job=job(text, inputs, **keywords)))


def codes(text, inputs=None):
    return {finding.code for finding in sanitized(text, inputs).findings}


def static_errors(text):
    findings = (finding for batch in lint_findings(program(text).chunk) for finding in batch)
    return {finding.code for finding in findings if finding.severity == "error"}


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", planted_faults.KINDS)
def test_the_mutant_is_caught_and_the_original_is_quiet(kind, seed):
    pair = planted_faults.planted(kind, seed)
    assert codes(pair.sound, pair.sound_inputs) == set()
    assert pair.code in codes(pair.mutant, pair.mutant_inputs)


@pytest.mark.parametrize(
    "kind", [planted_faults.lost_await, planted_faults.lost_host_wait, planted_faults.early_release]
)
def test_faults_of_order_need_no_run(kind):
    pair = planted_faults.planted(kind, 0)
    assert static_errors(pair.sound) == set()
    assert pair.code in static_errors(pair.mutant)


def test_fences_order_the_hal_dialect():
    text = compiled(planted_faults.planted(planted_faults.lost_barrier, 0).sound, "hal", "--compile-from=stream")
    assert static_errors(text) == set()
    (submission,) = (line for line in text.splitlines() if "hal.device.queue.execute" in line)
    awaited = submission.partition("wait(")[2].partition(")")[0]
    signalled = submission.partition("signal(")[2].partition(")")[0]
    assert "use-after-free" in static_errors(text.replace(f"wait({signalled})", f"wait({awaited})"))


@pytest.mark.parametrize(
    "body",
    [
        "%log = math.log %in0 : $\n%positive = arith.cmpf ogt, %in0, %zeros : $\n%out0 = arith.select %positive, %log, %zeros : tensor<9xi1>, $",
        "%log = math.sqrt %in0 : $\n%bad = arith.cmpf uno, %log, %log : $\n%out0 = arith.select %bad, %zeros, %log : tensor<9xi1>, $",
        "%negated = arith.negf %in0 : $\n%exp = math.exp %negated : $\n%sum = arith.addf %exp, %ones : $\n%out0 = arith.divf %ones, %sum : $",
    ],
    ids=["guarded log", "tested for NaN", "sigmoid"],
)
def test_what_a_program_handles_is_no_finding(body):
    constants = "%zeros = arith.constant dense<0.0> : $\n%ones = arith.constant dense<1.0> : $\n"
    text = kernel_program([ROW], [ROW], (constants + body).replace("$", ROW))
    assert codes(text, [np.linspace(-200, 200, 9, dtype=np.float32)]) == set()


def test_a_clean_result_names_the_sites_that_it_left_out():
    text = planted_faults.planted(planted_faults.lost_barrier, 0).sound
    first, *others = (site.op for site in program(text).sites)
    result = sanitized(text, selection=frozenset([first.start]))
    assert [(site.line, site.reason) for site in result.skipped] == [(op.line, "it is not selected") for op in others]
