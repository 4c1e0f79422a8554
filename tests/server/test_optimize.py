"""`optimize` writes a module that stock IREE runs with the right results. No test here depends on a time."""

import json
import os
import shutil
import subprocess
import sys
import tempfile

import numpy as np
import onnx
import pytest
from elftools.elf.elffile import ELFFile
from onnx import helper, numpy_helper
from safetensors.numpy import save_file

import dispatchlens
from dispatchlens_hal.device.parameters import read_archive
from dispatchlens_hal.optimizing.candidates import FLAG_SETS
from tests.programs import LAYERS, SCALED_BY_PARAMETER, contraction
from tests.support import EXAMPLES, IREE, ROOT, assert_close, compiled, iree_results, lens, lens_json, small_integers

QUICKLY = ("--budget=1", "--threads=2")
LAYER_INPUTS = (small_integers((5, 16)) / 4, small_integers((24, 8)) / 4)
TRANSPOSED_WEIGHTS = f"""func.func @main(%x: tensor<24x40xf32>) -> tensor<24x48xf32> {{
  %weights = arith.constant dense<{small_integers((48, 40)).tolist()}> : tensor<48x40xf32>
  %none = arith.constant dense<0.0> : tensor<24x48xf32>
  %y = linalg.matmul indexing_maps = [affine_map<(i, j, k) -> (i, k)>, affine_map<(i, j, k) -> (j, k)>, affine_map<(i, j, k) -> (i, j)>]
    ins(%x, %weights : tensor<24x40xf32>, tensor<48x40xf32>) outs(%none : tensor<24x48xf32>) -> tensor<24x48xf32>
  return %y : tensor<24x48xf32>
}}"""


def result_of(binary, inputs):
    """Returns what IREE's runtime alone computes with a module."""
    flags = []
    for number, values in enumerate(inputs):
        np.save(path := binary.with_suffix(f".{number}.npy"), values)
        flags.append(f"--input=@{path}")
    output = binary.with_suffix(".npy")
    IREE.run(
        "iree-run-module", f"--module={binary}", "--device=local-task", "--function=main", *flags, f"--output=@{output}"
    )
    return np.load(output)


@pytest.fixture
def optimize(tmp_path):
    def run(text, *flags):
        (tmp_path / "model.mlir").write_text(text)
        return lens_json("optimize", tmp_path / "model.mlir", "--output", tmp_path / "model.vmfb", *flags)

    return run


def test_every_site_is_embedded_and_the_kept_files_rebuild_the_module(optimize, tmp_path):
    report = optimize(LAYERS, *QUICKLY, "--embed=all", "--keep", tmp_path / "build")
    assert {site["chosen"] for site in report["dispatches"]} == {"ours"}
    (expected,) = iree_results(LAYERS, LAYER_INPUTS)
    assert_close(result_of(tmp_path / "model.vmfb", LAYER_INPUTS), expected, 1e-4, 1e-6)

    moved = shutil.move(tmp_path / "build", tmp_path / "else where")
    (script,) = moved.glob("*.sh")
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    subprocess.run(["sh", script.name], cwd=moved, check=True, env={**os.environ, "PATH": path})
    (rebuilt,) = moved.glob("*.vmfb")
    assert_close(result_of(rebuilt, LAYER_INPUTS), expected, 1e-4, 1e-6)


def test_packed_weights_are_there_when_iree_records_its_commands(optimize, tmp_path):
    """With static sizes and a fence for each call, IREE records the command buffer once, while the module loads."""
    report = optimize(
        compiled(TRANSPOSED_WEIGHTS, "stream", "--iree-execution-model=async-external"), *QUICKLY, "--embed=all"
    )
    assert report["packed_bytes"]
    assert [trial["status"] for trial in report["trials"]] == ["ok"] * len(report["trials"])


def test_a_kernel_is_right_for_sizes_that_it_was_not_tried_on(optimize, tmp_path):
    source = (EXAMPLES / "dynamic.mlir").read_text()
    report = optimize(source, *QUICKLY, "--embed=all", "--input=32x64xf32")
    assert {site["chosen"] for site in report["dispatches"]} == {"ours"}
    for rows in (1, 7, 33, 700):
        inputs = [small_integers((rows, 64)) / 8]
        assert_close(result_of(tmp_path / "model.vmfb", inputs), iree_results(source, inputs)[0], 1e-3, 1e-5)


