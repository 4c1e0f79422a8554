"""The figures of generated code, and the commands on the executables and benchmarks that IREE dumps."""

import json
import re
import shlex
import shutil
import subprocess

import numpy as np
import pytest

from dispatchlens.cli.main import main
from dispatchlens.comparing.changes import BackendChange, Comparison
from dispatchlens.comparing.site_changes import TimeChange
from dispatchlens.comparing.turns import over_all_turns
from dispatchlens_analyses.host.lone_exports import without_site
from dispatchlens_analyses.model.executables import exports_of
from dispatchlens_hal.iree.machine_code import vector_width
from dispatchlens_hal.iree.tools import IreeTools
from tests.support import HOST_CPU, compiled, lines_with, program

MATMUL = """
func.func @main(%a: tensor<ROWSx32xf16>, %b: tensor<32x32xf16>, %c: tensor<ROWSx32xf32>) -> tensor<ROWSx32xf32> {
  %product = linalg.matmul ins(%a, %b : tensor<ROWSx32xf16>, tensor<32x32xf16>) outs(%c : tensor<ROWSx32xf32>) -> tensor<ROWSx32xf32>
  return %product : tensor<ROWSx32xf32>
}
"""
STATIC = MATMUL.replace("ROWS", "32")
GFX942 = ("--iree-hal-target-device=hip", "--iree-rocm-target=gfx942")
SM_80 = ("--iree-hal-target-device=cuda", "--iree-cuda-target=sm_80")


@pytest.fixture(scope="module")
def dumped(tmp_path_factory):
    """Gives the file of a pattern among all that IREE dumps when it compiles a program whole."""
    folders = {}

    def file_of(pattern, flags=HOST_CPU, text=STATIC):
        if (flags, text) not in folders:
            folder = folders[flags, text] = tmp_path_factory.mktemp("dumped")
            dump = f"--iree-hal-dump-executable-files-to={folder}"
            IreeTools().run("iree-compile", *flags, dump, "-", stdin=text.encode())
        return next(folders[flags, text].glob(pattern))

    return file_of


@pytest.fixture
def lens_json(capsys):
    """Gives a function that runs a command in this process, which saves its start, and returns its JSON."""

    def run(*words, status=0):
        assert main([*map(str, words), "--format=json"]) == status
        printed = capsys.readouterr()
        return json.loads(printed.out) if printed.out else printed.err

    return run


def export_line(path):
    return lines_with(path.read_text(), "hal.executable.export")[0]


def test_the_figures_for_an_amd_gpu_are_those_of_a_whole_compile(lens_json, dumped, tmp_path):
    (tmp_path / "matmul.mlir").write_text(STATIC)
    flags = [f"--iree-compile-flag={flag}" for flag in GFX942]
    report = lens_json("stats", tmp_path / "matmul.mlir", "--codegen", *flags)
    figures = report["dispatches"][0]["codegen"]
    stated = dict(re.findall(r"\.(\w+): +(\d+)", dumped("*.rocmasm", GFX942).read_text()))
    assert figures["registers"] == int(stated["vgpr_count"])
    assert figures["shared_memory_bytes"] == int(stated["group_segment_fixed_size"]) > 0
    assert np.prod(figures["workgroup_size"]) == int(stated["max_flat_workgroup_size"])
    configured = dumped("configured_*", GFX942).read_text()
    assert f"workgroup = {figures['tile_sizes']['workgroup']}" in configured
    assert f"mma_layout<{figures['matrix_instruction']}" in configured and f"<{figures['pipeline']}>" in configured
    assert report["executables"][0]["compile_ns"] > 0 and report["executables"][0]["sites"] == [3]


def test_without_ptxas_the_registers_of_an_nvidia_gpu_are_not_known(lens_json, dumped, monkeypatch):
    path = dumped("module_*_0.mlir", SM_80)
    monkeypatch.setenv("PATH", "")
    figures = lens_json("stats", path, "--codegen")["exports"][0]["codegen"]
    assert figures["target"] == "sm_80 (cuda)" and figures["shared_memory_bytes"] > 0
    assert figures["registers"] is figures["spills"] is None and "ptxas" in figures["unknown"]["spills"]


