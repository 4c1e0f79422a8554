"""A result in the editor goes when anything changes that it was made from, and stays when nothing does."""

import numpy as np
import pytest
from safetensors.numpy import save_file

from tests.programs import SCALED_BY_PARAMETER
from tests.support import EXAMPLES, IREE, compiled, lines_with
from tests.wire import Wire, span

NAN = (EXAMPLES / "hidden_nan.stream.mlir").read_text()
PAST_THE_END = 10**6
READ, WRITTEN = (f"!iree_tensor_ext.dispatch.tensor<{access}:tensor<16xf32>>" for access in ("readonly", "writeonly"))
SLAB = "!stream.resource<transient>{%c128}"


def kernel(name, op):
    return f"""func.func @{name}(%from: !stream.binding, %to: !stream.binding) {{
      %c0 = arith.constant 0 : index
      %source = stream.binding.subspan %from[%c0] : !stream.binding -> {READ}
      %target = stream.binding.subspan %to[%c0] : !stream.binding -> {WRITTEN}
      %x = iree_tensor_ext.dispatch.tensor.load %source, offsets = [0], sizes = [16], strides = [1] : {READ} -> tensor<16xf32>
      %y = {op} %x : tensor<16xf32>
      iree_tensor_ext.dispatch.tensor.store %y, %target, offsets = [0], sizes = [16], strides = [1] : tensor<16xf32> -> {WRITTEN}
      return
    }}"""


def submission(export):
    return f"""stream.cmd.execute with(%memory as %slab: {SLAB}) {{
      stream.cmd.fill %zero, %slab[%c0 for %c64] : i32 -> {SLAB}
      stream.cmd.dispatch @both::@{export} {{
        ro %slab[%c0 for %c64] : {SLAB},
        wo %slab[%c64 for %c64] : {SLAB}
      }}
    }} => !stream.timepoint"""


# One executable with two exports. The first site runs once, and the second in a loop.
TWO_EXPORTS = f"""#cpu = #hal.executable.target<"llvm-cpu", "embedded-elf-x86_64", {{cpu = "x86-64-v2"}}>
util.global private @device = #hal.device.target<"local", [#cpu]> : !hal.device
stream.executable private @both {{
  stream.executable.export public @sine
  stream.executable.export public @cosine
  builtin.module {{
    {kernel("sine", "math.sin")}
    {kernel("cosine", "math.cos")}
  }}
}}
util.func public @main() {{
  %zero = arith.constant 0 : i32
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c64 = arith.constant 64 : index
  %c128 = arith.constant 128 : index
  %turns = arith.constant 3 : index
  %memory = stream.resource.alloc uninitialized : {SLAB}
  %first = {submission("sine")}
  scf.for %turn = %c0 to %turns step %c1 {{
    %second = {submission("cosine")}
  }}
  util.return
}}
"""


@pytest.fixture(scope="module")
def wire():
    with Wire() as session:
        session.initialize(extension=True, trusted=True, threads=1)
        yield session


def run(wire, name, uri, **arguments):
    answer = wire.answer(wire.begin_command(name, uri, **arguments))
    assert "error" not in answer, answer
    return answer["result"]


def coded(wire, uri, code):
    """Returns the diagnostics of a code that were last published, by their line counted from 1."""
    published = wire.diagnostics.get(uri, {}).get("diagnostics", [])
    return {each["range"]["start"]["line"] + 1: each["message"] for each in published if each["code"] == code}


def after_edit(wire, uri, code, text=None):
    """Replaces the text, or else adds a line at its end, and returns the diagnostics of a code in that version."""
    wire.change(uri, text or "\n", None if text else span(PAST_THE_END))
    wire.until(lambda: wire.diagnostics.get(uri, {}).get("version") == wire.versions[uri])
    return coded(wire, uri, code)


def close(wire, uri):
    wire.notify("textDocument/didClose", textDocument={"uri": uri})


@pytest.fixture(scope="module")
def measured(wire, tmp_path_factory):
    uri = wire.open(tmp_path_factory.mktemp("measured") / "a.mlir", TWO_EXPORTS)
    run(wire, "profile", uri)
    run(wire, "trace", uri)
    return uri


@pytest.mark.parametrize(
    ("old", "new", "sites_left", "keeps_times_in_call"),
    [
        ("util.return", "// A remark.\n      util.return loc(unknown)", [0, 1], True),
        ("%zero", "%nothing", [0, 1], False),
        ("@both::@sine", "@both::@cosine", [1], False),
        ("math.sin", "math.exp", [1], False),
        ("math.cos", "math.exp", [0], False),
        ("arith.constant 3 :", "arith.constant 30 :", [0], False),
        ("x86-64-v2", "x86-64-v3", [], False),
    ],
)
def test_an_edit_takes_the_measurements_that_it_bears_on(wire, measured, old, new, sites_left, keeps_times_in_call):
    edited = TWO_EXPORTS.replace(old, new)
    # Each place is edited by itself, as one edit from the first to the last would replace the sites between them.
    for count in range(1, TWO_EXPORTS.count(old)):
        wire.change(measured, TWO_EXPORTS.replace(old, new, count))
    timings = after_edit(wire, measured, "timing", edited)
    traces = coded(wire, measured, "instrumentation")
    for count in reversed(range(1, TWO_EXPORTS.count(old))):
        wire.change(measured, TWO_EXPORTS.replace(old, new, count))
    after_undo = after_edit(wire, measured, "timing", TWO_EXPORTS)

    lines = lines_with(edited, "stream.cmd.dispatch")
    assert sorted(timings) == sorted(traces) == [lines[site] for site in sites_left]
    for message in timings.values():
        assert ("in the call" in message) == ("of @main" in message) == keeps_times_in_call
    assert ["in the call" in message for message in after_undo.values()] == [True, True]


