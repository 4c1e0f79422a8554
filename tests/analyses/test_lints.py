import pytest

from dispatchlens_analyses.checking import lint_findings, static_findings
from dispatchlens_analyses.lints import LINTS
from dispatchlens_analyses.rewrites.edits import applied
from tests.programs import FILL, LAYERS, UNTIL_SMALL, commands, step
from tests.support import EXAMPLES, compiled, program, reprinted

SOUND = commands(FILL + step(0, 64))
SECOND_EXECUTABLE = SOUND[: SOUND.index("util.func")].replace("@step", "@other")
RELEASE = "%freed = stream.resource.dealloca await(%ready) => %memory : !stream.resource<transient>{%size} => !stream.timepoint"
FLAGGED = {
    "race": SOUND.replace("await(%ready) => ", ""),
    "use-after-free": SOUND.replace("util.return", f"{RELEASE}\nutil.return"),
    "misaligned-binding": commands(step(0, 72)),
    "range-outside-resource": commands(step(0, 256)),
    "access-mismatch": commands(step(0, 64, "ro ro")),
    "concurrent-overlap": commands("stream.cmd.concurrent {\n" + step(0, 64) + step(128, 64) + "}"),
    "buffer-over-limit": commands(step(0, 64), size=2 << 30),
    "copy-only-dispatch": commands(
        step(0, 64), kernel="%result = tensor.cast %loaded : tensor<16xf32> to tensor<16xf32>"
    ),
    "duplicate-executable": SECOND_EXECUTABLE + commands(step(0, 64) + step(64, 128).replace("@step", "@other")),
    "unused-executable": SECOND_EXECUTABLE.replace("arith.negf", "math.absf") + SOUND,
    "needless-serial": commands(step(0, 64) + step(128, 192)),
    "unknown-name": SOUND.replace("arith.negf", "arith.ngef"),
}


def findings(text, disabled=()):
    chunk = program(text).chunk
    return [finding for batch in (*static_findings(chunk), *lint_findings(chunk, None, disabled)) for finding in batch]


def test_every_lint_has_a_case():
    assert set(LINTS) == {*FLAGGED, "readback-stall"}


@pytest.mark.parametrize("name", FLAGGED)
def test_a_lint_flags_its_fault_and_its_fix_settles(name):
    text = FLAGGED[name]
    (finding,) = findings(text)
    assert finding.code == name
    assert findings(text, [name]) == []
    if finding.fix:
        fixed = applied(text.encode(), finding.fix.edits())
        assert findings(fixed) == [] and reprinted(fixed)


def test_a_readback_is_worse_inside_a_loop():
    assert "warning" in [
        finding.severity for finding in findings(compiled(UNTIL_SMALL)) if finding.code == "readback-stall"
    ]


def test_sound_programs_are_quiet():
    concurrent = commands("stream.cmd.concurrent {\n" + step(0, 64) + step(0, 128) + "}")
    assert [
        findings(text)
        for text in (SOUND, concurrent, compiled(LAYERS), (EXAMPLES / "transformer.stream.mlir").read_text())
    ] == [[]] * 4


def test_a_site_that_does_not_fit_its_export_is_an_error():
    text = SOUND.replace("@step::@step {", "@step::@step(%zero : i32) {")
    assert [(finding.severity, finding.code) for finding in findings(text)] == [("error", "site-mismatch")]
