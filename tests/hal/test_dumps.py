"""The dumps of IREE's own pass logs run, and give numpy's results."""

import functools
import re
import subprocess

import numpy as np
import pytest

from dispatchlens_analyses.checking import first_error
from dispatchlens_analyses.model.executables import is_target_code
from dispatchlens_analyses.model.pass_logs import exports_in
from dispatchlens_analyses.model.program import default_chunk, program_of
from dispatchlens_analyses.statistics.whole_program import statistics
from dispatchlens_grammar.document import Document
from dispatchlens_hal.protocol.findings import Check, FindingCode
from dispatchlens_hal.protocol.requests import SanitizeRequest
from dispatchlens_hal.stepping.launching import Operands, Options, step_kernel
from tests.programs import contraction
from tests.support import IREE, job, lens, our_profile, our_results, perform, small_integers

TARGETS = {
    "cpu": (
        "--iree-hal-target-device=local",
        "--iree-hal-local-target-device-backends=llvm-cpu",
        "--iree-llvmcpu-target-cpu=x86-64-v3",
    ),
    "gfx942": ("--iree-hal-target-device=hip", "--iree-rocm-target=gfx942"),
    "gfx942, few rows": ("--iree-hal-target-device=hip", "--iree-rocm-target=gfx942"),
    "sm_80": ("--iree-hal-target-device=cuda", "--iree-cuda-target=sm_80"),
}
SHAPES = {"cpu": (21, 5, 19), "gfx942": (32, 32, 32), "gfx942, few rows": (8, 512, 64), "sm_80": (32, 32, 32)}
INSTRUCTIONS = dict(zip(TARGETS, ("vector.fma", "amdgpu.mfma", "amdgpu.sparse_mfma", "nvgpu.mma.sync")))


def operands(target):
    m, k, n = SHAPES[target]
    return small_integers((m, k), np.float16), small_integers((k, n), np.float16, seed=1)


def product(target):
    left, right = operands(target)
    return left.astype(np.float32) @ right.astype(np.float32)


@functools.cache
def log_of(target, *flags):
    m, k, n = SHAPES[target]
    left, right, result = f"tensor<{m}x{k}xf16>", f"tensor<{k}x{n}xf16>", f"tensor<{m}x{n}xf32>"
    source = f"""func.func @main(%a: {left}, %b: {right}) -> {result} {{
      %zero = arith.constant 0.0 : f32
      %empty = tensor.empty() : {result}
      %start = linalg.fill ins(%zero : f32) outs(%empty : {result}) -> {result}
      %product = linalg.matmul ins(%a, %b : {left}, {right}) outs(%start : {result}) -> {result}
      return %product : {result}
    }}"""
    printing = ("--mlir-print-ir-after-all", "--mlir-print-ir-after-change", "--mlir-disable-threading")
    command = [IREE.find("iree-compile"), "-", *TARGETS[target], "--compile-to=executable-targets", *printing, *flags]
    return subprocess.run(command, input=source.encode(), capture_output=True, check=True).stderr


def text_of(dump):
    return dump.document.text[dump.start : dump.end]


def kernel_dumps(log):
    """Returns the number and the dump of each version of the kernel, from its configuration to before LLVM."""
    dumps = Document(log).chunks
    return [
        (n, dump)
        for n, dump in enumerate(dumps, 1)
        if b"hal.interface" in text_of(dump) and b"func.func" in text_of(dump)
    ]


@pytest.mark.parametrize("target", TARGETS)
def test_the_dumps_of_a_matmul_run_without_a_fault(target):
    """Most are one function, whose workgroup count and size are in other dumps."""
    ops = set()
    for number, dump in kernel_dumps(log_of(target))[::-5]:
        assert first_error(dump) is None
        (export,) = exports_in(dump)
        assert not is_target_code(export.function)
        result = np.zeros_like(product(target))
        bindings = [array.reshape(-1).view(np.uint8) for array in (*operands(target), result)]
        outcome = step_kernel(export, Operands(bindings), Options(checks=number % 2 == 0))
        assert outcome.faults == [], dump.title
        np.testing.assert_array_equal(result, product(target), dump.title)
        ops |= export.function.names_inside()
    assert INSTRUCTIONS[target] in ops


def test_run_puts_a_lone_function_back_and_refuses_the_llvm_dialect(tmp_path):
    log = log_of("gfx942")
    (path := tmp_path / "passes.log").write_bytes(
        log + b"===-------===\n  Execution time report\n===-------===\n  1.0 (50%)\n"
    )
    number = [n for n, dump in kernel_dumps(log) if dump.members[0].name == "func.func"][-1]
    for name, array in zip(("a", "b", "expected"), (*operands("gfx942"), product("gfx942"))):
        np.save(tmp_path / f"{name}.npy", array)
    flags = ("--input=@a.npy", "--input=@b.npy", "--expected-output=@expected.npy")
    lens("run", path, f"--chunk={number}", *flags, cwd=tmp_path)
    chunks = Document(path.read_bytes()).chunks
    assert not chunks[-1].problems and first_error(chunks[-1]) is None
    translated = next(dump for dump in chunks if b"llvm.func" in text_of(dump))
    assert [is_target_code(export.function) for export in exports_in(translated)] == [True]


@functools.cache
def whole_dumps():
    return [text_of(dump) for _, dump in kernel_dumps(log_of("gfx942", "--mlir-print-ir-module-scope"))]


def findings_in(text, inputs):
    return perform(SanitizeRequest(job=job(text, inputs), checks=frozenset(Check))).findings


def test_sanitize_finds_a_missing_barrier_a_missing_fill_and_a_nan():
    text = next(dump for dump in whole_dumps() if b"gpu.thread_id" in dump and b"gpu.barrier" in dump)
    inputs = operands("gfx942")
    assert findings_in(text, inputs) == []
    (race,) = findings_in(re.sub(rb"gpu\.barrier.*", b"", text), inputs)
    assert race.code is FindingCode.RACE and "shared memory" in race.message and len(race.related) == 2
    (poison,) = findings_in(
        re.sub(rb"arith.constant dense<0.0+e\+00> (: vector<\w+xf32>)", rb"ub.poison \1", text), inputs
    )
    assert poison.code is FindingCode.UNINITIALIZED_READ and "poison" in poison.message
    (nan,) = findings_in(text, [np.full_like(inputs[0], np.nan), inputs[1]])
    assert nan.code is FindingCode.FIRST_NAN


def test_a_simulated_kernel_has_no_time_and_is_not_the_default_dump():
    (site,) = our_profile(whole_dumps()[-1]).dispatches
    assert not site.median_ns
    assert "no cost or time" in site.reason
    document = Document(log_of("gfx942", "--mlir-print-ir-module-scope"))
    assert statistics(program_of(document.chunks[default_chunk(document)])).dispatches[0].flops == 2 * 32**3


def test_the_constraints_for_a_tuner_compute_nothing():
    left, right = operands("gfx942")
    source = contraction("matmul", left.shape, right.shape, product("gfx942").shape, element="f16", wide="f32")
    flags = [*TARGETS["gfx942"], "--iree-codegen-emit-pipeline-constraints", "--compile-to=executable-configurations"]
    text = IREE.run("iree-compile", *flags, "-", stdin=source.encode())
    assert b"iree_codegen.smt.constraints" in text
    assert np.array_equal(our_results(text, [left, right])[0], product("gfx942"))
