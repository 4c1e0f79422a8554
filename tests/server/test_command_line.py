import json
import os
import re
import shutil
from html.parser import HTMLParser

import numpy as np
import pytest

import dispatchlens
from dispatchlens.cli.parser import COMMAND_NAMES
from tests.programs import ENDLESS_KERNEL, FILL, LAYERS, RUNNING_SUM, commands, step
from tests.support import (
    EXAMPLES,
    ROOT,
    assert_close,
    compiled,
    iree_results,
    lens,
    lens_json,
    lines_with,
    reprinted,
    small_integers,
)

NAN, DYNAMIC = EXAMPLES / "hidden_nan.stream.mlir", EXAMPLES / "dynamic.stream.mlir"
DATA = ROOT / "tests" / "data"
INPUTS = [small_integers((5, 16)) / 8, small_integers((24, 8))]


@pytest.fixture
def layers(tmp_path):
    (path := tmp_path / "trois couches é.mlir").write_text(compiled(LAYERS))
    return path


def test_help_lists_every_command_with_examples():
    printed = lens("--help").stdout
    assert all(name in printed for name in COMMAND_NAMES)
    assert "dispatchlens profile model.mlir" in lens("profile", "--help").stdout


def test_run_reads_any_layout_of_npy_and_gives_irees_result(layers, tmp_path):
    np.save(tmp_path / "x.npy", np.asfortranarray(INPUTS[0]))
    np.save(tmp_path / "w.npy", INPUTS[1].astype(">f4"))
    lens("run", layers, "--input=@x.npy", "--input=@w.npy", "--output=@y.npy", cwd=tmp_path)
    assert_close(np.load(tmp_path / "y.npy"), iree_results(LAYERS, INPUTS)[0], 1e-4, 1e-6)


def test_expected_output_names_the_worst_element(tmp_path):
    (path := tmp_path / "sum.mlir").write_text(compiled(RUNNING_SUM))
    assert "as expected" in lens("run", path, "--input=6xf32=2", "--expected-output=6xf32=3").stdout
    printed = lens("run", path, "--input=6xf32=2", "--expected-output=6xf32=3,3,4,9,3,3", status=1).stdout
    assert "2 of 6 elements differ" in printed and "[3]: got 3.0, expected 9.0, off by 6" in printed


