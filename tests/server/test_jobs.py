"""The server's child processes and files: cancelling, timing alone, trust, and files that are not open."""

import os
import time
from pathlib import Path

import psutil
import pytest
from lsprotocol import types
from pygls.uris import to_fs_path

from tests.programs import ENDLESS_KERNEL, LAYERS
from tests.support import EXAMPLES, IREE, lens_json
from tests.wire import PATIENCE, Wire, span

NAN_PATH = EXAMPLES / "hidden_nan.stream.mlir"
NAN = NAN_PATH.read_text()
CANCELLED = types.LSPErrorCodes.RequestCancelled


class EndlessTools:
    """Stand-ins for IREE's tools, which never end."""

    def __init__(self, folder):
        self.folder = folder
        self._ids = folder / "ids"
        folder.mkdir()
        self._ids.write_text("")
        for name in ("iree-compile", "iree-opt"):
            (folder / name).write_text(f'#!/bin/sh\necho $$ >> "{self._ids}"\nexec sleep {2 * PATIENCE}\n')
            (folder / name).chmod(0o755)

    def started(self):
        return [int(word) for word in self._ids.read_text().split()]

    def running(self):
        processes = psutil.process_iter(["status"])
        started = self.started()
        return [each for each in processes if each.pid in started and each.info["status"] != psutil.STATUS_ZOMBIE]


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def result(wire, name, uri, **arguments):
    answer = wire.answer(wire.begin_command(name, uri, **arguments))
    assert "error" not in answer, answer
    return answer["result"]


def first_file(answer):
    return Path(to_fs_path(answer["files"][0]))


@pytest.fixture
def tools(tmp_path):
    return EndlessTools(tmp_path / "tools")


@pytest.fixture(scope="module")
def wire():
    with Wire() as session:
        session.initialize(extension=True, trusted=True, threads=1, liveCompile=False)
        yield session


@pytest.fixture
def bytecode(tmp_path):
    path = tmp_path / "model.mlirbc"
    path.write_bytes(IREE.run("iree-opt", "--emit-bytecode", "-", stdin=NAN.encode()))
    return path


def use_tools(tools):
    (tools.folder.parent / "dispatchlens.toml").write_text('iree-path = "tools"\n')


@pytest.mark.parametrize(
    ("name", "text"), [("statistics", LAYERS), ("openPhase", NAN), ("compileExecutables", NAN), ("elide", None)]
)
def test_a_cancel_ends_the_tool(wire, tools, tmp_path, bytecode, name, text):
    use_tools(tools)
    uri = wire.open(tmp_path / "a.mlir", text) if text else bytecode.as_uri()
    request = wire.begin_command(name, uri, phase="hal")
    eventually(tools.running)
    wire.notify("$/cancelRequest", id=request)
    assert wire.answer(request)["error"]["code"] == CANCELLED
    eventually(lambda: not tools.running())


def test_an_edit_ends_the_verifier(wire, tools, tmp_path):
    use_tools(tools)
    uri = wire.open(tmp_path / "a.mlir", NAN)
    wire.notify("textDocument/didSave", textDocument={"uri": uri})
    eventually(tools.running)
    wire.change(uri, "\n", span(0))
    eventually(lambda: not tools.running())


def test_a_timing_waits_for_earlier_jobs_and_later_ones_wait_for_it(wire, tools, tmp_path):
    use_tools(tools)
    program = wire.open(tmp_path / "a.mlir", LAYERS)
    endless = wire.open(tmp_path / "b.mlir", ENDLESS_KERNEL)
    wire.progress.clear()
    earlier = wire.begin_command("statistics", program)
    eventually(tools.running)
    assert result(wire, "sanitize", wire.open(tmp_path / "c.mlir", NAN))["findings"]  # It need not be alone.

    timing = wire.begin_command("profile", endless)
    wire.until(lambda: wire.progress[-1].get("title") == "Timing dispatches")
    later = wire.begin_command("statistics", wire.open(tmp_path / "d.mlir", LAYERS))
    wire.until(lambda: wire.progress[-1].get("title") == "Compiling with IREE")
    wire.notify("$/cancelRequest", id=earlier)
    wire.until(lambda: wire.progress[-1].get("message") == "timing")
    assert (len(tools.started()), tools.running()) == (1, [])

    wire.notify("$/cancelRequest", id=timing)
    eventually(tools.running)
    wire.notify("$/cancelRequest", id=later)
    assert [wire.answer(request)["error"]["code"] for request in (earlier, timing, later)] == [CANCELLED] * 3


@pytest.mark.parametrize("ending", ["exit", "terminate"])
def test_tools_and_temporary_files_end_with_the_server(tools, tmp_path, ending):
    temporary = tmp_path / "temporary"
    temporary.mkdir()
    with Wire(env={**os.environ, "TMPDIR": str(temporary)}) as wire:
        wire.initialize(ireePath=str(tools.folder))
        untitled = {"uri": "untitled:1", "languageId": "mlir", "version": 1, "text": NAN}
        wire.notify("textDocument/didOpen", textDocument=untitled)
        assert first_file(result(wire, "statistics", "untitled:1")).is_relative_to(temporary)
        wire.begin_command("openPhase", "untitled:1", phase="hal")
        eventually(tools.running)
        if ending == "terminate":
            wire.process.terminate()
    eventually(lambda: not tools.running() and not any(temporary.iterdir()))


def test_a_file_that_is_not_open_is_read_from_the_disk(wire, bytecode):
    statistics = result(wire, "statistics", bytecode.as_uri())
    expected = lens_json("stats", NAN_PATH)
    assert [site["flops"] for site in statistics["dispatches"]] == [site["flops"] for site in expected["dispatches"]]
    assert first_file(statistics).parent.name == "model.dispatchlens"
    assert first_file(result(wire, "link", bytecode.as_uri())).name == "model.linked.mlir"
    for name, arguments in (("profile", {"range": span(3)}), ("clearResults", {})):
        assert (
            "is not open" in wire.answer(wire.begin_command(name, bytecode.as_uri(), **arguments))["error"]["message"]
        )


def test_no_tool_starts_without_trust(tools, tmp_path, bytecode):
    (tmp_path / "input.mlir").write_text(LAYERS)
    (tmp_path / "stream.mlir").write_text(NAN)
    with Wire() as wire:
        wire.initialize(trusted=False, extension=True, ireePath=str(tools.folder))
        for name, path in (("report", bytecode), ("elide", bytecode), ("report", tmp_path / "input.mlir")):
            assert "not trusted" in wire.answer(wire.begin_command(name, path.as_uri()))["error"]["message"]
        page = first_file(result(wire, "report", (tmp_path / "stream.mlir").as_uri()))
        assert "nothing was run" in page.read_text()
        assert tools.started() == wire.children() == []


def test_a_file_that_a_command_read_is_not_its_output(wire, tmp_path):
    uri = wire.open(tmp_path / "a.mlir", NAN.replace("math.exp", "math.sin"))
    first_site = span(next(number for number, line in enumerate(NAN.split("\n")) if "stream.cmd.dispatch" in line))
    written = [Path(to_fs_path(file)) for file in result(wire, "extract", uri, range=first_site)["files"]]
    operand = next(path for path in written if path.suffix in (".npy", ".bin"))
    before = operand.stat().st_mtime_ns
    others = result(wire, "profile", uri)["inputs"][1:]
    again = result(wire, "extract", uri, range=first_site, inputs=[f"@{operand}", *others])
    assert first_file(again).parent != operand.parent
    assert operand.stat().st_mtime_ns == before