def test_a_vector_fill_does_not_make_scalar_arithmetic_vectorised():
    function = "  store <8 x float> zeroinitializer, ptr %0\n  %2 = fadd float %1, %1\n"
    assert (vector_width(function, is_gpu=False), vector_width(function, is_gpu=True)) == (1, 8)


def test_diff_names_the_edit_and_what_it_does_to_the_code(lens_json, dumped, tmp_path):
    original = dumped("configured_*")
    scalar = tmp_path / "scalar.mlir"
    text = re.sub(r"(vector_common_parallel = \[)\d+, \d+", r"\g<1>1, 1", original.read_text())
    scalar.write_text(re.sub(r"(vector_reduction = \[0, 0, )\d+", r"\g<1>1", text))
    (kernel,) = lens_json("diff", original, scalar, "--codegen")["causes"]["kernels"]
    assert "vector_common_parallel = [1, 1, 0]" in kernel["added"]
    assert kernel["codegen"]["vector_width"]["before"] > kernel["codegen"]["vector_width"]["after"]


def test_diff_groups_the_sites_that_data_tiling_changes(lens_json, tmp_path):
    paths = [tmp_path / "plain.mlir", tmp_path / "tiled.mlir"]
    for path, flags in zip(paths, ((), ("--iree-opt-data-tiling",))):
        path.write_text(compiled(STATIC, "stream", *flags))
    report = lens_json("diff", *paths)
    groups = {group["name"]: group for group in report["causes"]["by_kind"]}
    added = report["totals"]["dispatches"]["after"] - report["totals"]["dispatches"]["before"]
    assert groups["data movement"]["after"]["sites"] == added > 0
    assert report["causes"]["memory"]["transients"]["after"] > report["causes"]["memory"]["transients"]["before"]


@pytest.mark.parametrize(
    ("after_ns", "is_noise"),
    [([80, 160, 80, 240, 80, 80], False), ([80, 160, 80, 400, 80, 80], True), ([98, 196, 98, 294, 98, 98], True)],
)
def test_a_change_is_real_if_the_turns_agree_however_busy_the_machine(after_ns, is_noise):
    def turn(before, after):
        time = TimeChange(before_ns=before, after_ns=after, change=after / before - 1, within_noise=False)
        return Comparison(
            totals={}, time=time, backends={"iree": BackendChange(time=time, sites_time=None, lost=[])}, sites=[]
        )

    joined = over_all_turns(list(map(turn, [100, 200, 100, 300, 100, 100], after_ns)))
    assert (joined.time.before_ns, joined.time.within_noise) == (100, is_noise)


@pytest.mark.parametrize("pattern", ["module_*_0.mlir", "*_benchmark.mlir"])
def test_iree_times_a_dumped_file(lens_json, dumped, pattern):
    (site,) = lens_json("profile", dumped(pattern), "--backend=iree", "--threads=1")["dispatches"]
    assert site["status"] == "ok" and site["samples"] > 1 and site["flops"] >= 2 * 32**3
    assert (site["unwritten_ns"] == site["median_ns"]) is ("benchmark" in pattern) and site["unwritten_ns"]


def test_the_benchmark_of_a_gpu_executable_compiles_for_that_gpu(lens_json, dumped, tmp_path):
    lens_json("benchmarks", dumped("configured_*", GFX942), "--output", tmp_path)
    heading = next(tmp_path.glob("*.mlir")).read_text()
    tool, *arguments = shlex.split(re.search(r"//   (iree-compile .*)", heading)[1])
    subprocess.run([IreeTools().find(tool), *arguments], cwd=tmp_path, check=True)
    assert b"rocm-hsaco-fb" in next(tmp_path.glob("*.vmfb")).read_bytes()
    assert "--device=hip" in heading and "llvm-cpu" not in heading


