"""A message about an input program cites the user's line, whether the front or the worker makes it."""

from tests.support import lens_json, lines_with

FAILING = """func.func @main(%x: tensor<4xf32>, %divisor: i32, %is_right: i1) -> (tensor<4xf32>, i32) {
  %y = arith.addf %x, %x : tensor<4xf32>
  cf.assert %is_right, "see the note at line 1"
  %seven = arith.constant 7 : i32
  %quotient = arith.divsi %seven, %divisor : i32
  return %y, %quotient : tensor<4xf32>, i32
}"""


def test_the_worker_cites_the_users_line(tmp_path):
    (path := tmp_path / "model.mlir").write_text(FAILING)
    report = lens_json("sanitize", path, "--input=4xf32=1", "--input=0", "--input=1", status=1)
    assert report["stopped"].endswith(f"(line {lines_with(FAILING, 'divsi')[0]})")


def test_a_line_in_the_users_own_text_stays(tmp_path):
    (path := tmp_path / "model.mlir").write_text(FAILING)
    report = lens_json("lower", path, "--input=4xf32=1", "--input=1", "--input=0")
    assert f"see the note at line 1 (line {lines_with(FAILING, 'cf.assert')[0]})" in str(report)
