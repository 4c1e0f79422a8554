"""Every request gets exactly one answer, no stale result is shown, and no process is left behind."""

import os
import shutil
import subprocess
import sys

import psutil
import pytest

from tests.programs import ENDLESS_KERNEL
from tests.support import EXAMPLES, lines_with
from tests.wire import Wire, span

NAN, TRANSFORMER = ((EXAMPLES / f"{name}.stream.mlir").read_text() for name in ("hidden_nan", "transformer"))
CANCELLED = -32800


@pytest.fixture
def wire():
    with Wire() as made:
        made.initialize()
        yield made
        children = made.children()
    assert all(len(answers) == 1 for answers in made.answers.values())
    assert_gone(children)


def assert_gone(processes):
    alive = psutil.wait_procs(processes, 10)[1]
    assert not [each for each in alive if each.status() != psutil.STATUS_ZOMBIE]


def doing(wire, what):
    wire.until(lambda: any(each.get("message") == what for each in wire.progress))


def timed_lines(wire, uri):
    """As of a new edit, so that they are the server's last word."""
    wire.change(uri, "\n", span(10**6))
    wire.until(lambda: wire.diagnostics.get(uri, {}).get("version") == wire.versions[uri])
    found = wire.diagnostics[uri]["diagnostics"]
    return sorted(each["range"]["start"]["line"] + 1 for each in found if each["code"] == "timing")


def assert_still_times(wire, folder):
    uri = wire.open(folder / "after.mlir", NAN)
    assert [each["status"] for each in wire.answer(wire.begin_command("profile", uri))["result"]["dispatches"]] == [
        "ok"
    ] * 3


def test_opening_a_file_starts_no_process(wire, tmp_path):
    uri = wire.open(tmp_path / "a.mlir", (EXAMPLES / "hidden_nan.mlir").read_text())
    assert wire.ask("codeLens", uri) and not timed_lines(wire, uri)
    assert not wire.children()


def test_the_server_answers_during_a_run_that_hangs_until_it_is_cancelled(wire, tmp_path):
    uri = wire.open(tmp_path / "endless.mlir", ENDLESS_KERNEL)
    run = wire.begin_command("profile", uri)
    doing(wire, "timing")
    assert wire.ask("documentSymbol", uri) and run not in wire.answers
    wire.notify("$/cancelRequest", id=run)
    assert wire.answer(run)["error"]["code"] == CANCELLED
    assert_still_times(wire, tmp_path)


@pytest.mark.parametrize("moment", ["compiling", "running"])
def test_a_killed_worker_costs_one_run(tmp_path, moment):
    with Wire(env={**os.environ, "DISPATCHLENS_CACHE_DIR": str(tmp_path / "cold")}) as wire:
        wire.initialize()
        run = wire.begin_command("sanitize", wire.open(tmp_path / "a.mlir", ENDLESS_KERNEL))
        doing(wire, moment)
        (children := wire.children())[0].kill()
        assert "the worker process ended (killed)" in wire.answer(run)["error"]["message"]
        assert_gone(children)
        assert_still_times(wire, tmp_path)


def test_edits_during_a_run_move_its_results_or_drop_them(wire, tmp_path):
    uri = wire.open(tmp_path / "a.mlir", TRANSFORMER)
    run = wire.begin_command("profile", uri)
    doing(wire, "timing")
    edited = "// A new line.\n" + TRANSFORMER.replace("math.erf", "math.tanh").replace("math.rsqrt", "math.sqrt")
    wire.change(uri, "// A new line.\n", span(0))
    wire.change(uri, edited.replace("math.sqrt", "math.rsqrt"))
    wire.change(uri, edited)
    assert wire.answer(run)["result"]
    changed = lines_with(edited, "dispatch @main_dispatch_0::") + lines_with(edited, "dispatch @main_dispatch_12::")
    assert changed and timed_lines(wire, uri) == sorted({*lines_with(edited, "stream.cmd.dispatch")} - {*changed})


