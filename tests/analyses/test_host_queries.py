"""Host ops that ask about ranges, promises and the device give IREE's answers."""

import re

import pytest

from dispatchlens_analyses.host.arguments import Shape
from dispatchlens_analyses.host.commands import Machine
from dispatchlens_analyses.host.dry_runs import dry_run
from dispatchlens_analyses.host.evaluator import Host
from tests.support import HOST_CPU, IREE, compiled, program, reprinted


def results_of(text, *numbers):
    module = program(text)
    run = dry_run(module, module.entry_point("main"), {"main": [Shape((), "i32", number) for number in numbers]})
    assert (run.failure, run.gaps) == (None, [])
    return run.results


def irees_results(text, folder, *numbers):
    IREE.run("iree-compile", *HOST_CPU, "-", "-o", f"{folder}/module.vmfb", stdin=text.encode())
    inputs = [f"--input={number}" for number in numbers]
    printed = IREE.run("iree-run-module", f"--module={folder}/module.vmfb", "--function=main", *inputs)
    return [int(number) for number in re.findall(rb"i32=(-?\d+)", printed)]


def test_range_ops():
    text = """func.func @main(%a: i32, %b: i32, %c: i32) -> (i32, i32, i32, i32) {
      %least = util.range.min %a, %b, %c : i32
      %most = util.range.max %a, %b, %c : i32
      %first, %last = util.range.extents [%a for %b], [%c for %a], [%b for %b] : i32
      return %least, %most, %first, %last : i32, i32, i32, i32
    }"""
    expanded = reprinted(text, "--canonicalize")  # IREE expands the extents into arithmetic.
    assert results_of(text, 30, 7, 12) == [7, 30, 7, 41] == results_of(expanded, 30, 7, 12)
    assert results_of(reprinted(text, "--mlir-print-op-generic"), 30, 7, 12) == [7, 30, 7, 41]


@pytest.mark.parametrize("phase", ["stream", "hal"])
def test_the_device_claims_only_the_formats_of_the_module(tmp_path, phase):
    text = """func.func @main() -> (i32, i32) {
      %c0 = arith.constant 0 : index
      %device = hal.devices.get %c0 : !hal.device
      %known, %elf = hal.device.query<%device : !hal.device> key("hal.executable.format" :: "$FORMAT") : i1, i1 = false
      %also, %spirv = hal.device.query<%device : !hal.device> key("hal.executable.format" :: "vulkan-spirv-fb") : i1, i1 = false
      %a = arith.extui %elf : i1 to i32
      %b = arith.extui %spirv : i1 to i32
      return %a, %b : i32, i32
    }
    func.func @other(%x: tensor<4xf32>) -> tensor<4xf32> {
      %y = arith.addf %x, %x : tensor<4xf32>
      return %y : tensor<4xf32>
    }"""
    text = text.replace("$FORMAT", re.search(r"embedded-elf-\w+", compiled(text))[0])
    assert results_of(compiled(text, phase)) == irees_results(text, tmp_path) == [1, 0]


@pytest.mark.parametrize("flags", [(), ("--mlir-print-op-generic",)], ids=["custom", "generic"])
def test_a_machine_is_told_of_each_broken_promise(flags):
    text = """util.func public @main(%a: index, %b: index) {
      %0:2 = util.assume.int %a[<umin = 2, umax = 2>, <umin = 8, udiv = 4>], %b[<umax = 9>, <umax = 9>] : index, index
      util.return
    }"""
    module = program(reprinted(text, *flags))

    def broken(*numbers):
        messages = []
        machine = Machine()
        machine.note_broken_promise = lambda op, message: messages.append(message)
        Host(module, machine, initial_value=None).enter(module.entry_point(None), numbers)
        return messages

    assert broken(2, 0) == broken(12, 9) == []
    assert broken(10, -1) == [
        "%arg0 is 10, but the program promises 2 or a multiple of 4 of at least 8",
        "%arg1 is -1, but the program promises a number from 0 to 9",
    ]
