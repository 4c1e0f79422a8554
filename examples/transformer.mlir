// A transformer encoder of two layers: 128 tokens, 256 features, 4 heads, 1024 hidden units.
// Its weights are named parameters, which Dispatch Lens fills with synthetic data when it times.

!tokens = tensor<128x256xf32>
!hidden = tensor<128x1024xf32>
!heads = tensor<4x128x64xf32>
!scores = tensor<4x128x128xf32>
!square = tensor<256x256xf32>
!up = tensor<256x1024xf32>
!down = tensor<1024x256xf32>
!row = tensor<128xf32>

util.global private @query0 = #flow.parameter.named<"model"::"query0"> : !square
util.global private @key0 = #flow.parameter.named<"model"::"key0"> : !square
util.global private @value0 = #flow.parameter.named<"model"::"value0"> : !square
util.global private @output0 = #flow.parameter.named<"model"::"output0"> : !square
util.global private @up0 = #flow.parameter.named<"model"::"up0"> : !up
util.global private @down0 = #flow.parameter.named<"model"::"down0"> : !down
util.global private @query1 = #flow.parameter.named<"model"::"query1"> : !square
util.global private @key1 = #flow.parameter.named<"model"::"key1"> : !square
util.global private @value1 = #flow.parameter.named<"model"::"value1"> : !square
util.global private @output1 = #flow.parameter.named<"model"::"output1"> : !square
util.global private @up1 = #flow.parameter.named<"model"::"up1"> : !up
util.global private @down1 = #flow.parameter.named<"model"::"down1"> : !down

func.func private @normalize(%x: !tokens) -> !tokens {
  %zero = arith.constant 0.0 : f32
  %share = arith.constant 0.00390625 : f32
  %epsilon = arith.constant 1.0e-5 : f32
  %none_empty = tensor.empty() : !row
  %none = linalg.fill ins(%zero : f32) outs(%none_empty : !row) -> !row
  %squares = linalg.generic {
    indexing_maps = [affine_map<(i, j) -> (i, j)>,
                     affine_map<(i, j) -> (i)>],
    iterator_types = ["parallel", "reduction"]}
    ins(%x : !tokens) outs(%none : !row) {
  ^bb0(%value: f32, %sum: f32):
    %square = arith.mulf %value, %value : f32
    %next = arith.addf %sum, %square : f32
    linalg.yield %next : f32
  } -> !row
  %empty = tensor.empty() : !tokens
  %result = linalg.generic {
    indexing_maps = [affine_map<(i, j) -> (i, j)>,
                     affine_map<(i, j) -> (i)>,
                     affine_map<(i, j) -> (i, j)>],
    iterator_types = ["parallel", "parallel"]}
    ins(%x, %squares : !tokens, !row) outs(%empty : !tokens) {
  ^bb0(%value: f32, %sum: f32, %out: f32):
    %mean = arith.mulf %sum, %share : f32
    %safe = arith.addf %mean, %epsilon : f32
    %scale = math.rsqrt %safe : f32
    %scaled = arith.mulf %value, %scale : f32
    linalg.yield %scaled : f32
  } -> !tokens
  return %result : !tokens
}

func.func private @project(%x: !tokens, %weights: !square) -> !heads {
  %zero = arith.constant 0.0 : f32
  %none_empty = tensor.empty() : !tokens
  %none = linalg.fill ins(%zero : f32) outs(%none_empty : !tokens) -> !tokens
  %flat = linalg.matmul ins(%x, %weights : !tokens, !square) outs(%none : !tokens) -> !tokens
  %split = tensor.expand_shape %flat [[0], [1, 2]] output_shape [128, 4, 64] : !tokens into tensor<128x4x64xf32>
  %empty = tensor.empty() : !heads
  %heads = linalg.transpose ins(%split : tensor<128x4x64xf32>) outs(%empty : !heads) permutation = [1, 0, 2]
  return %heads : !heads
}

