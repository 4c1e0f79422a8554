"""No command destroys a user's file, takes wrong data in silence, or lets a comparison pass by accident."""

import json
import os
import re
import sys

import numpy as np
import pytest

import dispatchlens
from dispatchlens_hal.comparing import difference
from tests import planted_faults
from tests.support import IREE, compiled, lens, lens_json, lines_with

SCALE = """func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %factor = arith.constant dense<3.0> : tensor<4xf32>
  %y = arith.mulf %x, %factor : tensor<4xf32>
  return %y : tensor<4xf32>
}"""
WEIGHTED = 'util.global private @w = #flow.parameter.named<"model"::"gain"> : tensor<4xf32>\n' + SCALE.replace(
    "arith.constant dense<3.0>", "util.global.load @w"
)


@pytest.fixture
def model(tmp_path):
    path = tmp_path / "model.mlir"
    path.write_text(compiled(SCALE))
    return path


def test_no_link_lets_an_output_replace_an_input(model, tmp_path):
    os.link(model, tmp_path / "hard.txt")
    (tmp_path / "soft.npy").symlink_to(tmp_path / "x.npy")
    np.save(tmp_path / "x.npy", np.ones(4, np.float32))
    for words in (["stats", "--output=hard.txt"], ["run", "--input=@x.npy", "--output=@soft.npy"]):
        assert "is an input" in lens(*words, model, cwd=tmp_path, status=2).stderr
    assert model.read_text() == compiled(SCALE)
    lens("elide", model, "--output", model)


def test_an_input_program_is_not_replaced_by_its_stream_phase(model):
    model.write_text(SCALE)
    lens("instrument", model, "--output", model, status=2)
    assert model.read_text() == SCALE


@pytest.mark.parametrize(("dtype", "size", "status"), [("F32", 16, 0), ("I32", 16, 1), ("F32", 32, 1)])
def test_weights_of_another_type_or_size_are_refused_by_name(model, dtype, size, status):
    model.write_text(compiled(WEIGHTED))
    table = json.dumps({"gain": {"dtype": dtype, "shape": [size // 4], "data_offsets": [0, size]}}).encode()
    weights = model.with_name("weights.safetensors")
    weights.write_bytes(len(table).to_bytes(8, "little") + table + bytes(size))
    done = lens("run", model, "--input=4xf32=1", f"--parameters={weights}", status=status)
    assert ("'gain'" in done.stderr) == bool(status)


@pytest.mark.parametrize(
    "huge", [[1e9], [-3.4e38] * 50, -1e4 + np.arange(50.0)], ids=["outlier", "mask", "masked scores"]
)
def test_huge_elements_leave_the_tolerance_of_the_others(huge):
    expected = np.array([1, 2, 3, 4, *huge], np.float32)
    assert difference(np.nextafter(expected, 0), expected) is None
    assert "1 of" in difference(np.array([1, 2, 3.01, 4, *huge], np.float32), expected)


def test_an_expectation_must_have_values_that_fit(model):
    assert "no values" in lens("run", model, "--expected-output=4xf32", status=2).stderr
    assert "does not fit" in lens("run", model, "--expected-output=4xf32=1e39", status=2).stderr
    assert "all zeros" in lens("run", model, "--input=4xf32=0", "--expected-output=4xf32=0").stdout


def test_diff_sees_a_constant_of_a_kernel(model):
    model.write_text(compiled(SCALE) + "\n// -----\n" + compiled(SCALE.replace("3.0", "5.0")))
    statuses = [
        lens_json("diff", model, model, "--chunk=1", f"--chunk={chunk}")["sites"][0]["status"] for chunk in (1, 2)
    ]
    assert statuses == ["same", "changed"]


def test_a_module_keeps_its_text_and_names_a_wrong_call(model):
    model.write_text(compiled(SCALE) + f"// {'-' * 98}\n" * 170_000)
    with dispatchlens.load(model) as module:
        model.write_text("")
        with pytest.raises(dispatchlens.Error, match="function's name"):
            module.call(np.ones(4, np.float32))
        assert module.call("main", np.ones(4, np.float32))[0].tolist() == [3] * 4


def test_raw_input_files_in_the_settings_need_trust(model):
    model.with_name("dispatchlens.toml").write_text('[inputs]\nmain = ["4xf32=@x.bin"]')
    np.ones(4, np.float32).tofile(model.with_name("x.bin"))
    assert lens_json("run", model)["data"] == "synthetic"
    assert lens_json("run", model, "--trust")["results"][0]["values"] == [3] * 4


def test_verify_finds_the_command_at_which_only_the_whole_call_goes_wrong(model, tmp_path):
    """This compiler gives the second dispatch of the call a wrong offset, and compiles each one alone rightly."""
    model.write_text(planted_faults.planted(planted_faults.lost_barrier, 0).sound)
    assert lens_json("verify", model)["call"] == {"status": "agrees", "reason": None}
    line = lines_with(model.read_text(), "stream.cmd.dispatch")[1]
    site = "\n".join(model.read_text().split("\n")[line - 1 : line + 1])
    shifted = re.sub(r"(ro %\w+\[)%\w+ for %\w+", r"\1%shifted for %c672", site)
    (tmp_path / "iree-run-module").symlink_to(IREE.find("iree-run-module"))
    compiler = tmp_path / "iree-compile"
    compiler.write_text(f"""#!{sys.executable}
import subprocess, sys
text = sys.stdin.read().replace({site!r}, {shifted!r})
text = text.replace("%element_type_f32 =", "%shifted = arith.constant 64 : index %element_type_f32 =")
sys.exit(subprocess.run([{IREE.find("iree-compile")!r}, *sys.argv[1:]], input=text, text=True).returncode)
""")
    compiler.chmod(0o755)
    (finding,) = lens_json("verify", model, f"--iree-path={tmp_path}", status=1)["findings"]
    assert (finding["code"], finding["line"]) == ("mismatch", line)
