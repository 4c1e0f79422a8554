"""`reduce`: what its search keeps, what counts as the same failure, and the file that it writes."""

import re
import subprocess

import pytest

from dispatchlens.errors import Error
from dispatchlens.operations import reduce as operation
from dispatchlens.workspace.access import Access
from dispatchlens.workspace.reducing import criteria, signatures
from dispatchlens.workspace.settings import Settings
from dispatchlens.workspace.sources import Source
from dispatchlens.workspace.workspace import Workspace
from dispatchlens_hal.iree.tools import IreeError
from tests.support import IREE, lens_json, reprinted

SECRET = "4.25"
LAYERS = f"""util.global private @weights = dense<[{SECRET}, 1.0, 2.0, 3.0, 4.0, 5.0]> : tensor<6xf32>
func.func @other(%x: tensor<6xf32>) -> tensor<6xf32> {{ return %x : tensor<6xf32> }}
func.func @main(%x: tensor<6xf32>) -> tensor<6xf32> {{
  %w = util.global.load @weights : tensor<6xf32>
  %a = arith.mulf %x, %w : tensor<6xf32>
  %b = math.sqrt %a : tensor<6xf32>
  %c = linalg.map ins(%b : tensor<6xf32>) outs(%x : tensor<6xf32>) (%in: f32, %out: f32) {{
    %sine = math.sin %in : f32
    %power = math.exp %sine : f32
    %cosine = math.cos %power : f32
    linalg.yield %cosine : f32
  }}
  %d = math.absf %c : tensor<6xf32>
  return %d : tensor<6xf32>
}}"""


def reduced(monkeypatch, fails, timeout=100, **fields):
    """Reduces `LAYERS` while a function of its text holds."""

    def failure_of(self, specimen, seconds):
        return criteria.Failure("test", "It fails") if fails(specimen.text.decode()) else None

    monkeypatch.setattr(criteria.Testing, "failure_of", failure_of)
    access = Access(may_execute=True)
    monkeypatch.setattr(access.processes, "run", _run_unguarded)
    workspace = Workspace(Source.of_text("layers.mlir", LAYERS.encode()), Settings(timeout=timeout), access)
    return operation.reduce(workspace, operation.ReduceRequest(test="check {}", **fields))


def _run_unguarded(command, stdin, timeout):
    return subprocess.run(command, input=stdin, capture_output=True)  # A guard would cost more than the tool.


def test_ops_sizes_bodies_and_weights_go_as_far_as_the_failure_allows(monkeypatch):
    reduction = reduced(monkeypatch, lambda text: "math.exp" in text and not re.search(r"<[12]xf32", text))
    program = reprinted(reduction.text, "--mlir-print-op-generic").decode()
    assert re.findall(r'= "([\w.]+)"', program)[1:] == ["linalg.map", "math.exp"]
    assert set(re.findall(r"tensor<(\w+)>", program)) == {"3xf32"}
    assert (reduction.report.ending, reduction.report.commands) == ("finished", ["check reduced.mlir"])


def test_a_constant_that_the_failure_needs_gets_other_values(monkeypatch):
    text = reduced(monkeypatch, lambda text: "util.global.load" in text and "<6xf32" in text).text.decode()
    assert "dense<[" in text and SECRET not in text


def test_weights_that_the_failure_needs_are_written_only_on_request(monkeypatch):
    def needs_them(text):
        return SECRET in text and "math.sqrt" in text

    with pytest.raises(Error, match="--keep-weights"):
        reduced(monkeypatch, needs_them, timeout=1e-9)
    assert reduced(monkeypatch, needs_them, timeout=1e-9, keeps_weights=True).report.has_weights


def test_an_interruption_keeps_the_smallest_program_so_far(monkeypatch):
    def fails(text):
        if "math.sqrt" not in text:
            raise KeyboardInterrupt
        return True

    reduction = reduced(monkeypatch, fails)
    assert reduction.report.ending == "interrupted" and reduction.report.ops < reduction.report.ops_before
    assert b"math.sqrt" in reduction.text and SECRET.encode() not in reduction.text


def test_a_program_that_does_not_fail_is_refused(monkeypatch):
    with pytest.raises(Error, match="must exit with 0"):
        reduced(monkeypatch, lambda text: False)


def test_places_sizes_names_and_addresses_are_no_part_of_a_failure():
    def message(line, size, element):
        return f"x.mlir:{line}:3: 'a.b' op %{line} of @main_dispatch_{line} at 0x7f{line} has {size} x {element}"

    assert signatures.gist_of(message(1, 64, "f32")) == signatures.gist_of(message(77, 2, "f32"))
    assert signatures.gist_of(message(1, 64, "f32")) != signatures.gist_of(message(1, 64, "f16"))

    def crash(base, offset):
        frames = [f"0 libIREECompiler.so 0x0000{base}111", f"1 libc.so.6 0x0000{base}222"]
        return IreeError("", output="\n".join([*frames, f"2 libIREECompiler.so 0x0000{base}{offset}"]))

    assert signatures.crash_site(crash("7f12345", "abc")) == signatures.crash_site(crash("7e98765", "abc"))
    assert signatures.crash_site(crash("7f12345", "abc")) != signatures.crash_site(crash("7f12345", "def"))


def test_the_header_has_the_command_that_shows_an_error_of_the_compiler(tmp_path):
    (tmp_path / "large.mlir").write_text(
        """func.func @main(%x: !torch.vtensor<[2],f32>) -> !torch.vtensor<[2],f32> {
  %a = torch.aten.abs %x : !torch.vtensor<[2],f32> -> !torch.vtensor<[2],f32>
  %b = torch.aten.neg %a : !torch.vtensor<[2],f32> -> !torch.vtensor<[2],f32>
  %c = torch.operator "mine.Unknown"(%b) : (!torch.vtensor<[2],f32>) -> !torch.vtensor<[2],f32>
  return %c : !torch.vtensor<[2],f32>
}"""
    )
    report = lens_json("reduce", tmp_path / "large.mlir", "--output", tmp_path / "small.mlir")
    assert (report["kind"], report["ops"]) == ("error", 3)
    (command,) = report["commands"]
    assert f"//   {command}\n" in (tmp_path / "small.mlir").read_text()
    tool, *arguments = command.split()
    done = subprocess.run([IREE.find(tool), *arguments], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode and "mine.Unknown" in done.stderr
