"""Single kernels on one thread, beside IREE with its default flags and with its best."""

import statistics
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import dispatchlens
from benchmarks import programs
from benchmarks.measuring import IREE, best_of, compile_to, iree_ns, lens_json, our_ns, table, to_stream
from dispatchlens.workspace.inputs import parse_inputs
from dispatchlens_analyses.units import duration
from dispatchlens_grammar.values.scalars import numpy_type
from dispatchlens_hal.comparing import difference

CHART = Path(__file__).parent.parent / "docs" / "images" / "kernels.svg"
KERNELS = {
    "matmul 384×768×768": programs.matmul(384, 768, 768),
    "matmul, bias and SiLU": programs.gated_layer(128, 1024, 512),
    "matmul of 4 rows": programs.matmul(4, 1024, 768),
    "matmul f16": programs.matmul(256, 384, 384, "f16", "f16"),
    "matmul i8": programs.matmul(256, 384, 384, "i8", "i32"),
    "batch matmul": programs.attention_scores(8, 192, 64),
    "matvec": programs.named("matvec", (2048, 768), (768,), (2048,)),
    "matvec, dequantizing i4": programs.dequantizing_matvec(2048, 16, 128),
    "convolution NHWC": programs.convolution("nhwc", 28, 128),
    "convolution NCHW": programs.convolution("nchw", 28, 128),
    "depthwise": programs.depthwise(28, 192),
    "row sums": programs.sums(512, 1536, 1),
    "column sums": programs.sums(512, 1536, 0),
    "softmax": programs.softmax(768, 256),
    "RMS norm": programs.rms_norm(128, 768),
    "transpose": programs.transpose(768, 1536),
    "erf and product": programs.scaled_erf(1 << 19),
}
_O3 = ("--iree-opt-level=O3",)
_TUNINGS = (_O3, (*_O3, "--iree-opt-data-tiling", "--iree-llvmcpu-enable-ukernels=all"))


def _inputs(text: str, folder: Path) -> Iterator[Path]:
    generator = np.random.default_rng(0)
    for place, given in enumerate(parse_inputs(programs.argument_types(text))):
        values = generator.uniform(-1, 1, given.shape) * (100 if given.element[0] == "i" else 1)
        np.save(path := folder / f"input{place}.npy", values.astype(numpy_type(given.element)))
        yield path


def _race(text: str, folder: Path) -> tuple[float, float, float, str]:
    """Our time, IREE's default, its best and our share of the roof, after a check that both compute the same."""
    (source := folder / "kernel.mlir").write_text(text)
    stream, paths = to_stream(source), list(_inputs(text, folder))
    flags = ["--function=main", *(f"--input=@{path}" for path in paths)]
    binaries = [compile_to(source, f".{place}.vmfb", *each) for place, each in enumerate(((), *_TUNINGS))]
    IREE.run("iree-run-module", f"--module={binaries[0]}", *flags, f"--output=@{folder / 'wanted.npy'}")
    with dispatchlens.load(stream) as module:
        if fault := difference(module.call("main", *map(np.load, paths))[0], np.load(folder / "wanted.npy")):
            raise RuntimeError(fault)
    ours, *theirs = best_of(partial(our_ns, stream, flags), *(partial(iree_ns, each, flags) for each in binaries))
    sites = lens_json("profile", stream, "--threads=1", *flags)["dispatches"]
    slowest = max(sites, key=lambda site: site["median_ns"])
    return ours, theirs[0], min(theirs), f"{slowest['roof_share']:.0%} of {slowest['bound']}"


def _draw(ratios: dict[str, tuple[float, float]]) -> None:
    axes = Figure((7, 5.5), layout="constrained").add_subplot()
    places = np.arange(len(ratios))
    for shift, column, label in zip((-0.2, 0.2), zip(*ratios.values()), ("default flags", "best flags")):
        axes.barh(places + shift, np.array(column) - 1, 0.38, left=1, label=f"IREE with its {label}")
    axes.set(xscale="log", xlabel="IREE's time over ours, on one thread")
    axes.set_xticks([1, 2, 4, 8, 16], ["1×", "2×", "4×", "8×", "16×"])
    axes.minorticks_off()
    axes.set_yticks(places, list(ratios))
    axes.invert_yaxis()
    axes.legend()
    axes.figure.savefig(CHART, metadata={"Date": None})


def run(folder: Path) -> None:
    ratios = {}

    def rows() -> Iterator[tuple[str, ...]]:
        for name, text in KERNELS.items():
            ours, default, best, roof = _race(text, folder)
            ratios[name] = default / ours, best / ours
            yield name, duration(ours), roof, *(f"{each:.2f}×" for each in ratios[name])
        yield "geometric mean", "", "", *(f"{statistics.geometric_mean(each):.2f}×" for each in zip(*ratios.values()))

    table(("Kernel", "Ours", "Roof", "Against IREE's default", "Against its best"), rows())
    _draw(ratios)
