"""What users know from other language servers: generic forms, expected errors, selections, links and folders."""

from pathlib import Path

import pytest
from pygls.uris import to_fs_path

from dispatchlens.lsp.expectations import unexpected
from dispatchlens_analyses.checking import static_findings
from dispatchlens_analyses.findings import Finding
from dispatchlens_grammar.document import Document
from dispatchlens_grammar.generic_form import generic_form
from dispatchlens_hal.iree.tools import IreeError
from tests.editor_capabilities import json_capabilities_of
from tests.programs import FILL, commands, step
from tests.support import EXAMPLES, reprinted
from tests.wire import Wire, span

NAN = (EXAMPLES / "hidden_nan.stream.mlir").read_text()
SUM = """func.func @sum(%a: tensor<4xf32>) -> tensor<4xf32> {
  %b = arith.addf %a, %a : tensor<4xf32>
  return %b : tensor<4xf32>
}
"""


@pytest.fixture(scope="module")
def wire():
    with Wire() as session:
        session.initialize(editor="neovim")
        yield session


def diagnostics_of(wire, uri):
    wire.until(lambda: wire.diagnostics.get(uri, {}).get("version") == wire.versions[uri])
    return wire.diagnostics[uri]["diagnostics"]


def test_hovering_the_name_of_an_op_shows_its_generic_form(wire, tmp_path):
    hover = wire.ask("hover", wire.open(tmp_path / "a.mlir", SUM), position={"line": 1, "character": 9})
    assert '%b = "arith.addf"(%a, %a) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>' in hover["contents"]["value"]


@pytest.mark.parametrize("name", ["dynamic.stream.mlir", "transformer.stream.mlir", "transformer.mlir"])
def test_a_generic_form_has_the_types_that_iree_prints(name):
    def compare(custom, generic):
        assert generic_form(custom).rpartition(" : (")[2] == generic_form(generic).rpartition(" : (")[2]
        for pair in zip(custom.children(), generic.children()):
            compare(*pair)

    text = (EXAMPLES / name).read_text()
    forms = (reprinted(text, "--mlir-print-local-scope", *flags) for flags in ((), ("--mlir-print-op-generic",)))
    compare(*(Document(form).chunks[0].module for form in forms))


@pytest.mark.parametrize(
    ("above", "beside", "below", "is_expected"),
    [
        ("", "// expected-error {{use of undeclared SSA value name}}", "", True),
        ("// expected-error @+1 {{undeclared SSA}}", "", "", True),
        ("// expected-error@below {{undeclared}}", "", "", True),
        ("", "", "// expected-error @above {{undeclared}}", True),
        ("", "", "// expected-error @-1 {{undeclared}}", True),
        ("// expected-error-re @+1 {{use of {{[a-z]+}} SSA}}", "", "", True),
        ("// expected-error @+1 {{use of {{[a-z]+}} SSA}}", "", "", False),
        ("// expected-error @+2 {{undeclared}}", "", "", False),
        ("// expected-error @+1 {{something else}}", "", "", False),
        ("// expected-warning @+1 {{undeclared}}", "", "", False),
        ("// expected-error-re @+1 {{use of {{(}}}}", "", "", False),
    ],
)
def test_an_error_is_silent_where_iree_accepts_that_it_is_expected(above, beside, below, is_expected):
    text = f"func.func @f() {{\n{above}\n%a = arith.negf %missing : f32 {beside}\n{below}\nreturn\n}}\n"
    try:
        reprinted(text, "--verify-diagnostics")
    except IreeError:
        assert not is_expected
    else:
        assert is_expected
    document = Document(text.encode())
    (error,) = (finding for findings in static_findings(document.chunks[0]) for finding in findings)
    assert unexpected([error], document) == ([] if is_expected else [error])


