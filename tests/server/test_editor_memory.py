"""What the editor remembers between commands, edits and sessions, and that it never shows it for something else."""

import re
from pathlib import Path

import numpy as np
import pytest
from pygls.uris import to_fs_path

from tests.programs import LAYERS
from tests.support import EXAMPLES, lines_with
from tests.wire import Wire, span

NAN = (EXAMPLES / "hidden_nan.stream.mlir").read_text()
DYNAMIC = (EXAMPLES / "dynamic.stream.mlir").read_text()
TRANSFORMER = (EXAMPLES / "transformer.stream.mlir").read_text()
SITE = "stream.cmd.dispatch"
ASK_INPUTS = "dispatchlens/askInputs"


@pytest.fixture(scope="module")
def wire():
    with Wire() as session:
        session.initialize(extension=True, memoryLimit="256MiB")
        yield session


def run(wire, name, uri, **arguments):
    answer = wire.answer(wire.begin_command(name, uri, **arguments))
    assert "error" not in answer, answer
    return answer["result"]


def refusal(wire, name, uri, **arguments):
    return wire.answer(wire.begin_command(name, uri, **arguments))["error"]["message"]


def rows(wire, uri):
    return wire.request("dispatchlens/sites", uri=uri)


def times(wire, uri):
    return [row["figures"]["time"] for row in rows(wire, uri)]


def hints(wire, uri):
    return [hint["label"] for hint in wire.ask("inlayHint", uri, range=span(0, last_line=10_000))]


def close(wire, uri):
    wire.notify("textDocument/didClose", textDocument={"uri": uri})


def answering(wire, *answers):
    """Has the extension give these inputs in turn, and returns the list that the questions go into."""
    questions = []

    def answer(question):
        questions.append(question)
        return answers[len(questions) - 1]

    wire.replies[ASK_INPUTS] = answer
    return questions


def test_each_site_of_a_source_op_has_its_own_time_and_the_hint_has_their_total(wire, tmp_path):
    uri = wire.open(tmp_path / "a.mlir", (EXAMPLES / "transformer.mlir").read_text())
    sites = run(wire, "profile", uri)["dispatches"]
    assert sorted(times(wire, uri)) == sorted(site["in_call_ns"] * site["calls"] for site in sites)
    assert len({row["line"] for row in rows(wire, uri)}) < len(sites)
    assert any(re.match(r"[\d.]+ [µm]s · \d+ dispatches · [\d.]+ .FLOP", hint) for hint in hints(wire, uri))


def test_results_outlast_a_close_and_a_restart_while_their_fingerprints_match(wire, tmp_path):
    path = tmp_path / "a.mlir"
    uri = wire.open(path, DYNAMIC)
    sites = run(wire, "profile", uri, inputs=["12x64xf32"])["dispatches"]
    measured = times(wire, uri)
    assert all(measured)
    close(wire, uri)
    assert times(wire, wire.open(path, "// A new line.\n" + DYNAMIC)) == measured

    with Wire() as later:
        later.initialize(extension=True, memoryLimit="256MiB")
        assert times(later, later.open(path, DYNAMIC)) == measured
        assert "measured 20" in rows(later, uri)[0]["detail"]
        close(later, uri)
        first, *others = times(later, later.open(path, DYNAMIC.replace("0.000000e+00", "1.000000e+00", 1)))
        assert (first, others) == (None, [site["median_ns"] for site in sites[1:]])  # The call is another now.
        run(later, "clearResults", uri)
        close(later, uri)
        assert not any(times(later, later.open(path, DYNAMIC)))


def test_results_go_with_the_file_that_was_their_input(wire, tmp_path):
    np.save(tmp_path / "x.npy", np.ones((4, 64), np.float32))
    uri = wire.open(tmp_path / "a.mlir", DYNAMIC)
    run(wire, "profile", uri, inputs=["@x.npy"])
    close(wire, uri)
    np.save(tmp_path / "x.npy", np.zeros((4, 64), np.float32))
    assert not any(times(wire, wire.open(tmp_path / "a.mlir", DYNAMIC)))


def test_an_input_program_keeps_its_hints_through_an_undo_and_a_close(wire, tmp_path):
    uri = wire.open(tmp_path / "a.mlir", LAYERS)
    run(wire, "profile", uri)
    measured = hints(wire, uri)
    wire.change(uri, LAYERS.replace("math.tanh", "math.exp"))
    assert not hints(wire, uri)
    wire.change(uri, LAYERS)
    assert len(hints(wire, uri)) == len(measured) > 0
    close(wire, uri)
    assert hints(wire, wire.open(tmp_path / "a.mlir", LAYERS)) == measured


