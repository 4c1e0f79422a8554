"""Child processes and temporary folders end with the front, and none starts without trust."""

import math
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

import dispatchlens
from dispatchlens.workspace.access import Access
from dispatchlens.workspace.settings import Settings
from dispatchlens.workspace.sources import open_source
from dispatchlens_hal import machine
from dispatchlens_hal.processes.children import ChildProcesses
from dispatchlens_hal.processes.errors import RunCancelledError, RunError
from dispatchlens_hal.worker.client import Worker
from tests.support import compiled

DOUBLE = """func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = arith.addf %x, %x : tensor<4xf32>
  return %y : tensor<4xf32>
}"""
COUNTER = """util.global private mutable @count = 0 : i32
util.func public @main() -> i32 {
  %one = arith.constant 1 : i32
  %old = util.global.load @count : i32
  %new = arith.addi %old, %one : i32
  util.global.store %new, @count : i32
  util.return %new : i32
}"""


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))
    Path("input.mlir").write_text(DOUBLE)
    Path("stream.mlir").write_text(compiled(DOUBLE))
    # A wrapper script, whose own child does the slow work.
    Path("iree-compile").write_text(f"#!/bin/sh\nsleep 600 &\necho $! > {tmp_path}/pid\nwait\n")
    Path("iree-compile").chmod(0o755)


def eventually(condition):
    deadline = time.monotonic() + 120
    while not (outcome := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return outcome


def running_compiler():
    return int(eventually(lambda: os.path.exists("pid") and Path("pid").read_text()))


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(
    ("words", "ending"),
    [
        (("stats", "input.mlir"), signal.SIGHUP),
        (("stats", "input.mlir"), signal.SIGKILL),
        (("verify", "stream.mlir"), signal.SIGTERM),
        (("verify", "stream.mlir"), signal.SIGKILL),
    ],
    ids=["front, SIGHUP", "front, SIGKILL", "worker, SIGTERM", "worker, SIGKILL"],
)
def test_a_signal_leaves_no_compiler_and_no_folder(words, ending):
    front = subprocess.Popen(
        [sys.executable, "-m", "dispatchlens", *words, "--iree-path=."],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
    )
    compiler = running_compiler()
    assert bool(os.listdir("temporary")) == ("verify" in words)
    front.send_signal(ending)
    _, errors = front.communicate()
    if ending != signal.SIGKILL:
        assert front.returncode == 1 and b"interrupted" in errors and not os.listdir("temporary")
    eventually(lambda: has_ended(compiler) and not os.listdir("temporary"))


def test_the_folder_of_a_killed_front_goes():
    script = """import os
from dispatchlens.workspace.access import temporary_folder
with temporary_folder() as folder:
    print((folder / "weights").write_text("1"), flush=True)
    os.kill(os.getpid(), 9)"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).stdout == b"1\n"
    eventually(lambda: not os.listdir("temporary"))


def test_cancelling_ends_a_tool_with_its_children_and_refuses_the_next():
    processes = ChildProcesses(may_execute=True)
    with ThreadPoolExecutor() as pool:
        run = pool.submit(processes.run, ["./iree-compile"], b"", None)
        compiler = running_compiler()
        processes.cancel()
        assert isinstance(run.exception(), RunCancelledError)
    eventually(lambda: has_ended(compiler))
    with pytest.raises(RunCancelledError):
        Worker().start(processes)


def test_a_time_limit_ends_a_tool_with_its_children():
    with pytest.raises(dispatchlens.Error, match="time limit"):
        dispatchlens.load("input.mlir", iree_path=".", timeout=1)
    eventually(lambda: has_ended(running_compiler()))


def test_nothing_starts_without_trust():
    access = Access(may_execute=False)
    Path("bytecode.mlirbc").write_bytes(b"ML\xefR")
    Path("model.onnx").touch()
    for name in ("bytecode.mlirbc", "model.onnx"):
        with pytest.raises(dispatchlens.Error, match="not trusted"):
            open_source(name, Settings(), access)
    with pytest.raises(RunError, match="not trusted"):
        Worker().start(access.processes)
    with pytest.raises(RunError, match="not trusted"):
        access.processes.run(["./iree-compile"], b"", 1)


def test_a_module_works_in_a_child_that_was_forked_during_a_call():
    Path("counter.mlir").write_text(COUNTER)
    script = """import os, sys, threading, dispatchlens
double, counter = dispatchlens.load("stream.mlir"), dispatchlens.load("counter.mlir")
counter.call()
is_over = threading.Event()
def keep_calling():
    while not is_over.is_set():
        assert double.call("main", "4xf32=1")[0][0] == 2
thread = threading.Thread(target=keep_calling)
thread.start()
if os.fork() == 0:
    print(double.call("main", "4xf32=3")[0][0])
    try:
        counter.call()
    except dispatchlens.Error as error:
        print("forked" in error.message)
    sys.exit()
os.wait()
is_over.set()
thread.join()
print(counter.call()[0], len(os.listdir("temporary")))"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=200)
    assert (done.stdout.split(), done.stderr) == (["6.0", "True", "2", "2"], "")
    assert not os.listdir("temporary")


def test_a_closed_module_starts_no_worker():
    module = dispatchlens.load("stream.mlir")
    module.close()
    before = psutil.Process().children()
    with pytest.raises(dispatchlens.Error, match="closed"):
        module.call("main", "4xf32=1")
    assert psutil.Process().children() == before


@pytest.mark.parametrize(
    ("groups", "files", "cores", "memory"),
    [
        ("0::/a/b", {"a/cpu.max": "150000 100000", "a/b/cpu.max": "max 100000", "a/b/memory.max": "4096"}, 1.5, 4096),
        ("0::/", {"cpu.max": "max 100000", "memory.max": "max"}, math.inf, math.inf),
        (
            "3:cpu,cpuacct:/docker/x\n2:memory:/docker/x\n1:name=systemd:/",
            {"cpu/cpu.cfs_quota_us": "200000", "cpu/cpu.cfs_period_us": "50000", "memory/memory.limit_in_bytes": "99"},
            4,
            99,
        ),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, math.inf, math.inf),
    ],
    ids=["v2", "v2 unlimited", "v1", "v1 unlimited"],
)
def test_the_limits_of_a_container_are_read(tmp_path, groups, files, cores, memory):
    for name, text in {"proc/self/cgroup": groups, **{f"sys/fs/cgroup/{name}": files[name] for name in files}}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert (machine.cpu_quota(tmp_path), machine.memory_quota(tmp_path)) == (cores, memory)
