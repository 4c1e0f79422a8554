import re

import numpy as np
import pytest

from dispatchlens_analyses.captures import capture_summary, read_capture
from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.host.arguments import Shape
from dispatchlens_analyses.model.globs import matches
from dispatchlens_analyses.rewrites.benchmarks import plan_benchmarks
from dispatchlens_analyses.rewrites.edits import applied
from dispatchlens_analyses.rewrites.eliding import elide_constants
from dispatchlens_analyses.rewrites.instrumenting import instrument
from dispatchlens_analyses.rewrites.linking import link
from dispatchlens_hal.protocol.requests import OperandsRequest, VerifyRequest
from tests.programs import LAYERS, N_TIMES, SLICES, commands, step
from tests.support import (
    EXAMPLES,
    IREE,
    assert_close,
    compiled,
    iree_results,
    job,
    kernel_program,
    our_profile,
    our_results,
    perform,
    program,
    reprinted,
    small_integers,
    stats,
)

PHASES = ["flow", "stream", "executable-sources"]
INPUTS = [small_integers((5, 16)) / 8, small_integers((24, 8))]


def rewritten(text, change, *arguments):
    return applied(text.encode(), change(program(text), *arguments)).decode()


def assert_same_results(text, original, phase, **keywords):
    (wanted,) = our_results(original, INPUTS)
    assert_close(our_results(text, INPUTS, function="main")[0], wanted)
    assert_close(iree_results(text, INPUTS, flags=[f"--compile-from={phase}"], **keywords)[0], wanted, 1e-4, 1e-6)


@pytest.mark.parametrize("phase", PHASES)
def test_iree_and_our_device_run_a_benchmark(phase, tmp_path):
    source = program(compiled((EXAMPLES / "dynamic.mlir").read_text(), phase))
    unsized = plan_benchmarks(source, source.sites)
    assert not unsized.files and all("needs the size n" in reason for _, reason in unsized.skipped)

    planned = plan_benchmarks(source, source.sites, {"main": [Shape((20, 64), "f32")]})
    assert [entry.lines for entry in planned.listing().benchmarks] == [[site.op.line] for site in source.sites]
    file = planned.files[0]
    IREE.run("iree-compile", *file.flags, "-", "-o", str(tmp_path / "b.vmfb"), stdin=file.text)
    printed = IREE.run(
        "iree-benchmark-module",
        f"--module={tmp_path / 'b.vmfb'}",
        "--device=local-sync",
        "--batch_size=2",
        "--benchmark_min_time=2x",
    )
    assert f"BM_{file.benchmarks[0].function}".encode() in printed
    (timed,) = (site for site in our_profile(file.text, threads=1).dispatches if site.status != "skipped")
    assert (timed.status, timed.calls, timed.flops) == ("ok", 1, 2 * 20 * 20 * 64)


@pytest.mark.parametrize("element", ["f32", "bf16", "i8"])
def test_iree_compiles_the_benchmark_of_an_elided_kernel(element):
    kind = f"tensor<5x3x{element}>"
    body = f"""%table = arith.constant dense_resource<__elided__> : {kind}
      %out0 = linalg.map {{arith.{"addf" if "f" in element else "xori"}}} ins(%in0, %table : {kind}, {kind}) outs(%empty0 : {kind})"""
    source = program(kernel_program([kind], [kind], body))
    (file,) = plan_benchmarks(source, source.sites).files
    assert b"hold synthetic values" in file.text and IREE.run("iree-compile", *file.flags, "-", stdin=file.text)
    report = perform(VerifyRequest(job=job(source.chunk.document.text))).verification
    assert not report.findings and "elided" in report.skipped[0].reason


def test_sites_share_a_benchmark_only_if_they_do_the_same():
    source = program(commands(step(0, 64) + step(64, 128) + step(128, 128, "rw rw") + step(0, 128, length=128)))
    entries = plan_benchmarks(source, source.sites).listing().benchmarks
    assert [(entry.function, len(entry.lines), entry.buffer_bytes) for entry in entries] == [
        ("step_step_0", 2, 512),
        ("step_step_1", 1, 256),
        ("step_step_2", 1, 512),
    ]


def test_a_loop_of_dynamic_length_gets_a_benchmark():
    source = program(compiled(N_TIMES))
    assert not plan_benchmarks(source, source.sites, {"main": [Shape((1000,), "f32")]}).skipped


@pytest.mark.parametrize("name", ["../../up", "n" * 400, "a b/c\\\\d"])
def test_names_never_choose_a_path(name):
    source = program(commands(step(0, 64)).replace("@step", f'@"{name}"'))
    (file,) = plan_benchmarks(source, source.sites).files
    assert re.fullmatch(r"\w{1,140}\.mlir", file.name) and reprinted(file.text)


