// Similarities between any number n of rows, so that work and memory grow with n².

func.func @main(%rows: tensor<?x64xf32>) -> tensor<?x64xf32> {
  %zero = arith.constant 0.0 : f32
  %c0 = arith.constant 0 : index
  %n = tensor.dim %rows, %c0 : tensor<?x64xf32>
  %square = tensor.empty(%n, %n) : tensor<?x?xf32>
  %no_scores = linalg.fill ins(%zero : f32) outs(%square : tensor<?x?xf32>) -> tensor<?x?xf32>
  %scores = linalg.matmul indexing_maps = [affine_map<(i, j, k) -> (i, k)>,
                                           affine_map<(i, j, k) -> (j, k)>,
                                           affine_map<(i, j, k) -> (i, j)>]
    ins(%rows, %rows : tensor<?x64xf32>, tensor<?x64xf32>) outs(%no_scores : tensor<?x?xf32>) -> tensor<?x?xf32>
  %weights = linalg.softmax dimension(1) ins(%scores : tensor<?x?xf32>) outs(%square : tensor<?x?xf32>) -> tensor<?x?xf32>
  %empty = tensor.empty(%n) : tensor<?x64xf32>
  %none = linalg.fill ins(%zero : f32) outs(%empty : tensor<?x64xf32>) -> tensor<?x64xf32>
  %mixed = linalg.matmul ins(%weights, %rows : tensor<?x?xf32>, tensor<?x64xf32>)
    outs(%none : tensor<?x64xf32>) -> tensor<?x64xf32>
  return %mixed : tensor<?x64xf32>
}
