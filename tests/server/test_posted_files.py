"""Files as people have them at hand: excerpts, logs, ONNX models, and programs that IREE cannot compile."""

import subprocess

import gguf
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

import dispatchlens
from tests.programs import LAYERS, SCALED_BY_PARAMETER, contraction
from tests.support import HOST_CPU, IREE, compiled, lens, lens_json, lines_with, program

MATMUL = contraction("matmul", (8, 24), (24, 16), (8, 16))
MATMUL_FLOPS = 2 * 8 * 24 * 16


@pytest.fixture
def saved(tmp_path):
    def save(text, name="posted.mlir"):
        (path := tmp_path / name).write_text(text)
        return path

    return save


@pytest.mark.parametrize("op_name", ["hal.executable", "hal.executable.variant", "func.func"])
def test_a_cut_out_kernel_gets_a_cost_a_time_and_a_benchmark(saved, tmp_path, op_name):
    text = compiled(MATMUL, "executable-sources", "--mlir-print-local-scope")
    (executable,) = program(text).executables
    op = executable if op_name == "hal.executable" else next(iter(executable.find(op_name)))
    path = saved(text[op.start : op.end])
    (site,) = lens_json("profile", path)["dispatches"]
    assert (site["status"], site["flops"]) == ("ok", MATMUL_FLOPS)
    (benchmark,) = lens_json("benchmarks", path, "--output", tmp_path / "out")["benchmarks"]
    assert "matmul" in (tmp_path / "out" / benchmark["file"]).read_text()


def test_dots_are_a_gap_and_no_error(saved):
    lines = compiled(MATMUL).split("\n")
    lines[lines_with("\n".join(lines), "hal.buffer_view.assert")[0] - 1] = "    ..."
    path = saved("\n".join(lines))
    assert [finding for finding in lens_json("check", path)["findings"] if finding["severity"] == "error"] == []
    assert "dots stand for" in lens("stats", path).stderr


def test_a_pass_log_lists_the_pass_that_changed_the_dispatches(saved):
    passes = "--mlir-print-ir-after=iree-flow-outline-dispatch-regions,iree-stream-schedule-allocation"
    command = [IREE.find("iree-compile"), *HOST_CPU, passes, "--mlir-print-ir-module-scope", "--mlir-disable-threading"]
    log = subprocess.run([*command, "--compile-to=stream", "-"], input=LAYERS, capture_output=True, text=True).stderr
    dumps = lens_json("stats", saved(log), "--dumps")["dumps"]
    assert [dump["dispatches"] for dump in dumps] == [3, 3]


@pytest.mark.parametrize(("right", "wrong"), [("math.tanh", "math.tnah"), ("linalg.matmul", "linalg.matmull")])
def test_a_typo_is_a_warning_and_with_iree_an_error(saved, right, wrong):
    path = saved(text := LAYERS.replace(right, wrong, 1))
    (warning,) = lens_json("check", path)["findings"]
    assert (warning["code"], warning["line"]) == ("unknown-name", *lines_with(text, wrong)) and right in warning[
        "message"
    ]
    assert "error" in [finding["severity"] for finding in lens_json("check", path, "--iree", status=1)["findings"]]


@pytest.mark.parametrize("command", ["check", "stats", "lower", "run", "profile", "sanitize", "verify"])
def test_a_function_that_does_not_exist_is_refused(saved, command):
    assert "mian" in lens(command, saved(compiled(MATMUL)), "--function=mian", status=1).stderr


def test_an_executable_that_iree_cannot_compile_is_a_finding_with_a_reproducer(saved, tmp_path):
    path = saved(text := compiled(LAYERS))
    assert lens_json("check", path, "--iree")["findings"] == []
    no_vectors = "--iree-compile-flag=--iree-llvmcpu-max-allowed-number-of-native-vectors=0"
    report = lens_json("check", path, "--iree", no_vectors, "--output", tmp_path / "bugs", status=1)
    failures = [finding for finding in report["findings"] if finding["code"] == "compile-failed"]
    assert failures and {finding["line"] for finding in failures} <= set(lines_with(text, "stream.cmd.dispatch"))
    assert len(list((tmp_path / "bugs").iterdir())) == len(failures)


def test_weights_may_be_gguf(saved, tmp_path):
    scale = np.arange(8, dtype=np.float32)
    writer = gguf.GGUFWriter(tmp_path / "weights.gguf", "test")
    writer.add_tensor("scale", scale)
    for write in (
        writer.write_header_to_file,
        writer.write_kv_data_to_file,
        writer.write_tensors_to_file,
        writer.close,
    ):
        write()
    with dispatchlens.load(saved(SCALED_BY_PARAMETER), parameters=[f"model={tmp_path}/weights.gguf"]) as module:
        np.testing.assert_array_equal(module.call("main", scale)[0], scale * scale)


@pytest.mark.parametrize("has_external_data", [False, True])
def test_an_onnx_model_runs_as_on_onnx_runtime_and_names_its_nodes(tmp_path, has_external_data):
    generator = np.random.default_rng(0)
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["product"], name="/encoder/layer.0/dense/MatMul"),
        helper.make_node("Softmax", ["product"], ["y"], name="/encoder/layer.0/Softmax"),
    ]
    x, y = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, ["rows", size]) for name, size in (("x", 48), ("y", 32))
    )
    weight = numpy_helper.from_array(generator.standard_normal((48, 32), np.float32), "w")
    model = helper.make_model(
        helper.make_graph(nodes, "main", [x], [y], [weight]), opset_imports=[helper.make_opsetid("", 17)], ir_version=9
    )
    onnx.save(model, path := tmp_path / "model.onnx", save_as_external_data=has_external_data)

    rows = generator.standard_normal((5, 48), np.float32)
    (wanted,) = onnxruntime.InferenceSession(path).run(None, {"x": rows})
    with dispatchlens.load(path) as module:
        np.testing.assert_allclose(module.call(None, rows)[0], wanted, rtol=1e-4, atol=1e-7)
    assert "·rows" in lens("stats", path).stdout
    assert "/encoder/layer.0/dense/MatMul" in lens("profile", path, "--dim=rows=7").stdout
