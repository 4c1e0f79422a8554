// Made from transformer.mlir by `make examples`. IREE compiles it with:
//   iree-compile --compile-from=stream transformer.stream.mlir -o transformer.vmfb
module attributes {stream.affinity.default = #hal.device.affinity<@__device_0>} {
  util.global private @__device_0 = #hal.device.target<"local", [#hal.executable.target<"llvm-cpu", "embedded-elf-x86_64", {cpu = "x86-64-v3", cpu_features = "+avx,+avx2,+bmi,+bmi2,+cmov,+crc32,+cx16,+cx8,+f16c,+fma,+fxsr,+lzcnt,+mmx,+movbe,+popcnt,+sahf,+sse,+sse2,+sse3,+sse4.1,+sse4.2,+ssse3,+x87,+xsave", data_layout = "e-m:e-p270:32:32-p271:32:32-p272:64:64-i64:64-i128:128-f80:128-n8:16:32:64-S128", iree.encoding.resolver = #iree_cpu.cpu_encoding_resolver<>, max_stack_allocation_size = 32768 : i64, native_vector_size = 32 : i64, target_triple = "x86_64-unknown-unknown-eabi-elf"}>]> : !hal.device
  util.global private @__parameter_model_query0_tensor_256x256xf32 : !stream.resource<constant>
  util.global private @__parameter_model_key0_tensor_256x256xf32 : !stream.resource<constant>
  util.global private @__parameter_model_value0_tensor_256x256xf32 : !stream.resource<constant>
  util.global private @__parameter_model_output0_tensor_256x256xf32 : !stream.resource<constant>
  util.global private @__parameter_model_up0_tensor_256x1024xf32 : !stream.resource<constant>
  util.global private @__parameter_model_down0_tensor_1024x256xf32 : !stream.resource<constant>
  util.global private @__parameter_model_query1_tensor_256x256xf32 : !stream.resource<constant>
  util.global private @__parameter_model_key1_tensor_256x256xf32 : !stream.resource<constant>
  util.global private @__parameter_model_value1_tensor_256x256xf32 : !stream.resource<constant>
  util.global private @__parameter_model_output1_tensor_256x256xf32 : !stream.resource<constant>
  util.global private @__parameter_model_up1_tensor_256x1024xf32 : !stream.resource<constant>
  util.global private @__parameter_model_down1_tensor_1024x256xf32 : !stream.resource<constant>
  util.initializer {
    %c1048576 = arith.constant 1048576 : index
    %c262144 = arith.constant 262144 : index
    %c0_i64 = arith.constant 0 : i64
    %buffer_cst = util.buffer.constant : !util.buffer = "query0"
    %buffer_cst_0 = util.buffer.constant : !util.buffer = "key0"
    %buffer_cst_1 = util.buffer.constant : !util.buffer = "value0"
    %buffer_cst_2 = util.buffer.constant : !util.buffer = "output0"
    %buffer_cst_3 = util.buffer.constant : !util.buffer = "up0"
    %buffer_cst_4 = util.buffer.constant : !util.buffer = "down0"
    %buffer_cst_5 = util.buffer.constant : !util.buffer = "query1"
    %buffer_cst_6 = util.buffer.constant : !util.buffer = "key1"
    %buffer_cst_7 = util.buffer.constant : !util.buffer = "value1"
    %buffer_cst_8 = util.buffer.constant : !util.buffer = "output1"
    %buffer_cst_9 = util.buffer.constant : !util.buffer = "up1"
    %buffer_cst_10 = util.buffer.constant : !util.buffer = "down1"
    %buffer_cst_11 = util.buffer.constant : !util.buffer = "model"
    %results:12, %result_timepoint = stream.cmd.parameter.load on(#hal.device.affinity<@__device_0>) {
      %buffer_cst_11::%buffer_cst[%c0_i64] : !stream.resource<constant>{%c262144},
      %buffer_cst_11::%buffer_cst_0[%c0_i64] : !stream.resource<constant>{%c262144},
      %buffer_cst_11::%buffer_cst_1[%c0_i64] : !stream.resource<constant>{%c262144},
      %buffer_cst_11::%buffer_cst_2[%c0_i64] : !stream.resource<constant>{%c262144},
      %buffer_cst_11::%buffer_cst_3[%c0_i64] : !stream.resource<constant>{%c1048576},
      %buffer_cst_11::%buffer_cst_4[%c0_i64] : !stream.resource<constant>{%c1048576},
      %buffer_cst_11::%buffer_cst_5[%c0_i64] : !stream.resource<constant>{%c262144},
      %buffer_cst_11::%buffer_cst_6[%c0_i64] : !stream.resource<constant>{%c262144},
      %buffer_cst_11::%buffer_cst_7[%c0_i64] : !stream.resource<constant>{%c262144},
      %buffer_cst_11::%buffer_cst_8[%c0_i64] : !stream.resource<constant>{%c262144},
      %buffer_cst_11::%buffer_cst_9[%c0_i64] : !stream.resource<constant>{%c1048576},
      %buffer_cst_11::%buffer_cst_10[%c0_i64] : !stream.resource<constant>{%c1048576}
    } => !stream.timepoint
    %0:12 = stream.timepoint.await sync %result_timepoint => %results#5, %results#11, %results#7, %results#9, %results#10, %results#8, %results#6, %results#1, %results#3, %results#4, %results#2, %results#0 : !stream.resource<constant>{%c1048576}, !stream.resource<constant>{%c1048576}, !stream.resource<constant>{%c262144}, !stream.resource<constant>{%c262144}, !stream.resource<constant>{%c1048576}, !stream.resource<constant>{%c262144}, !stream.resource<constant>{%c262144}, !stream.resource<constant>{%c262144}, !stream.resource<constant>{%c262144}, !stream.resource<constant>{%c1048576}, !stream.resource<constant>{%c262144}, !stream.resource<constant>{%c262144}
    util.global.store %0#0, @__parameter_model_down0_tensor_1024x256xf32 : !stream.resource<constant>
    util.global.store %0#1, @__parameter_model_down1_tensor_1024x256xf32 : !stream.resource<constant>
    util.global.store %0#7, @__parameter_model_key0_tensor_256x256xf32 : !stream.resource<constant>
    util.global.store %0#2, @__parameter_model_key1_tensor_256x256xf32 : !stream.resource<constant>
    util.global.store %0#8, @__parameter_model_output0_tensor_256x256xf32 : !stream.resource<constant>
    util.global.store %0#3, @__parameter_model_output1_tensor_256x256xf32 : !stream.resource<constant>
    util.global.store %0#11, @__parameter_model_query0_tensor_256x256xf32 : !stream.resource<constant>
    util.global.store %0#6, @__parameter_model_query1_tensor_256x256xf32 : !stream.resource<constant>
    util.global.store %0#9, @__parameter_model_up0_tensor_256x1024xf32 : !stream.resource<constant>
    util.global.store %0#4, @__parameter_model_up1_tensor_256x1024xf32 : !stream.resource<constant>
    util.global.store %0#10, @__parameter_model_value0_tensor_256x256xf32 : !stream.resource<constant>
    util.global.store %0#5, @__parameter_model_value1_tensor_256x256xf32 : !stream.resource<constant>
    util.return
  }
  stream.executable private @main_dispatch_0 {
    stream.executable.export public @main_dispatch_0_reduction_128x256_f32 workgroups() -> (index, index, index) {
      %x, %y, %z = iree_tensor_ext.dispatch.workgroup_count_from_slice()
      stream.return %x, %y, %z : index, index, index
    }
    builtin.module {
      func.func @main_dispatch_0_reduction_128x256_f32(%arg0: !stream.binding {stream.alignment = 64 : index}, %arg1: !stream.binding {stream.alignment = 64 : index}, %arg2: i32, %arg3: i32) {
        %cst = arith.constant 0.000000e+00 : f32
        %cst_0 = arith.constant 3.906250e-03 : f32
        %cst_1 = arith.constant 9.99999974E-6 : f32
        %0 = arith.index_castui %arg2 : i32 to index
        %1 = arith.index_castui %arg3 : i32 to index
        %2:2 = util.assume.int 
            %0[<umin = 0, umax = 0>, <umin = 0, umax = 0>, <umin = 131072, umax = 131072, udiv = 131072>, <umin = 0, umax = 0>], 
            %1[<umin = 0, umax = 0>, <umin = 131072, umax = 131072, udiv = 131072>, <umin = 0, umax = 0>, <umin = 131072, umax = 131072, udiv = 131072>]
          : index, index
        %3 = stream.binding.subspan %arg0[%2#0] : !stream.binding -> !iree_tensor_ext.dispatch.tensor<readonly:tensor<128x256xf32>>
        %4 = stream.binding.subspan %arg1[%2#1] : !stream.binding -> !iree_tensor_ext.dispatch.tensor<writeonly:tensor<128x256xf32>>
        %5 = iree_tensor_ext.dispatch.tensor.load %3, offsets = [0, 0], sizes = [128, 256], strides = [1, 1] : !iree_tensor_ext.dispatch.tensor<readonly:tensor<128x256xf32>> -> tensor<128x256xf32>
        %6 = tensor.empty() : tensor<128x256xf32>
        %7 = tensor.empty() : tensor<128xf32>
        %8 = linalg.fill ins(%cst : f32) outs(%7 : tensor<128xf32>) -> tensor<128xf32>
        %9 = linalg.generic {indexing_maps = [affine_map<(d0, d1) -> (d0, d1)>, affine_map<(d0, d1) -> (d0)>], iterator_types = ["parallel", "reduction"]} ins(%5 : tensor<128x256xf32>) outs(%8 : tensor<128xf32>) {
        ^bb0(%in: f32, %out: f32):
          %11 = arith.mulf %in, %in : f32
          %12 = arith.addf %out, %11 : f32
          linalg.yield %12 : f32
        } -> tensor<128xf32>
        %10 = linalg.generic {indexing_maps = [affine_map<(d0, d1) -> (d0, d1)>, affine_map<(d0, d1) -> (d0)>, affine_map<(d0, d1) -> (d0, d1)>], iterator_types = ["parallel", "parallel"]} ins(%5, %9 : tensor<128x256xf32>, tensor<128xf32>) outs(%6 : tensor<128x256xf32>) {
        ^bb0(%in: f32, %in_2: f32, %out: f32):
          %11 = arith.mulf %in_2, %cst_0 : f32
          %12 = arith.addf %11, %cst_1 : f32
          %13 = math.rsqrt %12 : f32
          %14 = arith.mulf %in, %13 : f32
          linalg.yield %14 : f32
        } -> tensor<128x256xf32>
        iree_tensor_ext.dispatch.tensor.store %10, %4, offsets = [0, 0], sizes = [128, 256], strides = [1, 1] : tensor<128x256xf32> -> !iree_tensor_ext.dispatch.tensor<writeonly:tensor<128x256xf32>>
        return
      }
    }
  }
  stream.executable private @main_dispatch_1 {
    stream.executable.export public @main_dispatch_1_matmul_128x256x256_f32 workgroups() -> (index, index, index) {
      %x, %y, %z = iree_tensor_ext.dispatch.workgroup_count_from_slice()
      stream.return %x, %y, %z : index, index, index
    }
    builtin.module {
      func.func @main_dispatch_1_matmul_128x256x256_f32(%arg0: !stream.binding {stream.alignment = 64 : index}, %arg1: !stream.binding {stream.alignment = 64 : index}, %arg2: !stream.binding {stream.alignment = 64 : index}, %arg3: i32) {
        %c0 = arith.constant 0 : index
        %cst = arith.constant 0.000000e+00 : f32
        %0 = arith.index_castui %arg3 : i32 to index
        %1 = util.assume.int %0[<umin = 131072, umax = 131072, udiv = 131072>, <umin = 393216, umax = 393216, udiv = 393216>, <umin = 524288, umax = 524288, udiv = 524288>, <umin = 262144, umax = 262144, udiv = 262144>, <umin = 524288, umax = 524288, udiv = 524288>, <umin = 655360, umax = 655360, udiv = 655360>] : index
        %2 = stream.binding.subspan %arg0[%c0] : !stream.binding -> !iree_tensor_ext.dispatch.tensor<readonly:tensor<128x256xf32>>
        %3 = stream.binding.subspan %arg1[%c0] : !stream.binding -> !iree_tensor_ext.dispatch.tensor<readonly:tensor<256x256xf32>>
        %4 = stream.binding.subspan %arg2[%1] : !stream.binding -> !iree_tensor_ext.dispatch.tensor<writeonly:tensor<128x256xf32>>
        %5 = iree_tensor_ext.dispatch.tensor.load %2, offsets = [0, 0], sizes = [128, 256], strides = [1, 1] : !iree_tensor_ext.dispatch.tensor<readonly:tensor<128x256xf32>> -> tensor<128x256xf32>
        %6 = iree_tensor_ext.dispatch.tensor.load %3, offsets = [0, 0], sizes = [256, 256], strides = [1, 1] : !iree_tensor_ext.dispatch.tensor<readonly:tensor<256x256xf32>> -> tensor<256x256xf32>
        %7 = tensor.empty() : tensor<128x256xf32>
        %8 = linalg.fill ins(%cst : f32) outs(%7 : tensor<128x256xf32>) -> tensor<128x256xf32>
        %9 = linalg.matmul ins(%5, %6 : tensor<128x256xf32>, tensor<256x256xf32>) outs(%8 : tensor<128x256xf32>) -> tensor<128x256xf32>
        iree_tensor_ext.dispatch.tensor.store %9, %4, offsets = [0, 0], sizes = [128, 256], strides = [1, 1] : tensor<128x256xf32> -> !iree_tensor_ext.dispatch.tensor<writeonly:tensor<128x256xf32>>
        return
      }
    }
  }
  stream.executable private @main_dispatch_2 {
    stream.executable.export public @main_dispatch_2_transpose_128x4x64_f32 workgroups() -> (index, index, index) {
      %x, %y, %z = iree_tensor_ext.dispatch.workgroup_count_from_slice()
      stream.return %x, %y, %z : index, index, index
    }
    builtin.module {
      func.func @main_dispatch_2_transpose_128x4x64_f32(%arg0: !stream.binding {stream.alignment = 64 : index}, %arg1: !stream.binding {stream.alignment = 64 : index}, %arg2: i32, %arg3: i32) {
        %0 = arith.index_castui %arg2 : i32 to index
        %1 = arith.index_castui %arg3 : i32 to index
        %2:2 = util.assume.int 
            %0[<umin = 131072, umax = 131072, udiv = 131072>, <umin = 393216, umax = 393216, udiv = 393216>, <umin = 524288, umax = 524288, udiv = 524288>, <umin = 262144, umax = 262144, udiv = 262144>, <umin = 524288, umax = 524288, udiv = 524288>, <umin = 655360, umax = 655360, udiv = 655360>], 
            %1[<umin = 262144, umax = 262144, udiv = 262144>, <umin = 131072, umax = 131072, udiv = 131072>, <umin = 0, umax = 0>, <umin = 393216, umax = 393216, udiv = 393216>, <umin = 262144, umax = 262144, udiv = 262144>, <umin = 0, umax = 0>]
          : index, index
        %3 = stream.binding.subspan %arg0[%2#0] : !stream.binding -> !iree_tensor_ext.dispatch.tensor<readonly:tensor<128x4x64xf32>>
        %4 = stream.binding.subspan %arg1[%2#1] : !stream.binding -> !iree_tensor_ext.dispatch.tensor<writeonly:tensor<4x128x64xf32>>
        %5 = iree_tensor_ext.dispatch.tensor.load %3, offsets = [0, 0, 0], sizes = [128, 4, 64], strides = [1, 1, 1] : !iree_tensor_ext.dispatch.tensor<readonly:tensor<128x4x64xf32>> -> tensor<128x4x64xf32>
        %6 = tensor.empty() : tensor<4x128x64xf32>
        %7 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d1, d2)>, affine_map<(d0, d1, d2) -> (d1, d0, d2)>], iterator_types = ["parallel", "parallel", "parallel"]} ins(%5 : tensor<128x4x64xf32>) outs(%6 : tensor<4x128x64xf32>) {
        ^bb0(%in: f32, %out: f32):
          linalg.yield %in : f32
        } -> tensor<4x128x64xf32>
        iree_tensor_ext.dispatch.tensor.store %7, %4, offsets = [0, 0, 0], sizes = [4, 128, 64], strides = [1, 1, 1] : tensor<4x128x64xf32> -> !iree_tensor_ext.dispatch.tensor<writeonly:tensor<4x128x64xf32>>
        return
      }
    }
  }
  stream.executable private @main_dispatch_7 {
    stream.executable.export public @main_dispatch_7_batch_matmul_4x128x128x64_f32 workgroups() -> (index, index, index) {
      %x, %y, %z = iree_tensor_ext.dispatch.workgroup_count_from_slice()
      stream.return %x, %y, %z : index, index, index
    }
    builtin.module {
      func.func @main_dispatch_7_batch_matmul_4x128x128x64_f32(%arg0: !stream.binding {stream.alignment = 64 : index}, %arg1: !stream.binding {stream.alignment = 64 : index}, %arg2: i32, %arg3: i32, %arg4: i32) {
        %cst = arith.constant 0.000000e+00 : f32
        %cst_0 = arith.constant 1.250000e-01 : f32
        %0 = arith.index_castui %arg2 : i32 to index
        %1 = arith.index_castui %arg3 : i32 to index
        %2 = arith.index_castui %arg4 : i32 to index
        %3:3 = util.assume.int 
            %0[<umin = 262144, umax = 262144, udiv = 262144>, <umin = 393216, umax = 393216, udiv = 393216>], 
            %1[<umin = 131072, umax = 131072, udiv = 131072>, <umin = 262144, umax = 262144, udiv = 262144>], 
            %2[<umin = 655360, umax = 655360, udiv = 655360>, <umin = 786432, umax = 786432, udiv = 786432>]
          : index, index, index
        %4 = stream.binding.subspan %arg0[%3#0] : !stream.binding -> !iree_tensor_ext.dispatch.tensor<readonly:tensor<4x128x64xf32>>
        %5 = stream.binding.subspan %arg0[%3#1] : !stream.binding -> !iree_tensor_ext.dispatch.tensor<readonly:tensor<4x128x64xf32>>
        %6 = stream.binding.subspan %arg1[%3#2] : !stream.binding -> !iree_tensor_ext.dispatch.tensor<writeonly:tensor<4x128x128xf32>>
        %7 = iree_tensor_ext.dispatch.tensor.load %4, offsets = [0, 0, 0], sizes = [4, 128, 64], strides = [1, 1, 1] : !iree_tensor_ext.dispatch.tensor<readonly:tensor<4x128x64xf32>> -> tensor<4x128x64xf32>
        %8 = iree_tensor_ext.dispatch.tensor.load %5, offsets = [0, 0, 0], sizes = [4, 128, 64], strides = [1, 1, 1] : !iree_tensor_ext.dispatch.tensor<readonly:tensor<4x128x64xf32>> -> tensor<4x128x64xf32>
        %9 = tensor.empty() : tensor<4x128x128xf32>
        %10 = linalg.fill ins(%cst : f32) outs(%9 : tensor<4x128x128xf32>) -> tensor<4x128x128xf32>
        %11 = linalg.batch_matmul indexing_maps = [affine_map<(d0, d1, d2, d3) -> (d0, d1, d3)>, affine_map<(d0, d1, d2, d3) -> (d0, d2, d3)>, affine_map<(d0, d1, d2, d3) -> (d0, d1, d2)>] ins(%7, %8 : tensor<4x128x64xf32>, tensor<4x128x64xf32>) outs(%10 : tensor<4x128x128xf32>) -> tensor<4x128x128xf32>
        %12 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d1, d2)>, affine_map<(d0, d1, d2) -> (d0, d1, d2)>], iterator_types = ["parallel", "parallel", "parallel"]} ins(%11 : tensor<4x128x128xf32>) outs(%9 : tensor<4x128x128xf32>) {
        ^bb0(%in: f32, %out: f32):
          %13 = arith.mulf %in, %cst_0 : f32
          linalg.yield %13 : f32
        } -> tensor<4x128x128xf32>
        iree_tensor_ext.dispatch.tensor.store %12, %6, offsets = [0, 0, 0], sizes = [4, 128, 128], strides = [1, 1, 1] : tensor<4x128x128xf32> -> !iree_tensor_ext.dispatch.tensor<writeonly:tensor<4x128x128xf32>>
        return
      }
    }
  }
  stream.executable private @main_dispatch_8 {
    stream.executable.export public @main_dispatch_8_softmax_4x128x128xf32_dispatch_tensor_store workgroups() -> (index, index, index) {
      %x, %y, %z = iree_tensor_ext.dispatch.workgroup_count_from_slice()
      stream.return %x, %y, %z : index, index, index
    }
    builtin.module {
      func.func @main_dispatch_8_softmax_4x128x128xf32_dispatch_tensor_store(%arg0: !stream.binding {stream.alignment = 64 : index}, %arg1: !stream.binding {stream.alignment = 64 : index}, %arg2: i32, %arg3: i32) {
        %0 = arith.index_castui %arg2 : i32 to index
        %1 = arith.index_castui %arg3 : i32 to index
        %2:2 = util.assume.int 
            %0[<umin = 655360, umax = 655360, udiv = 655360>, <umin = 786432, umax = 786432, udiv = 786432>], 
            %1[<umin = 131072, umax = 131072, udiv = 131072>, <umin = 262144, umax = 262144, udiv = 262144>]
          : index, index
        %3 = stream.binding.subspan %arg0[%2#0] : !stream.binding -> !iree_tensor_ext.dispatch.tensor<readonly:tensor<4x128x128xf32>>
        %4 = stream.binding.subspan %arg1[%2#1] : !stream.binding -> !iree_tensor_ext.dispatch.tensor<writeonly:tensor<4x128x128xf32>>
        %5 = iree_tensor_ext.dispatch.tensor.load %3, offsets = [0, 0, 0], sizes = [4, 128, 128], strides = [1, 1, 1] : !iree_tensor_ext.dispatch.tensor<readonly:tensor<4x128x128xf32>> -> tensor<4x128x128xf32>
        %6 = tensor.empty() : tensor<4x128x128xf32>
        %7 = linalg.softmax dimension(2) ins(%5 : tensor<4x128x128xf32>) outs(%6 : tensor<4x128x128xf32>) -> tensor<4x128x128xf32>
        iree_tensor_ext.dispatch.tensor.store %7, %4, offsets = [0, 0, 0], sizes = [4, 128, 128], strides = [1, 1, 1] : tensor<4x128x128xf32> -> !iree_tensor_ext.dispatch.tensor<writeonly:tensor<4x128x128xf32>>
        return
      }
    }
  }
  stream.executable private @main_dispatch_9 {
    stream.executable.export public @main_dispatch_9_batch_matmul_4x128x64x128_f32 workgroups() -> (index, index, index) {
      %x, %y, %z = iree_tensor_ext.dispatch.workgroup_count_from_slice()
      stream.return %x, %y, %z : index, index, index
    }
    builtin.module {
      func.func @main_dispatch_9_batch_matmul_4x128x64x128_f32(%arg0: !stream.binding {stream.alignment = 64 : index}, %arg1: !stream.binding {stream.alignment = 64 : index}, %arg2: i32, %arg3: i32) {
        %c0 = arith.constant 0 : index
        %cst = arith.constant 0.000000e+00 : f32
        %0 = arith.index_castui %arg2 : i32 to index
        %1 = arith.index_castui %arg3 : i32 to index
        %2:2 = util.assume.int 
            %0[<umin = 131072, umax = 131072, udiv = 131072>, <umin = 262144, umax = 262144, udiv = 262144>], 
            %1[<umin = 393216, umax = 393216, udiv = 393216>, <umin = 524288, umax = 524288, udiv = 524288>]
          : index, index
        %3 = stream.binding.subspan %arg0[%2#0] : !stream.binding -> !iree_tensor_ext.dispatch.tensor<readonly:tensor<4x128x128xf32>>
        %4 = stream.binding.subspan %arg0[%c0] : !stream.binding -> !iree_tensor_ext.dispatch.tensor<readonly:tensor<4x128x64xf32>>
        %5 = stream.binding.subspan %arg1[%2#1] : !stream.binding -> !iree_tensor_ext.dispatch.tensor<writeonly:tensor<128x4x64xf32>>
        %6 = iree_tensor_ext.dispatch.tensor.load %3, offsets = [0, 0, 0], sizes = [4, 128, 128], strides = [1, 1, 1] : !iree_tensor_ext.dispatch.tensor<readonly:tensor<4x128x128xf32>> -> tensor<4x128x128xf32>
        %7 = iree_tensor_ext.dispatch.tensor.load %4, offsets = [0, 0, 0], sizes = [4, 128, 64], strides = [1, 1, 1] : !iree_tensor_ext.dispatch.tensor<readonly:tensor<4x128x64xf32>> -> tensor<4x128x64xf32>
        %8 = tensor.empty() : tensor<128x4x64xf32>
        %9 = tensor.empty() : tensor<4x128x64xf32>
        %10 = linalg.fill ins(%cst : f32) outs(%9 : tensor<4x128x64xf32>) -> tensor<4x128x64xf32>
        %11 = linalg.batch_matmul ins(%6, %7 : tensor<4x128x128xf32>, tensor<4x128x64xf32>) outs(%10 : tensor<4x128x64xf32>) -> tensor<4x128x64xf32>
        %12 = linalg.generic {indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d1, d2)>, affine_map<(d0, d1, d2) -> (d1, d0, d2)>], iterator_types = ["parallel", "parallel", "parallel"]} ins(%11 : tensor<4x128x64xf32>) outs(%8 : tensor<128x4x64xf32>) {
        ^bb0(%in: f32, %out: f32):
          linalg.yield %in : f32
        } -> tensor<128x4x64xf32>
        iree_tensor_ext.dispatch.tensor.store %12, %5, offsets = [0, 0, 0], sizes = [128, 4, 64], strides = [1, 1, 1] : tensor<128x4x64xf32> -> !iree_tensor_ext.dispatch.tensor<writeonly:tensor<128x4x64xf32>>
        return
      }
    }
  }
  stream.executable private @main_dispatch_10 {
    stream.executable.export public @main_dispatch_10_matmul_128x256x256_f32 workgroups() -> (index, index, index) {
      %x, %y, %z = iree_tensor_ext.dispatch.workgroup_count_from_slice()
      stream.return %x, %y, %z : index, index, index
    }
    builtin.module {
      func.func @main_dispatch_10_matmul_128x256x256_f32(%arg0: !stream.binding {stream.alignment = 64 : index}, %arg1: !stream.binding {stream.alignment = 64 : index}, %arg2: !stream.binding {stream.alignment = 64 : index}, %arg3: !stream.binding {stream.alignment = 64 : index}, %arg4: i32, %arg5: i32) {
        %c0 = arith.constant 0 : index
        %cst = arith.constant 0.000000e+00 : f32
        %0 = arith.index_castui %arg4 : i32 to index
        %1 = arith.index_castui %arg5 : i32 to index
        %2:2 = util.assume.int 
            %0[<umin = 393216, umax = 393216, udiv = 393216>, <umin = 524288, umax = 524288, udiv = 524288>], 
            %1[<umin = 0, umax = 0>, <umin = 131072, umax = 131072, udiv = 131072>]
          : index, index
        %3 = stream.binding.subspan %arg0[%2#0] : !stream.binding -> !iree_tensor_ext.dispatch.tensor<readonly:tensor<128x256xf32>>
        %4 = stream.binding.subspan %arg1[%c0] : !stream.binding -> !iree_tensor_ext.dispatch.tensor<readonly:tensor<256x256xf32>>
        %5 = stream.binding.subspan %arg2[%2#1] : !stream.binding -> !iree_tensor_ext.dispatch.tensor<readonly:tensor<128x256xf32>>
        %6 = stream.binding.subspan %arg3[%c0] : !stream.binding -> !iree_tensor_ext.dispatch.tensor<writeonly:tensor<128x256xf32>>
        %7 = iree_tensor_ext.dispatch.tensor.load %3, offsets = [0, 0], sizes = [128, 256], strides = [1, 1] : !iree_tensor_ext.dispatch.tensor<readonly:tensor<128x256xf32>> -> tensor<128x256xf32>
        %8 = iree_tensor_ext.dispatch.tensor.load %4, offsets = [0, 0], sizes = [256, 256], strides = [1, 1] : !iree_tensor_ext.dispatch.tensor<readonly:tensor<256x256xf32>> -> tensor<256x256xf32>
        %9 = iree_tensor_ext.dispatch.tensor.load %5, offsets = [0, 0], sizes = [128, 256], strides = [1, 1] : !iree_tensor_ext.dispatch.tensor<readonly:tensor<128x256xf32>> -> tensor<128x256xf32>
        %10 = tensor.empty() : tensor<128x256xf32>
        %11 = linalg.fill ins(%cst : f32) outs(%10 : tensor<128x256xf32>) -> tensor<128x256xf32>
        %12 = linalg.matmul ins(%7, %8 : tensor<128x256xf32>, tensor<256x256xf32>) outs(%11 : tensor<128x256xf32>) -> tensor<128x256xf32>
        %13 = linalg.generic {indexing_maps = [affine_map<(d0, d1) -> (d0, d1)>, affine_map<(d0, d1) -> (d0, d1)>, affine_map<(d0, d1) -> (d0, d1)>], iterator_types = ["parallel", "parallel"]} ins(%9, %12 : tensor<128x256xf32>, tensor<128x256xf32>) outs(%10 : tensor<128x256xf32>) {
        ^bb0(%in: f32, %in_0: f32, %out: f32):
          %14 = arith.addf %in, %in_0 : f32
          linalg.yield %14 : f32
        } -> tensor<128x256xf32>
        iree_tensor_ext.dispatch.tensor.store %13, %6, offsets = [0, 0], sizes = [128, 256], strides = [1, 1] : tensor<128x256xf32> -> !iree_tensor_ext.dispatch.tensor<writeonly:tensor<128x256xf32>>
        return
      }
    }
  }
  stream.executable private @main_dispatch_12 {
    stream.executable.export public @main_dispatch_12_matmul_128x1024x256_f32 workgroups() -> (index, index, index) {
      %x, %y, %z = iree_tensor_ext.dispatch.workgroup_count_from_slice()
      stream.return %x, %y, %z : index, index, index
    }
    builtin.module {
      func.func @main_dispatch_12_matmul_128x1024x256_f32(%arg0: !stream.binding {stream.alignment = 64 : index}, %arg1: !stream.binding {stream.alignment = 64 : index}, %arg2: !stream.binding {stream.alignment = 64 : index}) {
        %cst = arith.constant 0.000000e+00 : f32
        %cst_0 = arith.constant 0.707106769 : f32
        %cst_1 = arith.constant 1.000000e+00 : f32
        %cst_2 = arith.constant 5.000000e-01 : f32
        %c131072 = arith.constant 131072 : index
        %c0 = arith.constant 0 : index
        %c262144 = arith.constant 262144 : index
        %0 = stream.binding.subspan %arg0[%c131072] : !stream.binding -> !iree_tensor_ext.dispatch.tensor<readonly:tensor<128x256xf32>>
        %1 = stream.binding.subspan %arg1[%c0] : !stream.binding -> !iree_tensor_ext.dispatch.tensor<readonly:tensor<256x1024xf32>>
        %2 = stream.binding.subspan %arg2[%c262144] : !stream.binding -> !iree_tensor_ext.dispatch.tensor<writeonly:tensor<128x1024xf32>>
        %3 = iree_tensor_ext.dispatch.tensor.load %0, offsets = [0, 0], sizes = [128, 256], strides = [1, 1] : !iree_tensor_ext.dispatch.tensor<readonly:tensor<128x256xf32>> -> tensor<128x256xf32>
        %4 = iree_tensor_ext.dispatch.tensor.load %1, offsets = [0, 0], sizes = [256, 1024], strides = [1, 1] : !iree_tensor_ext.dispatch.tensor<readonly:tensor<256x1024xf32>> -> tensor<256x1024xf32>
        %5 = tensor.empty() : tensor<128x1024xf32>
        %6 = linalg.fill ins(%cst : f32) outs(%5 : tensor<128x1024xf32>) -> tensor<128x1024xf32>
        %7 = linalg.matmul ins(%3, %4 : tensor<128x256xf32>, tensor<256x1024xf32>) outs(%6 : tensor<128x1024xf32>) -> tensor<128x1024xf32>
        %8 = linalg.generic {indexing_maps = [affine_map<(d0, d1) -> (d0, d1)>, affine_map<(d0, d1) -> (d0, d1)>], iterator_types = ["parallel", "parallel"]} ins(%7 : tensor<128x1024xf32>) outs(%5 : tensor<128x1024xf32>) {
        ^bb0(%in: f32, %out: f32):
          %9 = arith.mulf %in, %cst_0 : f32
          %10 = math.erf %9 : f32
          %11 = arith.addf %10, %cst_1 : f32
          %12 = arith.mulf %in, %cst_2 : f32
          %13 = arith.mulf %12, %11 : f32
          linalg.yield %13 : f32
        } -> tensor<128x1024xf32>
        iree_tensor_ext.dispatch.tensor.store %8, %2, offsets = [0, 0], sizes = [128, 1024], strides = [1, 1] : tensor<128x1024xf32> -> !iree_tensor_ext.dispatch.tensor<writeonly:tensor<128x1024xf32>>
        return
      }
    }
  }
  stream.executable private @main_dispatch_13 {
    stream.executable.export public @main_dispatch_13_matmul_128x256x1024_f32 workgroups() -> (index, index, index) {
      %x, %y, %z = iree_tensor_ext.dispatch.workgroup_count_from_slice()
      stream.return %x, %y, %z : index, index, index
    }
    builtin.module {
      func.func @main_dispatch_13_matmul_128x256x1024_f32(%arg0: !stream.binding {stream.alignment = 64 : index}, %arg1: !stream.binding {stream.alignment = 64 : index}, %arg2: !stream.binding {stream.alignment = 64 : index}, %arg3: i32) {
        %c0 = arith.constant 0 : index
        %c262144 = arith.constant 262144 : index
        %cst = arith.constant 0.000000e+00 : f32
        %0 = arith.index_castui %arg3 : i32 to index
        %1 = util.assume.int %0[<umin = 131072, umax = 131072, udiv = 131072>, <umin = 0, umax = 0>] : index
        %2 = stream.binding.subspan %arg0[%c262144] : !stream.binding -> !iree_tensor_ext.dispatch.tensor<readonly:tensor<128x1024xf32>>
        %3 = stream.binding.subspan %arg1[%c0] : !stream.binding -> !iree_tensor_ext.dispatch.tensor<readonly:tensor<1024x256xf32>>
        %4 = stream.binding.subspan %arg0[%c0] : !stream.binding -> !iree_tensor_ext.dispatch.tensor<readonly:tensor<128x256xf32>>
        %5 = stream.binding.subspan %arg2[%1] : !stream.binding -> !iree_tensor_ext.dispatch.tensor<writeonly:tensor<128x256xf32>>
        %6 = iree_tensor_ext.dispatch.tensor.load %2, offsets = [0, 0], sizes = [128, 1024], strides = [1, 1] : !iree_tensor_ext.dispatch.tensor<readonly:tensor<128x1024xf32>> -> tensor<128x1024xf32>
        %7 = iree_tensor_ext.dispatch.tensor.load %3, offsets = [0, 0], sizes = [1024, 256], strides = [1, 1] : !iree_tensor_ext.dispatch.tensor<readonly:tensor<1024x256xf32>> -> tensor<1024x256xf32>
        %8 = iree_tensor_ext.dispatch.tensor.load %4, offsets = [0, 0], sizes = [128, 256], strides = [1, 1] : !iree_tensor_ext.dispatch.tensor<readonly:tensor<128x256xf32>> -> tensor<128x256xf32>
        %9 = tensor.empty() : tensor<128x256xf32>
        %10 = linalg.fill ins(%cst : f32) outs(%9 : tensor<128x256xf32>) -> tensor<128x256xf32>
        %11 = linalg.matmul ins(%6, %7 : tensor<128x1024xf32>, tensor<1024x256xf32>) outs(%10 : tensor<128x256xf32>) -> tensor<128x256xf32>
        %12 = linalg.generic {indexing_maps = [affine_map<(d0, d1) -> (d0, d1)>, affine_map<(d0, d1) -> (d0, d1)>, affine_map<(d0, d1) -> (d0, d1)>], iterator_types = ["parallel", "parallel"]} ins(%8, %11 : tensor<128x256xf32>, tensor<128x256xf32>) outs(%9 : tensor<128x256xf32>) {
        ^bb0(%in: f32, %in_0: f32, %out: f32):
          %13 = arith.addf %in, %in_0 : f32
          linalg.yield %13 : f32
        } -> tensor<128x256xf32>
        iree_tensor_ext.dispatch.tensor.store %12, %5, offsets = [0, 0], sizes = [128, 256], strides = [1, 1] : tensor<128x256xf32> -> !iree_tensor_ext.dispatch.tensor<writeonly:tensor<128x256xf32>>
        return
      }
    }
  }
  util.func public @main(%arg0: !hal.buffer_view) -> !hal.buffer_view attributes {iree.abi.stub, iree.reflection = {iree.abi.declaration = "sync func @main(%input0: tensor<128x256xf32>) -> (%output0: tensor<128x256xf32>)"}} {
    %c786432_i32 = arith.constant 786432 : i32
    %c655360_i32 = arith.constant 655360 : i32
    %c524288_i32 = arith.constant 524288 : i32
    %c393216_i32 = arith.constant 393216 : i32
    %c262144_i32 = arith.constant 262144 : i32
    %c131072_i32 = arith.constant 131072 : i32
    %c0_i32 = arith.constant 0 : i32
    %c262144 = arith.constant 262144 : index
    %c0 = arith.constant 0 : index
    %c131072 = arith.constant 131072 : index
    %c256 = arith.constant 256 : index
    %c128 = arith.constant 128 : index
    %c1048576 = arith.constant 1048576 : index
    %__parameter_model_query0_tensor_256x256xf32 = util.global.load immutable @__parameter_model_query0_tensor_256x256xf32 : !stream.resource<constant>
    %__parameter_model_key0_tensor_256x256xf32 = util.global.load immutable @__parameter_model_key0_tensor_256x256xf32 : !stream.resource<constant>
    %__parameter_model_value0_tensor_256x256xf32 = util.global.load immutable @__parameter_model_value0_tensor_256x256xf32 : !stream.resource<constant>
    %__parameter_model_output0_tensor_256x256xf32 = util.global.load immutable @__parameter_model_output0_tensor_256x256xf32 : !stream.resource<constant>
    %__parameter_model_up0_tensor_256x1024xf32 = util.global.load immutable @__parameter_model_up0_tensor_256x1024xf32 : !stream.resource<constant>
    %__parameter_model_down0_tensor_1024x256xf32 = util.global.load immutable @__parameter_model_down0_tensor_1024x256xf32 : !stream.resource<constant>
    %__parameter_model_query1_tensor_256x256xf32 = util.global.load immutable @__parameter_model_query1_tensor_256x256xf32 : !stream.resource<constant>
    %__parameter_model_key1_tensor_256x256xf32 = util.global.load immutable @__parameter_model_key1_tensor_256x256xf32 : !stream.resource<constant>
    %__parameter_model_value1_tensor_256x256xf32 = util.global.load immutable @__parameter_model_value1_tensor_256x256xf32 : !stream.resource<constant>
    %__parameter_model_output1_tensor_256x256xf32 = util.global.load immutable @__parameter_model_output1_tensor_256x256xf32 : !stream.resource<constant>
    %__parameter_model_up1_tensor_256x1024xf32 = util.global.load immutable @__parameter_model_up1_tensor_256x1024xf32 : !stream.resource<constant>
    %__parameter_model_down1_tensor_1024x256xf32 = util.global.load immutable @__parameter_model_down1_tensor_1024x256xf32 : !stream.resource<constant>
    %element_type_f32 = hal.element_type<f32> : i32
    %dense_row_major = hal.encoding_type<dense_row_major> : i32
    hal.buffer_view.assert<%arg0 : !hal.buffer_view> message("input0") shape([%c128, %c256]) type(%element_type_f32) encoding(%dense_row_major)
    %0 = stream.tensor.import on(#hal.device.affinity<@__device_0>) %arg0 : !hal.buffer_view -> tensor<128x256xf32> in !stream.resource<external>{%c131072}
    %result, %result_timepoint = stream.resource.alloca uninitialized on(#hal.device.affinity<@__device_0>) : !stream.resource<external>{%c131072} => !stream.timepoint
    %result_0, %result_timepoint_1 = stream.resource.alloca uninitialized on(#hal.device.affinity<@__device_0>) : !stream.resource<transient>{%c1048576} => !stream.timepoint
    %1 = stream.timepoint.join max(%result_timepoint, %result_timepoint_1) => !stream.timepoint
    %2 = stream.cmd.execute on(#hal.device.affinity<@__device_0>) await(%1) => with(%0 as %arg1: !stream.resource<external>{%c131072}, %__parameter_model_query0_tensor_256x256xf32 as %arg2: !stream.resource<constant>{%c262144}, %__parameter_model_key0_tensor_256x256xf32 as %arg3: !stream.resource<constant>{%c262144}, %__parameter_model_value0_tensor_256x256xf32 as %arg4: !stream.resource<constant>{%c262144}, %__parameter_model_output0_tensor_256x256xf32 as %arg5: !stream.resource<constant>{%c262144}, %__parameter_model_up0_tensor_256x1024xf32 as %arg6: !stream.resource<constant>{%c1048576}, %__parameter_model_down0_tensor_1024x256xf32 as %arg7: !stream.resource<constant>{%c1048576}, %__parameter_model_query1_tensor_256x256xf32 as %arg8: !stream.resource<constant>{%c262144}, %__parameter_model_key1_tensor_256x256xf32 as %arg9: !stream.resource<constant>{%c262144}, %__parameter_model_value1_tensor_256x256xf32 as %arg10: !stream.resource<constant>{%c262144}, %__parameter_model_output1_tensor_256x256xf32 as %arg11: !stream.resource<constant>{%c262144}, %__parameter_model_up1_tensor_256x1024xf32 as %arg12: !stream.resource<constant>{%c1048576}, %__parameter_model_down1_tensor_1024x256xf32 as %arg13: !stream.resource<constant>{%c1048576}, %result as %arg14: !stream.resource<external>{%c131072}, %result_0 as %arg15: !stream.resource<transient>{%c1048576}) {
      stream.cmd.dispatch @main_dispatch_0::@main_dispatch_0_reduction_128x256_f32(%c0_i32, %c0_i32 : i32, i32) {
        ro %arg1[%c0 for %c131072] : !stream.resource<external>{%c131072},
        wo %arg15[%c0 for %c1048576] : !stream.resource<transient>{%c1048576}
      }
      stream.cmd.dispatch @main_dispatch_1::@main_dispatch_1_matmul_128x256x256_f32(%c131072_i32 : i32) {
        ro %arg15[%c0 for %c1048576] : !stream.resource<transient>{%c1048576},
        ro %arg2[%c0 for %c262144] : !stream.resource<constant>{%c262144},
        wo %arg15[%c0 for %c1048576] : !stream.resource<transient>{%c1048576}
      }
      stream.cmd.concurrent {
        stream.cmd.dispatch @main_dispatch_2::@main_dispatch_2_transpose_128x4x64_f32(%c131072_i32, %c262144_i32 : i32, i32) {
          ro %arg15[%c0 for %c1048576] : !stream.resource<transient>{%c1048576},
          wo %arg15[%c0 for %c1048576] : !stream.resource<transient>{%c1048576}
        }
        stream.cmd.dispatch @main_dispatch_1::@main_dispatch_1_matmul_128x256x256_f32(%c393216_i32 : i32) {
          ro %arg15[%c0 for %c1048576] : !stream.resource<transient>{%c1048576},
          ro %arg3[%c0 for %c262144] : !stream.resource<constant>{%c262144},
          wo %arg15[%c0 for %c1048576] : !stream.resource<transient>{%c1048576}
        }
      }
      stream.cmd.concurrent {
        stream.cmd.dispatch @main_dispatch_2::@main_dispatch_2_transpose_128x4x64_f32(%c393216_i32, %c131072_i32 : i32, i32) {
          ro %arg15[%c0 for %c1048576] : !stream.resource<transient>{%c1048576},
          wo %arg15[%c0 for %c1048576] : !stream.resource<transient>{%c1048576}
        }
        stream.cmd.dispatch @main_dispatch_1::@main_dispatch_1_matmul_128x256x256_f32(%c524288_i32 : i32) {
          ro %arg15[%c0 for %c1048576] : !stream.resource<transient>{%c1048576},
          ro %arg4[%c0 for %c262144] : !stream.resource<constant>{%c262144},
          wo %arg15[%c0 for %c1048576] : !stream.resource<transient>{%c1048576}
        }
      }
      stream.cmd.concurrent {
        stream.cmd.dispatch @main_dispatch_2::@main_dispatch_2_transpose_128x4x64_f32(%c524288_i32, %c0_i32 : i32, i32) {
          ro %arg15[%c0 for %c1048576] : !stream.resource<transient>{%c1048576},
          wo %arg15[%c0 for %c1048576] : !stream.resource<transient>{%c1048576}
        }
        stream.cmd.dispatch @main_dispatch_7::@main_dispatch_7_batch_matmul_4x128x128x64_f32(%c262144_i32, %c131072_i32, %c655360_i32 : i32, i32, i32) {
          ro %arg15[%c0 for %c1048576] : !stream.resource<transient>{%c1048576},
          wo %arg15[%c0 for %c1048576] : !stream.resource<transient>{%c1048576}
        }
      }
      stream.cmd.dispatch @main_dispatch_8::@main_dispatch_8_softmax_4x128x128xf32_dispatch_tensor_store(%c655360_i32, %c131072_i32 : i32, i32) {
        ro %arg15[%c0 for %c1048576] : !stream.resource<transient>{%c1048576},
        wo %arg15[%c0 for %c1048576] : !stream.resource<transient>{%c1048576}
      }
      stream.cmd.dispatch @main_dispatch_9::@main_dispatch_9_batch_matmul_4x128x64x128_f32(%c131072_i32, %c393216_i32 : i32, i32) {
        ro %arg15[%c0 for %c1048576] : !stream.resource<transient>{%c1048576},
        wo %arg15[%c0 for %c1048576] : !stream.resource<transient>{%c1048576}
      }
      stream.cmd.dispatch @main_dispatch_10::@main_dispatch_10_matmul_128x256x256_f32(%c393216_i32, %c0_i32 : i32, i32) {
        ro %arg15[%c0 for %c1048576] : !stream.resource<transient>{%c1048576},
        ro %arg5[%c0 for %c262144] : !stream.resource<constant>{%c262144},
        ro %arg1[%c0 for %c131072] : !stream.resource<external>{%c131072},
        wo %arg15[%c0 for %c1048576] : !stream.resource<transient>{%c1048576}
      }
      stream.cmd.dispatch @main_dispatch_0::@main_dispatch_0_reduction_128x256_f32(%c0_i32, %c131072_i32 : i32, i32) {
        ro %arg15[%c0 for %c1048576] : !stream.resource<transient>{%c1048576},
        wo %arg15[%c0 for %c1048576] : !stream.resource<transient>{%c1048576}
      }
      stream.cmd.dispatch @main_dispatch_12::@main_dispatch_12_matmul_128x1024x256_f32 {
        ro %arg15[%c0 for %c1048576] : !stream.resource<transient>{%c1048576},
        ro %arg6[%c0 for %c1048576] : !stream.resource<constant>{%c1048576},
        wo %arg15[%c0 for %c1048576] : !stream.resource<transient>{%c1048576}
      }
      stream.cmd.dispatch @main_dispatch_13::@main_dispatch_13_matmul_128x256x1024_f32(%c131072_i32 : i32) {
        ro %arg15[%c0 for %c1048576] : !stream.resource<transient>{%c1048576},
        ro %arg7[%c0 for %c1048576] : !stream.resource<constant>{%c1048576},
        wo %arg15[%c0 for %c1048576] : !stream.resource<transient>{%c1048576}
      }
      stream.cmd.dispatch @main_dispatch_0::@main_dispatch_0_reduction_128x256_f32(%c131072_i32, %c0_i32 : i32, i32) {
        ro %arg15[%c0 for %c1048576] : !stream.resource<transient>{%c1048576},
        wo %arg15[%c0 for %c1048576] : !stream.resource<transient>{%c1048576}
      }
      stream.cmd.dispatch @main_dispatch_1::@main_dispatch_1_matmul_128x256x256_f32(%c262144_i32 : i32) {
        ro %arg15[%c0 for %c1048576] : !stream.resource<transient>{%c1048576},
        ro %arg8[%c0 for %c262144] : !stream.resource<constant>{%c262144},
        wo %arg15[%c0 for %c1048576] : !stream.resource<transient>{%c1048576}
      }
      stream.cmd.concurrent {
        stream.cmd.dispatch @main_dispatch_2::@main_dispatch_2_transpose_128x4x64_f32(%c262144_i32, %c393216_i32 : i32, i32) {
          ro %arg15[%c0 for %c1048576] : !stream.resource<transient>{%c1048576},
          wo %arg15[%c0 for %c1048576] : !stream.resource<transient>{%c1048576}
        }
        stream.cmd.dispatch @main_dispatch_1::@main_dispatch_1_matmul_128x256x256_f32(%c524288_i32 : i32) {
          ro %arg15[%c0 for %c1048576] : !stream.resource<transient>{%c1048576},
          ro %arg9[%c0 for %c262144] : !stream.resource<constant>{%c262144},
          wo %arg15[%c0 for %c1048576] : !stream.resource<transient>{%c1048576}
        }
      }
      stream.cmd.concurrent {
        stream.cmd.dispatch @main_dispatch_2::@main_dispatch_2_transpose_128x4x64_f32(%c524288_i32, %c262144_i32 : i32, i32) {
          ro %arg15[%c0 for %c1048576] : !stream.resource<transient>{%c1048576},
          wo %arg15[%c0 for %c1048576] : !stream.resource<transient>{%c1048576}
        }
        stream.cmd.dispatch @main_dispatch_1::@main_dispatch_1_matmul_128x256x256_f32(%c655360_i32 : i32) {
          ro %arg15[%c0 for %c1048576] : !stream.resource<transient>{%c1048576},
          ro %arg10[%c0 for %c262144] : !stream.resource<constant>{%c262144},
          wo %arg15[%c0 for %c1048576] : !stream.resource<transient>{%c1048576}
        }
      }
      stream.cmd.concurrent {
        stream.cmd.dispatch @main_dispatch_2::@main_dispatch_2_transpose_128x4x64_f32(%c655360_i32, %c0_i32 : i32, i32) {
          ro %arg15[%c0 for %c1048576] : !stream.resource<transient>{%c1048576},
          wo %arg15[%c0 for %c1048576] : !stream.resource<transient>{%c1048576}
        }
        stream.cmd.dispatch @main_dispatch_7::@main_dispatch_7_batch_matmul_4x128x128x64_f32(%c393216_i32, %c262144_i32, %c786432_i32 : i32, i32, i32) {
          ro %arg15[%c0 for %c1048576] : !stream.resource<transient>{%c1048576},
          wo %arg15[%c0 for %c1048576] : !stream.resource<transient>{%c1048576}
        }
      }
      stream.cmd.dispatch @main_dispatch_8::@main_dispatch_8_softmax_4x128x128xf32_dispatch_tensor_store(%c786432_i32, %c262144_i32 : i32, i32) {
        ro %arg15[%c0 for %c1048576] : !stream.resource<transient>{%c1048576},
        wo %arg15[%c0 for %c1048576] : !stream.resource<transient>{%c1048576}
      }
      stream.cmd.dispatch @main_dispatch_9::@main_dispatch_9_batch_matmul_4x128x64x128_f32(%c262144_i32, %c524288_i32 : i32, i32) {
        ro %arg15[%c0 for %c1048576] : !stream.resource<transient>{%c1048576},
        wo %arg15[%c0 for %c1048576] : !stream.resource<transient>{%c1048576}
      }
      stream.cmd.dispatch @main_dispatch_10::@main_dispatch_10_matmul_128x256x256_f32(%c524288_i32, %c131072_i32 : i32, i32) {
        ro %arg15[%c0 for %c1048576] : !stream.resource<transient>{%c1048576},
        ro %arg11[%c0 for %c262144] : !stream.resource<constant>{%c262144},
        ro %arg15[%c0 for %c1048576] : !stream.resource<transient>{%c1048576},
        wo %arg15[%c0 for %c1048576] : !stream.resource<transient>{%c1048576}
      }
      stream.cmd.dispatch @main_dispatch_0::@main_dispatch_0_reduction_128x256_f32(%c0_i32, %c131072_i32 : i32, i32) {
        ro %arg15[%c0 for %c1048576] : !stream.resource<transient>{%c1048576},
        wo %arg15[%c0 for %c1048576] : !stream.resource<transient>{%c1048576}
      }
      stream.cmd.dispatch @main_dispatch_12::@main_dispatch_12_matmul_128x1024x256_f32 {
        ro %arg15[%c0 for %c1048576] : !stream.resource<transient>{%c1048576},
        ro %arg12[%c0 for %c1048576] : !stream.resource<constant>{%c1048576},
        wo %arg15[%c0 for %c1048576] : !stream.resource<transient>{%c1048576}
      }
      stream.cmd.dispatch @main_dispatch_13::@main_dispatch_13_matmul_128x256x1024_f32(%c0_i32 : i32) {
        ro %arg15[%c0 for %c1048576] : !stream.resource<transient>{%c1048576},
        ro %arg13[%c0 for %c1048576] : !stream.resource<constant>{%c1048576},
        wo %arg14[%c0 for %c131072] : !stream.resource<external>{%c131072}
      }
    } => !stream.timepoint
    %3 = stream.resource.dealloca on(#hal.device.affinity<@__device_0>) await(%2) => %result_0 : !stream.resource<transient>{%c1048576} => !stream.timepoint
    %4 = stream.timepoint.await %3 => %result : !stream.resource<external>{%c131072}
    %5 = stream.tensor.export on(#hal.device.affinity<@__device_0>) %4 : tensor<128x256xf32> in !stream.resource<external>{%c131072} -> !hal.buffer_view
    util.return %5 : !hal.buffer_view
  }
}