def test_a_program_for_a_gpu_gets_no_roof(lens_json, dumped):
    profile = lens_json("profile", dumped("module_*_0.mlir", GFX942))
    assert profile["gpu_targets"] == ["gfx942 (rocm)"] and "roofs" not in profile
    assert profile["dispatches"][0]["median_ns"] and profile["dispatches"][0]["roof_share"] is None


def test_verify_takes_the_dynamic_sizes_of_an_executable_from_the_inputs(lens_json, dumped):
    path = dumped("configured_*", text=MATMUL.replace("ROWS", "?"))
    assert "--input=128x32xf16" in lens_json("verify", path, status=1)
    report = lens_json("verify", path, "--input=5x32xf16", "--input=5x32xf32")
    assert report["agreed"] == [export_line(path)] and report["call"]["status"] == "agrees"


def test_an_edit_that_changes_the_result_is_found_against_the_original(lens_json, dumped, tmp_path):
    original = dumped("*_benchmark.mlir")
    edited = tmp_path / "edited.mlir"
    text = original.read_text()
    edited.write_text(re.sub(r"(linalg\.matmul .*?ins\()(%\w+), (%\w+)", r"\1\3, \2", text))
    (finding,) = lens_json("verify", edited, "--against", original, status=1)["findings"]
    assert [finding["line"]] == lines_with(text, "hal.command_buffer.dispatch")


def test_the_push_constants_of_a_lone_export_keep_its_assumptions(dumped):
    text = dumped("module_*_0.mlir", text=MATMUL.replace("ROWS", "?")).read_text()
    (export,) = exports_of(program(re.sub(r"<umin = 0, umax = \d+>", "<umin = 48, umax = 48>", text)).executables[0])
    dispatch = without_site(export)
    assert set(dispatch.workload) == {48} and set(dispatch.push_constants) == {48, 0}


def test_check_passes_the_compilers_warning_on(lens_json, dumped, tmp_path):
    path = dumped("configured_*", GFX942)
    tools = tmp_path / "tools"
    tools.mkdir()
    (tools / "iree-opt").symlink_to(IreeTools().find("iree-opt"))
    (tools / "iree-compile").write_text("#!/bin/sh\necho '<stdin>:4:5: warning: Register spill: 36' >&2\n")
    shutil.copymode(tools / "iree-opt", tools / "iree-compile")
    (finding,) = lens_json("check", path, "--iree", "--iree-path", tools)["findings"]
    assert (finding["severity"], finding["code"]) == ("warning", "compile-warning") and "spill: 36" in finding[
        "message"
    ]


@pytest.mark.asyncio(loop_scope="module")
async def test_the_editor_opens_a_sites_assembly_and_shows_its_figures_until_the_kernel_changes(edit):
    buffer = edit(compiled(STATIC))
    (path,) = await buffer.written("Open assembly", buffer.line("stream.cmd.dispatch"))
    assert path.suffix == ".s" and "matmul_32x32x32" in path.read_text()
    assert "IREE generates" in await buffer.hover("stream.cmd.dispatch")
    buffer.replace("linalg.matmul ins", "linalg.matmul {edited} ins")
    assert "IREE generates" not in await buffer.hover("stream.cmd.dispatch")


def test_the_history_of_a_kernel_has_only_the_passes_that_changed_it(lens_json, tmp_path):
    def dump(name, body):
        subspan = "%0 = hal.interface.binding.subspan layout(<bindings = []>) binding(0) : memref<8xf32>"
        return f"// -----// IR Dump After Pass: {name} //----- //\nfunc.func @k() {{\n{subspan}\n{body}return\n}}\n\n"

    vectors = "%1 = memref.alloca() : memref<4x8xf32>\n%2 = arith.constant dense<0.0> : vector<2x8xf32>\n"
    (tmp_path / "passes.log").write_text(dump("first", "") + dump("idle", "") + dump("vectorize", vectors))
    (kernel,) = lens_json("stats", tmp_path / "passes.log", "--dumps")["kernels"]
    rows = [(each["pass"], each["ops"], each["largest_vector"], each["stack_bytes"]) for each in kernel["passes"]]
    assert rows == [("first", 2, None, 0), ("vectorize", 4, "vector<2x8xf32>", 128)]
