"""Input programs that the tests have IREE compile."""

from tests.support import tensor


def contraction(op, left, right, result, attributes="", element="f32", wide=None):
    a, b, c = tensor(left, element), tensor(right, element), tensor(result, wide or element)
    return f"""func.func @main(%a: {a}, %b: {b}) -> {c} {{
  %zero = arith.constant {"0" if element[0] == "i" else "0.0"} : {wide or element}
  %empty = tensor.empty() : {c}
  %none = linalg.fill ins(%zero : {wide or element}) outs(%empty : {c}) -> {c}
  %c = linalg.{op} {attributes} ins(%a, %b : {a}, {b}) outs(%none : {c}) -> {c}
  return %c : {c}
}}"""


# tanh(x W1) W2 and x W1 again, with inline weights: three dispatches, a transient and a constant.
_WEIGHTS = ", ".join(
    f"[{', '.join(str((row * 7 + column * 3) % 5 - 2) + '.0' for column in range(24))}]" for row in range(16)
)
LAYERS = f"""func.func @main(%x: tensor<5x16xf32>, %second: tensor<24x8xf32>) -> tensor<5x8xf32> {{
  %zero = arith.constant 0.0 : f32
  %first = arith.constant dense<[{_WEIGHTS}]> : tensor<16x24xf32>
  %wide = tensor.empty() : tensor<5x24xf32>
  %no_wide = linalg.fill ins(%zero : f32) outs(%wide : tensor<5x24xf32>) -> tensor<5x24xf32>
  %product = linalg.matmul ins(%x, %first : tensor<5x16xf32>, tensor<16x24xf32>) outs(%no_wide : tensor<5x24xf32>) -> tensor<5x24xf32>
  %hidden = math.tanh %product : tensor<5x24xf32>
  %narrow = tensor.empty() : tensor<5x8xf32>
  %none = linalg.fill ins(%zero : f32) outs(%narrow : tensor<5x8xf32>) -> tensor<5x8xf32>
  %logits = linalg.matmul ins(%hidden, %second : tensor<5x24xf32>, tensor<24x8xf32>) outs(%none : tensor<5x8xf32>) -> tensor<5x8xf32>
  %shares = linalg.softmax dimension(1) ins(%logits : tensor<5x8xf32>) outs(%narrow : tensor<5x8xf32>) -> tensor<5x8xf32>
  return %shares : tensor<5x8xf32>
}}"""

# Halves a vector until its first element is small: a loop that only a run decides.
UNTIL_SMALL = """func.func @main(%x: tensor<12xf32>) -> tensor<12xf32> {
  %c0 = arith.constant 0 : index
  %one = arith.constant 1.0 : f32
  %half = arith.constant dense<0.5> : tensor<12xf32>
  %result = scf.while (%now = %x) : (tensor<12xf32>) -> tensor<12xf32> {
    %first = tensor.extract %now[%c0] : tensor<12xf32>
    %is_large = arith.cmpf ogt, %first, %one : f32
    scf.condition(%is_large) %now : tensor<12xf32>
  } do {
  ^bb0(%large: tensor<12xf32>):
    %halved = arith.mulf %large, %half : tensor<12xf32>
    scf.yield %halved : tensor<12xf32>
  }
  return %result : tensor<12xf32>
}"""

# Squares and shifts a vector once for each of its n elements.
N_TIMES = """func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = tensor.dim %x, %c0 : tensor<?xf32>
  %result = scf.for %turn = %c0 to %n step %c1 iter_args(%now = %x) -> tensor<?xf32> {
    %next = arith.addf %now, %x : tensor<?xf32>
    scf.yield %next : tensor<?xf32>
  }
  return %result : tensor<?xf32>
}"""

RUNNING_SUM = """util.global private mutable @sum = dense<1.0> : tensor<6xf32>
func.func @main(%x: tensor<6xf32>) -> tensor<6xf32> {
  %before = util.global.load @sum : tensor<6xf32>
  %after = arith.addf %before, %x : tensor<6xf32>
  util.global.store %after, @sum : tensor<6xf32>
  return %after : tensor<6xf32>
}"""

