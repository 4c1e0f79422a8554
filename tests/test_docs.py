"""The docs are run. Blocks of `sh` and `python` run here; editor snippets run in `tests/editors`.

A `shell-session` block shows commands with some lines of their output. It is run too, in order with the `sh` blocks of
its page, and each line that it shows must be printed. `...` stands for any text, and a measured figure for any other.

A `console` block sets up or measures the project, and takes minutes. Here, what it names must exist.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from benchmarks import PARTS
from dispatchlens.workspace.settings import Settings, field_name
from dispatchlens.workspace.settings_files import parse_settings
from tests.reference_pages import pages
from tests.support import EXAMPLES, ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
MEASURED = re.compile(
    r"(?:[\d.]+ (?:ns|µs|ms|s|GFLOP/s|GB/s|samples|threads?)\b|[±+-]?[\d.]+[%×](?: of (?:compute|memory))?)"
    r"(?: \(noisy\))?"
)


def blocks(page, language):
    return re.findall(f"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def having(language):
    return pytest.mark.parametrize(
        "page", [each for each in PAGES if blocks(each, language)], ids=lambda each: each.name
    )


@pytest.fixture
def run_in_a_copy(tmp_path):
    shutil.copytree(EXAMPLES, tmp_path / "examples")
    env = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}

    def run(*command, statuses=(0,)):
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode in statuses, done.stderr[-3000:]
        return done.stdout + done.stderr

    return run


def comparable(line):
    return " ".join(MEASURED.sub("#", line).split())


def check_session(session, run):
    for exchange in re.split(r"^\$ ", session.replace("\\\n", ""), flags=re.MULTILINE)[1:]:
        command, *shown = exchange.splitlines()
        printed = run("bash", "-c", command, statuses=(0, 1) if shown else (0,))
        lines = [comparable(line) for line in printed.splitlines()]
        for line in filter(None, map(comparable, shown)):
            pattern = ".*".join(re.escape(part.strip()) for part in line.split("..."))
            assert any(re.fullmatch(pattern, actual) for actual in lines), f"{line}\nis not in\n{printed}"


@having("(?:sh|shell-session)")
def test_commands(page, run_in_a_copy):
    for block in blocks(page, "(?:sh|shell-session)"):
        if block.startswith("$ "):
            check_session(block, run_in_a_copy)
        else:
            run_in_a_copy("bash", "-exo", "pipefail", "-c", block)


def test_a_session_that_shows_what_is_not_printed_fails(run_in_a_copy):
    check_session("$ echo 3 dispatches in 4.1 ms\n3 ... in 20 µs\n", run_in_a_copy)
    with pytest.raises(AssertionError):
        check_session("$ echo 3 dispatches in 4.1 ms\n4 ... in 20 µs\n", run_in_a_copy)


@having("python")
def test_python(page, run_in_a_copy):
    run_in_a_copy(sys.executable, "-c", "".join(blocks(page, "python")))


@having("console")
def test_set_up_commands_name_what_exists(page):
    text, makefile = "".join(blocks(page, "console")), (ROOT / "Makefile").read_text()
    assert all(f"\n{target}:" in makefile for target in re.findall(r"\bmake ([\w-]+)", text))
    assert all((ROOT / path).exists() for path in re.findall(r"\btests/\S+", text))
    assert all(part in PARTS for parts in re.findall(r"-m benchmarks([a-z ]*)", text) for part in parts.split())


def test_the_settings_page_shows_every_setting():
    (block,) = blocks(ROOT / "docs" / "settings.md", "toml")
    assert parse_settings(block.encode(), Path("settings.md")) != Settings()
    assert set(map(field_name, tomllib.loads(block))) == {"version", *Settings.__struct_fields__}


def test_the_zed_snippet_is_json():
    assert json.loads(*blocks(ROOT / "docs" / "editors.md", "json"))["lsp"]


@pytest.mark.parametrize("page", PAGES, ids=lambda each: each.name)
def test_links(page):
    links = re.findall(r"\]\(([^)#:]+)[)#]", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_generated_pages_are_current():
    assert [path.name for path, text in pages().items() if path.read_text("utf-8") != text] == [], "run `make docs`"
