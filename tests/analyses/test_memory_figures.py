"""The memory that `stats` and `lower` give is what a call holds at once, and is unknown where it was not evaluated."""

import functools
import re
import subprocess
import tempfile

import pytest

from dispatchlens_analyses.host.dry_runs import dry_run
from dispatchlens_analyses.statistics.groups import groups_in
from dispatchlens_analyses.statistics.lowering import lowering
from dispatchlens_analyses.statistics.memory_needs import memory_fit
from tests.support import HOST_CPU, IREE, compiled, program, reprinted, stats

ROW = 32 * 4


def main_of(text, *shapes):
    return next(function for function in stats(text, *shapes).functions if function.name == "main")


def history(turns):
    """Each turn reads the whole table of the turn before, so IREE allocates a new one."""
    table = f"tensor<{turns}x32xf32>"
    return f"""func.func @main(%given: {table}) -> {table} {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %turns = arith.constant {turns} : index
      %last = scf.for %turn = %c0 to %turns step %c1 iter_args(%table = %given) -> {table} {{
        %row = tensor.extract_slice %table[%turn, 0] [1, 32] [1, 1] : {table} to tensor<1x32xf32>
        %new = math.exp %row : tensor<1x32xf32>
        %next = flow.tensor.update %new, %table[%turn, %c0] : tensor<1x32xf32> -> %table as {table}
        %sum = arith.addf %next, %table : {table}
        scf.yield %sum : {table}
      }}
      return %last : {table}
    }}"""


@functools.cache
def peak_on_iree(turns):
    with tempfile.TemporaryDirectory() as folder:
        IREE.run("iree-compile", *HOST_CPU, "-", "-o", f"{folder}/module.vmfb", stdin=history(turns).encode())
        flags = [f"--module={folder}/module.vmfb", "--device=local-sync", f"--input={turns}x32xf32=0", "--output="]
        done = subprocess.run([IREE.find("iree-run-module"), *flags, "--print_statistics"], capture_output=True)
    return int(re.search(rb"DEVICE_LOCAL: +(\d+)B peak", done.stdout + done.stderr)[1])


@pytest.mark.parametrize("turns", [40, 300], ids=["followed", "summarised"])
@pytest.mark.parametrize("phase", ["stream", "hal"])
def test_a_loop_needs_what_iree_holds_at_once(phase, turns):
    text = compiled(history(turns), phase)
    main = main_of(text)
    table = turns * ROW
    assert (main.memory.inputs, main.memory.results) == (table, table)
    assert main.memory.call == peak_on_iree(turns)
    assert (main.copies, main.bytes_copied) == (2 * turns, 2 * turns * table)
    lowered = program(text)
    assert lowering(lowered, lowered.entry_point(None)).peak_bytes == main.memory.call - table


WEIGHTED = """util.global private @w = #flow.parameter.named<"model"::"w"> : tensor<64x64xf32>
util.global private mutable @sum = #flow.parameter.named<"model"::"sum"> : tensor<64x64xf32>
func.func @main(%x: tensor<64x64xf32>) -> tensor<64x64xf32> {
  %w = util.global.load @w : tensor<64x64xf32>
  %sum = util.global.load @sum : tensor<64x64xf32>
  %y = arith.mulf %x, %w : tensor<64x64xf32>
  %next = arith.addf %sum, %x : tensor<64x64xf32>
  util.global.store %next, @sum : tensor<64x64xf32>
  return %y : tensor<64x64xf32>
}"""


@pytest.mark.parametrize("phase", ["flow", "stream", "hal"])
def test_parameters_weigh_the_same_in_every_phase(phase):
    needs = main_of(compiled(WEIGHTED, phase)).memory
    assert (needs.weights, needs.state, needs.results) == (64 * 64 * 4,) * 3


