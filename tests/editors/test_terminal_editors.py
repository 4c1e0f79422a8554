"""Neovim, Helix and Emacs, each set up with its snippet from the docs."""

import os
import re
import shutil
import subprocess
import time
from pathlib import Path

import pytest

from tests.support import EXAMPLES, ROOT, lines_with, reprinted

pytestmark = pytest.mark.editors
HERE = Path(__file__).parent
(SITE, *_) = lines_with((EXAMPLES / "hidden_nan.stream.mlir").read_text(), "stream.cmd.dispatch")
HINT = "66.6 kFLOP · 14 KiB"


def snippet(language, path):
    path.parent.mkdir(exist_ok=True)
    path.write_text(
        "".join(re.findall(f"```{language}\n(.*?)```", (ROOT / "docs" / "editors.md").read_text(), re.DOTALL))
    )
    return path


@pytest.fixture
def model(tmp_path, monkeypatch):
    for name in ("XDG_CONFIG_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("SITE", str(SITE))
    monkeypatch.setenv("LC_ALL", "C.UTF-8")
    return shutil.copy(EXAMPLES / "hidden_nan.stream.mlir", tmp_path / "model.mlir")


def printed(*command):
    done = subprocess.run(command, capture_output=True, text=True, timeout=200, stdin=subprocess.DEVNULL)
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


def test_neovim(model, tmp_path):
    bytecode = tmp_path / "other.mlirbc"
    bytecode.write_bytes(reprinted(Path(model).read_bytes(), "--emit-bytecode"))
    settings = snippet("lua", tmp_path / "init.lua")
    seen = printed("nvim", "--headless", "-n", "-u", settings, "-l", HERE / "session.lua", model, bytecode)
    assert "has hints, and is read-only: true" in seen
    assert HINT in seen and "timing: " in seen and "instrumentation: 1 workgroup" in seen
    assert re.search(r"now editing .*_benchmark\.mlir", seen)


def test_emacs(model, tmp_path):
    seen = printed(
        "emacs", "-Q", "--batch", "-l", snippet("elisp", tmp_path / "init.el"), model, "-l", HERE / "session.el"
    )
    assert HINT in seen and "synthetic data" in seen
    assert list(tmp_path.glob("model.dispatchlens/*_benchmark.mlir"))


def test_helix(model, tmp_path):
    snippet("toml", tmp_path / "helix" / "languages.toml")
    (tmp_path / "helix" / "config.toml").write_text("editor.lsp.display-inlay-hints = true")

    def tmux(*words):
        return printed("tmux", "-u", "-S", tmp_path / "socket", "-f", os.devnull, *words)

    def after(keys, text, nudge=""):
        tmux("send-keys", *keys)
        for _ in range(100):
            if text in (screen := tmux("capture-pane", "-p")):
                return
            tmux("send-keys", nudge)
            time.sleep(0.5)
        pytest.fail(screen)

    tmux("new-session", "-d", "-x", "200", "-y", "50", "hx", f"{model}:{SITE}:7")
    try:
        after([], HINT, ",")  # Helix asks for hints in the pause after a key.
        after(["Space", "a"], "Generate benchmark")
        after(["Enter"], "samples")
    finally:
        tmux("kill-server")
