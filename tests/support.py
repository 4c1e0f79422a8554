"""What tests share: IREE as the judge, our device in this process, the command line, and small kernels as programs."""

import functools
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from dispatchlens.workspace.inputs import from_array
from dispatchlens_analyses.host.arguments import Shape
from dispatchlens_analyses.model.program import program_of
from dispatchlens_analyses.statistics.whole_program import statistics
from dispatchlens_grammar.document import Document
from dispatchlens_hal.backends.registry import OUR_DEVICE
from dispatchlens_hal.compiler.library import KernelLibrary
from dispatchlens_hal.iree.tools import IreeTools
from dispatchlens_hal.measure.context import RunContext
from dispatchlens_hal.measure.roofline import Roofline
from dispatchlens_hal.protocol.jobs import Input, Job, RunSettings
from dispatchlens_hal.protocol.requests import ProfileRequest, RunRequest
from dispatchlens_hal.worker import session

ROOT = Path(__file__).parent.parent
EXAMPLES = ROOT / "examples"
IREE = IreeTools()
HOST_CPU = (
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
)
ROOFLINE = Roofline()


def as_bytes(text):
    return text.encode() if isinstance(text, str) else text


@functools.cache
def compiled(source, phase="stream", *flags):
    return IREE.run("iree-compile", *HOST_CPU, *flags, f"--compile-to={phase}", "-", stdin=as_bytes(source)).decode()


def reprinted(text, *flags):
    return IREE.run("iree-opt", *flags, "-", stdin=as_bytes(text))


def iree_results(text, inputs, count=1, flags=HOST_CPU, function="main", run_flags=()):
    with tempfile.TemporaryDirectory() as folder:
        IREE.run("iree-compile", *flags, "-", "-o", f"{folder}/module.vmfb", stdin=as_bytes(text))
        for place, array in enumerate(inputs):
            np.save(f"{folder}/in{place}.npy", array)
        specs = [f"--input=@{folder}/in{place}.npy" for place in range(len(inputs))] + [
            f"--output=@{folder}/out{place}.npy" for place in range(count)
        ]
        IREE.run(
            "iree-run-module",
            f"--module={folder}/module.vmfb",
            "--device=local-sync",
            f"--function={function}",
            *specs,
            *run_flags,
        )
        return [np.load(f"{folder}/out{place}.npy") for place in range(count)]


def program(text):
    return program_of(Document(as_bytes(text)).chunks[0])


def stats(text, *shapes):
    """A shape is written as a tuple that ends in its element type."""
    return statistics(program(text), {"main": [Shape(each[:-1], each[-1]) for each in shapes]} if shapes else None)


def job(text, inputs=None, function=None, selection=None, **settings):
    """Returns a job. An input is an array or an `Input`, and the other keywords are fields of `RunSettings`."""
    if inputs is not None:
        inputs = tuple(given if isinstance(given, Input) else from_array(given) for given in inputs)
    return Job(
        text=as_bytes(text), function=function, inputs=inputs, settings=RunSettings(**settings), selection=selection
    )


def perform(request, kernels=None):
    """Returns the result of a request, computed in this process. A refusal is raised as `ProgramError`."""
    kernels = KernelLibrary() if kernels is None else kernels
    context = RunContext(program(request.job.text), kernels, ROOFLINE, progress=lambda note: None)
    return session.perform(context, request)


def our_run(text, inputs=None, **keywords):
    return perform(RunRequest(job=job(text, inputs, **keywords)))


def our_results(text, inputs, **keywords):
    return our_run(text, inputs, **keywords).results


def our_profile(text, inputs=None, kernels=None, **keywords):
    return perform(ProfileRequest(job=job(text, inputs, **keywords), backend=OUR_DEVICE.name), kernels)


def lens(*words, status=0, **keywords):
    done = subprocess.run(
        [sys.executable, "-m", "dispatchlens", *map(str, words)], capture_output=True, text=True, **keywords
    )
    assert done.returncode == status, done.stderr + done.stdout
    assert "Traceback" not in done.stderr and "internal error" not in done.stderr
    return done


def lens_json(*words, **keywords):
    return json.loads(lens(*words, "--format=json", **keywords).stdout)


