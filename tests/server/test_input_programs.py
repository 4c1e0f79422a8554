"""Input programs: portable artifacts, hand-written kernels, older spellings, and what `check` makes of them."""

import flatbuffers
import numpy as np
import pytest

import dispatchlens
from dispatchlens.errors import Error
from dispatchlens.operations.check import CheckRequest, check
from dispatchlens.workspace.access import Access
from dispatchlens.workspace.settings import Settings
from dispatchlens.workspace.sources import Source
from dispatchlens.workspace.workspace import Workspace
from tests.support import HOST_CPU, IREE, ROOT, compiled, lens, lens_json, lines_with

ARTIFACT = ROOT / "tests" / "data" / "jax_layer.mlirbc"
"""`jax.export` of softmax(tanh(x @ w)) on `b` rows of 6, with the first two steps in the scope `layer1`."""

OWN_KERNEL = """
flow.executable private @own {
  flow.executable.export public @negate workgroups() -> (index, index, index) {
    %one = arith.constant 1 : index
    flow.return %one, %one, %one : index, index, index
  }
  builtin.module {
    func.func @negate(%in: !iree_tensor_ext.dispatch.tensor<readonly:tensor<4xf32>>, %out: !iree_tensor_ext.dispatch.tensor<writeonly:tensor<4xf32>>) {
      %x = iree_tensor_ext.dispatch.tensor.load %in, offsets = [0], sizes = [4], strides = [1] : !iree_tensor_ext.dispatch.tensor<readonly:tensor<4xf32>> -> tensor<4xf32>
      %y = arith.negf %x : tensor<4xf32>
      iree_tensor_ext.dispatch.tensor.store %y, %out, offsets = [0], sizes = [4], strides = [1] : tensor<4xf32> -> !iree_tensor_ext.dispatch.tensor<writeonly:tensor<4xf32>>
      return
    }
  }
}
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %negated = flow.dispatch @own::@negate(%x) : (tensor<4xf32>) -> tensor<4xf32>
  STEP
  return %y : tensor<4xf32>
}
"""
READBACK = """func.func @main(%x: tensor<4xf32>, %counts: tensor<1xi32>) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %doubled = arith.addi %counts, %counts : tensor<1xi32>
  %count = tensor.extract %doubled[%c0] : tensor<1xi32>
  %size = arith.index_cast %count : i32 to index
  %head = tensor.extract_slice %x[0] [%size] [1] : tensor<4xf32> to tensor<?xf32>
  %y = arith.mulf %head, %head : tensor<?xf32>
  return %y : tensor<?xf32>
}
"""


def workspace_of(text, may_execute=True, **settings):
    return Workspace(Source.of_text("a.mlir", text.encode()), Settings(**settings), Access(may_execute=may_execute))


def findings_of(text, **options):
    return check(workspace_of(text, **options), CheckRequest()).report.findings


def serialized_export(artifact):
    """Returns a flatbuffer with the artifact where `jax.export.Exported.serialize` puts it."""
    builder = flatbuffers.Builder()
    module = builder.CreateByteVector(artifact)
    builder.StartObject(18)
    builder.PrependUOffsetTRelativeSlot(13, module, 0)
    builder.Finish(builder.EndObject())
    return builder.Output()


def test_a_jax_export_runs_and_has_its_scopes_as_layers(tmp_path):
    (tmp_path / "exported.bin").write_bytes(serialized_export(ARTIFACT.read_bytes()))
    x = np.random.default_rng(0).standard_normal((5, 6), np.float32)
    powers = np.exp(np.tanh(x @ (np.arange(18, dtype=np.float32).reshape(6, 3) / 10)))
    with dispatchlens.load(tmp_path / "exported.bin", threads=1) as module:
        np.testing.assert_allclose(module.call("main", x)[0], powers / powers.sum(1, keepdims=True), atol=1e-5)
        assert "layer1" in [group["name"] for group in module.stats("main", x, by="layer")["groups"]]