def test_a_file_that_is_renamed_during_a_run_starts_clean(wire, tmp_path):
    old = wire.open(tmp_path / "old.mlir", TRANSFORMER)
    run = wire.begin_command("profile", old)
    doing(wire, "timing")
    wire.notify("textDocument/didClose", textDocument={"uri": old})
    new = wire.open(tmp_path / "new.mlir", TRANSFORMER)
    wire.answer(run)
    assert timed_lines(wire, new) == [] and wire.diagnostics[old]["diagnostics"] == []


def test_a_hundred_cancellations(wire, tmp_path):
    uri = wire.open(tmp_path / "endless.mlir", ENDLESS_KERNEL)
    for turn in range(100):
        run = wire.begin_command("profile", uri)
        for _ in range(turn % 7):
            wire.ask("documentSymbol", uri)
        wire.notify("$/cancelRequest", id=run)
        assert wire.answer(run)["error"]["code"] == CANCELLED
    assert_still_times(wire, tmp_path)
    assert len(wire.children()) == 1


def test_malformed_and_untimely_requests_each_get_one_error(tmp_path):
    with Wire() as wire:
        numbers = [wire.begin("workspace/symbol", query="")]
        wire.initialize()
        uri = wire.open(tmp_path / "a.mlir", NAN)
        for junk in (b"{", b"[]", b"7", b"\xff", b'{"jsonrpc": "2.0"}', b'{"jsonrpc": "2.0", "id": 999, "result": 1}'):
            wire.send_bytes(junk)
        wire.notify("textDocument/didChange", textDocument={"uri": uri}, contentChanges=7)
        wire.notify("$/cancelRequest", id="never sent")
        numbers += [
            wire.begin("initialize", capabilities={}),
            wire.begin("no/such/method"),
            wire.begin("textDocument/hover", textDocument=3),
            wire.begin("textDocument/hover", textDocument={"uri": uri}, position={"line": -1, "character": 0}),
            wire.begin("workspace/executeCommand", command="dispatchlens.profile"),
            wire.begin_command("nothing", uri),
            wire.begin_command("profile", "file:///not/open.mlir"),
            wire.begin_command("profile", uri, threads="2"),
            wire.begin_command("profile", uri, range={"start": 1}),
            wire.begin_command("profile", uri, inputs=[1]),
        ]
        assert wire.ask("hover", uri, position={"line": 10**6, "character": 10**6}) is None
        assert all("error" in wire.answer(number) for number in numbers)
        wire.send({"id": "last", "method": "shutdown"})
        wire.answer("last")
        assert "error" in wire.answer(wire.begin("workspace/symbol", query=""))
        wire.send({"method": "exit"})
        assert wire.process.wait(10) == 0
        assert all(len(answers) == 1 for answers in wire.answers.values())


def test_the_cache_folder_may_vanish_or_refuse_writes(tmp_path):
    cache = tmp_path / "cache"
    with Wire(env={**os.environ, "DISPATCHLENS_CACHE_DIR": str(cache)}) as wire:
        wire.initialize()
        assert_still_times(wire, tmp_path)
        shutil.rmtree(cache)
        cache.write_text("A file in its place fails every write, as a full disk does.")
        uri = wire.open(tmp_path / "b.mlir", NAN.replace("math.exp", "math.tanh"))
        assert wire.answer(wire.begin_command("profile", uri))["result"]["total"]["median_ns"]


@pytest.mark.parametrize("victim", ["editor", "server"])
def test_no_process_outlives_a_killed_editor_or_server(tmp_path, victim):
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as editor, Wire() as wire:
        wire.initialize(editor.pid)
        wire.begin_command("profile", wire.open(tmp_path / "a.mlir", ENDLESS_KERNEL))
        doing(wire, "timing")
        family = [psutil.Process(wire.process.pid), *wire.children()]
        killed = editor if victim == "editor" else wire.process
        killed.kill()
        killed.wait()
        assert_gone(family)
        editor.kill()