@pytest.mark.parametrize(
    ("element", "wide", "dtype"), [("i8", "i32", np.int8), ("f16", "f32", np.float16), ("f64", None, np.float64)]
)
def test_other_element_types(element, wide, dtype, optimize, tmp_path):
    source = contraction("matmul", (19, 70), (70, 45), (19, 45), element=element, wide=wide)
    source = compiled(source, "stream", "--iree-input-demote-f64-to-f32=false")
    assert optimize(source, *QUICKLY, "--embed=all")["dispatches"][0]["chosen"] == "ours"
    left, right = small_integers((19, 70), dtype), small_integers((70, 45), dtype)
    np.testing.assert_array_equal(result_of(tmp_path / "model.vmfb", [left, right]), left.astype(float) @ right)


def test_flags_are_searched_and_the_module_is_never_called_slower(optimize):
    report = optimize(LAYERS, "--budget=12", "--embed=none")
    stock, *others = report["trials"]
    assert (stock["flags"], stock["status"]) == ([], "ok")
    assert any(trial["status"] == "ok" and trial["flags"] for trial in others)
    assert all(trial["reason"] for trial in others if trial["status"] != "ok")
    assert report["speedup"] >= 1
    assert {site["chosen"] for site in report["dispatches"]} == {"iree"}


def test_a_module_for_another_processor_is_built_only_on_request_and_says_so(optimize, tmp_path):
    for_arm = ("--iree-llvmcpu-target-triple=aarch64-unknown-linux-gnu", "--iree-llvmcpu-target-cpu=neoverse-n1")
    report = optimize(compiled(LAYERS, "stream", *for_arm), *QUICKLY, "--embed=all", "--keep", tmp_path / "build")
    assert report["speedup"] is None
    assert "neither verified nor timed" in report["notes"][0]
    assert {site["chosen"] for site in report["dispatches"]} == {"ours"}
    with next((tmp_path / "build").glob("**/*.o")).open("rb") as file:
        code = ELFFile(file)
        assert code.get_machine_arch() == "AArch64"
        # IREE's AArch64 loader crashes on a call through the linkage table, which any visible symbol would get.
        symbols = (each for each in code.get_section_by_name(".symtab").iter_symbols() if each["st_size"])
        linked = {each["st_other"]["visibility"] for each in symbols if each["st_info"]["bind"] == "STB_GLOBAL"}
        assert linked == {"STV_HIDDEN"}
    refusal = lens("optimize", tmp_path / "model.mlir", "--output", tmp_path / "other.vmfb", status=1).stderr
    assert "cannot be verified here" in refusal
    assert not (tmp_path / "other.vmfb").exists()


def test_expected_results_need_the_real_weights_and_an_earlier_module_stays(tmp_path):
    (tmp_path / "model.mlir").write_text(SCALED_BY_PARAMETER)
    (tmp_path / "model.vmfb").write_text("earlier")
    flags = ("--output", tmp_path / "model.vmfb", "--expected-output=8xf32=1")
    refusal = lens("optimize", tmp_path / "model.mlir", *flags, status=1).stderr
    assert "'scale'" in refusal and "with --parameters" in refusal
    assert (tmp_path / "model.vmfb").read_text() == "earlier"


def test_the_api(tmp_path):
    (tmp_path / "model.mlir").write_text(LAYERS)
    with dispatchlens.load(tmp_path / "model.mlir") as module:
        report = module.optimize(tmp_path / "model.vmfb", "main", *LAYER_INPUTS, budget=1, embed="all")
        (expected,) = module.call("main", *LAYER_INPUTS)
        with pytest.raises(dispatchlens.Error, match=r"model\.mlir"):
            module.optimize(tmp_path / "model.mlir")
    assert report["data"] == "given"
    assert_close(result_of(tmp_path / "model.vmfb", LAYER_INPUTS), expected, 1e-4, 1e-6)


@pytest.mark.asyncio(loop_scope="module")
async def test_the_editor_says_on_each_line_what_was_chosen(edit):
    buffer = edit(LAYERS)
    assert "Optimize" in await buffer.actions(buffer.line("func.func"))
    answer = await buffer.execute("optimize", budget=1, embed="all")
    assert answer["files"][0].endswith(".vmfb")
    await buffer.coded("optimization", len({site["line"] for site in answer["dispatches"]}))
    hints = await buffer.hints()
    assert all(hints[site["line"] - 1].startswith("optimised: ours") for site in answer["dispatches"])
    (page,) = await buffer.written("Open report", buffer.line("func.func"))
    assert "The optimised module" in page.read_text()