SAVED_AS = {
    "bom-crlf": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "old-mac": lambda text: text.replace("\n", "\r").encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "latin-1": lambda text: (text + "// café").encode("latin-1"),
    "web-page": lambda text: text.replace("  ", "\xa0 ").encode(),
    "terminal": lambda text: text.replace("stream.", "\x1b[1;34mstream\x1b[0m.").encode(),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_files_as_people_save_them(layers, tmp_path, form):
    (other := tmp_path / "other.mlir").write_bytes(SAVED_AS[form](layers.read_text()))
    assert dispatchlens.load(other).stats() == dispatchlens.load(layers).stats()


def test_bytecode_standard_input_and_markdown(layers, tmp_path):
    (code := tmp_path / "a.mlirbc").write_bytes(reprinted(layers.read_text(), "--emit-bytecode"))
    wanted = lens("stats", layers, "--format=csv").stdout
    assert lens("stats", code, "--format=csv").stdout == wanted
    assert lens("stats", "-", "--format=csv", input=f"Why?\n```mlir\n{layers.read_text()}```\nThanks").stdout == wanted


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (("stats", "absent.mlir"), 2, "cannot read absent.mlir"),
        (("stats", NAN, "--chunk=2"), 2, "has no chunk 2"),
        (("stats", NAN, "--fail-if=speed > 1"), 2, "one of: dispatches"),
        (("stats", NAN, "--fail-if=dispatches > 2"), 1, "dispatches is 3"),
        (("stats", DYNAMIC, "--fail-if=peak > 1mib"), 1, "cannot be decided"),
        (("stats", DYNAMIC, "--fail-if=peak > 1mib", "--input=8x64xf32"), 0, ""),
        (("run", DYNAMIC), 1, "--input=nx64xf32"),
        (("run", DYNAMIC, "--input=4x63xf32"), 1, "64"),
        (("run", DYNAMIC, "--input=1000000x64xf32"), 1, "--memory-limit"),
        (("run", DYNAMIC, "--input=4x64xf32=1,2"), 2, "2 values for 256 elements"),
        (("run", NAN, "--function=other"), 1, "main"),
        (("run", EXAMPLES / "transformer.stream.mlir"), 1, "the parameter 'query0'"),
        (("profile", NAN, "--line=3"), 2, "the nearest are at"),
        (("profile", NAN, "--threads=0"), 2, "from 1 to 1024"),
        (("profile", NAN, "--backend=cuda"), 1, "numba"),
        (("instrument", NAN, "--buffer-size=3000", "-o", "-"), 1, "power of two"),
        (("trace", "--capture", NAN), 1, "byte 0"),
        (("diff", NAN, DATA / "profile-1.json"), 2, "not one of each"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(words, status, message):
    assert message in lens(*words, status=status).stderr


def test_an_error_has_its_place_and_nothing_is_rewritten(tmp_path):
    (path := tmp_path / "slip.mlir").write_text(text := NAN.read_text().replace("math.exp %9", "math.exp %99"))
    (line,) = lines_with(text, "%99")
    head, source, caret = lens("check", path, status=1).stdout.split("\n")[:3]
    assert head == f"{path}:{line}:26: error: %99 is not defined [undefined-value]"
    assert source[len(caret) - 1 :].startswith("%99")
    lens("link", path, "--output", path, status=1)
    assert path.read_text() == text


def test_a_hang_ends_at_the_time_limit_with_its_place(tmp_path):
    slab = "!stream.resource<transient>{%size}"
    returning = f"""%end = stream.timepoint.await %done => %memory : {slab}
      %view = stream.tensor.export %end : tensor<64xf32> in {slab} -> !hal.buffer_view
      util.return %view : !hal.buffer_view"""  # `run` leaves out a kernel whose result nothing reads.
    text = ENDLESS_KERNEL.replace("@main()", "@main() -> !hal.buffer_view").replace("util.return", returning)
    (path := tmp_path / "endless.mlir").write_text(text)
    lens("run", NAN)  # So that the limit is not spent on compiling the device.
    printed = lens("run", path, "--timeout=5", status=1).stderr
    assert f":{lines_with(ENDLESS_KERNEL, 'cmd.dispatch')[0]}:" in printed and "time limit of 5 s" in printed


def test_sarif_and_settings_found_upward(tmp_path):
    (path := tmp_path / "ir" / "a b.mlir").parent.mkdir()
    path.write_text(text := commands(FILL + step(0, 72)))
    (run,) = json.loads(lens("check", "ir/a b.mlir", "--format=sarif", cwd=tmp_path).stdout)["runs"]
    (result,) = run["results"]
    place = result["locations"][0]["physicalLocation"]
    assert result["ruleId"] == run["tool"]["driver"]["rules"][0]["id"] == "misaligned-binding"
    assert place["artifactLocation"]["uri"] == "ir/a%20b.mlir"
    assert [place["region"]["startLine"]] == lines_with(text, "cmd.dispatch")
    (tmp_path / "dispatchlens.toml").write_text('disabled-lints = ["misaligned-binding"]', "utf-8-sig")
    assert lens_json("check", path)["findings"] == []
    (tmp_path / "dispatchlens.toml").write_text("thread = 2")
    assert "'thread' is not a setting; did you mean 'threads'?" in lens("check", path, status=2).stderr


def test_a_timeline_has_every_workgroup(tmp_path):
    report = lens_json("trace", EXAMPLES / "transformer.stream.mlir", "--perfetto", path := tmp_path / "t.json")
    events = [each for each in json.loads(path.read_text())["traceEvents"] if each.get("cat") == "workgroup"]
    assert len(events) == sum(site["workgroups"] for site in report["sites"])


def test_saved_profiles_are_compared_by_time(tmp_path):
    for name, size in (("small", 40), ("large", 400)):
        lens("profile", DYNAMIC, f"--input={size}x64xf32", "--threads=1", "--save", tmp_path / name)
    slower = lens("diff", tmp_path / "small", tmp_path / "large", "--threshold=100", status=1)
    assert "--threshold cannot judge" in slower.stderr and "input sizes" in slower.stderr
    assert "3 changed" in slower.stdout
    assert lens_json("diff", tmp_path / "small", tmp_path / "small", "--threshold=0")["time"]["within_noise"]


def test_files_of_format_version_1_open_whole(tmp_path):
    assert {each["status"] for each in lens_json("diff", *[DATA / "profile-1.json"] * 2)["sites"]} == {"same"}
    capture = lens_json("trace", "--capture", DATA / "capture-1.bin", NAN)
    assert [site["bytes_stored"] for site in capture["sites"]] == [None, 16 * 32 * 4, 16 * 8 * 4]  # It wrapped.
    shutil.copy(DATA / "settings-1.toml", tmp_path / "dispatchlens.toml")
    assert lens_json("stats", shutil.copy(DYNAMIC, tmp_path))["dispatches"][0]["flops"] == 2 * 30 * 30 * 64
    (tmp_path / "later.json").write_text((DATA / "profile-1.json").read_text().replace('"version": 1', '"version": 2'))
    assert "its version is 2" in lens("diff", tmp_path / "later.json", DATA / "profile-1.json", status=2).stderr


def test_a_failed_write_leaves_the_old_file(tmp_path):
    resource = pytest.importorskip("resource")
    (path := tmp_path / "out.mlir").write_text("old")
    limit = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))}
    assert "cannot write" in lens("link", NAN, "-o", path, status=1, **limit).stderr
    assert path.read_text() == "old" and os.listdir(tmp_path) == ["out.mlir"]


