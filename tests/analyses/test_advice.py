"""Each piece of advice is given where it applies, and goes once IREE has compiled the program with its remedy."""

import pytest

from tests import advice_programs as programs
from tests.support import IREE, compiled, lens_json

HOISTING = "--iree-opt-const-expr-max-size-increase-threshold=1000000000"


@pytest.fixture
def advice_for(tmp_path):
    def advise(text):
        (path := tmp_path / "model.mlir").write_text(text)
        return {entry["code"]: entry for entry in lens_json("stats", path)["advice"]}

    return advise


@pytest.mark.parametrize(
    ("code", "source", "flag"),
    [
        ("weights-transposed-at-load", programs.TRANSPOSED, "--iree-opt-level=O2"),
        ("dequantization-materialized", programs.QUANTIZED, HOISTING),
    ],
    ids=lambda value: value[:28],
)
def test_a_flag_that_is_advised_works(advice_for, code, source, flag):
    assert flag.partition("=")[0] in advice_for(compiled(source))[code]["remedy"]
    assert code not in advice_for(compiled(source, "stream", flag))


@pytest.mark.parametrize(
    ("code", "before", "after"),
    [
        ("weights-converted-in-call", programs.NORMALIZED, programs.PLAIN),
        ("cache-copied", programs.COPIED_CACHE, programs.CACHE_IN_PLACE),
        ("attention-unfused", programs.UNFUSED_ATTENTION, programs.FUSED_ATTENTION),
        ("host-wait", programs.HOST_BRANCH, programs.DEVICE_SELECT),
    ],
    ids=lambda value: value[:25].strip(),
)
def test_a_change_that_is_advised_works(advice_for, code, before, after):
    assert code in advice_for(compiled(before, "stream", "--iree-opt-const-expr-hoisting=false"))
    assert advice_for(compiled(after)) == {}


def test_a_generic_target_is_named(advice_for):
    flags = "--iree-hal-target-device=local", "--iree-hal-local-target-device-backends=llvm-cpu"
    generic = "--iree-llvmcpu-target-triple=x86_64-linux-gnu", "--iree-llvmcpu-target-cpu=generic"
    text = IREE.run("iree-compile", *flags, *generic, "--compile-to=stream", "-", stdin=programs.PLAIN.encode())
    assert list(advice_for(text.decode())) == ["generic-cpu"]
