"""Small kernels that use every family of ops. The fuzzer damages them, and the differential tests run them."""

from dataclasses import dataclass

from dispatchlens_grammar.values.scalars import numpy_type
from dispatchlens_grammar.values.types import require_shaped
from tests.support import kernel_program, small_integers, tensor

_CONSTANTS = """%c0 = arith.constant 0 : index
%c1 = arith.constant 1 : index
%c2 = arith.constant 2 : index
%c3 = arith.constant 3 : index
%zero = arith.constant 0.0 : f32
%half = arith.constant 0.5 : f32
"""
_ZEROS = "%zeros = linalg.fill ins(%zero : f32) outs(%empty0 : $o0) -> $o0"
_SUM = """{
^bb0(%a: f32, %b: f32):
  %sum = arith.addf %a, %b : f32
  iree_linalg_ext.yield %sum : f32
}"""
_GREATER_FIRST = """{
^bb0(%a: f32, %b: f32):
  %is_first = arith.cmpf ogt, %a, %b : f32
  iree_linalg_ext.yield %is_first : i1
}"""
_WINDOW = "{strides = dense<2> : tensor<2xi64>, dilations = dense<1> : tensor<2xi64>}"
_TILES = "outer_dims_perm = [1, 0] inner_dims_pos = [0, 1] inner_tiles = [4, 2]"
_ATTENTION_MAPS = ", ".join(
    f"affine_map<(b, m, d, k, n) -> ({indices})>" for indices in ("b, m, d", "b, k, d", "b, k, n", "", "b, m, n")
)


@dataclass(frozen=True)
class SampleKernel:
    """The types of a kernel's inputs and outputs, as in `"4x8xf32 8xi32"`, and its body as `check_kernel` takes it."""

    inputs: str
    outputs: str
    body: str

    def text(self):
        """Returns a whole program that dispatches the kernel."""
        body = _CONSTANTS + self.body
        for letter, types in (("i", self.inputs), ("o", self.outputs)):
            for position, tensor_type in enumerate(_tensor_types(types)):
                body = body.replace(f"${letter}{position}", tensor_type)
        return kernel_program(_tensor_types(self.inputs), _tensor_types(self.outputs), body)

    def arrays(self):
        """Returns seeded inputs."""
        input_types = map(require_shaped, _tensor_types(self.inputs))
        return [
            small_integers(shaped.shape, numpy_type(shaped.element), seed) for seed, shaped in enumerate(input_types)
        ]


def _tensor_types(types):
    return [tensor((), shape_and_element) for shape_and_element in types.split()]


