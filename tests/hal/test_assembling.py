"""Object code from helper processes."""

import ctypes

import pytest

from dispatchlens_hal.compiler import assembling
from dispatchlens_native.objects import LoadedObject, host_cpu


@pytest.mark.parametrize("helpers", [0, 2])
def test_each_module_gets_its_own_code_whichever_process_assembles_it(helpers):
    count = 14
    modules = ((f"define i32 @answer() {{ ret i32 {number} }}", host_cpu()) for number in range(count))
    loaded = [LoadedObject(assembled.code) for assembled in assembling.assemble_all(modules, helpers)]
    assert [ctypes.CFUNCTYPE(ctypes.c_int)(code.address("answer"))() for code in loaded] == list(range(count))
