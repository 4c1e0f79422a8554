"""The user's own IREE as a second backend, and what happens when it is wrong, broken or missing."""

import shlex
import subprocess
import sys

import pytest

from tests.programs import LAYERS
from tests.support import EXAMPLES, IREE, compiled, lens, lens_json, lines_with

NAN = EXAMPLES / "hidden_nan.stream.mlir"


def own_build(folder, script):
    """IREE's tools, with a Python script in place of iree-compile. It can call the real one as `compile(text)`."""
    for tool in ("iree-run-module", "iree-benchmark-module"):
        (folder / tool).symlink_to(IREE.find(tool))
    (folder / "iree-compile").write_text(
        f"#!{sys.executable}\nimport os, subprocess, sys, time\n"
        f"compile = lambda text: sys.exit(subprocess.run([{IREE.find('iree-compile')!r}, *sys.argv[1:]], input=text).returncode)\n"
        + script
    )
    (folder / "iree-compile").chmod(0o755)
    return f"--iree-path={folder}"


def test_verify_names_the_site_of_a_planted_miscompile(tmp_path):
    (path := tmp_path / "layers.mlir").write_text(text := compiled(LAYERS))
    assert lens_json("verify", path)["agreed"] == lines_with(text, "stream.cmd.dispatch")
    tools = own_build(
        tmp_path, "compile(sys.stdin.buffer.read().replace(b'softmax dimension(1)', b'softmax dimension(0)'))"
    )
    (finding,) = lens_json("verify", path, tools, "--output", tmp_path / "bug", status=1)["findings"]
    assert (finding["code"], finding["line"]) == ("mismatch", lines_with(text, "stream.cmd.dispatch")[2])
    assert "the worst is [" in finding["message"] and "softmax" in (tmp_path / "bug" / "reproducer.mlir").read_text()


def test_a_gpu_is_timed_by_iree_on_the_named_device_and_labelled_so(tmp_path):
    """The stand-in for the GPU's runtime notes its flags, and gives every benchmark 250 µs."""
    (tmp_path / "iree-compile").symlink_to(IREE.find("iree-compile"))
    runtime = tmp_path / "iree-benchmark-module"
    runtime.write_text(f"""#!{sys.executable}
import json, re, sys
open({str(tmp_path / "flags")!r}, "a").write(" ".join(sys.argv[1:]) + "\\n")
module = next(flag for flag in sys.argv if flag.startswith("--module=")).removeprefix("--module=")
names = set(re.findall(rb"main[\\w$]*", open(module, "rb").read()))
runs = [dict(name=f"BM_{{name.decode()}}/process_time/real_time", run_type="iteration", real_time=250, time_unit="us") for name in names]
print(json.dumps(dict(benchmarks=[dict(run, run_name=run["name"]) for run in runs] * 5)))
""")
    runtime.chmod(0o755)
    for_gpu = ("--iree-hal-target-device=vulkan", "--compile-to=stream")
    (path := tmp_path / "gpu.mlir").write_bytes(IREE.run("iree-compile", *for_gpu, str(EXAMPLES / "hidden_nan.mlir")))
    report = lens_json("profile", path, "--backend=iree", "--device=vulkan://1", f"--iree-path={tmp_path}")
    assert (report["backend"]["label"], report["backend"]["device"]) == ("IREE", "vulkan://1")
    assert report["backend"]["threads"] is None
    assert [site["median_ns"] for site in report["dispatches"]] == [250_000] * 3
    assert not any(site.get("roof_share") for site in report["dispatches"])
    assert all("--device=vulkan://1" in flags for flags in (tmp_path / "flags").read_text().splitlines())


def test_diff_pairs_the_matmuls_with_and_without_data_tiling(tmp_path):
    source = (EXAMPLES / "transformer.mlir").read_text()
    for name, flags in (("plain", ()), ("tiled", ("--iree-opt-data-tiling",))):
        (tmp_path / name).write_text(compiled(source, "stream", *flags))
    sites = lens_json("diff", tmp_path / "plain", tmp_path / "tiled")["sites"]
    matmuls = [each for each in sites if each["before"] and "matmul" in each["before"]["symbol"]]
    assert len(matmuls) == 16
    assert all(
        each["before"]["symbol"].split("matmul")[1] == each["after"]["symbol"].split("matmul")[1] for each in matmuls
    )
    assert all("encod" in each["after"]["symbol"] for each in sites if each["status"] == "added")
    assert "dispatches grew" in lens("diff", tmp_path / "plain", tmp_path / "tiled", "--threshold=5", status=1).stderr


def test_headroom_comes_with_commands_that_reproduce_it():
    report = lens_json("profile", NAN, "--backend=*", "--threads=1")
    assert [each["name"] for each in report["backends"]] == ["numba", "iree"]
    for entry in report["dispatches"]:
        ours, theirs = (entry["backends"][name]["median_ns"] for name in ("numba", "iree"))
        assert entry["headroom_ns"] == pytest.approx(max(theirs - ours, 0), abs=0.1)
    for tool, *arguments in map(shlex.split, entry["backends"]["iree"]["commands"]):
        printed = IREE.run(tool, *arguments)
    assert b"real_time" in printed


@pytest.mark.parametrize(
    ("script", "seconds", "message"),
    [
        ("sys.exit('no such target')", 60, "iree-compile failed: no such target. The command was: iree-compile "),
        ("os.abort()", 60, "iree-compile crashed (Aborted)"),
        ("time.sleep(600)", 4, "time limit of 4 s"),
    ],
)
def test_a_broken_tool_gives_its_message(tmp_path, script, seconds, message):
    tools = own_build(tmp_path, script)
    assert message in lens("profile", NAN, "--backend=iree", tools, f"--timeout={seconds}", status=1).stderr


def test_a_workspace_chooses_no_tool_until_it_is_trusted(tmp_path):
    own_build(tmp_path, "sys.exit('the tool of the workspace')")
    (tmp_path / "dispatchlens.toml").write_text('iree-path = "."')
    (path := tmp_path / "layers.mlir").write_text(LAYERS)
    assert "iree-path not used until you trust" in lens("stats", path).stderr
    assert "the tool of the workspace" in lens("stats", path, "--trust", status=1).stderr


def test_an_error_of_irees_is_at_its_line(tmp_path):
    (path := tmp_path / "bad.mlir").write_text(text := LAYERS.replace("dimension(1)", "dimension(7)"))
    place = f"bad.mlir:{lines_with(text, 'dimension(7)')[0]}:13: error"
    assert place in lens("stats", path, status=1).stderr and place in lens("check", "--iree", path, status=1).stdout


def test_without_iree_only_its_features_say_how_to_get_it():
    hidden = "import sys; sys.modules['iree'] = None; from dispatchlens.cli.main import main; sys.exit(main())"

    def without(*words):
        return subprocess.run([sys.executable, "-c", hidden, *words], capture_output=True, text=True, env={"PATH": ""})

    assert "pip install" in without("stats", EXAMPLES / "hidden_nan.mlir").stderr
    assert "Dispatches: 3" in without("stats", NAN).stdout
