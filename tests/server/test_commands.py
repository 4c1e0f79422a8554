"""Hints, lenses and actions, and the commands that they carry, as an editor meets them."""

import re

import numpy as np
import pytest
from lsprotocol import types
from pygls.exceptions import JsonRpcException

from tests.programs import FILL, LAYERS, commands, step
from tests.support import EXAMPLES, IREE, assert_close, iree_results, lens_json, our_results, small_integers
from tests.wire import Wire

pytestmark = pytest.mark.asyncio(loop_scope="module")

NAN = (EXAMPLES / "hidden_nan.stream.mlir").read_text()
DYNAMIC = (EXAMPLES / "dynamic.stream.mlir").read_text()
SITE = "stream.cmd.dispatch"
MAIN = "util.func public @main"


def configure(client, **settings):
    client.workspace_did_change_configuration(types.DidChangeConfigurationParams({"dispatchlens": settings}))


async def wait_for_messages(buffer, pattern, count):
    """Waits until that many diagnostics have a message that matches a pattern."""

    def has_that_many(diagnostics):
        return sum(bool(re.search(pattern, diagnostic.message)) for diagnostic in diagnostics) == count

    await buffer.diagnostics(has_that_many)


async def test_hints_and_hovers_give_the_cost(client, edit):
    buffer = edit(NAN)
    # 16x32x64 multiply-adds and two ops on each result; the two operands and the result.
    assert (await buffer.hints())[buffer.at(SITE).line] == "66.6 kFLOP · 14 KiB"
    assert "reads 16x64xf32" in await buffer.hover(SITE)
    assert "Peak memory: 4 KiB transient" in await buffer.hover("@main(")
    configure(client, hints=["intensity", "root"])
    assert (await buffer.hints())[buffer.at(SITE).line] == "4.64 FLOP/B · matmul"
    configure(client)


async def test_an_unknown_cost_is_not_zero(edit):
    buffer = edit(NAN.replace("math.exp", "future.exp"))
    assert (await buffer.hints())[buffer.at(SITE).line] == "cost ?"
    assert "future.exp" in await buffer.hover(SITE)


async def test_every_lens_is_an_action_on_its_line(client, edit):
    buffer = edit(NAN)
    lenses = await client.text_document_code_lens_async(types.CodeLensParams(buffer.id))
    assert "3 dispatches · 75.9 kFLOP · 21.5 KiB · peak 4 KiB" in [lens.command.title for lens in lenses]
    for lens in lenses:
        offered = (await buffer.actions(types.Range(lens.range.start, lens.range.start))).values()
        assert lens.command.command in [action.command for action in offered]


async def test_a_timing_says_whose_it_is_moves_with_its_site_and_goes_with_its_kernel(client, edit):
    buffer = edit(NAN)
    await buffer.choose("Run dispatch", buffer.line(SITE))
    await wait_for_messages(buffer, "of @main", 1)  # The timing that is shown during the run has no share yet.
    (timing,) = await buffer.coded("timing", 1)
    assert timing.range.start == buffer.at(SITE)
    assert timing.severity == types.DiagnosticSeverity.Information
    assert re.search(r"s ±.*(GFLOP|GB)/s.*of @main.*samples.*CPU HAL.*threads?, synthetic data", timing.message)
    assert any(reports[-1].kind == "end" for reports in client.progress_reports.values())
    buffer.replace("module attributes", "// A new line.\nmodule attributes")
    assert (await buffer.coded("timing", 1))[0].range.start == buffer.at(SITE)
    buffer.replace("math.exp", "math.tanh")
    await buffer.coded("timing", 0)


async def test_a_second_run_is_compared_with_the_first_or_the_baseline(edit):
    buffer = edit(NAN)
    await buffer.choose("Run function", buffer.line(MAIN))
    await buffer.choose("Run 2 dispatches", types.Range(buffer.at(SITE), buffer.at(SITE, 1)))
    await wait_for_messages(buffer, "the last run", 2)
    await buffer.choose("Pin these", buffer.line(SITE))
    await buffer.choose("Run dispatch", buffer.line(SITE, 2))
    await wait_for_messages(buffer, "the baseline", 1)
    await buffer.choose("Clear results", buffer.line(SITE))
    await buffer.coded("timing", 0)