EQUAL_LENGTHS = """func.func @main(%x: tensor<?xf32>, %y: tensor<?xf32>) -> tensor<?xf32> {
  %axis = arith.constant 0 : index
  %n = tensor.dim %x, %axis : tensor<?xf32>
  %m = tensor.dim %y, %axis : tensor<?xf32>
  %same = arith.cmpi eq, %n, %m : index
  cf.assert %same, "the lengths differ"
  %sum = arith.addf %x, %y : tensor<?xf32>
  return %sum : tensor<?xf32>
}"""


@pytest.mark.parametrize("flag_set", FLAG_SETS, ids=lambda flag_set: flag_set.name)
def test_no_set_of_flags_strips_an_assertion(flag_set):
    assert "the lengths differ" in compiled(EQUAL_LENGTHS, "stream", *flag_set.flags_beside([]))


@pytest.mark.parametrize(
    ("flag", "stated"),
    [
        ("--iree-llvmcpu-target-triple=aarch64-linux-android30", "+reserve-x18"),
        ("--iree-llvmcpu-target-cpu-features=+sse4.2", "+sse4.2"),
    ],
)
def test_the_module_is_for_the_target_of_the_users_flags_and_names_no_folder(flag, stated, optimize, tmp_path):
    optimize(LAYERS, *QUICKLY, "--embed=all", f"--iree-compile-flag={flag}", "--keep", tmp_path / "build")
    text = (tmp_path / "build" / "module.mlir").read_text()
    assert stated in text and "+avx" not in text
    assert 'loc("model.mlir":' in text
    for path in (tmp_path / "model.vmfb", *(tmp_path / "build").iterdir()):
        assert tempfile.gettempdir().encode() not in path.read_bytes()


def save_two_layers(path):
    """y = x @ first @ second, where both weights hold 2 everywhere."""
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, 12]) for name in "xy")
    weights = [numpy_helper.from_array(np.full((12, 12), 2, np.float32), name) for name in ("first", "second")]
    nodes = [helper.make_node("MatMul", ["x", "first"], ["h"]), helper.make_node("MatMul", ["h", "second"], ["y"])]
    graph = helper.make_graph(nodes, "main", [x], [y], weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9), path)


def test_the_weights_that_are_written_are_those_that_were_verified(tmp_path):
    save_two_layers(tmp_path / "model.onnx")
    save_file({"second": np.ones((12, 12), np.float32)}, tmp_path / "tuned.safetensors")
    words = ("optimize", "model.onnx", *QUICKLY, "--embed=none", "--parameters=tuned.safetensors", "-o", "fast.vmfb")
    printed = lens(*words, "--input=1x12xf32=1", "--expected-output=1x12xf32=288", cwd=tmp_path).stdout
    assert "Its outputs equal those of" in printed
    assert set(read_archive(tmp_path / "fast.irpa")) == {"first"}
    weights = [f"--parameters=model={tmp_path / name}" for name in ("fast.irpa", "tuned.safetensors")]
    assert b"288 288" in IREE.run("iree-run-module", f"--module={tmp_path}/fast.vmfb", "--input=1x12xf32=1", *weights)


@pytest.mark.parametrize("name", ["fast.irpa", "build/build.sh", "build/mine.o"])
def test_a_file_in_the_way_is_kept_and_found_before_the_search(name, tmp_path):
    save_two_layers(tmp_path / "model.onnx")
    (tmp_path / "build").mkdir()
    (tmp_path / name).write_text("mine")
    words = ("optimize", "model.onnx", "--iree-compile-flag=--no-such-flag", "-o", "fast.vmfb", "--keep=build")
    assert f"{name} is in the way" in lens(*words, status=2, cwd=tmp_path).stderr
    assert (tmp_path / name).read_text() == "mine"


def test_the_json_of_the_first_release_opens(tmp_path):
    stored = ROOT / "tests" / "data" / "optimization-1.json"
    words = ("report", EXAMPLES / "hidden_nan.mlir", "--static", "--output", tmp_path / "page.html", "--optimization")
    lens(*words, stored)
    page = (tmp_path / "page.html").read_text()
    assert all(trial["name"] in page for trial in json.loads(stored.read_text())["trials"])
    (tmp_path / "later.json").write_text(stored.read_text().replace('"schema": 1', '"schema": 2'))
    assert "has version 2" in lens(*words, tmp_path / "later.json", status=2).stderr
