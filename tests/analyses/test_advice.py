"""Advice is given where it has been measured to help, and goes once IREE has compiled the program with its remedy."""

import pytest

from dispatchlens_analyses.advice.advising import advise
from dispatchlens_analyses.host.dry_runs import dry_run
from tests.support import IREE, program

FOLDING = "--iree-opt-aggressively-propagate-transposes"
# A linear layer as PyTorch exports it: a batched product, whose transpose IREE does not fold by default.
LINEAR = """
util.global private @weight = #flow.parameter.named<"model"::"layers.0.proj.weight"> : tensor<512x512xf32>
util.func public @main(%x: tensor<1x4x512xf32>) -> tensor<1x4x512xf32> {
  %stored = util.global.load @weight : tensor<512x512xf32>
  %blank = tensor.empty() : tensor<512x512xf32>
  %w = linalg.transpose ins(%stored : tensor<512x512xf32>) outs(%blank : tensor<512x512xf32>) permutation = [1, 0]
  %b = tensor.expand_shape %w [[0, 1], [2]] output_shape [1, 512, 512] : tensor<512x512xf32> into tensor<1x512x512xf32>
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty() : tensor<1x4x512xf32>
  %filled = linalg.fill ins(%zero : f32) outs(%empty : tensor<1x4x512xf32>) -> tensor<1x4x512xf32>
  %y = linalg.batch_matmul ins(%x, %b : tensor<1x4x512xf32>, tensor<1x512x512xf32>)
         outs(%filled : tensor<1x4x512xf32>) -> tensor<1x4x512xf32>
  util.return %y : tensor<1x4x512xf32>
}"""
# A weight that is transposed and returned. No flag can fold that.
RETURNED = """
util.global private @weight = #flow.parameter.named<"model"::"table"> : tensor<512x512xf32>
util.func public @main(%x: tensor<512x512xf32>) -> (tensor<512x512xf32>, tensor<512x512xf32>) {
  %stored = util.global.load @weight : tensor<512x512xf32>
  %blank = tensor.empty() : tensor<512x512xf32>
  %w = linalg.transpose ins(%stored : tensor<512x512xf32>) outs(%blank : tensor<512x512xf32>) permutation = [1, 0]
  %y = math.exp %x : tensor<512x512xf32>
  util.return %y, %w : tensor<512x512xf32>, tensor<512x512xf32>
}"""


def cpu(name, architecture="x86_64"):
    device = "--iree-hal-target-device=local", "--iree-hal-local-target-device-backends=llvm-cpu"
    return *device, f"--iree-llvmcpu-target-triple={architecture}-linux-gnu", f"--iree-llvmcpu-target-cpu={name}"


def advice_for(source, flags, known_flags=()):
    module = program(IREE.run("iree-compile", *flags, "--compile-to=stream", "-", stdin=source.encode()))
    return {entry.code: entry for entry in advise(module, dry_run(module, module.entry_point("main")), known_flags)}


def test_the_flag_for_transposed_weights_works():
    advice = advice_for(LINEAR, cpu("x86-64-v3"))["weights-transposed-at-load"]
    assert FOLDING in advice.remedy and "opt-level" not in advice.remedy
    assert advice.saves_bytes == 512 * 512 * 4
    assert advice_for(LINEAR, [*cpu("x86-64-v3"), FOLDING]) == {}


def test_a_generic_target_is_named_first():
    assert list(advice_for(LINEAR, cpu("generic"))) == ["generic-cpu", "weights-transposed-at-load"]


def test_a_flag_is_not_advised_where_it_cannot_help_or_is_given():
    assert advice_for(RETURNED, cpu("x86-64-v3")) == {}
    assert advice_for(LINEAR, cpu("x86-64-v3"), known_flags=["--iree-opt-level=O3"]) == {}


@pytest.mark.parametrize("flags", [cpu("generic", "aarch64"), ["--iree-hal-target-device=vulkan"]], ids=["arm", "gpu"])
def test_targets_that_were_not_measured_get_no_advice(flags):
    assert advice_for(LINEAR, flags) == {}
