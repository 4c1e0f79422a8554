// A classifier whose softmax forgets to subtract the maximum. The exponential overflows, Inf / Inf is NaN, and the
// last step turns NaN into 0, so the result looks harmless.

!features = tensor<16x64xf32>
!weights = tensor<64x32xf32>
!logits = tensor<16x32xf32>
!sums = tensor<16xf32>
!mixing = tensor<32x8xf32>
!result = tensor<16x8xf32>

func.func @main(%x: !features, %weights: !weights, %mixing: !mixing) -> !result {
  %zero = arith.constant 0.0 : f32
  %sharpness = arith.constant 20.0 : f32
  %none_empty = tensor.empty() : !logits
  %none = linalg.fill ins(%zero : f32) outs(%none_empty : !logits) -> !logits
  %logits = linalg.matmul ins(%x, %weights : !features, !weights) outs(%none : !logits) -> !logits
  %powers = linalg.generic {
    indexing_maps = [affine_map<(i, j) -> (i, j)>,
                     affine_map<(i, j) -> (i, j)>],
    iterator_types = ["parallel", "parallel"]}
    ins(%logits : !logits) outs(%none_empty : !logits) {
  ^bb0(%logit: f32, %out: f32):
    %sharp = arith.mulf %logit, %sharpness : f32
    %power = math.exp %sharp : f32
    linalg.yield %power : f32
  } -> !logits
  %no_sums_empty = tensor.empty() : !sums
  %no_sums = linalg.fill ins(%zero : f32) outs(%no_sums_empty : !sums) -> !sums
  %sums = linalg.generic {
    indexing_maps = [affine_map<(i, j) -> (i, j)>,
                     affine_map<(i, j) -> (i)>],
    iterator_types = ["parallel", "reduction"]}
    ins(%powers : !logits) outs(%no_sums : !sums) {
  ^bb0(%power: f32, %sum: f32):
    %next = arith.addf %sum, %power : f32
    linalg.yield %next : f32
  } -> !sums
  %shares = linalg.generic {
    indexing_maps = [affine_map<(i, j) -> (i, j)>,
                     affine_map<(i, j) -> (i)>,
                     affine_map<(i, j) -> (i, j)>],
    iterator_types = ["parallel", "parallel"]}
    ins(%powers, %sums : !logits, !sums) outs(%none_empty : !logits) {
  ^bb0(%power: f32, %sum: f32, %out: f32):
    %share = arith.divf %power, %sum : f32
    linalg.yield %share : f32
  } -> !logits
  %nothing_empty = tensor.empty() : !result
  %nothing = linalg.fill ins(%zero : f32) outs(%nothing_empty : !result) -> !result
  %mixed = linalg.matmul ins(%shares, %mixing : !logits, !mixing) outs(%nothing : !result) -> !result
  %positive = linalg.generic {
    indexing_maps = [affine_map<(i, j) -> (i, j)>,
                     affine_map<(i, j) -> (i, j)>],
    iterator_types = ["parallel", "parallel"]}
    ins(%mixed : !result) outs(%nothing_empty : !result) {
  ^bb0(%in: f32, %out: f32):
    %is_positive = arith.cmpf ogt, %in, %zero : f32
    %kept = arith.select %is_positive, %in, %zero : f32
    linalg.yield %kept : f32
  } -> !result
  return %positive : !result
}
