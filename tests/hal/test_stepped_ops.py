"""Kernels of code generation, written by hand: what their ops compute, and which faults the checks find."""

import re

import numpy as np
import pytest

from dispatchlens_analyses.checking import static_findings
from dispatchlens_analyses.model.executables import exports_of
from dispatchlens_hal.stepping.faults import FaultKind, RefusalError
from dispatchlens_hal.stepping.frames import Listener
from dispatchlens_hal.stepping.launching import Operands, Options, step_kernel
from tests.support import program

X = np.arange(64, dtype=np.float32) * 3 % 17 - 8
LANES = np.arange(64)
SHARED = "memref<64xf32, #gpu.address_space<workgroup>>"


def stepped(body, **options):
    """Runs a body that reads `%in` and writes `%out`, both of the type `$M`. `%cN` is the index N."""
    numbers = sorted(set(re.findall(r"%c(\d+)\b", body)) | {"0"})
    constants = "\n".join(f"%c{number} = arith.constant {number} : index" for number in numbers)
    text = f"""func.func @kernel() attributes {{translation_info = #iree_codegen.translation_info<
        workgroup_size = [64, 1, 1] subgroup_size = 64>}} {{
      {constants}
      %zero = arith.constant 0.0 : f32
      %in = hal.interface.binding.subspan binding(0) offset(%c0) : $M
      %out = hal.interface.binding.subspan binding(1) offset(%c0) : $M
      {body}
      return
    }}""".replace("$M", "memref<64xf32>").replace("$S", SHARED)
    parsed = program(text)
    assert not [finding.message for findings in static_findings(parsed.chunk) for finding in findings]
    result = np.zeros(64, np.float32)
    operands = Operands([X.copy().view(np.uint8), result.view(np.uint8)])
    return result, step_kernel(exports_of(parsed.executables[0])[0], operands, Options(**options))


def on_vectors(body, count):
    """`body` makes `%r`, of `count` elements, from the first 8 inputs in `%v` and the same as a matrix in `%m`."""
    return f"""%v = vector.load %in[%c0] : $M, vector<8xf32>
      %m = vector.shape_cast %v : vector<8xf32> to vector<2x4xf32>
      %three = vector.constant_mask [3] : vector<8xi1>
      {body}
      vector.store %r, %out[%c0] : $M, vector<{count}xf32>"""


def on_threads(body):
    """`body` makes each thread's `%r` from its input `%x`."""
    return f"""%t = gpu.thread_id x
      %x = memref.load %in[%t] : $M
      {body}
      memref.store %r, %out[%t] : $M"""