def test_every_cursor_selects_its_site(wire, tmp_path):
    uri = wire.open(tmp_path / "a.mlir", NAN)
    first, _, last = (span(line - 1) for line in lines_with(NAN, SITE))
    run(wire, "profile", uri, range=first, otherRanges=[last])
    assert list(map(bool, times(wire, uri))) == [True, False, True]


def test_only_runs_on_the_same_sizes_are_compared(wire, tmp_path):
    uri = wire.open(tmp_path / "a.mlir", DYNAMIC)
    is_compared = []
    for size in (8, 64, 64):
        run(wire, "profile", uri, inputs=[f"{size}x64xf32"])
        is_compared.append("the last run" in rows(wire, uri)[0]["detail"])
    assert is_compared == [False, False, True]


def test_a_refused_size_is_asked_for_again_and_loses_nothing(wire, tmp_path):
    uri = wire.open(tmp_path / "a.mlir", DYNAMIC)
    run(wire, "profile", uri, inputs=["8x64xf32"])
    measured = times(wire, uri)
    questions = answering(wire, ["8x65xf32"], None)
    assert refusal(wire, "setInputs", uri) == "cancelled"
    assert questions[1]["current"] == ["8x65xf32"]
    assert "64" in questions[1]["problem"]
    assert "64" in refusal(wire, "profile", uri, inputs=["8x65xf32"])
    assert "memory" in refusal(wire, "profile", uri, inputs=["100000x64xf32"])
    assert times(wire, uri) == measured


def test_after_a_refusal_for_memory_the_next_run_asks_again(wire, tmp_path):
    uri = wire.open(tmp_path / "a.mlir", DYNAMIC)
    run(wire, "setInputs", uri, inputs=["100000x64xf32"])
    message = refusal(wire, "profile", uri)
    assert "dispatchlens.memoryLimit" in message and "--" not in message
    questions = answering(wire, ["8x64xf32"])
    assert run(wire, "profile", uri)["inputs"] == ["8x64xf32"]
    assert questions[0]["problem"] == message


def test_a_run_on_both_backends_shows_both_everywhere(wire, tmp_path):
    uri = wire.open(tmp_path / "a.mlir", NAN)
    run(wire, "profile", uri, backend="*")
    assert all(row["texts"]["ireeTime"] for row in rows(wire, uri))
    assert any("(IREE " in hint for hint in hints(wire, uri))
    assert wire.messages[-1].count("a call") == 2


def test_an_input_program_leads_to_its_sites_and_is_watched_without_more_ado(wire, tmp_path):
    source = (EXAMPLES / "hidden_nan.mlir").read_text()
    uri = wire.open(tmp_path / "a.mlir", source)
    line = lines_with(source, "math.exp")[0]
    watched = run(wire, "watch", uri, range=span(line - 1))["watched"]
    assert watched["line"] == line

    row = rows(wire, uri)[0]
    column = source.split("\n")[row["line"]].index("linalg.")
    place, *_ = wire.ask("implementation", uri, position={"line": row["line"], "character": column})
    stream_lines = Path(to_fs_path(place["uri"])).read_text().split("\n")
    assert row["name"] in stream_lines[place["range"]["start"]["line"]]


def test_two_sites_of_one_export_get_a_benchmark_each(wire, tmp_path):
    uri = wire.open(tmp_path / "a.mlir", TRANSFORMER)
    sites = rows(wire, uri)
    first, second, *_ = (row for row in sites if row["name"] == sites[0]["name"])
    files = [run(wire, "generateBenchmark", uri, range=span(row["line"]))["files"][0] for row in (first, second)]
    for row, file in zip((first, second), files):
        assert f"line {row['line'] + 1}" in Path(to_fs_path(file)).read_text()


def test_the_reference_is_asked_for(wire, tmp_path):
    (tmp_path / "b.mlir").write_text(NAN)
    (tmp_path / "notes.txt").write_text("")
    wire.replies["dispatchlens/askReference"] = lambda question: question["candidates"][-1]
    assert run(wire, "findDrift", wire.open(tmp_path / "a.mlir", NAN))["reference"] == str(tmp_path / "b.mlir")