func.func private @attend(%q: !heads, %k: !heads, %v: !heads) -> !tokens {
  %zero = arith.constant 0.0 : f32
  %no_scores_empty = tensor.empty() : !scores
  %no_scores = linalg.fill ins(%zero : f32) outs(%no_scores_empty : !scores) -> !scores
  %scores = linalg.batch_matmul indexing_maps = [affine_map<(h, i, j, k) -> (h, i, k)>,
                                                 affine_map<(h, i, j, k) -> (h, j, k)>,
                                                 affine_map<(h, i, j, k) -> (h, i, j)>]
    ins(%q, %k : !heads, !heads) outs(%no_scores : !scores) -> !scores
  %scale = arith.constant dense<0.125> : !scores
  %scaled = arith.mulf %scores, %scale : !scores
  %weights = linalg.softmax dimension(2) ins(%scaled : !scores) outs(%no_scores_empty : !scores) -> !scores
  %none_empty = tensor.empty() : !heads
  %none = linalg.fill ins(%zero : f32) outs(%none_empty : !heads) -> !heads
  %mixed = linalg.batch_matmul ins(%weights, %v : !scores, !heads) outs(%none : !heads) -> !heads
  %empty = tensor.empty() : tensor<128x4x64xf32>
  %joined = linalg.transpose ins(%mixed : !heads) outs(%empty : tensor<128x4x64xf32>) permutation = [1, 0, 2]
  %flat = tensor.collapse_shape %joined [[0], [1, 2]] : tensor<128x4x64xf32> into !tokens
  return %flat : !tokens
}

func.func private @layer(%x: !tokens, %query: !square, %key: !square, %value: !square, %output: !square,
                         %up: !up, %down: !down) -> !tokens {
  %zero = arith.constant 0.0 : f32
  %one = arith.constant 1.0 : f32
  %half = arith.constant 0.5 : f32
  %root_half = arith.constant 0.70710678 : f32
  %normal = func.call @normalize(%x) : (!tokens) -> !tokens
  %q = func.call @project(%normal, %query) : (!tokens, !square) -> !heads
  %k = func.call @project(%normal, %key) : (!tokens, !square) -> !heads
  %v = func.call @project(%normal, %value) : (!tokens, !square) -> !heads
  %attended = func.call @attend(%q, %k, %v) : (!heads, !heads, !heads) -> !tokens
  %none_empty = tensor.empty() : !tokens
  %none = linalg.fill ins(%zero : f32) outs(%none_empty : !tokens) -> !tokens
  %projected = linalg.matmul ins(%attended, %output : !tokens, !square) outs(%none : !tokens) -> !tokens
  %middle = arith.addf %x, %projected : !tokens
  %again = func.call @normalize(%middle) : (!tokens) -> !tokens
  %no_hidden_empty = tensor.empty() : !hidden
  %no_hidden = linalg.fill ins(%zero : f32) outs(%no_hidden_empty : !hidden) -> !hidden
  %wide = linalg.matmul ins(%again, %up : !tokens, !up) outs(%no_hidden : !hidden) -> !hidden
  %gelu = linalg.generic {
    indexing_maps = [affine_map<(i, j) -> (i, j)>,
                     affine_map<(i, j) -> (i, j)>],
    iterator_types = ["parallel", "parallel"]}
    ins(%wide : !hidden) outs(%no_hidden_empty : !hidden) {
  ^bb0(%in: f32, %out: f32):
    %argument = arith.mulf %in, %root_half : f32
    %erf = math.erf %argument : f32
    %gate = arith.addf %erf, %one : f32
    %halved = arith.mulf %in, %half : f32
    %gated = arith.mulf %halved, %gate : f32
    linalg.yield %gated : f32
  } -> !hidden
  %narrow = linalg.matmul ins(%gelu, %down : !hidden, !down) outs(%none : !tokens) -> !tokens
  %result = arith.addf %middle, %narrow : !tokens
  return %result : !tokens
}

func.func @main(%x0: !tokens) -> !tokens {
  %query0 = util.global.load @query0 : !square
  %key0 = util.global.load @key0 : !square
  %value0 = util.global.load @value0 : !square
  %output0 = util.global.load @output0 : !square
  %up0 = util.global.load @up0 : !up
  %down0 = util.global.load @down0 : !down
  %x1 = func.call @layer(%x0, %query0, %key0, %value0, %output0, %up0, %down0)
    : (!tokens, !square, !square, !square, !square, !up, !down) -> !tokens
  %query1 = util.global.load @query1 : !square
  %key1 = util.global.load @key1 : !square
  %value1 = util.global.load @value1 : !square
  %output1 = util.global.load @output1 : !square
  %up1 = util.global.load @up1 : !up
  %down1 = util.global.load @down1 : !down
  %x2 = func.call @layer(%x1, %query1, %key1, %value1, %output1, %up1, %down1)
    : (!tokens, !square, !square, !square, !square, !up, !down) -> !tokens
  return %x2 : !tokens
}
