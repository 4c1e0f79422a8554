"""`verify` against a model in its own framework names the node that was made wrong, and the stage, and no other."""

import msgspec
import numpy as np
import onnx
import pytest
import torch

import dispatchlens
from dispatchlens.workspace.frameworks import onnx_runtime, pytorch
from dispatchlens.workspace.frameworks.graphs import GraphRecorder
from dispatchlens.workspace.importers import onnx as onnx_importer
from dispatchlens.workspace.importers.apart import ModelError
from dispatchlens_hal.drift.recordings import new_recording, values_of
from tests.framework_models import WIDTH, Graph, X, chaotic, gated, quantised, with_ties
from tests.programs import MISCOMPILED_WINDOW
from tests.support import lens, lens_json

OPSET = '<ir_version: 10, opset_import: ["": 21]>'


def blamed(report):
    (finding,) = report["findings"]
    assert finding["code"] == "drift"
    return finding["node"], finding["stage"]


@pytest.fixture(scope="module")
def layers(tmp_path_factory):
    with dispatchlens.load(gated().save(tmp_path_factory.mktemp("models") / "gated.onnx")) as module:
        yield module


def test_other_ops_for_the_same_values_are_no_finding(layers, tmp_path):
    report = layers.verify(None, X, against=gated(is_fused=True).save(tmp_path / "fused.onnx"))
    assert not report["findings"] and report["result_error"] < 1e-5
    assert report["reference_backend"].startswith("ONNX Runtime") and report["generated_code"]["status"] == "agrees"
    pairs = [(value["reference_node"], value["paired_by"]) for value in report["values"]]
    assert pairs == [("/0/QuickGelu", "name"), ("/1/QuickGelu", "name"), ("/2/QuickGelu", "position")]


@pytest.mark.parametrize(("node", "factor"), [("/1/Bias", 1.02), ("/0/MatMul", -1)])
def test_the_changed_node_is_found_inside_a_dispatch(layers, tmp_path, node, factor):
    report = layers.verify(None, X, against=gated(node, factor).save(tmp_path / "changed.onnx"))
    assert blamed(report) == (node, "program")
    assert "simply another model" in report["findings"][0]["message"]


def test_a_model_that_enlarges_rounding_is_not_blamed_for_it_but_for_a_small_change(tmp_path):
    with dispatchlens.load(chaotic().save(tmp_path / "model.onnx")) as module:
        sound = module.verify(None, X, against=module)
        changed = module.verify(None, X, against=chaotic(10).save(tmp_path / "changed.onnx"))
    assert not sound["findings"] and sound["result_error"] > 0.01 and sound["rounding"]["is_enlarged"]
    assert blamed(changed)[0] == "/10/MatMul"


def test_rounding_that_one_dispatch_enlarges_is_excused(tmp_path):
    with dispatchlens.load(with_ties().save(tmp_path / "model.onnx")) as module:
        report = module.verify(None, X)
    assert not report["findings"] and report["agreed"]
    assert report["framework"]["result_error"] > 1e-4 and report["framework"]["rounding"]["excused"]


def test_quantising_on_both_sides_hides_no_change_of_one_percent(tmp_path):
    with dispatchlens.load(quantised().save(tmp_path / "model.onnx")) as module:
        assert blamed(module.verify(None, X, against=quantised(1).save(tmp_path / "changed.onnx")))[0] == "/1/Scales"


def test_a_wrong_import_is_the_stage_at_fault(tmp_path, monkeypatch):
    import_model = onnx_importer.import_model

    def import_wrongly(*arguments):
        model = import_model(*arguments)
        return msgspec.structs.replace(model, text=model.text.replace("onnx.Sigmoid", "onnx.HardSigmoid"))

    monkeypatch.setattr(onnx_importer, "import_model", import_wrongly)
    with dispatchlens.load(gated().save(tmp_path / "model.onnx")) as module:
        assert blamed(module.verify(None, X)) == ("/0/Sigmoid", "import")


def test_a_compile_flag_that_loses_precision_makes_the_compilation_the_stage_at_fault(tmp_path):
    graph = Graph()
    offset = graph.constant(np.full(WIDTH, 1000))
    graph.add("Down", "Sub", graph.add("Up", "Add", graph.add("Tanh", "Tanh", "x"), offset), offset)
    (tmp_path / "program.mlir").write_text("""func.func @main(%x: tensor<16x32xf32>) -> tensor<16x32xf32> {
      %offset = arith.constant dense<1000.0> : tensor<16x32xf32>
      %tanh = math.tanh %x : tensor<16x32xf32>
      %up = arith.addf %tanh, %offset : tensor<16x32xf32>
      %down = arith.subf %up, %offset : tensor<16x32xf32>
      return %down : tensor<16x32xf32>
    }""")
    flags = ("--iree-compile-flag=--iree-input-demote-f32-to-f16", f"--output={tmp_path / 'site'}")
    report = lens_json(
        "verify", tmp_path / "program.mlir", "--against", graph.save(tmp_path / "model.onnx"), *flags, status=1
    )
    assert blamed(report) == ("Down", "compilation") and report["blame"]["cause"] == "cancellation"
    assert [folder.name for folder in (tmp_path / "site").iterdir() if folder.is_dir()] == ["program"]