async def test_dynamic_sizes_are_asked_for_and_remembered(edit):
    buffer = edit(DYNAMIC)
    line = buffer.at(SITE).line
    assert "128·n²" in (await buffer.hints())[line]
    await buffer.choose("Run dispatch", buffer.line(SITE))  # The client picks 32.
    await buffer.coded("timing", 1)
    assert "131 kFLOP" in (await buffer.hints())[line]
    await buffer.execute("setInputs", inputs=["10x64xf32"])
    await buffer.coded("timing", 0)
    assert (await buffer.hints())[line].startswith("12.8 kFLOP")
    with pytest.raises(JsonRpcException, match="64"):
        await buffer.execute("profile", inputs=["10x65xf32"])


async def test_a_benchmark_runs_on_iree_and_never_replaces_an_edited_one(edit):
    buffer = edit(NAN)
    (first,) = await buffer.written("Generate benchmark", buffer.line(SITE, 1))
    assert first.parent.name == "modèle 1.dispatchlens"
    assert iree_results(first.read_text(), [], 0, ["--compile-from=stream"], benchmark_in(first), ["--input=1"]) == []
    assert await buffer.written("Generate benchmark", buffer.line(SITE, 1)) == [first]
    first.write_text("mine")
    assert await buffer.written("Generate benchmark", buffer.line(SITE, 1)) != [first]
    assert first.read_text() == "mine"


def benchmark_in(path):
    return re.search(r"util\.func public @(\w+)", path.read_text())[1]


async def test_a_reproducer_holds_operands_and_results(edit):
    buffer = edit(NAN)
    module, *arrays = await buffer.written("Extract dispatch", buffer.line(SITE, 2))
    *operands, expected = map(np.load, arrays)
    assert_close(iree_results(module.read_text(), operands, flags=["--compile-from=stream"])[0], expected, 1e-4, 1e-5)


async def test_traces_and_watches(edit):
    buffer = edit(NAN)
    await buffer.choose("Trace loads and stores", buffer.line(SITE))
    assert "binding 2 stores 2 KiB" in (await buffer.coded("instrumentation", 1))[0].message
    await buffer.choose("Watch this value", buffer.line("math.exp"))
    watched = (await buffer.coded("instrumentation", 2))[1]
    assert watched.range.start == buffer.at("math.exp")
    assert "%10: 512 values" in watched.message


async def test_sanitize_names_the_op_and_leaves_a_hover(edit):
    buffer = edit(NAN)
    await buffer.choose("Find NaNs", buffer.line(MAIN))
    (first_nan,) = await buffer.coded("first-nan", 1)
    assert first_nan.range.start == buffer.at(SITE, 1)
    assert buffer.text_in(first_nan.related_information[0].location.range) == "arith.divf"
    assert re.search(r"[1-9]\d* NaN", await buffer.hover(SITE, 1))
    assert " 0 NaN" in await buffer.hover(SITE, 2)
    assert "Extract dispatch as a reproducer" in await buffer.actions(first_nan.range)


async def test_iree_beside_ours(edit):
    buffer = edit(NAN)
    await buffer.choose("Run dispatch on IREE too", buffer.line(SITE))
    await wait_for_messages(buffer, r"IREE: [\d.]+ .s", 1)
    assert "iree-benchmark-module" in await buffer.hover(SITE)
    assert len((await buffer.choose("Verify", buffer.line(MAIN)))["agreed"]) == 3


async def test_link_is_one_edit(client, edit):
    buffer = edit(NAN)
    inputs = [small_integers(shape) / 64 for shape in ((16, 64), (64, 32), (32, 8))]
    await buffer.choose("Link executables", buffer.line(MAIN))
    buffer.apply_workspace_edit(client.edits[-1])
    assert buffer.text.count("stream.executable private") == 1
    assert_close(our_results(buffer.text, inputs)[0], our_results(NAN, inputs)[0])