def lines_with(text, marker):
    return [number for number, line in enumerate(text.split("\n"), 1) if marker in line]


def small_integers(shape, dtype=np.float32, seed=0):
    """Sums of these are exact in any order, so results can be compared for equality."""
    return np.random.default_rng([seed, *shape]).integers(-4, 5, shape).astype(dtype)


def tensor(shape, element="f32"):
    return "tensor<" + "".join(f"{size}x" for size in shape) + element + ">"


def type_of(array):
    return tensor(array.shape, from_array(array).element.removeprefix("u"))


def kernel_program(inputs, outputs, body):
    """Flow IR with one dispatch. `body` reads `%in0`, `%in1`, ... and defines `%out0`, ...; `%empty0`, ... are for it."""

    def bound(kind, access):
        return f"!iree_tensor_ext.dispatch.tensor<{access}:{kind}>"

    def whole(kind):
        sizes = [size for size in kind[7:].split("x") if size.isdigit()]
        return f"offsets = [{', '.join('0' for _ in sizes)}], sizes = [{', '.join(sizes)}], strides = [{', '.join('1' for _ in sizes)}]"

    def each(template, kinds, separator="\n"):
        return separator.join(
            template.format(n=n, kind=kind, whole=whole(kind), ro=bound(kind, "readonly"), wo=bound(kind, "writeonly"))
            for n, kind in enumerate(kinds)
        )

    results = each("%result{n}", outputs, ", ")
    views = each("!hal.buffer_view", outputs, ", ")
    return f"""flow.executable private @unit {{
  flow.executable.export public @kernel workgroups() -> (index, index, index) {{
    %x, %y, %z = iree_tensor_ext.dispatch.workgroup_count_from_slice()
    flow.return %x, %y, %z : index, index, index
  }}
  builtin.module {{
    func.func @kernel({", ".join(filter(None, [each("%source{n}: {ro}", inputs, ", "), each("%target{n}: {wo}", outputs, ", ")]))}) {{
{each("      %in{n} = iree_tensor_ext.dispatch.tensor.load %source{n}, {whole} : {ro} -> {kind}", inputs)}
{each("      %empty{n} = tensor.empty() : {kind}", outputs)}
{body}
{each("      iree_tensor_ext.dispatch.tensor.store %out{n}, %target{n}, {whole} : {kind} -> {wo}", outputs)}
      return
    }}
  }}
}}
util.func public @main({each("%view{n}: !hal.buffer_view", inputs, ", ")}) -> ({views}) attributes {{iree.abi.stub}} {{
{each("  %given{n} = hal.tensor.import %view{n} : !hal.buffer_view -> {kind}", inputs)}
  {results} = flow.dispatch @unit::@kernel({each("%given{n}", inputs, ", ")}) : ({", ".join(inputs)}) -> ({", ".join(outputs)})
{each("  %returned{n} = hal.tensor.export %result{n} : {kind} -> !hal.buffer_view", outputs)}
  util.return {each("%returned{n}", outputs, ", ")} : {views}
}}
"""


def check_kernel(body, inputs, expected, rtol=0.0, atol=0.0):
    """Both schedules must give the expected arrays. In `body`, `$i0` and `$o0` stand for the types of `%in0` and `%out0`."""
    expected = [np.asarray(each) for each in (expected if isinstance(expected, list) else [expected])]
    for letter, arrays in (("i", inputs), ("o", expected)):
        for place, array in enumerate(arrays):
            body = body.replace(f"${letter}{place}", type_of(array))
    text = kernel_program(list(map(type_of, inputs)), list(map(type_of, expected)), body)
    for settings in ({"is_scalar": True, "threads": 1}, {"threads": 2}):
        for got, wanted in zip(our_results(text, inputs, **settings), expected, strict=True):
            assert_close(got, wanted, rtol, atol)
    return text


def assert_close(got, wanted, rtol=0.0, atol=0.0):
    assert got.shape == wanted.shape
    if wanted.dtype.kind in "iub":
        np.testing.assert_array_equal(got.view(wanted.dtype), wanted)
    else:
        assert got.dtype == wanted.dtype
        wide = np.complex128 if wanted.dtype.kind == "c" else np.float64
        np.testing.assert_allclose(got.astype(wide), wanted.astype(wide), rtol, atol)
