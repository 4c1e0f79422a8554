import numpy as np
import pytest

from dispatchlens_analyses.captures import LoadRecord, WorkgroupRecord, capture_summary, read_capture
from dispatchlens_analyses.captures.records import StoreRecord
from dispatchlens_analyses.errors import InputError
from dispatchlens_hal.compiler.emit.stages import emit_module
from dispatchlens_hal.compiler.schedule import schedule
from dispatchlens_hal.compiler.target import Instruments, host_target
from dispatchlens_hal.protocol.requests import SanitizeRequest, TraceRequest
from tests.hal.test_tensor_ops import tiled_kernel
from tests.programs import FILL, LAYERS, LOOKUP, commands, step
from tests.support import EXAMPLES, compiled, job, kernel_program, lines_with, perform, program

HIDDEN_NAN = (EXAMPLES / "hidden_nan.stream.mlir").read_text()
ROW = "tensor<20xf32>"
NEGATE_ROW = kernel_program([ROW], [ROW], f"%out0 = arith.negf %in0 : {ROW}")


def findings(text, inputs=None):
    return perform(SanitizeRequest(job=job(text, inputs))).findings


def codes(text, inputs=None):
    return [finding.code for finding in findings(text, inputs)]


def test_the_capture_holds_what_the_trace_counts():
    result = perform(TraceRequest(job=job(tiled_kernel(), threads=2), records_memory=True, wants_capture=True))
    capture = read_capture(result.capture)
    (traced,) = result.trace.sites
    (captured,) = capture_summary(capture).sites
    for site in (traced, captured):
        assert (site.workgroups, site.grid) == (24, [2, 2, 6])
        assert (site.loads, site.bytes_loaded, site.stores, site.bytes_stored) == (24, 96, 24, 96)
    workgroup_ids = {tuple(record.id) for record in capture.decode() if isinstance(record, WorkgroupRecord)}
    assert workgroup_ids == set(np.ndindex(2, 2, 6))


def test_vector_accesses_count_their_live_lanes():
    (site,) = perform(TraceRequest(job=job(NEGATE_ROW), records_memory=True)).trace.sites
    traffic = [(binding.bytes_loaded, binding.least_loaded, binding.bytes_stored) for binding in site.bindings]
    assert traffic == [(80, 80, 0), (0, 0, 80)]


@pytest.mark.parametrize("size", [256, 512, 1024])
def test_after_a_wrap_the_surviving_records_are_read(size):
    request = TraceRequest(job=job(tiled_kernel(), threads=1), records_memory=True, wants_capture=True, ring_bytes=size)
    result = perform(request)
    assert result.trace.lost_bytes == 24 * 64 - size
    assert capture_summary(read_capture(result.capture)).sites[0].workgroups == size // 64


def test_a_cut_capture_names_the_byte():
    capture = perform(TraceRequest(job=job(tiled_kernel()), wants_capture=True)).capture
    with pytest.raises(InputError, match="cut short at byte 3000"):
        read_capture(capture[:3000])


def test_the_instrument_ops_write_records():
    ops = """%ring = stream.binding.subspan %binding[%c0] : !stream.binding -> memref<4352xi8>
      %key = arith.constant 0 : index
      %seen = hal.instrument.value[%ring : memref<4352xi8> for %key] 3 = %old : f32
      %read = hal.instrument.memory.load[%ring : memref<4352xi8> for %key] %data[%id], %old : memref<24xf32>, f32
      %kept = hal.instrument.memory.store[%ring : memref<4352xi8> for %key] %data[%id], %old : memref<24xf32>, f32
      hal.instrument.print[%ring : memref<4352xi8> for %key] "%d holds %.1f %n%%" * (%id, %old : index, f32)
      %new ="""
    text = tiled_kernel().replace("%new =", ops)
    result = perform(TraceRequest(job=job(text, [np.arange(24, dtype=np.float32)], threads=1), wants_capture=True))
    value, load, store, message = list(read_capture(result.capture).decode())[-4:]
    assert (value.ordinal, value.value) == (3, 23.0)
    assert isinstance(load, LoadRecord) and load.length == 4
    assert isinstance(store, StoreRecord) and store.address == load.address
    assert message.text == "23 holds 23.0 %n%"


