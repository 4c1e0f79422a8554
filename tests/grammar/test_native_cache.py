import importlib
import sys

import pytest

from dispatchlens_native.cache import cached, digest
from dispatchlens_native.numba_sources import NumbaSource

# Only `entry` is listed as a source. It reaches each of the others in a different way.
SOURCES = {
    "entry": (
        "import as_module\n"
        "from as_class import Mode\n"
        "from as_constant import SCALE\n"
        "from as_function import helper\n"
        "def entry(x): return helper(x) * SCALE + as_module.OFFSET + Mode.FAST + 1\n"
    ),
    "as_class": "import enum\nclass Mode(enum.IntEnum): FAST = 1\n",
    "as_constant": "SCALE = 1\n",
    "as_function": "def helper(x): return x + 1\n",
    "as_module": "OFFSET = 1\n",
}


def signature(types):
    return types.int64(types.int64)


@pytest.fixture
def version_of(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def version(sources):
        for name, text in sources.items():
            (tmp_path / f"{name}.py").write_text(text)
        importlib.invalidate_caches()
        try:
            return NumbaSource("entry", [importlib.import_module("entry")], signature, dict).version()
        finally:
            for name in sources:
                sys.modules.pop(name, None)

    return version


@pytest.mark.parametrize("name", SOURCES)
def test_the_key_changes_with_every_source(name, version_of):
    original = version_of(SOURCES)
    assert version_of(SOURCES) == original
    assert version_of({**SOURCES, name: SOURCES[name].replace("1", "2")}) != original


def test_the_key_changes_with_numbas_settings(version_of, monkeypatch):
    original = version_of(SOURCES)
    monkeypatch.setenv("NUMBA_BOUNDSCHECK", "1")
    assert version_of(SOURCES) != original


def test_a_damaged_entry_is_built_again(tmp_path, monkeypatch):
    monkeypatch.setenv("DISPATCHLENS_CACHE_DIR", str(tmp_path))
    key = digest("entry")
    assert cached("group", key, lambda: b"first") == b"first"
    assert cached("group", key, lambda: b"second") == b"first"
    entry = tmp_path / "group" / key
    entry.write_bytes(entry.read_bytes()[:-1])
    assert cached("group", key, lambda: b"third") == b"third"
