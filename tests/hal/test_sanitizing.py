"""Faults that `sanitize` finds from the lengths of results, the program's promises and its empty tensors."""

import numpy as np
import pytest

from dispatchlens_hal.protocol.findings import Check
from dispatchlens_hal.protocol.requests import SanitizeRequest
from tests.programs import contraction
from tests.support import compiled, job, kernel_program, lens_json, lines_with, perform

# The third product fills only the middle of `$TARGET`, in memory that the first has left.
PADDED = """!square = tensor<8x8xf32>
!middle = tensor<6x8xf32>
func.func @main(%x: !square, %v: !middle) -> !square {
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty() : !square
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : !square) -> !square
  %first = linalg.matmul ins(%x, %x : !square, !square) outs(%zeros : !square) -> !square
  %second = linalg.matmul ins(%first, %x : !square, !square) outs(%zeros : !square) -> !square
  %small = tensor.empty() : !middle
  %no_middle = linalg.fill ins(%zero : f32) outs(%small : !middle) -> !middle
  %third = linalg.matmul ins(%v, %second : !middle, !square) outs(%no_middle : !middle) -> !middle
  %padded = tensor.insert_slice %third into $TARGET[1, 0] [6, 8] [1, 1] : !middle into !square
  %last = linalg.matmul ins(%x, %padded : !square, !square) outs(%zeros : !square) -> !square
  return %last : !square
}"""
PROMISING = """func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %size = tensor.dim %x, %c0 : tensor<?xf32>
  %promised = util.assume.int %size<umin = 8, umax = 64, udiv = 4> : index
  %tied = flow.tensor.tie_shape %x : tensor<?xf32>{%promised}
  %negated = arith.negf %tied : tensor<?xf32>
  return %negated : tensor<?xf32>
}"""


def sanitized(text, inputs=None, checks=Check):
    return perform(SanitizeRequest(job=job(text, inputs, threads=1), checks=frozenset(checks)))


@pytest.mark.parametrize("target, is_faulty", [("%empty", True), ("%first", False)])
def test_a_partly_written_tensor_is_told_from_an_update_in_place(tmp_path, target, is_faulty):
    text = PADDED.replace("$TARGET", target)
    (path := tmp_path / "padded.mlir").write_text(text)
    report = lens_json("sanitize", path, "--only=uninitialized", status=int(is_faulty))
    found = [(finding["code"], finding["line"]) for finding in report["findings"]]
    assert found == [("uninitialized-read", line) for line in lines_with(text, "%last =") if is_faulty]
    assert not report["skipped"]


def test_stream_ir_that_may_read_leftovers_does_not_count_as_checked():
    text = compiled(PADDED.replace("$TARGET", "%empty"))
    result = sanitized(text, checks=[Check.UNINITIALIZED])
    assert [site.line for site in result.undecided] == lines_with(text, "stream.cmd.dispatch")[-1:]
    assert not sanitized(compiled(PADDED.replace("$TARGET", "%zeros")), checks=[Check.UNINITIALIZED]).undecided


def test_a_sum_that_starts_from_an_empty_tensor():
    filled = contraction("matmul", (4, 8), (8, 4), (4, 4))
    assert not sanitized(compiled(filled), checks=[Check.UNINITIALIZED]).findings
    text = compiled(filled.replace("outs(%none", "outs(%empty"))
    (finding,) = sanitized(text, checks=[Check.UNINITIALIZED]).findings
    assert (finding.code, [place.line for place in finding.related]) == (
        "uninitialized-read",
        lines_with(text, "tensor.empty"),
    )


def test_a_result_that_is_longer_than_its_buffer():
    text = compiled(kernel_program(["tensor<4xf32>"], ["tensor<4xf32>"], "%out0 = arith.negf %in0 : tensor<4xf32>"))
    assert not sanitized(text).findings
    (export,) = (line for line in text.splitlines() if "stream.tensor.export" in line)
    (finding,) = sanitized(text.replace(export, export.replace("4xf32", "5xf32"))).findings
    assert finding.code == "out-of-bounds"
    assert "needs 20 bytes, but its buffer has 16" in finding.message


@pytest.mark.parametrize("size, is_kept", [(8, True), (64, True), (4, False), (68, False), (10, False)])
@pytest.mark.parametrize("place", ["host", "kernel"])
def test_inputs_must_keep_the_programs_promises(place, size, is_kept):
    kernel, separator, host = compiled(PROMISING).partition("util.func public")
    parts = {"kernel": kernel, "host": host}
    assert all("util.assume.int" in part for part in parts.values())
    text = kernel + separator + host
    findings = sanitized(text, [np.ones(size, np.float32)], [Check.BOUNDS]).findings
    marker = "util.assume.int" if place == "host" else "stream.cmd.dispatch"
    messages = [finding.message for finding in findings if finding.line == lines_with(text, marker)[-1]]
    assert len(messages) == (not is_kept)
    assert all(f" {size}, but the program promises a multiple of 4 from 8 to 64" in message for message in messages)


def in_place(source_indices):
    """A site that negates a square, and whose operand and result are the same bytes."""
    tensor, span = "tensor<8x8xf32>", "!iree_tensor_ext.dispatch.tensor<{}:tensor<8x8xf32>>"
    whole = "offsets = [0, 0], sizes = [8, 8], strides = [1, 1]"
    resource = "!stream.resource<external>{%size}"
    return f"""stream.executable private @unit {{
  stream.executable.export public @kernel
  builtin.module {{
    func.func @kernel(%first: !stream.binding, %second: !stream.binding) {{
      %c0 = arith.constant 0 : index
      %source = stream.binding.subspan %first[%c0] : !stream.binding -> {span.format("readonly")}
      %target = stream.binding.subspan %second[%c0] : !stream.binding -> {span.format("writeonly")}
      %x = iree_tensor_ext.dispatch.tensor.load %source, {whole} : {span.format("readonly")} -> {tensor}
      %empty = tensor.empty() : {tensor}
      %y = linalg.generic {{indexing_maps = [affine_map<(i, j) -> ({source_indices})>, affine_map<(i, j) -> (i, j)>],
          iterator_types = ["parallel", "parallel"]}} ins(%x : {tensor}) outs(%empty : {tensor}) {{
      ^bb0(%in: f32, %unused: f32):
        %out = arith.negf %in : f32
        linalg.yield %out : f32
      }} -> {tensor}
      iree_tensor_ext.dispatch.tensor.store %y, %target, {whole} : {tensor} -> {span.format("writeonly")}
      return
    }}
  }}
}}
util.func public @main(%view: !hal.buffer_view) {{
  %c0 = arith.constant 0 : index
  %size = arith.constant 256 : index
  %x = stream.tensor.import %view : !hal.buffer_view -> {tensor} in {resource}
  %done = stream.cmd.execute with(%x as %memory: {resource}) {{
    stream.cmd.dispatch @unit::@kernel {{
      ro %memory[%c0 for %size] : {resource},
      wo %memory[%c0 for %size] : {resource}
    }}
  }} => !stream.timepoint
  %ready = stream.timepoint.await %done => %x : {resource}
  util.return
}}"""


@pytest.mark.parametrize(("source_indices", "races"), [("i, j", False), ("j, i", True), ("i, 0", True)])
def test_a_result_may_lie_over_its_operand_only_element_by_element(source_indices, races):
    findings = sanitized(in_place(source_indices), checks=[Check.RACE]).findings
    assert ["overwrites what another reads" in finding.message for finding in findings] == [True] * races