def test_watching_a_value_inside_a_fused_body():
    x = np.linspace(-1, 1, 80, dtype=np.float32).reshape(5, 16)
    text = compiled(LAYERS)
    request = TraceRequest(job=job(text, [x, np.ones((24, 8), np.float32)]), watched_offset=text.index("math.tanh"))
    watched = perform(request).trace.watched
    wanted = np.tanh(x @ np.fromfunction(lambda row, column: (row * 7 + column * 3) % 5 - 2, (16, 24)))
    assert (watched.count, watched.line) == (120, lines_with(text, "math.tanh")[0])
    np.testing.assert_allclose(
        [watched.min, watched.max, watched.mean], [wanted.min(), wanted.max(), wanted.mean()], atol=1e-5
    )


def test_kernels_hold_no_instrumentation_unless_asked():
    source = program(compiled(LOOKUP))
    planned = schedule(source.export_at(source.sites[0]).kernel, host_target())
    assert [
        "atomicrmw" in emit_module(planned, host_target(), each)
        for each in (Instruments(), Instruments(workgroups=True), Instruments(checks=True))
    ] == [False, True, True]


def test_the_first_inf_and_nan_are_found_though_the_result_hides_them():
    result = perform(SanitizeRequest(job=job(HIDDEN_NAN)))
    sites = lines_with(HIDDEN_NAN, "stream.cmd.dispatch")
    assert [(finding.code, finding.line, finding.related[0].line) for finding in result.findings] == [
        ("first-inf", sites[0], lines_with(HIDDEN_NAN, "math.exp")[0]),
        ("first-nan", sites[1], lines_with(HIDDEN_NAN, "arith.divf")[0]),
    ]
    assert result.sites[-1].outputs[0].nan == 0
    assert findings(HIDDEN_NAN, [np.full(shape, 0.01, np.float32) for shape in ((16, 64), (64, 32), (32, 8))]) == []


@pytest.mark.parametrize(
    "masking",
    [
        "%out0 = arith.minimumf %in0, %low : $",
        "%twice = arith.minimumf %in0, %least : $\n%out0 = arith.addf %twice, %twice : $",
    ],
)
def test_a_deliberate_minus_inf_is_no_finding(masking):
    constants = "%low = arith.constant dense<0xFF800000> : $\n%least = arith.constant dense<-3.40282347E+38> : $\n"
    assert findings(kernel_program([ROW], [ROW], (constants + masking).replace("$", ROW))) == []


def test_a_nan_that_was_given_is_not_blamed_on_the_kernel():
    (finding,) = findings(NEGATE_ROW, [np.full(20, np.nan, np.float32)])
    assert "comes in with an input" in finding.message


def test_indices_and_divisors():
    text = compiled(LOOKUP)
    table = np.ones(10, np.int32)
    ids = np.arange(20, dtype=np.int32) % 10
    assert findings(text, [table, ids]) == []
    assert codes(text, [table * 0, ids]) == ["division-by-zero"]
    (finding,) = findings(text, [table, np.where(ids == 9, 12, ids)])
    assert finding.message == "tensor.extract uses the index 12 where the extent is 10"


def test_unwritten_memory_and_races():
    assert codes(commands(FILL + step(0, 64) + step(64, 128))) == codes(tiled_kernel()) == []
    assert codes(commands(FILL + step(64, 128))) == ["uninitialized-read"]
    assert codes(commands(FILL + "stream.cmd.concurrent {\n" + step(0, 64) + step(64, 128) + "}")) == ["race"]
    assert codes(tiled_kernel("%x")) == ["race"]
    assert codes(commands(FILL + step(0, 256))) == ["out-of-bounds"]
