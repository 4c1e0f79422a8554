"""The programs whose outputs `test_snapshots.py` records."""

from dataclasses import dataclass

from tests import programs
from tests.support import EXAMPLES, IREE

# A fixed CPU, so that IREE prints the same text on every machine.
_PORTABLE_TARGET = (
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-triple=x86_64-unknown-linux-gnu",
    "--iree-llvmcpu-target-cpu=x86-64-v3",
)


@dataclass(frozen=True)
class Sample:
    """A program, the phase that IREE compiles it to first, and the inputs that give its dynamic sizes."""

    source: str
    phase: str | None = "stream"
    inputs: tuple[str, ...] = ()

    def text(self):
        if self.phase is None:
            return self.source
        flags = (*_PORTABLE_TARGET, f"--compile-to={self.phase}")
        return IREE.run("iree-compile", *flags, "-", stdin=self.source.encode()).decode()


def _example(name, *inputs):
    return Sample((EXAMPLES / f"{name}.stream.mlir").read_text("utf-8"), None, inputs)


def _by_hand(commands):
    return Sample(programs.commands(commands), None)


_UNIT_STRIDES = "{dilations = dense<1> : tensor<2xi64>, strides = dense<1> : tensor<2xi64>}"
_RACING_STEPS = f"    stream.cmd.concurrent {{\n{programs.step(0, 64)}{programs.step(64, 128)}    }}\n"

SAMPLES = {
    "transformer": _example("transformer"),
    "hidden_nan": _example("hidden_nan"),
    "dynamic": _example("dynamic"),
    "dynamic_sized": _example("dynamic", "50x64xf32"),
    "layers": Sample(programs.LAYERS),
    "layers_flow": Sample(programs.LAYERS, "flow"),
    "layers_sources": Sample(programs.LAYERS, "executable-sources"),
    "until_small": Sample(programs.UNTIL_SMALL),
    "n_times": Sample(programs.N_TIMES, inputs=("5xf32",)),
    "running_sum": Sample(programs.RUNNING_SUM),
    "slices": Sample(programs.SLICES),
    "scaled_by_parameter": Sample(programs.SCALED_BY_PARAMETER),
    "lookup": Sample(programs.LOOKUP),
    "switch": Sample(programs.SWITCH),
    "packed_bits": Sample(programs.PACKED_BITS),
    "random": Sample(programs.RANDOM),
    "matmul_i8": Sample(programs.contraction("matmul", (9, 70), (70, 20), (9, 20), element="i8", wide="i32")),
    "convolution": Sample(
        programs.contraction("conv_2d_nhwc_hwcf", (1, 9, 9, 4), (3, 3, 4, 8), (1, 7, 7, 8), _UNIT_STRIDES)
    ),
    "depthwise": Sample(
        programs.contraction("depthwise_conv_2d_nhwc_hwc", (1, 9, 9, 8), (3, 3, 8), (1, 7, 7, 8), _UNIT_STRIDES)
    ),
    "race": _by_hand(programs.FILL + _RACING_STEPS),
    "misaligned": _by_hand(programs.FILL + programs.step(0, 72) + programs.step(192, 256)),
    "endless_kernel": Sample(programs.ENDLESS_KERNEL, None),
}
