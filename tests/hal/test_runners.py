"""`optimize` runs IREE's tools behind a command prefix. The boards here are scripts, with a folder of their own."""

import os
import sys

import numpy as np
import pytest
from safetensors.numpy import save_file

from dispatchlens.wording.optimizations import headline
from dispatchlens_analyses.errors import ProgramError
from dispatchlens_hal.iree.runners import Machine, Prefix, tools_behind
from dispatchlens_hal.iree.tools import IreeTimeoutError
from dispatchlens_hal.optimizing.processors import is_emulated
from dispatchlens_hal.protocol.jobs import ParameterFile
from dispatchlens_hal.protocol.requests import OptimizeRequest
from tests.programs import SCALED_BY_PARAMETER
from tests.support import IREE, compiled, job, lens, perform, program

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the boards are shell scripts")

TOOLS = os.path.dirname(IREE.find("iree-run-module"))
# Like ssh and adb, this hands its arguments to a shell as one line.
JOINING = 'exec sh -c "$*"'
# Like a container, this passes them on as they are, and a tool behind it finds none of our files.
SEPARATE = 'case "$*" in *"a probe") exit 1;; esac; exec "$@"'


@pytest.fixture
def board(tmp_path):
    """Makes a script that logs each command. Its temporary files go into a folder with an awkward name."""

    def make(body, name="board"):
        home = tmp_path / "its $(home)"
        home.mkdir(exist_ok=True)
        (tmp_path / name).write_text(f"#!/bin/sh\nexport TMPDIR='{home}'\necho \"$*\" >> {tmp_path}/log\n{body}\n")
        (tmp_path / name).chmod(0o755)
        return str(tmp_path / name)

    return make


@pytest.fixture
def request_behind(tmp_path):
    weights = tmp_path / "it's; a $file.safetensors"
    save_file({"scale": np.arange(8, dtype=np.float32)}, weights)
    scaled = job(compiled(SCALED_BY_PARAMETER), parameters=(ParameterFile("", str(weights)),))
    return lambda *words: OptimizeRequest(job=scaled, budget=0.01, embedding="all", runner=Prefix(words, TOOLS))


def test_a_board_gets_each_file_once_and_keeps_none(board, request_behind, tmp_path, monkeypatch):
    monkeypatch.setattr("dispatchlens_hal.optimizing.running._SECONDS_OF_A_TIMING", 0.001)
    runner = board(JOINING)
    optimization = perform(request_behind(runner)).optimization
    assert optimization.checks and optimization.optimized_ns and optimization.dispatches[0].ours_ns
    assert f"behind `{runner}`" in headline(optimization)
    _, *commands = (tmp_path / "log").read_text().splitlines()
    assert not any("trial" in command or "$file" in command for command in commands)
    assert sum("cat > " in command and ".safetensors" in command for command in commands) == 1
    assert not list((tmp_path / "its $(home)").iterdir())


def test_an_emulator_verifies_and_never_times(board, request_behind, tmp_path):
    optimization = perform(request_behind(board('exec "$@"', "qemu-x86_64"))).optimization
    assert {site.chosen for site in optimization.dispatches} == {"ours"} and optimization.checks
    assert (optimization.speedup, optimization.optimized_ns, optimization.dispatches[0].ours_ns) == (None, None, None)
    assert "emulator" in optimization.notes[0] and "not timed" in headline(optimization)
    assert "iree-benchmark-module" not in (tmp_path / "log").read_text()


@pytest.mark.parametrize(("architecture", "expected"), [(None, True), ("x86_64", True), ("aarch64", False)])
def test_a_machine_that_runs_the_code_of_another_processor_is_an_emulator(architecture, expected):
    for_arm = program(compiled(SCALED_BY_PARAMETER).replace('target_triple = "x86_64', 'target_triple = "aarch64'))
    assert is_emulated(for_arm, Machine("./run.sh", False, architecture)) == expected


@pytest.mark.parametrize("body", [JOINING, SEPARATE])
def test_a_tool_that_hangs_on_a_board_is_ended_there(body, board, tmp_path):
    (tmp_path / "iree-run-module").symlink_to(IREE.find("iree-run-module"))
    (tmp_path / "iree-benchmark-module").write_text("#!/bin/sh\nexec sleep 600\n")
    (tmp_path / "iree-benchmark-module").chmod(0o755)
    with tools_behind(Prefix((board(body),), str(tmp_path)), IREE, tmp_path) as (tools, machine):
        assert machine.architecture == os.uname().machine and machine.cores
        with pytest.raises(IreeTimeoutError):
            tools.run("iree-benchmark-module", timeout=0.3)
        assert "kill -9" in (tmp_path / "log").read_text().splitlines()[-1]
    assert not list((tmp_path / "its $(home)").iterdir())


@pytest.mark.parametrize(
    ("body", "folder", "message"),
    [
        ("echo 'no route to the board' >&2; exit 255", TOOLS, "no route to the board"),
        (f"echo Welcome; {JOINING}", TOOLS, "print nothing of its own"),
        (JOINING, "/nowhere", "/nowhere/iree-run-module: .*(not found|No such file)"),
    ],
)
def test_a_runner_that_does_not_work_is_refused_with_the_cause(body, folder, message, board, tmp_path):
    with pytest.raises(ProgramError, match=message), tools_behind(Prefix((board(body),), folder), IREE, tmp_path):
        pass


def test_a_runner_with_an_open_quote_is_a_usage_error(tmp_path):
    (tmp_path / "model.mlir").write_text(compiled(SCALED_BY_PARAMETER))
    refusal = lens("optimize", "model.mlir", "-o", "x.vmfb", "--runner=run 'it", status=2, cwd=tmp_path)
    assert "no closing quotation" in refusal.stderr
