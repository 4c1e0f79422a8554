// Sums each 3x3 window of an image, and multiplies the sum by the number of its channel.
// IREE 3.14 compiles this wrongly; `dispatchlens bisect examples/channel_gain.mlir` names the pass.
func.func @main(%image: tensor<6x7x4xf32>, %window: tensor<3x3xf32>) -> tensor<4x5x4xf32> {
  %none = arith.constant dense<0.0> : tensor<4x5x4xf32>
  %sums = linalg.generic {
      indexing_maps = [affine_map<(y, x, c, i, j) -> (y + i, x + j, c)>,
                       affine_map<(y, x, c, i, j) -> (i, j)>,
                       affine_map<(y, x, c, i, j) -> (y, x, c)>],
      iterator_types = ["parallel", "parallel", "parallel", "reduction", "reduction"]}
      ins(%image, %window : tensor<6x7x4xf32>, tensor<3x3xf32>) outs(%none : tensor<4x5x4xf32>) {
  ^bb0(%pixel: f32, %weight: f32, %so_far: f32):
    %channel = linalg.index 2 : index
    %whole = arith.index_cast %channel : index to i32
    %gain = arith.sitofp %whole : i32 to f32
    %scaled = arith.mulf %pixel, %gain : f32
    %term = arith.mulf %scaled, %weight : f32
    %sum = arith.addf %so_far, %term : f32
    linalg.yield %sum : f32
  } -> tensor<4x5x4xf32>
  return %sums : tensor<4x5x4xf32>
}