V, M = X[:8], X[:8].reshape(2, 4)
VECTOR_OPS = {
    "deinterleave": ("%even, %r = vector.deinterleave %v : vector<8xf32> -> vector<4xf32>", V[1::2]),
    "dynamic position": (
        """%row = vector.extract %m[%c1] : vector<4xf32> from vector<2x4xf32>
        %r = vector.insert %zero, %row [%c2] : f32 into vector<4xf32>""",
        M[1] * [1, 1, 0, 1],
    ),
    "dynamic position in the generic form": (
        '%r = "vector.extract"(%m, %c1) <{static_position = array<i64: -9223372036854775808>}>'
        " : (vector<2x4xf32>, index) -> vector<4xf32>",
        M[1],
    ),
    "a load through adjacent rows": (
        """%grid = memref.expand_shape %in [[0, 1]] output_shape [32, 2] : $M into memref<32x2xf32>
        %r = vector.load %grid[%c1, %c0] : memref<32x2xf32>, vector<8xf32>""",
        X[2:10],
    ),
    "windows of a padded image": (
        """%all = iree_codegen.load_from_buffer %in : $M -> tensor<64xf32>
        %image = tensor.expand_shape %all [[0, 1]] output_shape [32, 2] : tensor<64xf32> into tensor<32x2xf32>
        %empty = tensor.empty() : tensor<2x6xf32>
        %windows = iree_linalg_ext.im2col strides = [2] dilations = [1] kernel_size = [3] offsets = [%c0, 0]
            output_sizes = [[16], [3, 2]] batch_pos = [] m_pos = [0] k_pos = [1] input_k_perm = [0, 1]
            output_perm = [0, 1] input_pad_low = [1, 0] input_pad_high = [0, 0] pad_value(%zero : f32)
            ins(%image : tensor<32x2xf32>) outs(%empty : tensor<2x6xf32>) -> tensor<2x6xf32>
        %p = vector.transfer_read %windows[%c0, %c0], %zero : tensor<2x6xf32>, vector<2x6xf32>
        %r = vector.shape_cast %p : vector<2x6xf32> to vector<12xf32>""",
        [0, 0, *X[:4], *X[2:8]],
    ),
    "scan": (
        """%start = vector.broadcast %zero : f32 to vector<2xf32>
        %s:2 = vector.scan <add>, %m, %start {inclusive = false, reduction_dim = 1 : i64} : vector<2x4xf32>, vector<2xf32>
        %r = vector.shape_cast %s#0 : vector<2x4xf32> to vector<8xf32>""",
        (M.cumsum(1) - M).ravel(),
    ),
    "bitcast": (
        """%halves = vector.bitcast %v : vector<8xf32> to vector<16xbf16>
        %low, %high = vector.deinterleave %halves : vector<16xbf16> -> vector<8xbf16>
        %r = arith.extf %high : vector<8xbf16> to vector<8xf32>""",
        V,
    ),
    "outer product": (
        """%row = vector.extract %m[0] : vector<4xf32> from vector<2x4xf32>
        %p = vector.outerproduct %row, %v : vector<4xf32>, vector<8xf32>
        %r = vector.shape_cast %p : vector<4x8xf32> to vector<32xf32>""",
        np.outer(M[0], V).ravel(),
    ),
    "masked maximum": (
        """%s = vector.mask %three { vector.reduction <maxnumf>, %v : vector<8xf32> into f32 } : vector<8xi1> -> f32
        %r = vector.broadcast %s : f32 to vector<1xf32>""",
        [V[:3].max()],
    ),
    "transposed read past the end": (
        """%grid = memref.expand_shape %in [[0, 1]] output_shape [8, 8] : $M into memref<8x8xf32>
        %p = vector.transfer_read %grid[%c6, %c1], %zero {permutation_map = affine_map<(i, j) -> (j, i)>}
            : memref<8x8xf32>, vector<2x4xf32>
        %r = vector.shape_cast %p : vector<2x4xf32> to vector<8xf32>""",
        np.pad(X.reshape(8, 8)[6:, 1:3], [(0, 2), (0, 0)]).T.ravel(),
    ),
    "expanding load": (
        """%odd = arith.constant dense<[false, true, false, true, false, false, false, true]> : vector<8xi1>
        %r = vector.expandload %in[%c10], %odd, %v : $M, vector<8xi1>, vector<8xf32> into vector<8xf32>""",
        [V[0], X[10], V[2], X[11], *V[4:7], X[12]],
    ),
    "gather of rows": (
        """%grid = memref.expand_shape %in [[0, 1]] output_shape [8, 8] : $M into memref<8x8xf32>
        %rows = arith.constant dense<[5, 2]> : vector<2xindex>
        %p = iree_vector_ext.transfer_gather %grid[%c0, %c1] [%rows : vector<2xindex>], %zero
            {indexing_maps = [affine_map<(i, j)[s] -> (s, j)>, affine_map<(i, j)[s] -> (i)>]}
            : memref<8x8xf32>, vector<2x4xf32>
        %r = vector.shape_cast %p : vector<2x4xf32> to vector<8xf32>""",
        X.reshape(8, 8)[[5, 2], 1:5].ravel(),
    ),
    "a function that the compiler lowers": (
        """%four = arith.constant dense<4.0> : vector<8xf32>
        %minus = arith.negf %four : vector<8xf32>
        %r = math.clampf %v to [%minus, %four] : vector<8xf32>""",
        V.clip(-4, 4),
    ),
    "bytes as floats": (
        """%bytes = memref.alloca() : memref<64xi8>
        %floats = memref.view %bytes[%c32][] : memref<64xi8> to memref<8xf32>
        vector.store %v, %floats[%c0] : memref<8xf32>, vector<8xf32>
        %r = vector.load %floats[%c4] : memref<8xf32>, vector<4xf32>""",
        V[4:],
    ),
    "dot products of bytes": (
        """%row = vector.load %in[%c0] : $M, vector<16xf32>
        %bytes = arith.fptosi %row : vector<16xf32> to vector<16xi8>
        %ones = arith.constant dense<1> : vector<4xi32>
        %s = arm_neon.intr.sdot %ones, %bytes, %bytes : vector<16xi8>, vector<16xi8> to vector<4xi32>
        %r = arith.sitofp %s : vector<4xi32> to vector<4xf32>""",
        (X[:16] ** 2).reshape(4, 4).sum(1) + 1,
    ),
}
THREAD_OPS = {
    "shuffle": (
        """%by = arith.constant 3 : i32
        %width = arith.constant 64 : i32
        %y, %valid = gpu.shuffle down %x, %by, %width : f32
        %r = arith.select %valid, %y, %zero : f32""",
        np.pad(X[3:], (0, 3)),
    ),
    "strided clusters": (
        "%r = gpu.subgroup_reduce add %x cluster(size = 4, stride = 2) : (f32) -> f32",
        X.reshape(8, 4, 2).sum(1, keepdims=True).repeat(4, 1).ravel(),
    ),
    "row shift": (
        "%r = amdgpu.dpp %zero %x row_shr(1 : i32) row_mask(7) : f32",
        np.where((LANES % 16 > 0) & (LANES < 48), np.roll(X, 1), 0),
    ),
    "scan": (
        """%r, %total = iree_gpu.subgroup_scan inclusive (%x) cluster(size = 16) {
        ^bb0(%a: f32, %b: f32):
          %s = arith.addf %a, %b : f32
          iree_gpu.yield %s : f32
        } : f32""",
        X.reshape(4, 16).cumsum(1).ravel(),
    ),
    "loops of different lengths": (
        """%r = scf.for %i = %c0 to %t step %c1 iter_args(%sum = %zero) -> (f32) {
          %y = memref.load %in[%i] : $M
          %next = arith.addf %sum, %y : f32
          scf.yield %next : f32
        }""",
        X.cumsum() - X,
    ),
    "while": (
        """%one = arith.constant 2.0 : f32
        %r = scf.while (%y = %x) : (f32) -> f32 {
          %low = arith.cmpf olt, %y, %zero : f32
          scf.condition(%low) %y : f32
        } do {
        ^bb0(%z: f32):
          %next = arith.addf %z, %one : f32
          scf.yield %next : f32
        }""",
        np.where(X < 0, X % 2, X),
    ),
    "blocks": (
        """cf.br ^head(%c0, %zero : index, f32)
        ^head(%i: index, %r: f32):
          %more = arith.cmpi slt, %i, %t : index
          cf.cond_br %more, ^turn, ^end
        ^turn:
          %next = arith.addf %r, %x : f32
          %j = arith.addi %i, %c1 : index
          cf.br ^head(%j, %next : index, f32)
        ^end:
          gpu.barrier""",
        X * LANES,
    ),
    "switch": (
        """%third = arith.remui %t, %c3 : index
        %case = arith.index_cast %third : index to i32
        %minus = arith.negf %x : f32
        cf.switch %case : i32, [default: ^end(%zero : f32), 0: ^end(%x : f32), 2: ^end(%minus : f32)]
        ^end(%r: f32):""",
        X * np.array([1, 0, -1])[LANES % 3],
    ),
    "atomic sums": (
        """%shared = memref.alloc() : $S
        memref.store %zero, %shared[%t] : $S
        gpu.barrier
        %slot = arith.remui %t, %c4 : index
        %old = memref.atomic_rmw addf %x, %shared[%slot] : (f32, $S) -> f32
        gpu.barrier
        %r = memref.load %shared[%slot] : $S""",
        np.tile(X.reshape(16, 4).sum(0), 16),
    ),
}


