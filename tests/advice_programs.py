"""Input programs that each need one piece of advice, and the same programs once it has been followed."""

from string import Template

_MATMUL = Template("""
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty() : tensor<${rows}x1024xf32>
  %filled = linalg.fill ins(%zero : f32) outs(%empty : tensor<${rows}x1024xf32>) -> tensor<${rows}x1024xf32>
  %y = linalg.matmul ins(%x, %w : tensor<${rows}x1024xf32>, tensor<1024x1024xf32>)
         outs(%filled : tensor<${rows}x1024xf32>) -> tensor<${rows}x1024xf32>
""")
_MAP = "affine_map<(i, j) -> (i, j)>"
_TRANSPOSE = """
  %blank = tensor.empty() : tensor<1024x1024xf32>
  %w = linalg.transpose ins(%stored : tensor<1024x1024xf32>) outs(%blank : tensor<1024x1024xf32>) permutation = [1, 0]
"""
_AS_BATCH = "tensor<1024x1024xf32> into tensor<1x1024x1024xf32>"
_DEQUANTIZE = f"""
  %blank = tensor.empty() : tensor<1024x1024xf32>
  %w = linalg.generic {{indexing_maps = [{_MAP}, {_MAP}], iterator_types = ["parallel", "parallel"]}}
         ins(%stored : tensor<1024x1024xi8>) outs(%blank : tensor<1024x1024xf32>) {{
  ^bb0(%in: i8, %out: f32):
    %scale = arith.constant 0.01 : f32
    %wide = arith.extsi %in : i8 to i32
    %real = arith.sitofp %wide : i32 to f32
    %scaled = arith.mulf %real, %scale : f32
    linalg.yield %scaled : f32
  }} -> tensor<1024x1024xf32>
"""
_NORMALIZE = """
  %blank = tensor.empty() : tensor<1024x1024xf32>
  %w = linalg.softmax dimension(1) ins(%stored : tensor<1024x1024xf32>) outs(%blank : tensor<1024x1024xf32>)
         -> tensor<1024x1024xf32>
"""


def linear(preparation, element="f32", rows=4):
    """A layer whose weight is a parameter that `preparation` turns into `%w`."""
    stored = f"tensor<1024x1024x{element}>"
    return f"""
util.global private @weight = #flow.parameter.named<"model"::"model.layers.0.proj.weight"> : {stored}
util.func public @main(%x: tensor<{rows}x1024xf32>) -> tensor<{rows}x1024xf32> {{
  %stored = util.global.load @weight : {stored}
  {preparation}{_MATMUL.substitute(rows=rows)}
  util.return %y : tensor<{rows}x1024xf32>
}}"""


# PyTorch's linear layers come as batched products, whose transposes IREE does not fold by default.
TRANSPOSED = (
    linear(_TRANSPOSE + "%b = tensor.expand_shape %w [[0, 1], [2]] output_shape [1, 1024, 1024] : " + _AS_BATCH)
    .replace("tensor<4x1024xf32>", "tensor<1x4x1024xf32>")
    .replace("linalg.matmul ins(%x, %w", "linalg.batch_matmul ins(%x, %b")
    .replace(", tensor<1024x1024xf32>)", ", tensor<1x1024x1024xf32>)")
)
NORMALIZED = linear(_NORMALIZE)
QUANTIZED = linear(_DEQUANTIZE, "i8")
PLAIN = linear("%w = tensor.cast %stored : tensor<1024x1024xf32> to tensor<1024x1024xf32>", rows=64)

_CACHE = "tensor<4096x256xf32>"
_STEP = "%next = tensor.insert_slice %row into %cache[%position, 0] [1, 256] [1, 1] : tensor<1x256xf32> into " + _CACHE
COPIED_CACHE = f"""
util.func public @main(%cache: {_CACHE}, %row: tensor<1x256xf32>) -> tensor<4097x256xf32> {{
  %next = tensor.concat dim(0) %cache, %row : ({_CACHE}, tensor<1x256xf32>) -> tensor<4097x256xf32>
  util.return %next : tensor<4097x256xf32>
}}"""
CACHE_IN_PLACE = f"""
util.global private mutable @cache = dense<0.0> : {_CACHE}
util.func public @main(%row: tensor<1x256xf32>) {{
  %position = arith.constant 7 : index
  %cache = util.global.load @cache : {_CACHE}
  {_STEP}
  util.global.store %next, @cache : {_CACHE}
  util.return
}}"""

