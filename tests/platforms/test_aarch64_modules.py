"""Optimised modules for AArch64 run right on IREE's AArch64 runtime. `run.sh` gives the command that emulates it."""

import os
import random
import shlex
import subprocess

import numpy as np
import pytest

from tests.generated_kernels import generate
from tests.programs import LAYERS, contraction
from tests.support import EXAMPLES, assert_close, iree_results, lens_json, small_integers

RUNNER, TOOLS = (os.environ.get(name) for name in ("AARCH64_RUNNER", "AARCH64_TOOLS"))
pytestmark = pytest.mark.skipif(not RUNNER, reason="`make test-platforms` runs these")


@pytest.fixture
def check(tmp_path):
    """Optimises for a processor, which qemu then emulates, so that an instruction which it lacks is a crash."""

    def run(source, inputs, expected, cpu="neoverse-n1", rtol=0.0, atol=0.0):
        (tmp_path / "model.mlir").write_text(source)
        for number, values in enumerate(inputs):
            np.save(tmp_path / f"{number}.npy", values)
        specs = [f"--input=@{tmp_path}/{number}.npy" for number in range(len(inputs))]
        target = ("target-triple=aarch64-linux-gnu", f"target-cpu={cpu}")
        runner = f"{RUNNER} -cpu {'max' if cpu == 'neoverse-v1' else cpu}"
        module = tmp_path / "model.vmfb"
        flags = [*specs, *(f"--iree-compile-flag=--iree-llvmcpu-{flag}" for flag in target), f"--output={module}"]
        report = lens_json("optimize", tmp_path / "model.mlir", *flags, "--runner", runner, "--runner-tools", TOOLS)
        assert [trial["reason"] for trial in report["trials"][1:] if trial["status"] != "ok"] == []
        assert {site["chosen"] for site in report["dispatches"]} == {"ours"} and report["checks"]
        assert report["speedup"] is None and report["optimized_ns"] is None

        command = [*shlex.split(runner), f"{TOOLS}/iree-run-module", f"--module={module}", "--device=local-task"]
        subprocess.run([*command, *specs, f"--output=@{tmp_path}/y.npy"], check=True)
        assert_close(np.load(tmp_path / "y.npy"), expected, rtol, atol)

    return run


def test_layers_with_packed_weights(check):
    inputs = [small_integers((5, 16)) / 4, small_integers((24, 8)) / 4]
    check(LAYERS, inputs, iree_results(LAYERS, inputs)[0], "cortex-a53", 1e-4, 1e-6)


def test_dynamic_sizes(check):
    source, inputs = (EXAMPLES / "dynamic.mlir").read_text(), [small_integers((33, 64)) / 8]
    check(source, inputs, iree_results(source, inputs)[0], rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("cpu", ["cortex-a53", "neoverse-n1", "neoverse-v1"])
def test_byte_products_without_dot_products_with_them_and_with_i8mm(cpu, check):
    left, right = (np.random.default_rng(0).integers(-128, 128, shape, np.int8) for shape in ((19, 70), (70, 45)))
    source = f"""func.func @main(%x: tensor<19x70xi8>) -> tensor<19x45xi32> {{
      %weights = arith.constant dense<{right.tolist()}> : tensor<70x45xi8>
      %none = arith.constant dense<0> : tensor<19x45xi32>
      %y = linalg.matmul ins(%x, %weights : tensor<19x70xi8>, tensor<70x45xi8>) outs(%none : tensor<19x45xi32>) -> tensor<19x45xi32>
      return %y : tensor<19x45xi32>
    }}"""
    check(source, [left], left.astype(np.int32) @ right, cpu)


def _weighted(operands, result, body, maps, summed_loops):
    """Returns a function of one generic op, whose first operand is its argument. The others are types with constants."""
    (x, _), *weights = operands
    return f"""func.func @main(%in0: {x}) -> {result} {{
      {" ".join(f"%in{n} = arith.constant dense<{data.tolist()}> : {kind}" for n, (kind, data) in enumerate(weights, 1))}
      %none = arith.constant dense<{"0.0" if "f32" in result else "0"}> : {result}
      %y = linalg.generic {{indexing_maps = [{", ".join(f"affine_map<({maps[0]}) -> ({used})>" for used in maps[1:])}],
        iterator_types = ["parallel", "parallel", {", ".join(['"reduction"'] * summed_loops)}]}}
        ins({", ".join(f"%in{n}" for n in range(len(operands)))} : {", ".join(kind for kind, _ in operands)})
        outs(%none : {result}) {{ {body} }} -> {result}
      return %y : {result}
    }}"""


def test_unsigned_times_signed_bytes_with_i8mm(check):
    left, right = (np.random.default_rng(0).integers(-128, 128, shape, np.int8) for shape in ((19, 70), (70, 45)))
    body = """^bb0(%a: i8, %b: i8, %sum: i32): %left = arith.extui %a : i8 to i32 %right = arith.extsi %b : i8 to i32
      %product = arith.muli %left, %right : i32 %next = arith.addi %sum, %product : i32 linalg.yield %next : i32"""
    operands = [("tensor<19x70xi8>", None), ("tensor<70x45xi8>", right)]
    source = _weighted(operands, "tensor<19x45xi32>", body, ["m, n, k", "m, k", "k, n", "m, n"], 1)
    check(source, [left], left.view(np.uint8).astype(np.int32) @ right, "neoverse-v1")


def test_weights_of_four_bits(check):
    x, scales = small_integers((1, 3, 32)), small_integers((3, 40))
    weights = np.random.default_rng(0).integers(-8, 8, (3, 32, 40))
    body = """^bb0(%a: f32, %b: i4, %scale: f32, %sum: f32): %real = arith.sitofp %b : i4 to f32
      %weight = arith.mulf %real, %scale : f32 %product = arith.mulf %a, %weight : f32
      %next = arith.addf %sum, %product : f32 linalg.yield %next : f32"""
    operands = [("tensor<1x3x32xf32>", None), ("tensor<3x32x40xi4>", weights), ("tensor<3x40xf32>", scales)]
    source = _weighted(operands, "tensor<1x40xf32>", body, ["m, n, g, k", "m, g, k", "g, k, n", "g, n", "m, n"], 2)
    check(source, [x], np.einsum("mgk,gkn,gn->mn", x, weights, scales).astype(np.float32))


def test_halves(check):
    left, right = small_integers((19, 70), np.float16), small_integers((70, 45), np.float16)
    source = contraction("matmul", left.shape, right.shape, (19, 45), element="f16", wide="f32")
    check(source, [left, right], left.astype(np.float32) @ right)


def test_math_functions_of_huge_angles(check):
    x = np.geomspace(1e-3, 1e38, 61).astype(np.float32)
    source = """func.func @main(%x: tensor<61xf32>) -> tensor<61xf32> {
      %sine = math.sin %x : tensor<61xf32>
      %y = math.powf %x, %sine : tensor<61xf32>
      return %y : tensor<61xf32>
    }"""
    check(source, [x], x ** np.sin(x), rtol=2e-5)


@pytest.mark.parametrize("seed", range(int(os.environ.get("MODULES", "4"))))
def test_generated_kernels(seed, check):
    kernel = generate(random.Random(40_000 + seed))
    check(kernel.dynamic_source if seed % 2 else kernel.source, kernel.inputs, kernel.expected)
