"""Machine code is reused only while everything that decides it stays the same."""

import shutil
from dataclasses import fields, replace

import llvmlite
import pytest

import dispatchlens_analyses
import dispatchlens_grammar
import dispatchlens_hal
from dispatchlens_hal.compiler import cache_keys
from dispatchlens_hal.compiler.cache_keys import cache_key
from dispatchlens_hal.compiler.library import PLAIN, KernelLibrary
from dispatchlens_hal.compiler.target import Caches, Instruments, Target, host_target
from dispatchlens_native.objects import code_generator_version
from tests.emitting import AVX2, exports_in
from tests.support import kernel_program


def kernel(op="addf", data="[1.0, 2.0, 3.0, 4.0]", name="%weights"):
    kind = "tensor<4xf32>"
    body = f"{name} = arith.constant dense<{data}> : {kind}\n%out0 = arith.{op} %in0, {name} : {kind}"
    return exports_in(kernel_program([kind], [kind], body))[0].kernel


def forget_versions():
    cache_keys.compiler_version.cache_clear()
    code_generator_version.cache_clear()


def key_in_a_new_process():
    forget_versions()
    return cache_key(kernel(), AVX2, PLAIN)


@pytest.fixture(autouse=True)
def versions_are_forgotten_afterwards():
    yield
    forget_versions()


def test_the_key_follows_what_a_kernel_does_and_not_its_names():
    kernels = [kernel(), kernel(op="mulf"), kernel(data="[1.0, 2.0, 3.0, 5.0]")]
    assert len({cache_key(variant, AVX2, PLAIN) for variant in kernels}) == len(kernels)
    assert cache_key(kernel(name="%other"), AVX2, PLAIN) == cache_key(kernel(), AVX2, PLAIN)


def test_the_key_covers_every_field_of_the_target_and_the_instruments():
    targets = {
        "triple": "aarch64-unknown-linux-gnu",
        "cpu": "znver3",
        "features": "+avx2",
        "threads": 2,
        "is_scalar": True,
        "caches": Caches(l2_bytes=4096),
        "constant_bindings": (1,),
    }
    instruments = {"workgroups": True, "memory": True, "checks": True, "floats": True, "blames": True, "watched": (1,)}
    assert set(targets) == {field.name for field in fields(Target)}
    assert set(instruments) == {field.name for field in fields(Instruments)}
    keys = [cache_key(kernel(), AVX2, PLAIN)]
    keys += [cache_key(kernel(), replace(AVX2, **{name: value}), PLAIN) for name, value in targets.items()]
    keys += [cache_key(kernel(), AVX2, Instruments(**{name: value})) for name, value in instruments.items()]
    assert len(set(keys)) == len(keys)


@pytest.mark.parametrize(
    ("package", "file"),
    [
        (dispatchlens_hal, "compiler/emit/stages.py"),
        (dispatchlens_hal, "compiler/schedules/contraction/blocking.py"),
        (dispatchlens_analyses, "kernels/ir.py"),
        (dispatchlens_analyses, "symbolic/nodes.py"),
        (dispatchlens_grammar, "values/types.py"),
    ],
)
def test_the_key_covers_our_sources(package, file, tmp_path, monkeypatch):
    before = key_in_a_new_process()
    copy = shutil.copytree(package.__path__[0], tmp_path / "copy", ignore=shutil.ignore_patterns("__pycache__"))
    with monkeypatch.context() as patch:
        patch.setattr(package, "__path__", [str(copy)])
        assert key_in_a_new_process() == before
        (copy / file).write_bytes((copy / file).read_bytes() + b"# A change.\n")
        assert key_in_a_new_process() != before


@pytest.mark.parametrize("upgraded", ["numba", "numpy"])
def test_the_key_covers_the_version_of_a_package(upgraded, monkeypatch):
    before = key_in_a_new_process()
    installed = cache_keys.installed_version
    monkeypatch.setattr(cache_keys, "installed_version", lambda name: "999" if name == upgraded else installed(name))
    assert key_in_a_new_process() != before


def test_an_upgrade_of_llvmlite_compiles_again(tmp_path, monkeypatch):
    monkeypatch.setenv("DISPATCHLENS_CACHE_DIR", str(tmp_path))

    def is_compiled_anew():
        forget_versions()
        return KernelLibrary().compile(kernel(), host_target()).compile_ns > 0

    assert is_compiled_anew()
    assert not is_compiled_anew()
    monkeypatch.setattr(llvmlite, "__version__", "999")
    assert is_compiled_anew()


def test_each_form_of_a_kernel_can_be_dumped(tmp_path, monkeypatch):
    monkeypatch.setenv("DISPATCHLENS_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("DISPATCHLENS_DUMP_DIR", str(tmp_path))
    compiled = KernelLibrary().compile(kernel(), host_target())
    dumps = {path.suffix: path.read_text("utf-8") for path in tmp_path.glob("*.*")}
    assert set(dumps) == {".kernel", ".plan", ".schedule", ".ll"}
    assert dumps[".plan"] == f"{compiled.schedule.plan}\n"
