"""What we add to LSP: the arguments of commands, the initialization options, and the messages for our extension."""

import pytest
from lsprotocol import types

from dispatchlens_analyses.units import duration
from tests.support import EXAMPLES, lens_json
from tests.wire import Wire, span

NAN_PATH = EXAMPLES / "hidden_nan.stream.mlir"
DYNAMIC = (EXAMPLES / "dynamic.stream.mlir").read_text()
ASK_INPUTS = "dispatchlens/askInputs"


@pytest.fixture(scope="module")
def wire():
    with Wire() as session:
        session.initialize(extension=True)
        yield session


def run_command(wire, name, uri, **arguments):
    """Returns the whole response to a command, with its result or its error."""
    return wire.answer(wire.begin_command(name, uri, **arguments))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"threads": "2"}, ["'threads'", "`int", "`str`"]),
        ({"threads": True}, ["'threads'", "`bool`"]),
        ({"threads": 0}, ["'threads'", "1024"]),
        ({"inputs": ["4xf32", 1]}, ["'inputs[1]'", "`str`"]),
        ({"range": {"start": {"line": 0, "character": 0}}}, ["'range'", "`end`"]),
        ({"range": span(-1)}, ["'range.start.line'", ">= 0"]),
        ({"thread": 2}, ["dispatchlens.profile", "`thread`"]),
    ],
)
def test_a_wrong_argument_is_named(wire, tmp_path, arguments, words):
    uri = wire.open(tmp_path / "a.mlir", NAN_PATH.read_text())
    error = run_command(wire, "profile", uri, **arguments)["error"]
    assert error["code"] == types.ErrorCodes.InvalidParams
    for word in words:
        assert word in error["message"]


def test_a_null_argument_counts_as_left_out(wire, tmp_path):
    uri = wire.open(tmp_path / "a.mlir", NAN_PATH.read_text())
    assert run_command(wire, "statistics", uri, range=None, function=None, threads=None)["result"]["files"]


def test_the_sites_have_the_costs_of_the_command_line_and_a_time_once_run(wire, tmp_path):
    uri = wire.open(tmp_path / "a.mlir", NAN_PATH.read_text())
    expected_sites = lens_json("stats", NAN_PATH)["dispatches"]
    rows = wire.request("dispatchlens/sites", uri=uri)
    for row, site in zip(rows, expected_sites, strict=True):
        assert row["line"] + 1 == site["line"]
        assert site["symbol"].endswith(row["name"])
        assert row["figures"] == {
            "flops": site["flops"],
            "bytes": site["bytes_read"] + site["bytes_written"],
            "time": None,
        }

    profile = run_command(wire, "profile", uri, range=span(rows[1]["line"]))["result"]
    times = [row["figures"]["time"] for row in wire.request("dispatchlens/sites", uri=uri)]
    assert times == [None, profile["dispatches"][0]["in_call_ns"], None]


def test_a_group_adds_up_its_sites_and_has_no_time_unless_each_has_one(wire, tmp_path):
    uri = wire.open(tmp_path / "a.mlir", NAN_PATH.read_text())
    (expected,) = lens_json("stats", NAN_PATH, "--by=layer")["groups"]
    first, *_ = wire.request("dispatchlens/sites", uri=uri)
    run_command(wire, "profile", uri, range=span(first["line"]))
    (group,) = wire.request("dispatchlens/sites", uri=uri, by="layer")
    assert (group["name"], len(group["sites"])) == (expected["name"], expected["sites"])
    assert group["figures"] == {"flops": expected["flops"], "bytes": expected["bytes"], "time": None}
    assert group["headlines"] == {"flops": "75.9 kFLOP", "bytes": "21.5 KiB", "time": "not timed"}

    run_command(wire, "profile", uri)
    (group,) = wire.request("dispatchlens/sites", uri=uri, by="layer")
    assert group["figures"]["time"] == sum(site["figures"]["time"] for site in group["sites"])
    assert group["headlines"]["time"] == duration(group["figures"]["time"])


def test_a_document_that_is_not_open_has_no_sites(wire):
    assert wire.request("dispatchlens/sites", uri="file:///not/open.mlir") == []


def test_the_extension_is_asked_for_inputs_and_told_the_current_ones(wire, tmp_path):
    questions = []

    def give_inputs(question):
        questions.append(question)
        return ["10x64xf32"]

    wire.replies[ASK_INPUTS] = give_inputs
    uri = wire.open(tmp_path / "a.mlir", DYNAMIC)
    for _ in range(2):
        assert run_command(wire, "setInputs", uri)["result"] == {"inputs": ["10x64xf32"]}
    first, second = questions
    assert first["function"] == "main"
    assert first["parameters"] == ["n×64×f32"]
    assert list(first["symbols"]) == ["n"]
    assert first["current"] is None
    assert second["current"] == ["10x64xf32"]


def test_giving_no_inputs_cancels_the_command(wire, tmp_path):
    wire.replies[ASK_INPUTS] = lambda question: None
    uri = wire.open(tmp_path / "a.mlir", DYNAMIC)
    assert run_command(wire, "profile", uri)["error"]["code"] == types.LSPErrorCodes.RequestCancelled


def test_a_wrong_option_is_named_and_the_others_hold(tmp_path):
    with Wire() as wire:
        wire.initialize(extension="yes", threads="many", trusted=False, hints=["flops"])
        uri = wire.open(tmp_path / "a.mlir", NAN_PATH.read_text())
        first_hint, *_ = wire.ask("inlayHint", uri, range=span(0, last_line=1000))
        assert first_hint["label"] == "66.6 kFLOP"
        assert "not trusted" in run_command(wire, "profile", uri)["error"]["message"]
        about_extension, about_threads = wire.messages
        assert "'extension'" in about_extension
        assert "'threads'" in about_threads