@pytest.mark.parametrize("checks", [False, True])
@pytest.mark.parametrize("name", [*VECTOR_OPS, *(f"threads: {name}" for name in THREAD_OPS)])
def test_ops_compute_what_numpy_does(name, checks):
    body, expected = VECTOR_OPS.get(name) or THREAD_OPS[name.removeprefix("threads: ")]
    result, outcome = stepped(
        on_vectors(body, len(expected)) if name in VECTOR_OPS else on_threads(body), checks=checks
    )
    np.testing.assert_array_equal(result[: len(expected)], expected)
    assert outcome.faults == []
    assert np.count_nonzero(outcome.written[1]) == 4 * len(expected)


EXCHANGE = """%shared = memref.alloc() : $S
    memref.store %x, %shared[%t] : $S
    {between}
    %other = arith.xori %t, %c1 : index
    %r = memref.load %shared[%other] : $S
    {after}"""
HALF = "%half = arith.cmpi ult, %t, %c32 : index\n"
FAULTS = {
    "read after write": (EXCHANGE.format(between="", after=""), FaultKind.RACE, "thread 0 .* reads .* thread 1 writes"),
    "write after read": (
        EXCHANGE.format(between="gpu.barrier", after="memref.store %zero, %shared[%t] : $S"),
        FaultKind.RACE,
        "writes an element of shared memory that thread 1 reads",
    ),
    "writes to one place": (
        "%r = arith.negf %x : f32\n%shared = memref.alloc() : $S\nmemref.store %x, %shared[%c0] : $S",
        FaultKind.RACE,
        "writes an element of shared memory that another thread writes",
    ),
    "barrier in a branch": (
        HALF + "scf.if %half {\ngpu.barrier\n}\n%r = arith.negf %x : f32",
        FaultKind.BARRIER,
        "only 32 of the 64 threads",
    ),
    "unwritten shared memory": (
        "%shared = memref.alloc() : $S\n%y = memref.load %shared[%t] : $S\n%r = arith.addf %x, %y : f32",
        FaultKind.UNDEFINED,
        "64 of the elements of binding 1.*shared memory that nothing wrote",
    ),
    "poison": (
        HALF + "%p = ub.poison : f32\n%r = arith.select %half, %x, %p : f32",
        FaultKind.UNDEFINED,
        "32 of the elements of binding 1, first at element 32, depending on poison",
    ),
    "past a row": (
        """%grid = memref.expand_shape %in [[0, 1]] output_shape [8, 8] : $M into memref<8x8xf32>
        %r = memref.load %grid[%c0, %t] : memref<8x8xf32>""",
        FaultKind.OUT_OF_BOUNDS,
        "index 8 where the extent is 8",
    ),
    "division": (
        "%q = arith.divui %c8, %t : index\n%i = arith.index_cast %q : index to i32\n%r = arith.sitofp %i : i32 to f32",
        FaultKind.DIVISION_BY_ZERO,
        "1 of the elements .* division by zero",
    ),
}