_HEADS = "tensor<4x512x32xf32>"
_SCORES = "tensor<4x512x512xf32>"
UNFUSED_ATTENTION = f"""
util.func public @main(%q: {_HEADS}, %k: tensor<4x32x512xf32>, %v: {_HEADS}) -> {_HEADS} {{
  %zero = arith.constant 0.0 : f32
  %square = tensor.empty() : {_SCORES}
  %no_scores = linalg.fill ins(%zero : f32) outs(%square : {_SCORES}) -> {_SCORES}
  %scores = linalg.batch_matmul ins(%q, %k : {_HEADS}, tensor<4x32x512xf32>) outs(%no_scores : {_SCORES}) -> {_SCORES}
  %shares = linalg.softmax dimension(2) ins(%scores : {_SCORES}) outs(%square : {_SCORES}) -> {_SCORES}
  %empty = tensor.empty() : {_HEADS}
  %filled = linalg.fill ins(%zero : f32) outs(%empty : {_HEADS}) -> {_HEADS}
  %y = linalg.batch_matmul ins(%shares, %v : {_SCORES}, {_HEADS}) outs(%filled : {_HEADS}) -> {_HEADS}
  util.return %y : {_HEADS}
}}"""
FUSED_ATTENTION = f"""
util.func public @main(%q: {_HEADS}, %k: {_HEADS}, %v: {_HEADS}) -> {_HEADS} {{
  %one = arith.constant 1.0 : f32
  %empty = tensor.empty() : {_HEADS}
  %y = iree_linalg_ext.attention <indexing_maps = [
         affine_map<(h, m, d, k, n) -> (h, m, d)>, affine_map<(h, m, d, k, n) -> (h, k, d)>,
         affine_map<(h, m, d, k, n) -> (h, k, n)>, affine_map<(h, m, d, k, n) -> ()>,
         affine_map<(h, m, d, k, n) -> (h, m, n)>]>
         ins(%q, %k, %v, %one : {_HEADS}, {_HEADS}, {_HEADS}, f32) outs(%empty : {_HEADS}) {{
  ^bb0(%score: f32):
    iree_linalg_ext.yield %score : f32
  }} -> {_HEADS}
  util.return %y : {_HEADS}
}}"""

_CHOICE = Template("""
util.func public @main(%x: tensor<64xf32>) -> tensor<64xf32> {
  %first = arith.constant 0 : index
  %zero = arith.constant dense<0.0> : tensor<64xf32>
  %y = math.tanh %x : tensor<64xf32>
  %signs = arith.cmpf ogt, %y, %zero : tensor<64xf32>
  $choice
  util.return %z : tensor<64xf32>
}""")
HOST_BRANCH = _CHOICE.substitute(
    choice="""%sign = tensor.extract %signs[%first] : tensor<64xi1>
  %z = scf.if %sign -> tensor<64xf32> {
    %grown = math.exp %y : tensor<64xf32>
    scf.yield %grown : tensor<64xf32>
  } else {
    %flipped = arith.negf %y : tensor<64xf32>
    scf.yield %flipped : tensor<64xf32>
  }"""
)
DEVICE_SELECT = _CHOICE.substitute(
    choice="""%head = tensor.extract_slice %signs[0] [1] [1] : tensor<64xi1> to tensor<i1>
  %blank = tensor.empty() : tensor<64xi1>
  %sign = linalg.broadcast ins(%head : tensor<i1>) outs(%blank : tensor<64xi1>) dimensions = [0]
  %grown = math.exp %y : tensor<64xf32>
  %flipped = arith.negf %y : tensor<64xf32>
  %z = arith.select %sign, %grown, %flipped : tensor<64xi1>, tensor<64xf32>"""
)
