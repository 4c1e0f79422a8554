"""The tensor viewer's page in Firefox. `test_vscode.py` has it in the editor, and so in Chromium."""

import subprocess

import pytest

from tests.editors.test_vscode import EXTENSION, PICTURES
from tests.support import EXAMPLES

pytestmark = [pytest.mark.editors, pytest.mark.timeout(500)]


def test_the_difference_from_a_reference_in_a_browser(tmp_path):
    text = (EXAMPLES / "hidden_nan.stream.mlir").read_text()
    program, reference = tmp_path / "program.mlir", tmp_path / "<img src=x onerror=alert(1)>.mlir"
    program.write_text(text.replace("2.000000e+01", "3.000000e-01"))
    reference.write_text(text.replace("2.000000e+01", "2.000000e-01"))
    command = ["node", "test/viewer.js", "firefox-esr", program, reference.name, *PICTURES]
    subprocess.run(command, cwd=EXTENSION, check=True)