def test_below_passes_over_other_expectations_and_irees_own_words_must_match():
    text = b"// expected-error @below {{must be}}\n// expected-note @below {{here}}\nfunc.func private @f()\n"
    name = (text.index(b"func"), text.index(b" private"))
    quoted, other = (Finding(name, "error", "iree", message) for message in ("it must be so", "it is not so"))
    assert unexpected([quoted, other], Document(text)) == [other]


def test_an_expected_error_is_not_published(wire, tmp_path):
    uri = wire.open(tmp_path / "a.mlir", SUM.replace("%a, %a", "%a, %c"))
    assert [each["code"] for each in diagnostics_of(wire, uri)] == ["undefined-value"]
    wire.change(uri, "// expected-error @below {{use of undeclared SSA value name}}\n", span(1))
    assert diagnostics_of(wire, uri) == []


def test_a_selection_grows_from_a_word_to_the_document(wire, tmp_path):
    lines = SUM.splitlines(keepends=True)
    uri = wire.open(tmp_path / "a.mlir", SUM)
    (selection,) = wire.ask("selectionRange", uri, positions=[{"line": 1, "character": lines[1].index("xf32")}])
    texts = []
    while selection:
        ends = (selection["range"][end] for end in ("start", "end"))
        texts.append(SUM[slice(*(len("".join(lines[: end["line"]])) + end["character"] for end in ends))])
        selection = selection.get("parent")
    block, region = (lines[1] + lines[2]).strip(), SUM[SUM.index("{") :].strip()
    assert texts == ["4xf32", "tensor<4xf32>", lines[1].strip(), block, region, SUM.strip(), SUM]


def test_a_lint_links_to_its_page(wire, tmp_path):
    (lint,) = diagnostics_of(wire, wire.open(tmp_path / "a.mlir", commands(FILL + step(0, 64, "ro ro"))))
    page = Path(to_fs_path(lint["codeDescription"]["href"])).read_text()
    assert page.startswith("# `access-mismatch`") and "The quick fix makes it `rw`" in page


def test_each_folder_of_a_workspace_has_its_settings_and_its_relative_paths(tmp_path):
    first, second = ({"uri": (tmp_path / name).as_uri(), "name": name} for name in ("first", "second"))
    settings = {first["uri"]: {"hints": ["flops"]}, second["uri"]: {"hints": ["bytes"]}, None: {"hints": ["flops"]}}
    replies = {"workspace/configuration": lambda params: [settings[item.get("scopeUri")] for item in params["items"]]}
    (tmp_path / "second").mkdir()
    (tmp_path / "second/model.py").write_text("\n")
    with Wire(replies=replies) as wire:
        wire.request("initialize", capabilities=json_capabilities_of(), workspaceFolders=[first])
        wire.notify("initialized")
        uris = [wire.open(tmp_path / name / "ir/a.mlir", NAN) for name in ("first", "second")]
        wire.notify("workspace/didChangeWorkspaceFolders", event={"added": [second], "removed": []})

        def first_hints():
            return [wire.ask("inlayHint", uri, range=span(0, last_line=1000))[0]["label"] for uri in uris]

        while first_hints()[1].endswith("FLOP") or "·" in first_hints()[1]:
            pass  # The server has yet to ask for the settings.
        assert [label.split()[1] for label in first_hints()] == ["kFLOP", "KiB"]
        located = wire.open(tmp_path / "second/ir/b.mlir", 'func.func private @f() loc("model.py":1:1)')
        (place,) = wire.ask("definition", located, position={"line": 0, "character": 30})
        assert place["uri"] == (tmp_path / "second/model.py").as_uri()


def test_an_editor_that_declares_nothing_gets_bare_commands_and_a_flat_outline(tmp_path):
    with Wire() as wire:
        wire.initialize(editor=None)
        uri = wire.open(tmp_path / "a.mlir", SUM)
        run, *_ = wire.ask("codeAction", uri, range=span(0), context={"diagnostics": []})
        assert run["command"] == "dispatchlens.profile"
        assert "location" in wire.ask("documentSymbol", uri)[0]
