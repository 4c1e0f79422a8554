"""A short pass log of a program with two kernels, and faults to plant in it."""

import functools
import re
import subprocess

from tests.support import HOST_CPU, IREE

# Row sums of a dynamic number of rows, and an integer kernel.
PROGRAM = """func.func @main(%x: tensor<?x12xf32>, %n: tensor<8xi32>) -> (tensor<?xf32>, tensor<8xi32>) {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %rows = tensor.dim %x, %c0 : tensor<?x12xf32>
  %empty = tensor.empty(%rows) : tensor<?xf32>
  %start = linalg.fill ins(%zero : f32) outs(%empty : tensor<?xf32>) -> tensor<?xf32>
  %sums = linalg.reduce { arith.addf } ins(%x : tensor<?x12xf32>) outs(%start : tensor<?xf32>) dimensions = [1]
  %bits = math.ctpop %n : tensor<8xi32>
  return %sums, %bits : tensor<?xf32>, tensor<8xi32>
}"""
# Running a dump is what takes the time, so the log has only these.
PASSES = (
    "iree-flow-annotate-dispatches",
    "iree-stream-conversion",
    "iree-stream-schedule-allocation",
    "iree-hal-materialize-interfaces",
    "iree-hal-configure-executables",
    "iree-codegen-tile-and-distribute-to-workgroups-using-forall-op",
    "iree-codegen-generic-vectorization",
    "iree-codegen-iree-comprehensive-bufferize",
    "iree-hal-translate-all-executables",
)


@functools.cache
def dumps():
    flags = [*HOST_CPU, "--mlir-disable-threading", f"--mlir-print-ir-after={','.join(PASSES)}"]
    command = [IREE.find("iree-compile"), *flags, "--compile-to=executable-targets", "-"]
    log = subprocess.run(command, input=PROGRAM, capture_output=True, text=True, check=True).stderr
    return tuple(re.split(r"(?m)^(?=// -----// IR Dump)", log)[1:])


def number_of(pass_name, marker=""):
    """Returns the number of the first dump of a pass that has a text."""
    return next(n for n, dump in enumerate(dumps(), 1) if pass_name in dump.partition("\n")[0] and marker in dump)


def planted(*faults):
    """Returns the log after some replacements. Each is the numbers of its dumps, the old text and the new."""
    texts = list(dumps())
    for numbers, old, new in faults:
        assert any(old in texts[number - 1] for number in numbers)
        for number in numbers:
            texts[number - 1] = texts[number - 1].replace(old, new)
    return "".join(texts)


def onwards(number):
    return range(number, len(dumps()) + 1)