@pytest.mark.parametrize(
    ("title", "content"),
    [
        ("Write an instrumented copy", "hal.instrument.workgroup"),
        ("Write a copy without large constants", "math.exp"),
        ("List allocations", "barrier"),
        ("Show statistics", "Peak: "),
        ("Open report", "Roofline"),
        ("Compile with IREE and open the hal phase", "hal.command_buffer"),
    ],
)
async def test_actions_that_write_a_file_show_it(client, edit, title, content):
    buffer = edit(NAN)
    (path,) = await buffer.written(title, buffer.line(MAIN))
    assert content in path.read_text()
    await buffer.hints()  # Its answer comes after the request to show the file.
    assert client.shown_documents[-1].uri == path.as_uri()


async def test_the_timings_of_a_report_go_on_the_lines_too(edit):
    buffer = edit(NAN)
    await buffer.written("Open report", buffer.line(MAIN))
    assert (await buffer.coded("timing", 3))[0].range.start == buffer.at(SITE)


async def test_an_input_program_gets_timings_on_its_source_ops(client, edit):
    buffer = edit(LAYERS)
    await buffer.choose("Run function", buffer.line("func.func"))
    lines = [timing.range.start.line for timing in await buffer.coded("timing", 3)]
    assert sorted(lines) == [buffer.at(name).line for name in ("%product =", "%logits =", "%shares =")]
    assert "1.92 kFLOP" in (await buffer.hints())[buffer.at("%logits =").line]
    (path,) = await buffer.written("Compile with IREE and open the stream", buffer.line("func.func"))
    params = types.ImplementationParams(buffer.id, buffer.at("linalg.softmax"))
    (site,) = await client.text_document_implementation_async(params)
    assert site.range.start.line + 1 == lens_json("stats", path)["dispatches"][2]["line"]


async def test_an_imported_profile_is_labelled_as_irees(edit, tmp_path):
    buffer = edit(NAN)
    IREE.run("iree-compile", "--compile-from=stream", "-", "-o", f"{tmp_path}/a.vmfb", stdin=NAN.encode())
    IREE.run(
        "iree-run-module",
        f"--module={tmp_path}/a.vmfb",
        "--device=local-task",
        *(f"--input={shape}xf32=0" for shape in ("16x64", "64x32", "32x8")),
        "--device_profiling_mode=host-execution",
        f"--device_profiling_output={tmp_path}/run.ireeprof",
    )
    await buffer.choose("Import the newest", buffer.line(MAIN))
    for timing in await buffer.coded("timing", 3):
        assert "(one run)" in timing.message
        assert "IREE" in timing.message


async def test_a_quick_fix(tmp_path):
    with Wire() as wire:
        wire.initialize()
        uri = wire.open(tmp_path / "a.mlir", commands(FILL + step(0, 64, "ro ro")))
        (diagnostic,) = wire.until(lambda: wire.diagnostics.get(uri))["diagnostics"]
        fix, run, *_ = wire.ask("codeAction", uri, range=diagnostic["range"], context={"diagnostics": [diagnostic]})
        assert fix["kind"] == "quickfix"
        assert run["command"]["command"] == "dispatchlens.profile"
        for change in fix["edit"]["changes"][uri]:
            wire.change(uri, change["newText"], change["range"])
        wire.until(lambda: not wire.diagnostics[uri]["diagnostics"])


async def test_a_settings_file_turns_a_lint_off_but_chooses_no_tool(edit, tmp_path):
    text = commands(FILL + step(0, 64, "ro ro"))
    await edit(text).coded("access-mismatch", 1)
    (tmp_path / "dispatchlens.toml").write_text('disabled-lints = ["access-mismatch"]\niree-path = "tools"')
    (note,) = await edit(text, "other.mlir").diagnostics()
    assert "iree-path not used until you trust" in note.message


async def test_nothing_runs_in_an_untrusted_workspace(client, edit):
    buffer = edit(NAN)
    configure(client, trusted=False)
    for name in ("profile", "trace", "sanitize", "verify", "openPhase"):
        with pytest.raises(JsonRpcException, match="not trusted"):
            await buffer.execute(name)
    assert (await buffer.execute("generateBenchmark"))["files"]
    configure(client, trusted=True)


async def test_names_stay_text_in_hovers(edit):
    buffer = edit(NAN.replace("@main_dispatch_0_matmul_16x32x64_f32", '@"[x](command:y) <b>"'))
    assert r"\[x\](command\:y) \<b\>" in await buffer.hover(SITE)
