"""Every request gets exactly one answer, no stale result is shown, and no process is left behind."""

import os
import shutil
import subprocess
import sys

import psutil
import pytest
from lsprotocol import types

from dispatchlens_native.cache import cache_folder
from tests.programs import ENDLESS_KERNEL
from tests.support import EXAMPLES, lines_with
from tests.wire import Wire, span

NAN = (EXAMPLES / "hidden_nan.stream.mlir").read_text()
TRANSFORMER = (EXAMPLES / "transformer.stream.mlir").read_text()
CANCELLED = types.LSPErrorCodes.RequestCancelled
EXIT_SECONDS = 10
PAST_THE_END = 10**6


@pytest.fixture
def wire():
    with Wire() as session:
        session.initialize()
        yield session
        children = session.children()
    assert_each_answered_once(session)
    assert_gone(children)


def wire_with_cache(folder):
    """Returns a server with no kernels in its cache. It shares the device and the parsers, which take long to build."""
    folder.mkdir()
    for group in ("native", "grammars", "plans", "machine"):
        (shared := cache_folder() / group).mkdir(parents=True, exist_ok=True)
        (folder / group).symlink_to(shared)
    return Wire(env={**os.environ, "DISPATCHLENS_CACHE_DIR": str(folder)})


def assert_each_answered_once(wire):
    assert all(len(answers) == 1 for answers in wire.answers.values())


def assert_gone(processes):
    _, alive = psutil.wait_procs(processes, EXIT_SECONDS)
    assert [process for process in alive if process.status() != psutil.STATUS_ZOMBIE] == []


def wait_for_activity(wire, activity):
    wire.until(lambda: any(report.get("message") == activity for report in wire.progress))


def timed_lines(wire, uri):
    """Returns the lines that have a timing, counted from 1. It edits first, so that they are the server's last word."""
    wire.change(uri, "\n", span(PAST_THE_END))
    wire.until(lambda: wire.diagnostics.get(uri, {}).get("version") == wire.versions[uri])
    timings = [diagnostic for diagnostic in wire.diagnostics[uri]["diagnostics"] if diagnostic["code"] == "timing"]
    return sorted(timing["range"]["start"]["line"] + 1 for timing in timings)


def assert_still_times(wire, folder):
    uri = wire.open(folder / "after.mlir", NAN)
    profile = wire.answer(wire.begin_command("profile", uri))["result"]
    assert [site["status"] for site in profile["dispatches"]] == ["ok", "ok", "ok"]


def test_opening_a_file_starts_no_process(wire, tmp_path):
    uri = wire.open(tmp_path / "a.mlir", (EXAMPLES / "hidden_nan.mlir").read_text())
    assert wire.ask("codeLens", uri)
    assert timed_lines(wire, uri) == []
    assert wire.children() == []


def test_the_server_answers_during_a_run_that_hangs_until_it_is_cancelled(wire, tmp_path):
    uri = wire.open(tmp_path / "endless.mlir", ENDLESS_KERNEL)
    run = wire.begin_command("profile", uri)
    wait_for_activity(wire, "timing")
    assert wire.ask("documentSymbol", uri)
    assert run not in wire.answers
    wire.notify("$/cancelRequest", id=run)
    assert wire.answer(run)["error"]["code"] == CANCELLED
    assert_still_times(wire, tmp_path)


def test_the_button_of_the_progress_bar_cancels_a_run(wire, tmp_path):
    uri = wire.open(tmp_path / "endless.mlir", ENDLESS_KERNEL)
    run = wire.begin(
        "workspace/executeCommand", command="dispatchlens.profile", arguments=[{"uri": uri}], workDoneToken="bar"
    )
    wait_for_activity(wire, "timing")
    wire.notify("window/workDoneProgress/cancel", token="bar")
    assert wire.answer(run)["error"]["code"] == CANCELLED
    assert wire.progress[-1]["kind"] == "end"


@pytest.mark.parametrize("activity", ["compiling", "running"])
def test_a_killed_worker_costs_one_run(tmp_path, activity):
    with wire_with_cache(tmp_path / "cold") as wire:
        wire.initialize()
        uri = wire.open(tmp_path / "a.mlir", ENDLESS_KERNEL)
        run = wire.begin_command("sanitize", uri)
        wait_for_activity(wire, activity)
        children = wire.children()
        children[0].kill()
        assert "the worker process ended (killed)" in wire.answer(run)["error"]["message"]
        assert_gone(children)
        assert_still_times(wire, tmp_path)


def test_edits_during_a_run_move_its_results_or_drop_them(wire, tmp_path):
    uri = wire.open(tmp_path / "a.mlir", TRANSFORMER)
    run = wire.begin_command("profile", uri)
    wait_for_activity(wire, "timing")

    moved = "// A new line.\n" + TRANSFORMER
    one_kernel_edited = moved.replace("math.erf", "math.tanh")
    edited = one_kernel_edited.replace("math.rsqrt", "math.sqrt")
    wire.change(uri, "// A new line.\n", span(0))
    wire.change(uri, one_kernel_edited)
    wire.change(uri, edited)
    assert wire.answer(run)["result"]

    sites = set(lines_with(edited, "stream.cmd.dispatch"))
    stale_sites = {
        *lines_with(edited, "dispatch @main_dispatch_0::"),
        *lines_with(edited, "dispatch @main_dispatch_12::"),
    }
    assert stale_sites
    assert timed_lines(wire, uri) == sorted(sites - stale_sites)


