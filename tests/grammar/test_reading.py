import re
from pathlib import Path

import pytest

import dispatchlens_grammar
from dispatchlens.formats.json_reports import as_json
from dispatchlens_analyses.checking import static_findings
from dispatchlens_grammar.document import Document
from dispatchlens_grammar.lines import LineIndex
from dispatchlens_grammar.ops.registry import op_syntaxes
from dispatchlens_grammar.scanning.blobs import find_blobs
from dispatchlens_grammar.scanning.driver import scan_range
from tests.programs import LAYERS, UNTIL_SMALL
from tests.support import compiled, program, reprinted, stats


def problems(text):
    document = Document(text.encode())
    findings = (finding for chunk in document.chunks for batch in static_findings(chunk) for finding in batch)
    return [(finding.code, document.text[slice(*finding.span)].decode()) for finding in findings]


def dispatch_flops(text):
    return [dispatch.flops for dispatch in stats(text).dispatches]


def in_function(body):
    return f"func.func @f(%a: f32, %i: i32) {{\n  {body}\n  return\n}}"


@pytest.mark.parametrize(
    "phase", ["flow", "stream", "executable-sources", "executable-configurations", "executable-targets", "hal"]
)
def test_every_phase_reads_without_an_error(phase):
    for source in (LAYERS, UNTIL_SMALL):
        codes = {code for code, _ in problems(compiled(source, phase))}
        assert codes <= {"not-understood"}


@pytest.mark.parametrize(
    "flags",
    [["--mlir-print-op-generic"], ["--mlir-print-debuginfo"], ["--mlir-print-local-scope", "--mlir-print-debuginfo"]],
)
def test_every_printed_form_gives_the_same_figures(flags):
    def figures(text):
        report = as_json(stats(text))
        costs = [(row["flops"], row["bytes_read"], row["bytes_written"]) for row in report["dispatches"]]
        return report["stream-aggregate"], costs

    text = compiled(LAYERS)
    assert figures(reprinted(text, *flags)) == figures(text)
    assert figures(re.sub(r"//.*|\s+", " ", text)) == figures(text)


def test_ops_match_those_of_irees_parser():
    text = compiled(UNTIL_SMALL)
    implicit = ("stream.yield", "stream.executable.end")
    theirs = [
        name
        for name in re.findall(r'"(\w+\.[\w.]+)"\(', reprinted(text, "--mlir-print-op-generic").decode())
        if name not in implicit
    ]
    assert [op.name for op in program(text).chunk.module.walk()] == theirs


def test_older_spellings_give_the_same_figures():
    text = compiled(LAYERS)
    older = (
        text.replace("iree_tensor_ext.dispatch", "flow.dispatch")
        .replace("func.func", "func")
        .replace("util.buffer.constant", "util.byte_buffer.constant")
    )
    assert stats(older).dispatches == stats(text).dispatches


def test_the_compiled_scanner_equals_the_interpreted_one():
    text = compiled(LAYERS).encode()
    for sample in (text, text[: len(text) // 2]):
        blobs = find_blobs(sample)
        interpreted = scan_range(sample, 0, len(sample), blobs, compiled=False)
        assert scan_range(sample, 0, len(sample), blobs, compiled=True) == interpreted


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (in_function("%b = arith.addf %a, %nope : f32"), [("undefined-value", "%nope")]),
        (in_function("%b = arith.negf %a : f32\n  %b = arith.negf %a : f32"), [("redefined-value", "%b")]),
        (in_function("%b = arith.addf %a, %i : f32"), [("wrong-type", "%i")]),
        (in_function("cf.br ^nowhere"), [("undefined-block", "^nowhere")]),
        (in_function("func.call @missing() : () -> ()"), [("undefined-symbol", "@missing")]),
        (in_function("%b = affine.apply #map()"), [("undefined-alias", "#map")]),
        (in_function("") + "\n" + in_function(""), [("redefined-symbol", "@f")]),
        (in_function("%b = mystery.op %a as %c { mystery.use %c }"), []),
    ],
)
def test_static_errors(text, expected):
    assert problems(text) == expected


@pytest.mark.parametrize(
    "typed", ["%new =", "%new = linalg.fill ins(%", "scf.if %nothing {", 'util.status.check_ok %x, "oops', "}", ")"]
)
def test_a_slip_stays_where_it_is(typed):
    resources = (
        '{-#\n  dialect_resources: {\n    builtin: {\n      weights.bin: "0x0400000001000000"\n    }\n  }\n#-}\n'
    )
    text = compiled(LAYERS) + resources
    broken = text.replace(
        "        %0 = stream.binding.subspan", f"        {typed}\n        %0 = stream.binding.subspan", 1
    )
    assert 1 <= len(problems(broken)) <= 2
    assert dispatch_flops(broken)[1:] == dispatch_flops(text)[1:]


def test_split_files_and_pass_logs_are_chunks():
    assert len(Document(b"module {}\n// -----\nmodule {}\n").chunks) == 2
    log = b"".join(b"// -----// IR Dump After %b //----- //\nmodule {\n}\n\n" % name for name in (b"First", b"Second"))
    assert [chunk.title for chunk in Document(log).chunks] == ["IR Dump After First", "IR Dump After Second"]


def test_nesting_past_the_limit_is_one_error():
    assert [code for code, _ in problems("module {\n" * 600 + "}\n" * 600)] == ["syntax"]
    assert problems("module {\n" * 499 + "}\n" * 499) == []


def test_columns_in_each_encoding():
    text = "x\n// é€😀 %a".encode()
    lines = LineIndex(text)
    offset = text.index(b"%")
    for encoding, column in (("utf-8", 13), ("utf-16", 8), ("utf-32", 7)):
        assert lines.position(offset, encoding) == (1, column)
        assert lines.offset(1, column, encoding) == offset


def test_no_grammar_uses_an_op_rule_as_a_field():
    for path in (Path(dispatchlens_grammar.__file__).parent / "ops" / "dialects").glob("*.lark"):
        rules = re.sub(r'"[^"]*"|//.*', "", path.read_text()).splitlines()
        bodies = " ".join(rule.partition(":")[2] for rule in rules)
        op_rules = {syntax.rule for syntax in op_syntaxes().values() if syntax.dialect == path.stem}
        assert op_rules.isdisjoint(re.findall(r"\b[a-z]\w*", bodies)), path.name


def test_an_edited_member_does_not_hold_the_whole_text_of_its_time():
    functions = (f"  util.func @f{number}() {{\n    util.return\n  }}\n" for number in range(40))
    document = Document(f"module {{\n{''.join(functions)}}}\n".encode())
    for number in range(40):
        at = document.chunks[0].symbols()[f"f{number}"].body[0].start
        document.edit(at, at, b"(")
        document.edit(at, at + 1, b" ")
    members = document.chunks[0].members
    fresh_members = Document(document.text).chunks[0].members
    assert [member.source for member in members] == [member.source for member in fresh_members]
    size_by_scan = {id(member.scan): len(member.scan.text) for member in members}
    assert sum(size_by_scan.values()) < 3 * len(document.text)


def test_two_keywords_without_a_space_are_not_read_as_two():
    text = """util.func @main(%size: index) {
  %r, %t = stream.resource.alloca uninitialized on(#hal.device.affinity<@device>)
    : !stream.resource<transient>{%size} => !stream.timepoint
  util.return
}"""
    assert problems(text) == []
    assert problems(text.replace("d on", "don")) == [("not-understood", "uninitializedon")]
