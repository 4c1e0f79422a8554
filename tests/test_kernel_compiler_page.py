"""Keeps the listings of `docs/kernel-compiler.md` true, by compiling the page's own example."""

import functools
import re

import pytest

from dispatchlens_hal.compiler.emit.stages import emit_module
from dispatchlens_hal.compiler.printing import kernel_text, schedule_text
from dispatchlens_hal.compiler.schedule import schedule
from dispatchlens_hal.compiler.target import Instruments
from tests.emitting import AVX2, AVX512
from tests.support import ROOT, compiled
from tests.test_plans import NIBBLES, choose, kernel_of, matmul

PAGE = (ROOT / "docs" / "kernel-compiler.md").read_text("utf-8")
LISTINGS = re.findall(r"^<!-- listing: ([\w ]+) -->\n```\w+\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)


@functools.cache
def outputs():
    stream = compiled(dict(LISTINGS)["source"])
    kernel = kernel_of(stream)
    scheduled = schedule(kernel, AVX2)
    return {
        "stream": stream,
        "kernel": kernel_text(kernel),
        "plan": str(scheduled.plan),
        "large plan": str(choose(kernel_of(matmul(1024, 1024, 4096)), AVX512)),
        "schedule": schedule_text(scheduled),
        "llvm": emit_module(scheduled, AVX2, Instruments()),
        "scalar plan": str(choose(kernel_of(NIBBLES), AVX2)),
    }


def unindented(text):
    return "".join(f"\n{line.strip()}" for line in text.splitlines()) + "\n"


def test_the_page_shows_every_form():
    assert {name for name, _ in LISTINGS} == {"source", *outputs()}


@pytest.mark.parametrize(
    ("name", "listing"), [pytest.param(name, listing, id=name) for name, listing in LISTINGS if name != "source"]
)
def test_a_listing_is_what_the_compiler_gives(name, listing):
    remaining = unindented(outputs()[name])
    for excerpt in map(unindented, listing.split("...\n")):
        assert excerpt in remaining
        remaining = remaining[remaining.index(excerpt) + len(excerpt) - 1 :]


def test_the_tile_takes_twelve_multiply_adds():
    assert outputs()["llvm"].count('call <8 x float> @"llvm.fmuladd') == 12
