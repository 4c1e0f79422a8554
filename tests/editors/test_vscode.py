"""The packaged extension in code-server. `PICTURES=folder` keeps screenshots, and `THEME=Light` changes their theme."""

import contextlib
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import time
import urllib.request
from pathlib import Path

import numpy as np
import psutil
import pytest
import safetensors.numpy

from tests.programs import SCALED_BY_PARAMETER
from tests.server.test_live_editing import save_model
from tests.support import EXAMPLES, ROOT, compiled, lens

pytestmark = [pytest.mark.editors, pytest.mark.timeout(500)]
EXTENSION = ROOT / "vscode-extension"
SETTINGS = {
    "workbench.colorTheme": f"{os.environ.get('THEME', 'Dark')} Modern",
    "workbench.startupEditor": "none",
    "workbench.secondarySideBar.defaultVisibility": "hidden",
    "security.workspace.trust.startupPrompt": "never",
    "chat.disableAIFeatures": True,
    "editor.minimap.enabled": False,
    "editor.stickyScroll.enabled": False,
    "breadcrumbs.enabled": False,
    "editor.occurrencesHighlight": "off",
    "dispatchlens.threads": 1,  # The browser needs the other cores.
}


PICTURES = [os.path.abspath(os.environ["PICTURES"])] if "PICTURES" in os.environ else []


def driver(address, folder, scenario):
    return ["node", "test/workbench.js", address, folder, scenario, *PICTURES]


def drive(address, folder, scenario):
    subprocess.run(driver(address, folder, scenario), cwd=EXTENSION, check=True)


@contextlib.contextmanager
def code_server(folder, *flags, path=None):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    (folder / "user" / "User").mkdir(parents=True)
    (folder / "user" / "User" / "settings.json").write_text(json.dumps(SETTINGS))
    env = {**os.environ, "EXTENSIONS_GALLERY": "{}", "XDG_CONFIG_HOME": str(folder), "PATH": path or os.environ["PATH"]}
    env["VSCODE_CLI"] = "1"  # Or it would take PATH from a login shell.
    start = ["code-server", "--user-data-dir", folder / "user", "--extensions-dir", folder / "extensions"]
    subprocess.run([*start, "--install-extension", EXTENSION / "dispatchlens.vsix"], env=env, check=True)
    offline = ("--auth=none", "--disable-telemetry", "--disable-update-check", "--disable-proxy")
    command = [*start, f"--bind-addr=127.0.0.1:{port}", *offline, *flags]
    with subprocess.Popen(command, env=env, start_new_session=True) as process:
        try:
            for _ in range(300):
                with contextlib.suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/healthz"):
                    break
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}"
        finally:
            os.killpg(process.pid, signal.SIGKILL)


@pytest.fixture
def workspace(tmp_path):
    return shutil.copytree(EXAMPLES, tmp_path / "examples", ignore=shutil.ignore_patterns("*.dispatchlens"))


def test_the_main_job(tmp_path, workspace):
    with code_server(tmp_path, "--disable-workspace-trust") as address:
        drive(address, workspace, "main")
    assert list(workspace.glob("transformer.stream.dispatchlens/*_benchmark.mlir"))


def test_a_missing_server_is_installed_from_the_bundled_wheel(tmp_path, workspace):
    others = os.pathsep.join(each for each in os.get_exec_path() if not Path(each, "dispatchlens").exists())
    with code_server(tmp_path, "--disable-workspace-trust", path=others) as address:
        drive(address, workspace, "install")
    assert list(tmp_path.glob("user/**/server-*/bin/dispatchlens"))


def test_an_untrusted_workspace(tmp_path, workspace):
    (workspace / "export.pt2").write_bytes(b"never read")
    with code_server(tmp_path) as address:
        drive(address, workspace, "untrusted")
    assert not list(workspace.glob("*.dispatchlens"))


def test_panes_cancelling_a_model_live_costs_and_optimizing(tmp_path, workspace):
    save_model(workspace / "classifier.onnx")
    (workspace / "scale.mlir").write_text(SCALED_BY_PARAMETER)
    (workspace / "scale.stream.mlir").write_text(compiled(SCALED_BY_PARAMETER))
    with code_server(tmp_path, "--disable-workspace-trust") as address:
        drive(address, workspace, "panes")
    assert [path.name for path in workspace.glob("**/*.vmfb")] == ["scale.stream.vmfb"]  # None of the cancelled search.


def test_a_crashed_server_and_a_file_that_is_too_large_to_send(tmp_path, workspace):
    padding = f"// {'-' * 1000}\n" * 53_000
    (workspace / "huge.mlir").write_text((workspace / "hidden_nan.stream.mlir").read_text() + padding)
    with (
        code_server(tmp_path, "--disable-workspace-trust") as address,
        subprocess.Popen(driver(address, workspace, "mishaps"), cwd=EXTENSION, stdout=subprocess.PIPE) as user,
    ):
        assert user.stdout.readline() == b"end the server\n"
        (server,) = (process for process in psutil.Process().children(recursive=True) if "serve" in process.cmdline())
        server.kill()
        assert user.wait() == 0


@pytest.mark.parametrize("browser", ["chromium", "firefox-esr"])
def test_the_report_in_a_browser(browser, tmp_path):
    page = tmp_path / "report.html"
    source = EXAMPLES / "transformer.mlir"
    program = EXAMPLES / "transformer.stream.mlir"
    shapes = re.findall(r'"model"::"(\w+)"[^\n]*? : tensor<(\d+)x(\d+)xf32>', compiled(source.read_text(), "flow"))
    generator = np.random.default_rng(0)
    weights = {
        name: generator.normal(0, 0.05, (int(rows), int(columns))).astype(np.float32) for name, rows, columns in shapes
    }
    safetensors.numpy.save_file(weights, tmp_path / "weights.safetensors")
    tiled = ("--against", source, "--against-compile-flag=--iree-opt-data-tiling")
    lens("report", program, *tiled, "--parameters", f"model={tmp_path / 'weights.safetensors'}", "--output", page)
    subprocess.run(["node", "test/report.js", browser, page.as_uri(), *PICTURES], cwd=EXTENSION, check=True)
    assert page.stat().st_size < 3e6