SAMPLE_KERNELS = {
    "matmul": SampleKernel(
        "5x7xf32 7x19xf32 19xf32",
        "5x19xf32",
        f"""{_ZEROS}
        %product = linalg.matmul ins(%in0, %in1 : $i0, $i1) outs(%zeros : $o0) -> $o0
        %bias = linalg.broadcast ins(%in2 : $i2) outs(%empty0 : $o0) dimensions = [0]
        %biased = linalg.elementwise <add>
          ins(%product, %bias : $o0, $o0) outs(%empty0 : $o0) -> $o0
        %out0 = linalg.softmax dimension(1) ins(%biased : $o0) outs(%empty0 : $o0) -> $o0""",
    ),
    "windows": SampleKernel(
        "1x7x7x2xf32 3x3x2x4xf32 3x3xf32",
        "1x3x3x4xf32 1x3x3x2xf32",
        f"""{_ZEROS}
        %out0 = linalg.conv_2d_nhwc_hwcf {_WINDOW} ins(%in0, %in1 : $i0, $i1) outs(%zeros : $o0) -> $o0
        %lowest = arith.constant dense<-9.0> : $o1
        %out1 = linalg.pooling_nhwc_max {_WINDOW} ins(%in0, %in2 : $i0, $i2) outs(%lowest : $o1) -> $o1""",
    ),
    "generic": SampleKernel(
        "6x9xi32 9xf32",
        "6xf32",
        f"""{_ZEROS}
        %out0 = linalg.generic {{indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i)>],
          iterator_types = ["parallel", "reduction"]}} ins(%in0 : $i0) outs(%zeros : $o0) {{
        ^bb0(%id: i32, %so_far: f32):
          %j = linalg.index 1 : index
          %magnitude = math.absi %id : i32
          %row = arith.index_cast %magnitude : i32 to index
          %position = affine.apply affine_map<(a)[b] -> ((a + b * 2) mod 9)>(%row)[%j]
          %entry = tensor.extract %in1[%position] : $i1
          %is_early = arith.cmpi ult, %j, %c3 : index
          %term = scf.if %is_early -> f32 {{
            %power = scf.for %turn = %c0 to %row step %c1 iter_args(%now = %entry) -> f32 {{
              %next = arith.mulf %now, %half : f32
              scf.yield %next : f32
            }}
            scf.yield %power : f32
          }} else {{
            %converted = arith.sitofp %id : i32 to f32
            scf.yield %converted : f32
          }}
          %sum = arith.addf %so_far, %term : f32
          linalg.yield %sum : f32
        }} -> $o0""",
    ),
    "scalars": SampleKernel(
        "21xf32 21xi32",
        "21xf16 21xi8",
        """%cube = math.fpowi %in0, %in1 : $i0, $i1
        %is_finite = math.isfinite %cube : $i0
        %chosen = arith.select %is_finite, %cube, %in0 : tensor<21xi1>, $i0
        %fused = math.fma %chosen, %in0, %in0 : $i0
        %out0 = arith.truncf %fused : $i0 to $o0
        %bits = arith.bitcast %in0 : $i0 to $i1
        %low, %high = arith.mului_extended %bits, %in1 : $i1
        %seven = arith.constant dense<7> : $i1
        %quotient = arith.floordivsi %high, %seven : $i1
        %out1 = arith.trunci %quotient : $i1 to $o1""",
    ),
    "complex": SampleKernel(
        "9xcomplex<f32> 9xf32",
        "9xf32",
        """%offset = complex.constant [1.0 : f32, 2.0 : f32] : complex<f32>
        %out0 = linalg.map ins(%in0, %in1 : $i0, $i1) outs(%empty0 : $o0) (%a: complex<f32>, %b: f32, %init: f32) {
          %made = complex.create %b, %half : complex<f32>
          %product = complex.mul %a, %made : complex<f32>
          %shifted = complex.add %product, %offset : complex<f32>
          %magnitude = complex.abs %shifted : complex<f32>
          linalg.yield %magnitude : f32
        }""",
    ),
    "slices": SampleKernel(
        "6x10xf32",
        "6x10xf32 14xf32",
        """%row = tensor.extract_slice %in0[2, 1] [1, 4] [1, 2] : $i0 to tensor<4xf32>
        %updated = tensor.insert_slice %row into %in0[1, 3] [4, 1] [1, 1] : tensor<4xf32> into $i0
        %out0 = tensor.insert %half into %updated[%c3, %c2] : $o0
        %padded = tensor.pad %row low[1] high[2] {
        ^bb0(%i: index):
          tensor.yield %half : f32
        } : tensor<4xf32> to tensor<7xf32>
        %listed = tensor.from_elements %zero, %half, %half : tensor<3xf32>
        %table = arith.constant dense<[1.0, 2.0, 3.0, 4.0]> : tensor<4xf32>
        %out1 = tensor.concat dim(0) %padded, %listed, %table : (tensor<7xf32>, tensor<3xf32>, tensor<4xf32>) -> $o1""",
    ),
    "reshapes": SampleKernel(
        "6x10xf32",
        "5x2x4x2xf32 6x10xf32 30x2xf32 240xi8",
        f"""%out0 = linalg.pack %in0 padding_value(%half : f32) {_TILES} into %empty0 : $i0 -> $o0
        %out1 = linalg.unpack %out0 {_TILES} into %empty1 : $o0 -> $o1
        %split = tensor.expand_shape %in0 [[0], [1, 2]] output_shape [6, 2, 5] : $i0 into tensor<6x2x5xf32>
        %space = tensor.empty() : tensor<5x6x2xf32>
        %turned = linalg.transpose ins(%split : tensor<6x2x5xf32>) outs(%space : tensor<5x6x2xf32>)
          permutation = [2, 0, 1]
        %out2 = tensor.collapse_shape %turned [[0, 1], [2]] : tensor<5x6x2xf32> into $o2
        %out3 = iree_tensor_ext.bitcast %in0 : $i0 -> $o3""",
    ),
    "generated": SampleKernel(
        "4x6xf32",
        "4xf32 12xi32",
        f"""{_ZEROS}
        %out0 = linalg.reduce {{ arith.addf }} ins(%in0 : $i0) outs(%zeros : $o0) dimensions = [1]
        %width = tensor.dim %in0, %c1 : $i0
        %out1 = tensor.generate {{
        ^bb0(%i: index):
          %row, %column = affine.delinearize_index %i into (3, 4) : index, index
          %turned = affine.linearize_index [%column, %row] by (4, 3) : index
          %least = affine.min affine_map<(a, b) -> (a, b floordiv 2 + 4)>(%turned, %width)
          %narrow = arith.index_cast %least : index to i32
          tensor.yield %narrow : i32
        }} : $o1""",
    ),
    "loops": SampleKernel(
        "4x5xf32",
        "4x5xf32 4x5xf32",
        """%out0 = scf.forall (%row) in (4) shared_outs(%shared = %empty0) -> ($o0) {
          %line = tensor.extract_slice %in0[%row, 0] [1, 5] [1, 1] : $i0 to tensor<5xf32>
          %chosen = scf.index_switch %row -> tensor<5xf32>
          case 1 {
            %negated = arith.negf %line : tensor<5xf32>
            scf.yield %negated : tensor<5xf32>
          }
          default {
            scf.yield %line : tensor<5xf32>
          }
          scf.forall.in_parallel {
            tensor.parallel_insert_slice %chosen into %shared[%row, 0] [1, 5] [1, 1] : tensor<5xf32> into $o0
          }
        }
        %out1, %count = scf.while (%now = %in0, %turn = %c0) : ($o1, index) -> ($o1, index) {
          %goes_on = arith.cmpi slt, %turn, %c3 : index
          scf.condition(%goes_on) %now, %turn : $o1, index
        } do {
        ^bb0(%before: $o1, %done: index):
          %after = arith.addf %before, %out0 : $o1
          %next = arith.addi %done, %c1 : index
          scf.yield %after, %next : $o1, index
        }""",
    ),
    "memrefs": SampleKernel(
        "8xf32",
        "8xf32",
        """%memory = memref.alloca() : memref<8xf32>
        iree_codegen.store_to_buffer %in0, %memory : $i0 into memref<8xf32>
        %part = memref.subview %memory[0] [2] [1] : memref<8xf32> to memref<2xf32, strided<[1]>>
        linalg.fill ins(%half : f32) outs(%part : memref<2xf32, strided<[1]>>)
        scf.for %i = %c0 to %c3 step %c1 {
          %next = arith.addi %i, %c2 : index
          %left = memref.load %memory[%i] : memref<8xf32>
          %right = memref.load %memory[%next] : memref<8xf32>
          %sum = arith.addf %left, %right : f32
          memref.store %sum, %memory[%next] : memref<8xf32>
        }
        %out0 = iree_codegen.load_from_buffer %memory : memref<8xf32> -> $o0""",
    ),
    "sorting": SampleKernel(
        "3x11xf32",
        "3x11xf32 3x4xf32 3x4xi32 3xf32 3xi32",
        f"""%out0 = iree_linalg_ext.sort dimension(1) ins(%in0 : $i0) outs(%empty0 : $o0) {_GREATER_FIRST} -> $o0
        %lows = arith.constant dense<-99.0> : $o1
        %lasts = arith.constant dense<99> : $o2
        %out1, %out2 = iree_linalg_ext.topk dimension(1) ins(%in0 : $i0) outs(%lows, %lasts : $o1, $o2)
          {_GREATER_FIRST} -> $o1, $o2
        %low = arith.constant dense<-99.0> : $o3
        %last = arith.constant dense<99> : $o4
        %out3, %out4 = iree_linalg_ext.arg_compare dimension(1) ins(%in0 : $i0) outs(%low, %last : $o3, $o4)
          {_GREATER_FIRST} -> $o3, $o4""",
    ),
    "scans": SampleKernel(
        "6x5xf32 3x1xi32",
        "6x5xf32 5xf32 3x5xf32 6x5xf32",
        f"""%start = tensor.splat %zero : $o1
        %out0, %out1 = iree_linalg_ext.scan dimension(0) inclusive(true) ins(%in0 : $i0)
          outs(%empty0, %start : $o0, $o1) {_SUM} -> $o0, $o1
        %rows = math.absi %in1 : $i1
        %out2 = iree_linalg_ext.gather dimension_map = [0] ins(%in0, %rows : $i0, $i1) outs(%empty2 : $o2) -> $o2
        %out3 = iree_linalg_ext.scatter dimension_map = [0] unique_indices(false) ins(%out2, %rows : $o2, $i1)
          outs(%in0 : $i0) {_SUM} -> $o3""",
    ),
    "fft": SampleKernel(
        "2x8xf32 2x8xf32",
        "2x8xf32 2x8xf32",
        "%out0, %out1 = iree_linalg_ext.fft ins(%c2 : index) outs(%in0, %in1 : $i0, $i1) : $o0, $o1",
    ),
    "attention": SampleKernel(
        "2x3x4xf32 2x5x4xf32 2x5x6xf32",
        "2x3x6xf32",
        f"""%out0 = iree_linalg_ext.attention <indexing_maps = [{_ATTENTION_MAPS}]>
          ins(%in0, %in1, %in2, %half : $i0, $i1, $i2, f32) outs(%empty0 : $o0) {{
        ^bb0(%score: f32):
          iree_linalg_ext.yield %score : f32
        }} -> $o0""",
    ),
    "index_maps": SampleKernel(
        "5x7xf32",
        "9x5xf32 7x5xf32",
        """%out0 = iree_linalg_ext.map_load %in0 into %empty0 {
        ^bb0(%i: index, %j: index):
          %shifted = arith.subi %i, %c2 : index
          iree_linalg_ext.yield %j, %shifted, %half : index, index, f32
        } : $i0 into $o0 -> $o0
        %out1 = iree_linalg_ext.map_store %in0 into %empty1 {
        ^bb0(%i: index, %j: index):
          %is_kept = arith.cmpi uge, %i, %c0 : index
          iree_linalg_ext.yield %j, %i, %is_kept : index, index, i1
        } : $i0 into $o1 -> $o1""",
    ),
}