SLICES = """func.func @main(%x: tensor<6x4xf32>, %rows: tensor<2x4xf32>) -> (tensor<6x4xf32>, tensor<3x4xf32>) {
  %negated = arith.negf %x : tensor<6x4xf32>
  %updated = tensor.insert_slice %rows into %negated[3, 0] [2, 4] [1, 1] : tensor<2x4xf32> into tensor<6x4xf32>
  %part = tensor.extract_slice %updated[2, 0] [3, 4] [1, 1] : tensor<6x4xf32> to tensor<3x4xf32>
  %squared = arith.mulf %part, %part : tensor<3x4xf32>
  return %updated, %squared : tensor<6x4xf32>, tensor<3x4xf32>
}"""

SCALED_BY_PARAMETER = """util.global private @scale = #flow.parameter.named<"model"::"scale"> : tensor<8xf32>
func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> {
  %scale = util.global.load @scale : tensor<8xf32>
  %scaled = arith.mulf %x, %scale : tensor<8xf32>
  return %scaled : tensor<8xf32>
}"""

LOOKUP = """func.func @main(%table: tensor<10xi32>, %ids: tensor<20xi32>) -> tensor<20xi32> {
  %empty = tensor.empty() : tensor<20xi32>
  %found = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
    ins(%ids : tensor<20xi32>) outs(%empty : tensor<20xi32>) {
  ^bb0(%id: i32, %out: i32):
    %index = arith.index_cast %id : i32 to index
    %entry = tensor.extract %table[%index] : tensor<10xi32>
    %quotient = arith.divsi %id, %entry : i32
    linalg.yield %quotient : i32
  } -> tensor<20xi32>
  return %found : tensor<20xi32>
}"""


def commands(body, access="writeonly", kernel="%result = arith.negf %loaded : tensor<16xf32>", size=256):
    """Stream IR written by hand. `body` holds commands on `%slab`; `@step::@step` reads 64 bytes and writes 64."""
    bound = "!iree_tensor_ext.dispatch.tensor<{}:tensor<16xf32>>".format
    body = body.replace("$slab", "!stream.resource<transient>{%size}")
    return f"""stream.executable private @step {{
  stream.executable.export public @step
  builtin.module {{
    func.func @step(%from: !stream.binding {{stream.alignment = 64 : index}}, %to: !stream.binding {{stream.alignment = 64 : index}}) {{
      %c0 = arith.constant 0 : index
      %source = stream.binding.subspan %from[%c0] : !stream.binding -> {bound("readonly")}
      %target = stream.binding.subspan %to[%c0] : !stream.binding -> {bound(access)}
      %loaded = iree_tensor_ext.dispatch.tensor.load %source, offsets = [0], sizes = [16], strides = [1] : {bound("readonly")} -> tensor<16xf32>
      {kernel}
      iree_tensor_ext.dispatch.tensor.store %result, %target, offsets = [0], sizes = [16], strides = [1] : tensor<16xf32> -> {bound(access)}
      return
    }}
  }}
}}
util.func public @main() {{
  %zero = arith.constant 0 : i32
{"".join(f"  %c{number} = arith.constant {number} : index{chr(10)}" for number in (0, 32, 64, 72, 128, 192, 256))}  %size = arith.constant {size} : index
  %memory, %ready = stream.resource.alloca uninitialized : !stream.resource<transient>{{%size}} => !stream.timepoint
  %done = stream.cmd.execute await(%ready) => with(%memory as %slab: !stream.resource<transient>{{%size}}) {{
{body}
  }} => !stream.timepoint
  util.return
}}
"""


def step(source, target, modes="ro wo", length=64):
    first, second = modes.split()
    return f"    stream.cmd.dispatch @step::@step {{\n      {first} %slab[%c{source} for %c{length}] : $slab,\n      {second} %slab[%c{target} for %c{length}] : $slab\n    }}\n"


