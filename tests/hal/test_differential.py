"""Generated kernels on both schedules, against numpy and IREE. `KERNELS=2000` makes these the long runs."""

import os
import random
from dataclasses import replace

import numpy as np
import pytest

from dispatchlens_hal.compiler.assembling import assemble
from dispatchlens_hal.compiler.emit.stages import emit_module
from dispatchlens_hal.compiler.schedule import schedule
from dispatchlens_hal.compiler.target import Instruments, Target, host_target
from dispatchlens_hal.device import device
from dispatchlens_hal.iree.tools import IreeError
from dispatchlens_native.objects import host_cpu
from tests.generated_kernels import generate
from tests.programs import contraction
from tests.support import EXAMPLES, HOST_CPU, assert_close, compiled, iree_results, our_results, program

KEEP_F64 = "--iree-input-demote-f64-to-f32=false"
COUNT = int(os.environ.get("KERNELS", "120"))


@pytest.mark.parametrize("seed", range(COUNT))
def test_both_schedules_equal_numpy(seed, monkeypatch):
    kernel = generate(random.Random(seed))
    for settings in ({"is_scalar": True}, {"threads": 1 + seed % 3}):
        assert_close(our_results(kernel.text, kernel.inputs, **settings)[0], kernel.expected)
    # A machine with wide vectors can run the schedules for narrower ones too.
    if seed % 2 and host_target().has("avx2"):
        narrower = Target(host_cpu()[0], *(("haswell", "+avx2,+fma,+f16c") if seed % 4 == 1 else ("x86-64", "")))
        monkeypatch.setattr(device, "host_target", lambda threads, is_scalar: replace(narrower, threads=threads))
        assert_close(our_results(kernel.text, kernel.inputs)[0], kernel.expected)


@pytest.mark.parametrize("seed", range(20_000, 20_000 + COUNT // 4))
def test_a_nan_or_an_inf_reaches_only_the_results_that_depend_on_it(seed):
    with np.errstate(invalid="ignore"):
        kernel = generate(random.Random(seed), outlier=np.nan if seed % 2 else np.inf)
    assert_close(our_results(kernel.text, kernel.inputs, threads=1 + seed % 3)[0], kernel.expected)


@pytest.mark.parametrize("seed", range(10_000, 10_000 + COUNT // 8))
def test_dynamic_sizes_through_iree(seed):
    kernel = generate(random.Random(seed))
    try:
        text, (theirs,) = (
            compiled(kernel.dynamic_source, "stream", KEEP_F64),
            iree_results(kernel.dynamic_source, kernel.inputs, flags=[*HOST_CPU, KEEP_F64]),
        )
    except IreeError as error:
        pytest.skip(error.message)
    assert_close(our_results(text, kernel.inputs)[0], kernel.expected)
    # IREE 3.14 miscompiles some sliding windows over dynamic sizes, so there numpy is the only judge.
    if " + d" not in kernel.dynamic_source:
        assert_close(theirs, kernel.expected)


@pytest.mark.parametrize(
    "target",
    [
        Target("x86_64-unknown-linux-gnu", "haswell", "+avx2,+fma,+f16c"),
        Target("x86_64-unknown-linux-gnu", "skylake-avx512", "+avx2,+fma,+f16c,+avx512f,+avx512bw"),
        Target("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon"),
    ],
    ids=["avx2", "avx512", "neon"],
)
def test_every_instruction_set_compiles(target):
    texts = (
        (EXAMPLES / "dynamic.stream.mlir").read_text(),
        compiled(contraction("matmul", (9, 40), (40, 50), (9, 50), element="i8", wide="i32")),
    )
    for source in map(program, texts):
        for site in source.sites:
            module = emit_module(schedule(source.export_at(site).kernel, target), target, Instruments())
            assert f"<{target.lanes} x " in module
            assert assemble(module, target.processor).code.startswith(b"\x7fELF")