def test_a_real_miscompile_makes_code_generation_the_stage_at_fault(tmp_path):
    (tmp_path / "program.mlir").write_text(MISCOMPILED_WINDOW)
    for_ones = f"""{OPSET} main (int32[9,7,4] signal, int32[3,2] taps) => (int32[7,6,4] sums)
        <int32[6,1] columns = {{0, 6, 12, 18, 24, 30}}, int64[3] shape = {{7, 6, 4}}> {{ sums = Expand(columns, shape) }}"""
    onnx.save(onnx.parser.parse_model(for_ones), tmp_path / "model.onnx")
    inputs = ("--input=9x7x4xi32=1", "--input=3x2xi32=1")
    report = lens_json("verify", tmp_path / "program.mlir", "--against", tmp_path / "model.onnx", *inputs, status=1)
    assert blamed(report) == ("Expand_sums", "codegen")


def test_a_model_with_settings_of_its_own_is_imported_and_not_run_in_its_framework(tmp_path):
    path = gated().save(tmp_path / "model.onnx")
    report = lens_json("verify", path, "--against", path, "--against-backend=numba")
    assert report["reference_backend"] == report["backend"]
    assert all(value["reference_line"] for value in report["values"])


def test_an_archive_of_pytorch_is_not_run_without_trust(tmp_path):
    (tmp_path / "model.pt2").write_bytes(b"")
    assert "--trust" in lens("verify", "examples/dynamic.mlir", "--against", tmp_path / "model.pt2", status=2).stderr


def recorded(framework, path, *inputs):
    """Returns the recording of a model, and its results."""
    recording = framework.run_model(path, inputs, GraphRecorder(new_recording(path.parent))).recording
    return recording, [values_of(recording, number) for number in recording.results]


def test_onnx_runtime_runs_subgraphs_sequences_and_unsorted_nodes(tmp_path):
    text = f"""{OPSET} main (float[N] x, bool flag) => (float[N] y) <int64 one = {{1}}> {{
        y = If(flag) <then_branch = yes () => (float[N] sum) {{ sum = Add(second, x) }},
                      else_branch = no () => (float[N] same) {{ same = Identity(x) }}>
        narrow = Cast<to = 16>(x)
        wide = Cast<to = 1>(narrow)
        both = SequenceConstruct(x, wide)
        second = SequenceAt(both, one)
    }}"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "model.onnx")
    recording, (result,) = recorded(onnx_runtime, tmp_path / "model.onnx", np.float32([1, 257]), np.array(True))
    assert result.tolist() == [2, 513]
    assert [tensor.element for tensor in recording.tensors] == ["f32", "i1", "bf16", "f32", "f32", "f32"]


def test_onnx_runtime_reads_data_files_and_does_not_saturate_products_of_bytes(tmp_path):
    graph = quantised()
    weights = onnx.numpy_helper.to_array(graph.weights[0])
    path = graph.save(tmp_path / "model.onnx", save_as_external_data=True, size_threshold=100)
    recording, _ = recorded(onnx_runtime, path, X)
    quantised_x, _, zero_point, product = (values_of(recording, number) for number in range(1, 5))
    assert (product == ((quantised_x.astype(int) - zero_point).reshape(X.shape) @ weights).ravel()).all()


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        ([X, X], "takes 1 input"),
        ([X.T], r"has the shape \[16, 32\]"),
        ([X.astype(int)], "is of float32"),
        ([X], "node Odd"),
    ],
)
def test_a_model_that_cannot_run_says_why(tmp_path, inputs, words):
    graph = Graph()
    graph.add("Odd", "NoSuchOp", "x", domain="example")
    with pytest.raises(ModelError, match=words):
        recorded(onnx_runtime, graph.save(tmp_path / "model.onnx"), *inputs)


def test_pytorch_records_each_value_under_its_module(tmp_path):
    network = torch.nn.Sequential(torch.nn.Linear(WIDTH, 8), torch.nn.ReLU(inplace=True), torch.nn.Flatten(0)).eval()
    torch.export.save(torch.export.export(network, (torch.from_numpy(X),)), tmp_path / "model.pt2")
    recording, (result,) = recorded(pytorch, tmp_path / "model.pt2", X)
    assert np.allclose(result, network(torch.from_numpy(X)).detach().numpy())
    nodes = [(tensor.made_by.owner, tensor.made_by.only_moves) for tensor in recording.tensors[1:]]
    assert nodes == [("0", False), ("1", False), ("2", True)]
    assert values_of(recording, 1).min() < 0, "it was recorded before the ReLU overwrote it"