FILL = "    stream.cmd.fill %zero, %slab[%c0 for %c64] : i32 -> $slab\n"

ENDLESS_KERNEL = commands(
    FILL + step(0, 64),
    kernel="""%c1 = arith.constant 1 : index
      %end = arith.constant 1000000000000000 : index
      %result = scf.for %turn = %c0 to %end step %c1 iter_args(%now = %loaded) -> tensor<16xf32> {
        %next = math.cos %now : tensor<16xf32>
        scf.yield %next : tensor<16xf32>
      }""",
)

# Picks a vector by one of its own elements, and overwrites another of them.
SWITCH = """func.func @main(%x: tensor<6xf32>) -> tensor<6xf32> {
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %second = tensor.extract %x[%c1] : tensor<6xf32>
  %choice = arith.fptosi %second : f32 to i32
  %negated = arith.negf %x : tensor<6xf32>
  cf.switch %choice : i32, [default: ^store(%x : tensor<6xf32>), 0: ^keep, 1: ^store(%negated : tensor<6xf32>)]
^store(%chosen: tensor<6xf32>):
  %changed = flow.tensor.store %second, %chosen[%c3] : tensor<6xf32>
  flow.tensor.trace "changed" = [%changed : tensor<6xf32>]
  return %changed : tensor<6xf32>
^keep:
  return %x : tensor<6xf32>
}"""

PACKED_BITS = """!bits = tensor<40xi1, #iree_encoding.packed_storage>
func.func @main(%x: tensor<5xi8>, %y: tensor<40xi8>) -> tensor<5xi8> {
  %given = flow.tensor.bitcast %x : tensor<5xi8> -> !bits
  %empty = tensor.empty() : !bits
  %flipped = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
    ins(%given, %y : !bits, tensor<40xi8>) outs(%empty : !bits) {
  ^bb0(%bit: i1, %byte: i8, %out: i1):
    %low = arith.trunci %byte : i8 to i1
    %either = arith.xori %bit, %low : i1
    linalg.yield %either : i1
  } -> !bits
  %bytes = flow.tensor.bitcast %flipped : !bits -> tensor<5xi8>
  return %bytes : tensor<5xi8>
}"""

RANDOM = """func.func @main(%x: tensor<3x8xf32>) -> tensor<3x8xf32> {
  %low = arith.constant -2.0 : f64
  %high = arith.constant 5.0 : f64
  %seed = arith.constant 42 : i32
  %drawn = linalg.fill_rng_2d ins(%low, %high, %seed : f64, f64, i32) outs(%x : tensor<3x8xf32>) -> tensor<3x8xf32>
  return %drawn : tensor<3x8xf32>
}"""

# IREE 3.14 adds a batch loop to a convolution without one, and leaves `linalg.index` pointing at the old loop.
MISCOMPILED_WINDOW = """func.func @main(%signal: tensor<9x7x4xi32>, %taps: tensor<3x2xi32>) -> tensor<7x6x4xi32> {
  %zeros = arith.constant dense<0> : tensor<7x6x4xi32>
  %sums = linalg.generic {iterator_types = ["parallel", "parallel", "parallel", "reduction", "reduction"],
      indexing_maps = [affine_map<(h, w, c, r, s) -> (h + r, w + s, c)>, affine_map<(h, w, c, r, s) -> (r, s)>,
                       affine_map<(h, w, c, r, s) -> (h, w, c)>]}
      ins(%signal, %taps : tensor<9x7x4xi32>, tensor<3x2xi32>) outs(%zeros : tensor<7x6x4xi32>) {
  ^bb0(%sample: i32, %tap: i32, %sum: i32):
    %w = linalg.index 1 : index
    %column = arith.index_cast %w : index to i32
    %product = arith.muli %sample, %tap : i32
    %term = arith.muli %product, %column : i32
    %next = arith.addi %sum, %term : i32
    linalg.yield %next : i32
  } -> tensor<7x6x4xi32>
  return %sums : tensor<7x6x4xi32>
}"""