@pytest.mark.parametrize("name", FAULTS)
def test_faults_are_found(name):
    body, kind, message = FAULTS[name]
    (fault,) = stepped(on_threads(body), checks=True)[1].faults
    assert fault.kind is kind
    assert re.search(message, fault.message), fault.message


def test_a_barrier_orders_threads_and_unused_poison_is_no_fault():
    result, outcome = stepped(
        on_threads(EXCHANGE.format(between="gpu.barrier\n%p = ub.poison : f32", after="")), checks=True
    )
    assert outcome.faults == []
    np.testing.assert_array_equal(result, X[LANES ^ 1])


def test_an_access_outside_a_binding_stops_the_run_unless_the_hardware_guards_it():
    past_the_end = "%i = arith.addi %t, %c1 : index\n%r = memref.load {}[%i] : $M"
    assert "element 64 of binding 0" in stepped(on_threads(past_the_end.format("%in")))[1].stopped.message
    guard = "%guarded = amdgpu.fat_raw_buffer_cast %in resetOffset : $M to $M\n"
    result, outcome = stepped(on_threads(guard + past_the_end.format("%guarded")), checks=True)
    assert outcome.faults == []
    np.testing.assert_array_equal(result, [*X[1:], 0])


def test_what_cannot_run_is_refused_by_name():
    with pytest.raises(RefusalError, match=r"gpu\.printf is not supported"):
        stepped('gpu.printf "hello"')
    with pytest.raises(RefusalError, match="time limit"):
        stepped("cf.br ^again\n^again:\ncf.br ^again\n^never:", seconds=0)


