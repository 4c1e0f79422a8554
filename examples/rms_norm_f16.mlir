// Two products with an RMS norm between them, all in f16. Some activations are in the hundreds, as in many language
// models, and their squares overflow. With each f16 changed to f32, the file is its own reference.

!tokens = tensor<16x64xf16>
!weights = tensor<64x64xf16>
!row = tensor<16xf16>

#each = affine_map<(i, j) -> (i, j)>
#by_row = affine_map<(i, j) -> (i)>

func.func @main(%x: !tokens, %first: !weights, %second: !weights) -> !tokens {
  %zeros = arith.constant dense<0.0> : !tokens
  %gain = arith.constant dense<30.0> : !tokens
  %share = arith.constant 0.015625 : f16
  %product = linalg.matmul ins(%x, %first : !tokens, !weights) outs(%zeros : !tokens) -> !tokens
  %hidden = arith.mulf %product, %gain : !tokens
  %no_squares = arith.constant dense<0.0> : !row
  %mean_squares = linalg.generic {indexing_maps = [#each, #by_row], iterator_types = ["parallel", "reduction"]}
    ins(%hidden : !tokens) outs(%no_squares : !row) {
  ^bb0(%value: f16, %sum: f16):
    %square = arith.mulf %value, %value : f16
    %term = arith.mulf %square, %share : f16
    %next = arith.addf %sum, %term : f16
    linalg.yield %next : f16
  } -> !row
  %normalized = linalg.generic {indexing_maps = [#each, #by_row, #each], iterator_types = ["parallel", "parallel"]}
    ins(%hidden, %mean_squares : !tokens, !row) outs(%zeros : !tokens) {
  ^bb0(%value: f16, %mean_square: f16, %out: f16):
    %root = math.sqrt %mean_square : f16
    %scaled = arith.divf %value, %root : f16
    linalg.yield %scaled : f16
  } -> !tokens
  %result = linalg.matmul ins(%normalized, %second : !tokens, !weights) outs(%zeros : !tokens) -> !tokens
  return %result : !tokens
}
