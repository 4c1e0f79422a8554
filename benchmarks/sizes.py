"""Sizes off the vector grid, and dynamic ones, beside the nearest friendly size: time for each FLOP or byte."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks import programs
from benchmarks.measuring import best_of, lens_json, table, to_stream

PAIRS = {
    "matmul 381×771×765": (programs.matmul(384, 768, 768), programs.matmul(381, 771, 765)),
    "matmul 129×257×255": (programs.matmul(128, 256, 256), programs.matmul(129, 257, 255)),
    "matmul ?×768×768, at 101": (programs.matmul(96, 768, 768), programs.matmul("?", 768, 768)),
    "matmul i8 253×387×383": (programs.matmul(256, 384, 384, "i8", "i32"), programs.matmul(253, 387, 383, "i8", "i32")),
    "batch matmul 7×197×197×63": (programs.attention_scores(8, 192, 64), programs.attention_scores(7, 197, 63)),
    "convolution NHWC 29×29×125": (programs.convolution("nhwc", 28, 128), programs.convolution("nhwc", 29, 125)),
    "convolution NCHW 29×29×125": (programs.convolution("nchw", 28, 128), programs.convolution("nchw", 29, 125)),
    "depthwise 29×29×187": (programs.depthwise(28, 192), programs.depthwise(29, 187)),
    "row sums 509×1531": (programs.sums(512, 1536, 1), programs.sums(509, 1531, 1)),
    "column sums 509×1531": (programs.sums(512, 1536, 0), programs.sums(509, 1531, 0)),
    "softmax 771×251": (programs.softmax(768, 256), programs.softmax(771, 251)),
    "RMS norm 127×771": (programs.rms_norm(128, 768), programs.rms_norm(127, 771)),
    "transpose 771×1531": (programs.transpose(768, 1536), programs.transpose(771, 1531)),
}
_DYNAMIC_SIZE = "101"


def _ns_per_unit(stream: Path, text: str) -> float:
    inputs = (f"--input={each.replace('?', _DYNAMIC_SIZE)}" for each in programs.argument_types(text))
    report = lens_json("profile", stream, "--threads=1", *inputs)
    return report["total"]["min_ns"] / sum(each["flops"] or each["bytes"] for each in report["dispatches"])


def run(folder: Path) -> None:
    def rows() -> Iterator[tuple[str, str]]:
        for name, texts in PAIRS.items():
            rivals = []
            for place, text in enumerate(texts):
                (source := folder / f"{place}.mlir").write_text(text)
                rivals.append(partial(_ns_per_unit, to_stream(source), text))
            friendly, awkward = best_of(*rivals, rounds=5)
            yield name, f"{friendly / awkward:.2f}×"

    table(("Kernel", "Speed beside the friendly size"), rows())