def test_an_artifact_breaks_a_budget_also_as_text(tmp_path):
    (tmp_path / "printed.mlir").write_bytes(IREE.run("iree-opt", str(ARTIFACT)))
    for path in (ARTIFACT, tmp_path / "printed.mlir"):
        assert "dispatches > 0" in lens("stats", path, "--fail-if=dispatches > 0", status=1).stderr


@pytest.mark.parametrize(
    "step",
    [
        "%y = arith.mulf %negated, %x : tensor<4xf32>",
        "%y = linalg.softmax dimension(0) ins(%negated : tensor<4xf32>) outs(%x : tensor<4xf32>) -> tensor<4xf32>",
    ],
    ids=["arith", "linalg"],
)
def test_work_beside_a_hand_written_kernel_is_compiled(step):
    workspace = workspace_of(OWN_KERNEL.replace("STEP", step))
    assert len(workspace.source.program.sites) == 2
    assert not Source.of_text("flow.mlir", compiled(OWN_KERNEL.replace("STEP", step), "flow").encode()).is_input_program


def test_the_benchmark_of_a_hand_written_kernel_compiles(tmp_path):
    step = "%y = flow.dispatch @own::@negate(%negated) : (tensor<4xf32>) -> tensor<4xf32>"
    (tmp_path / "a.mlir").write_text(OWN_KERNEL.replace("STEP", step))
    first, *_ = lens_json("benchmarks", tmp_path / "a.mlir", "--output", tmp_path)["benchmarks"]
    assert IREE.run("iree-opt", str(tmp_path / first["file"]))


def test_check_lints_what_iree_makes_on_the_users_lines():
    (stall,) = (finding for finding in findings_of(READBACK) if finding.code == "readback-stall")
    assert [stall.line] == lines_with(READBACK, "tensor.extract ")
    assert "readback-stall" not in [each.code for each in findings_of(READBACK, disabled_lints=("readback-stall",))]


def test_check_says_when_it_could_not_look(tmp_path):
    for options, cause in (({"may_execute": False}, "not trusted"), ({"iree_path": str(tmp_path)}, "is not in")):
        (finding,) = findings_of(READBACK, **options)
        assert (finding.code, finding.severity) == ("not-linted", "information")
        assert cause in finding.message


def function_with(op):
    return f"func.func @main(%x: tensor<2x3xf32>, %s: f32, %p: tensor<2xi32>) {{\n  %y = {op}\n  return\n}}\n"


def test_check_warns_of_a_program_that_iree_refuses():
    (finding,) = findings_of(function_with("tensor.collapse_shape %x [[0, 1]] : tensor<2x3xf32> into tensor<7xf32>"))
    assert (finding.code, finding.severity, finding.line) == ("not-linted", "warning", 2)
    assert "release" not in finding.message


@pytest.mark.parametrize(
    ("op", "sign"),
    [
        ("mhlo.abs %x : tensor<2x3xf32>", "dialect mhlo"),
        ("linalg.init_tensor [2, 3] : tensor<2x3xf32>", "now tensor.empty"),
        ("linalg.fill(%s, %x) : f32, tensor<2x3xf32> -> tensor<2x3xf32>", "lacks ins and outs"),
        ("tensor.expand_shape %x [[0, 1], [2]] : tensor<2x3xf32> into tensor<1x2x3xf32>", "lacks the output_shape"),
        ('"stablehlo.transpose"(%x) {permutation = dense<[1, 0]> : tensor<2xi64>} : (tensor<2x3xf32>) -> tensor<3x2xf32>', "permutation as dense"),
        ("tosa.reshape %x {new_shape = array<i64: 6>} : (tensor<2x3xf32>) -> tensor<6xf32>", "new_shape as an attribute"),
        ("tosa.transpose %x, %p : (tensor<2x3xf32>, tensor<2xi32>) -> tensor<3x2xf32>", "permutation as an operand"),
        ('"tosa.const"() {value = dense<1> : tensor<2xi32>} : () -> tensor<2xi32>', "value for values"),
    ],
)  # fmt: skip
def test_an_older_spelling_gets_the_hint(op, sign):
    with pytest.raises(Error, match=f"another release of IREE: .*{sign}"):
        workspace_of(function_with(op), iree_compile_flags=HOST_CPU).source  # noqa: B018