def test_workgroups_scatter_into_one_result_and_may_not_overlap():
    body = """%x = iree_codegen.load_from_buffer %in : $M -> tensor<64xf32>
      %empty = tensor.empty() : tensor<64xf32>
      %true = arith.constant true
      %r = scf.forall (%i) in (4) shared_outs(%shared = %empty) -> (tensor<64xf32>) {
        %start = arith.muli %i, %c16 : index
        %tile = tensor.extract_slice %x[%start] [16] [1] : tensor<64xf32> to tensor<16xf32>
        %y = iree_linalg_ext.map_store %tile into %shared {
        ^bb0(%j: index):
          %place = affine.apply affine_map<(i, j) -> (PLACE)>(%i, %j)
          iree_linalg_ext.yield %place, %true : index, i1
        } : tensor<16xf32> into tensor<64xf32> -> tensor<64xf32>
        scf.forall.in_parallel {
          tensor.parallel_insert_slice %y into %shared[0] [64] [1] : tensor<64xf32> into tensor<64xf32>
        }
      } {mapping = [#iree_codegen.workgroup_mapping<x>]}
      iree_codegen.store_to_buffer %r, %out : tensor<64xf32> into $M"""
    result, outcome = stepped(body.replace("PLACE", "j * 4 + i"), checks=True)
    assert outcome.faults == []
    np.testing.assert_array_equal(result, X.reshape(4, 16).T.ravel())
    faults = stepped(body.replace("PLACE", "j + i"), checks=True)[1].faults
    assert [fault.kind for fault in faults] == [FaultKind.RACE, FaultKind.UNDEFINED]


def test_some_workgroups_write_only_their_tiles_and_a_listener_hears_them():
    heard = []

    class Negations(Listener):
        def on_results(self, op, results, instances):
            if op.name == "arith.negf":
                heard.append((instances.workgroup.tolist(), results[0].values))

    body = """%x = iree_codegen.load_from_buffer %in : $M -> tensor<64xf32>
      %empty = tensor.empty() : tensor<64xf32>
      %r = scf.forall (%i) = (0) to (64) step (16) shared_outs(%shared = %empty) -> (tensor<64xf32>) {
        %tile = tensor.extract_slice %x[%i] [16] [1] : tensor<64xf32> to tensor<16xf32>
        %y = arith.negf %tile : tensor<16xf32>
        scf.forall.in_parallel {
          tensor.parallel_insert_slice %y into %shared[%i] [16] [1] : tensor<16xf32> into tensor<64xf32>
        }
      } {mapping = [#iree_codegen.workgroup_mapping<x>]}
      iree_codegen.store_to_buffer %r, %out : tensor<64xf32> into $M"""
    result, outcome = stepped(body, choose_workgroups=lambda count: [1, count - 1], listener=Negations())
    is_chosen = LANES // 16 % 2 == 1
    np.testing.assert_array_equal(outcome.written[1], is_chosen.repeat(4))
    np.testing.assert_array_equal(result, -X * is_chosen)
    ((workgroups, values),) = heard
    assert workgroups == [1, 3]
    np.testing.assert_array_equal(values, -X.reshape(4, 16)[workgroups])
