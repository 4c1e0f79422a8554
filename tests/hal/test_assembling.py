"""Object code from helper processes."""

import ctypes

from dispatchlens_hal.compiler import assembling
from dispatchlens_native.objects import LoadedObject, host_cpu


def test_each_module_gets_its_own_code_whichever_process_assembles_it(monkeypatch):
    monkeypatch.setattr(assembling, "core_count", lambda: 2)
    count = 14
    assert assembling.gains_from_helpers(count)
    modules = ((f"define i32 @answer() {{ ret i32 {number} }}", host_cpu()) for number in range(count))
    loaded = [LoadedObject(assembled.code) for assembled in assembling.assemble_all(modules)]
    assert [ctypes.CFUNCTYPE(ctypes.c_int)(code.address("answer"))() for code in loaded] == list(range(count))