def test_a_file_that_is_renamed_during_a_run_starts_clean(wire, tmp_path):
    old = wire.open(tmp_path / "old.mlir", TRANSFORMER)
    run = wire.begin_command("profile", old)
    wait_for_activity(wire, "timing")
    wire.notify("textDocument/didClose", textDocument={"uri": old})
    new = wire.open(tmp_path / "new.mlir", TRANSFORMER)
    wire.answer(run)
    assert timed_lines(wire, new) == []
    assert wire.diagnostics[old]["diagnostics"] == []


def test_a_hundred_cancellations(wire, tmp_path):
    uri = wire.open(tmp_path / "endless.mlir", ENDLESS_KERNEL)
    for attempt in range(100):
        run = wire.begin_command("profile", uri)
        # These requests make the cancellation land at different moments of the run.
        for _ in range(attempt % 7):
            wire.ask("documentSymbol", uri)
        wire.notify("$/cancelRequest", id=run)
        assert wire.answer(run)["error"]["code"] == CANCELLED
    assert_still_times(wire, tmp_path)
    assert len(wire.children()) == 1


def test_malformed_and_untimely_requests_each_get_one_error(tmp_path):
    with Wire() as wire:
        too_early = wire.begin("workspace/symbol", query="")
        assert wire.answer(too_early)["error"]["code"] == types.ErrorCodes.ServerNotInitialized

        wire.initialize()
        uri = wire.open(tmp_path / "a.mlir", NAN)
        for junk in (b"{", b"[]", b"7", b"\xff", b'{"jsonrpc": "2.0"}', b'{"jsonrpc": "2.0", "id": 999, "result": 1}'):
            wire.send_bytes(junk)
        wire.notify("textDocument/didChange", textDocument={"uri": uri}, contentChanges=7)
        wire.notify("$/cancelRequest", id="never sent")
        wrong_requests = [
            wire.begin("initialize", capabilities={}),
            wire.begin("no/such/method"),
            wire.begin("textDocument/hover", textDocument=3),
            wire.begin("textDocument/hover", textDocument={"uri": uri}, position={"line": -1, "character": 0}),
            wire.begin("dispatchlens/sites", uri=3),
            wire.begin("workspace/executeCommand", command="dispatchlens.profile"),
            wire.begin_command("nothing", uri),
            wire.begin_command("profile", "file:///not/open.mlir"),
            wire.begin_command("profile", uri, threads="2"),
            wire.begin_command("profile", uri, range={"start": 1}),
            wire.begin_command("profile", uri, inputs=[1]),
        ]
        assert wire.ask("hover", uri, position={"line": PAST_THE_END, "character": PAST_THE_END}) is None
        assert all("error" in wire.answer(request) for request in wrong_requests)

        wire.send({"id": "last", "method": "shutdown"})
        wire.answer("last")
        too_late = wire.begin("workspace/symbol", query="")
        assert wire.answer(too_late)["error"]["code"] == types.ErrorCodes.InvalidRequest
        wire.send({"method": "exit"})
        assert wire.process.wait(EXIT_SECONDS) == 0
        assert_each_answered_once(wire)


def test_the_cache_folder_may_vanish_or_refuse_writes(tmp_path):
    cache = tmp_path / "cache"
    with wire_with_cache(cache) as wire:
        wire.initialize()
        assert_still_times(wire, tmp_path)
        shutil.rmtree(cache)
        cache.write_text("A file in its place fails every write, as a full disk does.")
        uri = wire.open(tmp_path / "b.mlir", NAN.replace("math.exp", "math.tanh"))
        profile = wire.answer(wire.begin_command("profile", uri))["result"]
        assert profile["total"]["median_ns"]


@pytest.mark.parametrize("victim", ["editor", "server"])
def test_no_process_outlives_a_killed_editor_or_server(tmp_path, victim):
    waits_forever = [sys.executable, "-c", "input()"]
    with subprocess.Popen(waits_forever, stdin=subprocess.PIPE) as editor, Wire() as wire:
        wire.initialize(editor.pid)
        wire.begin_command("profile", wire.open(tmp_path / "a.mlir", ENDLESS_KERNEL))
        wait_for_activity(wire, "timing")
        server_and_children = [psutil.Process(wire.process.pid), *wire.children()]
        killed = editor if victim == "editor" else wire.process
        killed.kill()
        killed.wait()
        assert_gone(server_and_children)
        editor.kill()


def test_edits_that_are_parsed_as_one_keep_the_results_between_them(wire, tmp_path):
    uri = wire.open(tmp_path / "a.mlir", NAN)
    wire.answer(wire.begin_command("profile", uri))
    wire.change(uri, "// A new line.\n", span(0))
    edited = "// A new line.\n" + NAN.replace("math.exp", "math.tanh")
    wire.change(uri, edited)
    assert timed_lines(wire, uri) == lines_with(edited, "stream.cmd.dispatch")[1:]
