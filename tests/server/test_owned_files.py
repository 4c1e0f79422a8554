"""A command's outputs never replace what it read, or a file that the user did not name."""

import json
import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import dispatchlens
from dispatchlens.errors import Error, UsageError
from dispatchlens.workspace.access import Access
from dispatchlens.workspace.files import Files
from dispatchlens.workspace.settings import Settings
from dispatchlens.workspace.settings_files import settings_above
from dispatchlens.workspace.sources import open_source
from dispatchlens.workspace.workspace import Workspace
from dispatchlens_analyses.rewrites.edits import applied
from dispatchlens_analyses.rewrites.eliding import elide_constants
from dispatchlens_hal.protocol.jobs import file_stamp
from tests.support import EXAMPLES, compiled, lens, program, reprinted

DOUBLE = """func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = arith.addf %x, %x : tensor<4xf32>
  return %y : tensor<4xf32>
}"""


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("model.mlir").write_text(compiled(DOUBLE))


@pytest.mark.parametrize(
    "words",
    [
        ("stats", "--flagfile=victim.npy", "--output=victim.npy"),
        ("run", "--input=@victim.npy", "--output=+victim.npy"),
        ("run", "--expected-output=@victim.npy", "--output=@victim.npy"),
        ("profile", "--iree-run-flag=--parameters=model=victim.npy", "--save=victim.npy"),
    ],
)
def test_nothing_that_was_read_is_an_output(words):
    np.save("victim.npy", np.ones(4, np.float32))
    if "--flagfile=victim.npy" in words:
        Path("victim.npy").write_text("--function=main\n")
    before = Path("victim.npy").read_bytes()
    assert "is an input" in lens(*words, "model.mlir", status=2).stderr
    assert Path("victim.npy").read_bytes() == before


def test_every_data_file_of_an_onnx_model_is_an_input_and_no_weights_outlive_the_command(monkeypatch, tmp_path):
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [256]) for name in "xy")
    w, c = (numpy_helper.from_array(np.ones(256, np.float32), name) for name in "wc")
    nodes = [helper.make_node("Constant", [], ["k"], value=c), helper.make_node("Sum", ["x", "w", "k"], ["y"])]
    model = helper.make_model(
        helper.make_graph(nodes, "main", [x], [y], [w]), opset_imports=[helper.make_opsetid("", 17)]
    )
    onnx.save(
        model,
        "m.onnx",
        save_as_external_data=True,
        all_tensors_to_one_file=False,
        size_threshold=0,
        convert_attribute=True,
    )
    monkeypatch.setenv("DISPATCHLENS_CACHE_DIR", os.devnull)
    access = Access(may_execute=True)
    weights = Path(open_source("m.onnx", Settings(), access).model.weights_path)
    assert {Path(path).name for path in access.files.stamps} == {"m.onnx", "w", "c"}
    with pytest.raises(UsageError, match="is an input"):
        access.files.reserve(Path("c"))
    assert weights.exists()
    access.close()
    assert not weights.parent.exists()


def test_the_stamps_tell_when_any_input_has_changed():
    Path("dispatchlens.toml").write_text('parameters = ["w.irpa"]\n[inputs]\nmain = ["@x.npy"]')
    for name in ("w.irpa", "x.npy"):
        Path(name).write_bytes(b"old")
    access = Access(may_execute=False)
    settings, _ = settings_above(Path("model.mlir"), True, access.files)
    Workspace(open_source("model.mlir", settings, access), settings, access)
    stamps = access.files.stamps
    assert {Path(path).name for path in stamps} == {"dispatchlens.toml", "model.mlir", "w.irpa", "x.npy"}
    # As `cp -p` would: the size and the time of modification stay.
    status = os.stat("w.irpa")
    while file_stamp("w.irpa") == stamps[os.path.abspath("w.irpa")]:
        Path("w.irpa").write_bytes(b"new")
        os.utime("w.irpa", ns=(status.st_atime_ns, status.st_mtime_ns))
    assert [Path(path).name for path, stamp in stamps.items() if file_stamp(path) != stamp] == ["w.irpa"]


@pytest.mark.parametrize("has_cache", [True, False])
def test_a_side_file_is_replaced_only_while_it_is_as_we_wrote_it(has_cache, monkeypatch):
    if not has_cache:
        monkeypatch.setenv("DISPATCHLENS_CACHE_DIR", os.devnull)
    folder = Path("out")
    Files().write_folder(folder, {"a": b"1", "deep/b": Path("model.mlir")})
    assert (folder / "deep/b").read_text() == compiled(DOUBLE)
    assert (folder / ".written.json").exists() != has_cache
    Files().write_folder(folder, {"a": b"2", "deep/b": b"2"})

    (folder / "deep/b").write_bytes(b"by hand")
    with pytest.raises(UsageError, match="deep/b is in the way"):
        Files().reserve_folder(folder, ["*/b"])
    with pytest.raises(UsageError, match="deep/b is in the way"):
        Files().write_folder(folder, {"a": b"3", "deep/b": b"3"})
    assert [(folder / name).read_bytes() for name in ("a", "deep/b")] == [b"2", b"by hand"]


