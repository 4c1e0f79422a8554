"""`bisect` on logs into which a fault is planted."""

import re
import shlex

import numpy as np
import pytest

from dispatchlens.workspace.access import Access
from dispatchlens.workspace.dump_folders import read_dump_folder
from dispatchlens_analyses.model.dump_headers import header_of
from dispatchlens_grammar.document import Document
from dispatchlens_hal.compiler.library import KernelLibrary
from dispatchlens_hal.protocol.requests import BisectRequest
from tests.pass_logs import PROGRAM, dumps, number_of, onwards, planted
from tests.support import IREE, compiled, job, perform, small_integers

KERNELS = KernelLibrary()
ROWS = small_integers((5, 12))
NUMBERS = np.arange(8, dtype=np.int32) * 37
TILING, VECTORS, BUFFERS = "tile-and-distribute", "generic-vectorization", "comprehensive-bufferize"
SUM, COUNT = "_reduction_", "_elementwise_"


def bisected(log, rows=ROWS, **fields):
    return perform(BisectRequest(job=job(log, [rows, NUMBERS]), is_log=True, seconds=100, **fields), KERNELS)


def test_a_sum_in_another_order_and_a_nan_are_no_fault():
    rows = np.random.default_rng(0).normal(size=(5, 12)).astype(np.float32)
    rows[:, 1], rows[:, 6] = 1e6, -1e6  # What is left of the others depends on the order.
    rows[4, 0] = np.nan
    bisection = bisected(planted(), rows).bisection
    assert (bisection.conclusion, bisection.first_wrong) == ("none", None)
    assert {dump.status for dump in bisection.dumps if "translate" not in dump.pass_name} == {"same"}
    assert [kernel.status for kernel in bisection.kernels] == ["same", "same"]


def test_the_first_wrong_dump_comes_with_its_elements_its_op_and_a_command_that_works():
    number = number_of(TILING, SUM)
    log = planted((onwards(number), "arith.addf", "arith.subf"), (onwards(number), "0.000000e+00", "1.000000e+00"))
    result = bisected(log)
    wrong = result.bisection.first_wrong
    assert (wrong.chunk, wrong.last_right.chunk) == (number, number_of("configure-executables", SUM))
    assert wrong.pass_name == "iree-codegen-tile-and-distribute-to-workgroups-using-forall-op"
    assert TILING in log.split("\n")[wrong.line - 1]
    assert [(each.indices, each.expected) for each in wrong.elements] == [([n], ROWS[n].sum()) for n in range(5)]
    assert "1.000000e+00" in log.split("\n")[wrong.op.log_line - 1]

    tool, pipeline, _ = shlex.split(wrong.command)
    assert b"scf.forall" not in result.files["before.mlir"]
    assert b"scf.forall" in IREE.run(tool, pipeline, "-", stdin=result.files["before.mlir"])


def test_a_fault_that_a_later_pass_hides_is_found_in_an_integer_kernel():
    number = number_of(VECTORS, COUNT)
    wrong = bisected(planted(([number], "math.ctpop", "math.absi"))).bisection.first_wrong
    assert (wrong.chunk, wrong.right_again.chunk) == (number, number_of(BUFFERS, COUNT))
    assert (wrong.elements[0].expected, wrong.elements[0].actual) == ((37).bit_count(), 37)


def test_a_hidden_fault_does_not_hide_a_later_one():
    first, last = number_of(TILING, COUNT), number_of(BUFFERS, COUNT)
    log = planted(([first], "math.ctpop", "math.absi"), ([last], "math.ctpop", "math.cttz"))
    wrong = bisected(log, kernels=frozenset(re.findall(rf"@(\w+{COUNT}\w+)", log))).bisection.first_wrong
    assert (wrong.chunk, wrong.right_again.chunk, wrong.wrong_again.chunk) == (first, number_of(VECTORS, COUNT), last)


def test_a_dump_that_cannot_run_is_never_the_wrong_one():
    unknown, later = number_of(VECTORS, COUNT), number_of(BUFFERS, COUNT)
    log = planted(([unknown], "math.ctpop", "novel.op"), ([later], "math.ctpop", "math.absi"))
    bisection = bisected(log).bisection
    assert next(dump.status for dump in bisection.dumps if dump.chunk == unknown) == "skipped"
    assert (bisection.first_wrong.chunk, [dump.chunk for dump in bisection.first_wrong.other_suspects]) == (
        later,
        [unknown],
    )


def test_a_fault_in_the_llvm_dialect_lies_after_the_dumps():
    bisection = bisected(planted((onwards(1), "llvm.intr.ctpop", "llvm.intr.bitreverse"))).bisection
    assert (bisection.conclusion, bisection.first_wrong) == ("translation", None)


def test_a_fault_before_code_generation_is_found_by_whole_calls():
    number = number_of("iree-stream-conversion")
    wrong = bisected(planted((onwards(number), "math.ctpop", "math.absi"))).bisection.first_wrong
    assert (wrong.chunk, wrong.symbol) == (number, "@main")
    assert wrong.reason.startswith("result 1: ")


def test_a_search_that_runs_out_of_time_clears_nothing():
    request = BisectRequest(job=job(planted(), [ROWS, NUMBERS]), is_log=True, only_dump=number_of(VECTORS), seconds=0)
    assert perform(request, KERNELS).bisection.conclusion == "unknown"


def test_a_log_without_its_program_needs_one_for_dynamic_sizes():
    first, number = number_of("configure-executables"), number_of(BUFFERS, SUM)
    whole = planted(([number], "0.000000e+00", "1.000000e+00"))
    log = whole[sum(map(len, dumps()[: first - 1])) :]
    alone = bisected(log).bisection
    assert {dump.status for dump in alone.dumps if SUM in dump.symbol} == {"skipped"}
    request = BisectRequest(job=job(compiled(PROGRAM), [ROWS, NUMBERS]), log=log.encode(), seconds=100)
    assert perform(request, KERNELS).bisection.first_wrong.chunk == number - first + 1


@pytest.mark.parametrize(
    ("title", "name"),
    [
        ("After CSEPass: cse", "cse"),
        ("After Tile: iree-tile{level=1 sizes={2,3}} ('func.func' operation: @f)", "iree-tile"),
        ("Before Canonicalizer (canonicalize)", "canonicalize"),
        ("After TileAndFuse Failed (tile-and-fuse)", "tile-and-fuse"),
        ("After mlir::Old", "mlir::Old"),
    ],
)
def test_the_headers_of_each_release_name_their_pass(title, name):
    assert header_of(Document(f"// -----// IR Dump {title} //----- //\nmodule {{}}".encode()).chunks[0]).name == name


def test_a_folder_is_read_in_the_order_of_its_passes(tmp_path):
    in_order = ["m/2_a", "m/e/2_0_b", "m/e/f/2_0_9_c", "m/e/f/2_0_10_d", "m/e/2_1_e", "m/g/2_0_f", "m/10_g"]
    for name in in_order:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / f"{name}.mlir").write_text(f"// {name}\nmodule {{}}\n")
    folder = read_dump_folder(tmp_path, Access(may_execute=False).files)
    assert folder.paths == [tmp_path / f"{name}.mlir" for name in in_order]
    assert folder.place_of(5) == f"{tmp_path / in_order[1]}.mlir:2"