@pytest.mark.parametrize("flags", [(), ("--mlir-print-op-generic",)], ids=["custom", "generic"])
def test_gathered_parameters_are_copied_into_their_buffer(flags):
    text = """util.func public @main(%device: !hal.device, %fence: !hal.fence, %target: !hal.buffer) {
      %queue = arith.constant -1 : i64
      %start = arith.constant 0 : i64
      %c16 = arith.constant 16 : index
      %c32 = arith.constant 32 : index
      %scope = util.buffer.constant : !util.buffer = "model"
      %key = util.buffer.constant : !util.buffer = "w"
      io_parameters.gather<%device : !hal.device> affinity(%queue) wait(%fence) signal(%fence) {
        %scope::%key[%start] -> %target[%c16 for %c16] : !hal.buffer,
        %scope::%key[%start] -> %target[%c32 for %c32] : !hal.buffer
      }
      util.return
    }"""
    main = main_of(reprinted(text, *flags))
    assert (main.copies, main.bytes_copied, main.not_evaluated) == (2, 48, [])


def test_an_op_that_loads_weights_and_is_not_known_leaves_them_unknown():
    needs = main_of(compiled(WEIGHTED, "hal").replace("io_parameters.load", "io_parameters.fetch")).memory
    assert (needs.weights, needs.call, needs.load_peak) == (None, None, None)
    assert "io_parameters.fetch" in needs.weights_figure.reason


def test_a_command_that_an_initializer_could_not_record_leaves_the_call_unknown():
    text = compiled(WEIGHTED.replace("mutable ", "").replace("util.global.store", "//"), "hal")
    assert main_of(text).dispatches == 1
    assert main_of(text.replace("hal.command_buffer.dispatch", "hal.command_buffer.dispatch2")).dispatches is None


def test_a_tensor_op_in_host_code_is_not_free():
    text = """util.func public @main(%x: tensor<8xf32>) -> tensor<8xf32> {
      %y = stablehlo.add %x, %x : tensor<8xf32>
      util.return %y : tensor<8xf32>
    }"""
    main = main_of(text)
    assert (main.flops, main.copies, main.result_bytes, main.memory.call, main.memory.inputs) == (*[None] * 4, 32)
    unfinished = program(text)
    (group,) = groups_in(unfinished, dry_run(unfinished, unfinished.entry_point(None)), "kind", lambda op: op.line)
    assert group.flops is None


def promised(rows, columns="umin = 1"):
    return f"""util.func public @main(%x: tensor<?x?xf32>) -> tensor<?x?xf32> {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %rows = tensor.dim %x, %c0 : tensor<?x?xf32>
      %columns = tensor.dim %x, %c1 : tensor<?x?xf32>
      %sizes:2 = util.assume.int %rows<{rows}>, %columns<{columns}> : index, index
      %y = flow.tensor.clone %x : tensor<?x?xf32>{{%sizes#0, %sizes#1}}
      util.return %y : tensor<?x?xf32>
    }}"""


@pytest.mark.parametrize(
    ("rows", "columns", "sizes", "is_largest_allowed"),
    [
        ("umin = 1", "umin = 1", {"n": 100, "m": 100}, False),
        ("umax = 8", "umin = 1", {"n": 8, "m": 1250}, False),
        ("umax = 8", "umax = 70, udiv = 16", {"n": 8, "m": 64}, True),
        ("udiv = 32", "udiv = 32", {"n": 96, "m": 96}, False),
        ("umin = 2000", "umin = 1", {"n": 2000, "m": 5}, False),
        ("umin = 200", "umin = 200", {}, False),
    ],
)
def test_the_largest_size_in_a_budget_keeps_the_promises(rows, columns, sizes, is_largest_allowed):
    sized = program(promised(rows, columns))
    fit = memory_fit(sized, dry_run(sized, sized.entry_point(None)), budget=2 * 4 * 100 * 100)
    assert (fit.fits, fit.sizes, fit.is_largest_allowed) == (bool(sizes), sizes, is_largest_allowed)