def test_a_side_file_takes_the_place_of_neither_an_output_nor_the_target_of_a_link():
    files = Files()
    files.reserve(Path("x.irpa"))
    Path("link").symlink_to("elsewhere")
    for name in ("x.irpa", "link"):
        with pytest.raises(UsageError):
            files.write_folder(Path(), {name: b"weights"})
    assert sorted(os.listdir()) == ["link", "model.mlir"]


def test_benchmarks_keeps_a_file_that_was_edited():
    for _ in range(2):
        lens("benchmarks", "model.mlir", "--output=out")
    (written,) = Path("out").iterdir()
    written.write_text("// By hand.")
    assert "in the way" in lens("benchmarks", "model.mlir", "--output=out", status=2).stderr
    assert written.read_text() == "// By hand."


def test_an_output_that_cannot_be_written_is_found_before_the_input_is_read():
    assert "cannot write" in lens("profile", "missing.mlir", "--save=model.mlir/saved.json", status=1).stderr
    Path("bug").mkdir()
    Path("bug/input0.npy").write_bytes(b"mine")
    assert "in the way" in lens("extract", "missing.mlir", "--output=bug", status=2).stderr


def test_a_numpy_file_may_be_named_in_capitals_and_appended_to():
    lens("run", "model.mlir", "--input=4xf32=1", "--output=@Y.NPY")
    lens("run", "model.mlir", "--input=@Y.NPY", "--output=+Z.NPY", "--expected-output=4xf32=4")
    assert np.load("Z.NPY").tolist() == [4] * 4


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_full_disk_is_a_plain_error():
    def onto_full_disk():
        os.dup2(os.open("/dev/full", os.O_WRONLY), 1)

    for done in (
        lens("stats", "model.mlir", status=1, preexec_fn=onto_full_disk),
        lens("link", "model.mlir", "--output=/dev/full", status=1),
    ):
        assert "No space left" in done.stderr and "Exception" not in done.stderr


def test_settings_are_found_from_the_real_path():
    Path("other").mkdir()
    Path("other/link.mlir").symlink_to("../model.mlir")
    Path("dispatchlens.toml").write_text("threads = 2")
    Path("other/dispatchlens.toml").write_text("threads = 7")
    for path in ("other/../model.mlir", "other/link.mlir"):
        assert settings_above(Path(path), False, Files()).settings.threads == 2


def test_load_refuses_a_huge_file_by_its_size():
    os.truncate("model.mlir", 1 << 40)
    with pytest.raises(Error, match="limit of 2 GiB"):
        dispatchlens.load("model.mlir")
    os.unlink("model.mlir")


def test_sarif_names_files_by_valid_uris(tmp_path):
    name = "a b#é.mlir"
    Path(name).write_text((EXAMPLES / "hidden_nan.stream.mlir").read_text() + "}")
    log = json.loads(lens("check", name, tmp_path / name, "--format=sarif", status=1).stdout)
    uris = {each["locations"][0]["physicalLocation"]["artifactLocation"]["uri"] for each in log["runs"][0]["results"]}
    assert uris == {"a%20b%23%C3%A9.mlir", f"{tmp_path.as_uri()}/a%20b%23%C3%A9.mlir"}


@pytest.mark.parametrize("small", [[], ["bias"], ['"small one"']])
def test_elide_removes_resources_with_quoted_keys(small):
    sizes = {'"fc/weight:0"': 512, r'"a>\22b"': 512, **dict.fromkeys(small, 1), "plain": 512}
    uses = "".join(
        f"util.global private @w{n} = dense_resource<{key}> : tensor<{size}xf32>\n"
        for n, (key, size) in enumerate(sizes.items())
    )
    entries = ",\n".join(f'{key}: "0x04000000{"0000C03F" * size}"' for key, size in sizes.items())
    text = f"{uses}{{-#\ndialect_resources: {{ builtin: {{\n{entries}\n}} }}\n#-}}\n".encode()
    printed = reprinted(applied(text, elide_constants(program(text).chunk)))
    assert printed.count(b"__elided__") == 3
    assert printed.count(b"0000C03F") == len(small)