def test_findings_follow_their_input_file_in_an_editor_that_does_not_watch(wire, tmp_path):
    text = "func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {\n  %y = math.sqrt %x : tensor<4xf32>\n  return %y : tensor<4xf32>\n}"
    negative = np.float32([1, 4, -9, 16])
    np.save(tmp_path / "x.npy", negative)
    uri = wire.open(tmp_path / "a.mlir", compiled(text))
    run(wire, "sanitize", uri, inputs=["@x.npy"])
    np.save(tmp_path / "x.npy", negative)
    run(wire, "statistics", uri)
    assert after_edit(wire, uri, "first-nan")

    close(wire, uri)
    wire.open(tmp_path / "a.mlir", compiled(text))
    wire.until(lambda: any("measured 20" in message for message in coded(wire, uri, "first-nan").values()))
    np.save(tmp_path / "x.npy", abs(negative))
    wire.until(lambda: not coded(wire, uri, "first-nan"))


def test_timings_follow_the_weights_and_the_settings_that_bear_on_them(wire, tmp_path):
    settings = tmp_path / "dispatchlens.toml"
    settings.write_text('parameters = ["model=w.safetensors"]\n')
    save_file({"scale": np.ones(8, np.float32)}, tmp_path / "w.safetensors")
    uri = wire.open(tmp_path / "a.mlir", compiled(SCALED_BY_PARAMETER))
    run(wire, "report", uri)

    settings.write_text('parameters = ["model=w.safetensors"]\nhints = ["flops"]\ntimeout = 100\n')
    run(wire, "statistics", uri)
    assert after_edit(wire, uri, "timing")
    assert not wire.old_reports[uri]

    save_file({"scale": np.zeros(8, np.float32)}, tmp_path / "w.safetensors")
    wire.until(lambda: not coded(wire, uri, "timing") and wire.old_reports[uri])
    save_file({"scale": np.ones(8, np.float32)}, tmp_path / "w.safetensors")
    wire.until(lambda: coded(wire, uri, "timing"))
    settings.unlink()
    wire.until(lambda: not coded(wire, uri, "timing"))


def test_a_reference_is_compared_as_the_editor_shows_it(wire, tmp_path):
    finite = NAN.replace("math.exp", "math.sin")
    (tmp_path / "b.mlir").write_text(finite)
    uri = wire.open(tmp_path / "a.mlir", finite)
    unsaved = NAN.replace("math.exp", "math.cos")
    reference = wire.open(tmp_path / "b.mlir", unsaved)
    assert run(wire, "findDrift", uri, against="b.mlir")["blame"]

    (tmp_path / "b.mlir").write_text(unsaved)
    close(wire, reference)
    run(wire, "statistics", uri)
    assert after_edit(wire, uri, "drift")
    wire.open(tmp_path / "b.mlir", finite)
    wire.until(lambda: not coded(wire, uri, "drift"))
    assert "no site is blamed" in wire.answer(wire.begin_command("extractDrift", uri))["error"]["message"]


def test_compile_failures_outlast_a_save_and_a_comment_but_not_their_compiler(wire, tmp_path):
    tools = tmp_path / "tools"
    tools.mkdir()
    scripts = {
        "iree-opt": 'echo "<stdin>:1:1: error: it is verified" >&2; exit 1',
        "iree-compile": f'case "$*" in *compile-mode*) echo "no luck" >&2; exit 1;; esac; exec "{IREE.find("iree-compile")}" "$@"',
    }
    for name, script in scripts.items():
        (tools / name).write_text(f"#!/bin/sh\n{script}\n")
        (tools / name).chmod(0o755)
    (tmp_path / "dispatchlens.toml").write_text('iree-path = "tools"\n')
    uri = wire.open(tmp_path / "a.mlir", NAN)
    run(wire, "compileExecutables", uri)
    wire.notify("textDocument/didSave", textDocument={"uri": uri})
    wire.until(lambda: coded(wire, uri, "iree"))
    sites = lines_with(NAN, "stream.cmd.dispatch")
    assert sorted(coded(wire, uri, "compile-failed")) == sites
    assert sorted(after_edit(wire, uri, "compile-failed", f"// A remark.\n{NAN}")) == [line + 1 for line in sites]
    (tools / "iree-compile").write_text("#!/bin/sh\n")
    wire.until(lambda: not coded(wire, uri, "compile-failed"))