@pytest.mark.parametrize("phase", ["flow", "stream"])
def test_a_reproducer_gives_our_results_on_iree(phase):
    text = compiled(LAYERS, phase)
    second_site = frozenset([program(text).sites[1].op.start])
    files = perform(OperandsRequest(job=job(text, INPUTS, selection=second_site))).files
    inputs = [array for name, array in files.items() if name.startswith("input")]
    assert any(np.array_equal(array, INPUTS[1]) for array in inputs)
    assert_close(
        iree_results(files["reproducer.mlir"], inputs, flags=[f"--compile-from={phase}"])[0],
        files["expected0.npy"],
        1e-4,
        1e-5,
    )


@pytest.mark.parametrize("phase", PHASES)
def test_linking_keeps_results_and_comments(phase):
    text = compiled(LAYERS, phase).replace("func.func @main_dispatch_1", "// A note.\n      func.func @main_dispatch_1")
    linked = rewritten(text, link)
    assert len(program(linked).executables) == 1 and "// A note." in linked
    assert link(program(linked)) == []
    assert_same_results(linked, text, phase)


def test_linking_the_generic_form():
    text = reprinted(compiled(LAYERS, "executable-sources"), "--mlir-print-op-generic").decode()
    assert_same_results(rewritten(text, link), text, "executable-sources")


def executable(name, *members):
    return (
        f"stream.executable private @{name} {{\n  builtin.module {{\n"
        + "".join(f"    {member}\n" for member in members)
        + "  }\n}\n"
    )


def helper(value, visibility="private", name="helper"):
    return f"func.func {visibility} @{name}() -> i32 {{ %v = arith.constant {value} : i32 return %v : i32 }}"


def user(name, visibility=""):
    return f"func.func {visibility} @{name}() -> i32 {{ %v = func.call @helper() : () -> i32 return %v : i32 }}"


def test_private_symbols_fold_or_take_the_first_free_suffix():
    text = (
        executable("a", helper(1), user("a"), helper(9, name="helper_0"))
        + executable("b", helper(1), user("b"))
        + executable("c", helper(2), user("c"))
    )
    linked = rewritten(text, link)
    assert re.findall(r"func (?:private)? @(\w+)", linked) == ["helper", "a", "helper_0", "b", "helper_1", "c"]
    assert re.findall(r"call @(\w+)", linked) == ["helper", "helper", "helper_1"] and reprinted(linked)


def test_equal_text_that_uses_unequal_symbols_does_not_fold():
    linked = rewritten(
        executable("a", user("outer", "private"), helper(1)) + executable("b", user("outer", "private"), helper(2)),
        link,
    )
    assert re.findall(r"@(outer\w*).*call @(\w+)", linked) == [("outer", "helper"), ("outer_0", "helper_0")]


def test_a_private_symbol_gives_way_to_a_public_one_and_two_public_ones_clash():
    assert re.findall(
        r"func (\w+) @(\w+)", rewritten(executable("a", helper(1)) + executable("b", helper(2, "public")), link)
    ) == [("private", "helper_0"), ("public", "helper")]
    with pytest.raises(ProgramError, match="@helper is public in two executables, at lines 3 and 8"):
        link(program(executable("a", helper(1, "public")) + executable("b", helper(2, "public"))))


def test_only_matching_variants_are_linked():
    text = compiled(LAYERS, "executable-sources", "--iree-hal-local-target-device-backends=vmvx")
    linked = program(rewritten(text, link, "llvm-cp?"))
    assert [[op.symbol[:4] for op in executable.body] for executable in linked.executables] == [
        ["embe"],
        ["vmvx"],
        ["vmvx"],
        ["vmvx"],
    ]
    assert all(len(linked.exports_at(site)) == 2 for site in linked.sites)
    assert len(plan_benchmarks(linked, linked.sites).files) == 4


def test_globs():
    assert [matches(glob, "llvm-cpu") for glob in ("*", "llvm*", "*l*m*u", "llvm-cp?", "llvm", "[l]*", "*v")] == [
        True
    ] * 4 + [False] * 3


def test_instrumented_ir_runs_and_its_capture_decodes(tmp_path):
    text = compiled(LAYERS)
    result = rewritten(text, instrument, 1 << 16)
    assert_same_results(result, text, "stream", run_flags=[f"--instrument_file={tmp_path / 'c.bin'}"])
    sites = capture_summary(read_capture((tmp_path / "c.bin").read_bytes())).sites
    assert [site.export for site in sites] == [site.symbol.rpartition("@")[2] for site in program(text).sites]
    assert all(site.workgroups == np.prod(site.grid) for site in sites)
    for source, size, reason in (
        (result, 4096, "already instrumented"),
        (text, 5000, "power of two"),
        (compiled(SLICES, "flow"), 4096, "flow"),
    ):
        with pytest.raises(ProgramError, match=reason):
            instrument(program(source), size)


def test_eliding_keeps_statistics_and_timing():
    text = compiled(LAYERS)
    small = applied(text.encode(), elide_constants(program(text).chunk)).decode()
    assert len(small) < len(text) - 3000 and reprinted(small)
    assert stats(small).stream_aggregate == stats(text).stream_aggregate
    assert our_profile(small, INPUTS).synthetic == ["weights"]
    with pytest.raises(ProgramError, match="elided"):
        our_results(small, INPUTS)