def test_a_file_large_enough_to_be_mapped(tmp_path):
    weights, kind = small_integers((2_200_000,)), "tensor<2200000xf32>"
    source = f"""func.func @main(%x: {kind}) -> {kind} {{
      %weights = arith.constant dense<"0x{weights.tobytes().hex()}"> : {kind}
      %product = arith.mulf %x, %weights : {kind}
      return %product : {kind}
    }}"""
    (path := tmp_path / "large.mlir").write_text(
        "// Enough text for the compiled scanner.\n" * 60_000 + compiled(source)
    )
    lens("run", path, "--input=2200000xf32=3", "--output=@y.npy", cwd=tmp_path)
    assert_close(np.load(tmp_path / "y.npy"), 3 * weights)
    lens("elide", path, "--output", small := tmp_path / "small.mlir")
    assert (
        small.stat().st_size < 3e6 and lens_json("stats", small)["dispatches"] == lens_json("stats", path)["dispatches"]
    )


def test_a_file_past_the_size_limit_is_refused_unread(tmp_path):
    with (path := tmp_path / "huge.mlir").open("wb") as file:
        file.truncate(3 << 30)
    assert "limit of 2 GiB" in lens("stats", path, status=2).stderr


def test_names_stay_text_in_the_report(tmp_path):
    hostile = '@"</td><script>alert(1)</script>$x$"'
    (path := tmp_path / "<i>.mlir").write_text(NAN.read_text().replace("@main_dispatch_0_matmul_16x32x64_f32", hostile))
    lens("report", path, "--baseline", DATA / "profile-1.json", "-o", page := tmp_path / "page.html")
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.append(tag), texts.append
    parser.feed(page.read_text())
    assert (tags.count("script"), tags.count("svg"), tags.count("i")) == (1, 7, 0)  # Charts come in two widths.
    assert hostile[2:-1] in texts and "Against the baseline" in texts
    assert not re.search(r"(src|href)=.(?!#|data:)", page.read_text())


def test_the_python_api_keeps_globals_between_calls(tmp_path):
    (path := tmp_path / "sum.mlir").write_text(compiled(RUNNING_SUM))
    x = np.arange(6, dtype=np.float32)
    with dispatchlens.load(path, threads=1) as module:
        assert module.stats() == lens_json("stats", path)
        assert_close(module.call("main", x)[0], 1 + x)
        assert module.profile("main", x)["data"] == "given"
        assert_close(module.call("main", x)[0], 1 + 2 * x)
        with pytest.raises(dispatchlens.Error, match="6xf32"):
            module.call("main", x[:5])


def test_a_selection_chooses_the_function_that_reaches_it(tmp_path):
    functions = (
        f"func.func @{name}(%x: tensor<8xf32>) -> tensor<8xf32> {{\n%y = math.{op} %x : tensor<8xf32>\nreturn %y : tensor<8xf32>\n}}\n"
        for name, op in (("main", "exp"), ("other", "tanh"))
    )
    (path := tmp_path / "two.mlir").write_text(text := compiled("".join(functions)))
    report = lens_json("profile", path, f"--line={lines_with(text, 'stream.cmd.dispatch')[1]}")
    assert report["function"] == "other" and [each["status"] for each in report["dispatches"]] == ["ok"]
