import itertools

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from tests.support import assert_close, check_kernel, our_results, small_integers

ZEROS = "%zero = arith.constant 0.0 : f32\n%none = linalg.fill ins(%zero : f32) outs(%empty0 : $o0) -> $o0\n"
INDICES = "".join(f"%c{number} = arith.constant {number} : index\n" for number in range(5))


def named(op, attributes=""):
    return f"{ZEROS}%out0 = linalg.{op} {attributes} ins(%in0, %in1 : $i0, $i1) outs(%none : $o0) -> $o0"


@pytest.mark.parametrize(
    ("op", "letters", "sizes"),
    [
        ("matmul", "mk,kn->mn", {"m": 67, "k": 33, "n": 129}),
        ("matmul", "mk,kn->mn", {"m": 19, "k": 7001, "n": 70}),
        ("matmul", "mk,kn->mn", {"m": 400, "k": 64, "n": 3}),
        ("matmul", "mk,kn->mn", {"m": 192, "k": 256, "n": 256}),
        ("matmul", "mk,kn->mn", {"m": 301, "k": 2060, "n": 100}),
        ("matmul", "mk,kn->mn", {"m": 301, "k": 2061, "n": 100}),
        ("matmul_transpose_a", "km,kn->mn", {"m": 21, "k": 40, "n": 35}),
        ("matmul_transpose_b", "mk,nk->mn", {"m": 21, "k": 40, "n": 35}),
        ("batch_matmul", "bmk,bkn->bmn", {"b": 3, "m": 13, "k": 8, "n": 64}),
        ("matvec", "mk,k->m", {"m": 37, "k": 515}),
        ("vecmat", "k,kn->n", {"k": 131, "n": 777}),
        ("dot", "k,k->", {"k": 1000}),
        ("mmt4d", "mkac,nkbc->mnab", {"m": 3, "n": 2, "k": 5, "a": 8, "b": 8, "c": 2}),
    ],
)
def test_contractions(op, letters, sizes):
    a, b = (
        small_integers([sizes[each] for each in side], seed=seed)
        for seed, side in enumerate(letters.partition("->")[0].split(","))
    )
    check_kernel(named(op), [a, b], np.einsum(letters, a, b))


@pytest.mark.parametrize("shape", [(40, 256), (5, 512), (256, 23)])
def test_transposes_whose_rows_share_cache_sets(shape):
    values = small_integers(shape)
    check_kernel(
        "%out0 = linalg.transpose ins(%in0 : $i0) outs(%empty0 : $o0) permutation = [1, 0]", [values], values.T
    )


@pytest.mark.parametrize("depth", [6, 3001])
def test_i8_products_are_exact(depth):
    a, b = (
        np.random.default_rng(0).choice(np.array([-128, 127, 3], np.int8), shape) for shape in ((9, depth), (depth, 37))
    )
    check_kernel(named("matmul").replace("0.0", "0").replace("f32", "i32"), [a, b], a.astype(np.int32) @ b)


@pytest.mark.parametrize(("stride", "dilation"), [(1, 1), (2, 1), (1, 2)])
def test_convolutions_and_pooling(stride, dilation):
    image, weights = small_integers((2, 13, 21, 5)), small_integers((3, 3, 5, 19))
    windows = sliding_window_view(image, (2 * dilation + 1,) * 2, (1, 2))[
        :, ::stride, ::stride, :, ::dilation, ::dilation
    ]
    attributes = f"{{strides = dense<{stride}> : tensor<2xi64>, dilations = dense<{dilation}> : tensor<2xi64>}}"
    check_kernel(
        named("conv_2d_nhwc_hwcf", attributes), [image, weights], np.einsum("nhwcij,ijcf->nhwf", windows, weights)
    )
    check_kernel(
        named("conv_2d_nchw_fchw", attributes),
        [image.transpose(0, 3, 1, 2), weights.transpose(3, 2, 0, 1)],
        np.einsum("nhwcij,ijcf->nfhw", windows, weights),
    )
    check_kernel(
        named("depthwise_conv_2d_nhwc_hwc", attributes),
        [image, weights[..., 0]],
        np.einsum("nhwcij,ijc->nhwc", windows, weights[..., 0]),
    )
    check_kernel(
        named("pooling_nchw_max", attributes),
        [image.transpose(0, 3, 1, 2), weights[..., 0, 0]],
        windows.max((4, 5), initial=0).transpose(0, 3, 1, 2),
    )


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_softmax_and_reduction_along_each_axis(axis):
    x = small_integers((5, 70, 37))
    powers = np.exp(x - x.max(axis, keepdims=True))
    check_kernel(
        f"%out0 = linalg.softmax dimension({axis}) ins(%in0 : $i0) outs(%empty0 : $o0) -> $o0",
        [x],
        powers / powers.sum(axis, keepdims=True),
        1e-5,
    )
    check_kernel(
        f"{ZEROS}%out0 = linalg.reduce {{ arith.addf }} ins(%in0 : $i0) outs(%none : $o0) dimensions = [{axis}]",
        [x],
        x.sum(axis),
    )


@pytest.mark.parametrize(
    ("shape", "order", "dtype"),
    [((33, 50), (1, 0), np.float32), ((3, 7, 20), (2, 0, 1), np.int8), ((300, 500), (1, 0), np.float64)],
)
def test_transposes(shape, order, dtype):
    x = np.arange(np.prod(shape)).reshape(shape).astype(dtype)
    check_kernel(
        f"%out0 = linalg.transpose ins(%in0 : $i0) outs(%empty0 : $o0) permutation = {list(order)}",
        [x],
        x.transpose(order),
    )


X = np.arange(60, dtype=np.float32).reshape(6, 10)
PACKED = np.pad(X, ((0, 2), (0, 2))).reshape(2, 4, 3, 4).transpose(2, 0, 1, 3)
TILES = "outer_dims_perm = [1, 0] inner_dims_pos = [0, 1] inner_tiles = [4, 4]"


@pytest.mark.parametrize(
    ("body", "inputs", "expected"),
    [
        ("%out0 = tensor.extract_slice %in0[2, 1] [1, 4] [1, 2] : $i0 to $o0", [X], X[2, 1:9:2]),
        (
            "%out0 = tensor.insert_slice %in1 into %in0[1, 3] [2, 1] [3, 1] : $i1 into $i0",
            [X, np.float32([-1, -2])],
            np.where(X == 13, -1, np.where(X == 43, -2, X)),
        ),
        ("%out0 = tensor.collapse_shape %in0 [[0, 1]] : $i0 into $o0", [X], X.reshape(60)),
        (
            "%out0 = tensor.expand_shape %in0 [[0], [1, 2]] output_shape [6, 2, 5] : $i0 into $o0",
            [X],
            X.reshape(6, 2, 5),
        ),
        ("%out0 = tensor.concat dim(1) %in0, %in1 : ($i0, $i1) -> $o0", [X, -X[:, :3]], np.hstack([X, -X[:, :3]])),
        (
            "%v = arith.constant 7.0 : f32\n%out0 = tensor.pad %in0 low[1, 2] high[0, 3] {\n^bb0(%i: index, %j: index):\ntensor.yield %v : f32\n} : $i0 to $o0",
            [X],
            np.pad(X, ((1, 0), (2, 3)), constant_values=7),
        ),
        (
            f"%v = arith.constant 0.0 : f32\n%out0 = linalg.pack %in0 padding_value(%v : f32) {TILES} into %empty0 : $i0 -> $o0",
            [X],
            PACKED,
        ),
        (f"%out0 = linalg.unpack %in0 {TILES} into %empty0 : $i0 -> $o0", [PACKED], X),
        (
            "%out0 = linalg.broadcast ins(%in0 : $i0) outs(%empty0 : $o0) dimensions = [1]",
            [X[0]],
            np.repeat(X[0][:, None], 3, 1),
        ),
    ],
    ids=["extract", "insert", "collapse", "expand", "concat", "pad", "pack", "unpack", "broadcast"],
)
def test_data_movement(body, inputs, expected):
    check_kernel(body, inputs, expected)


def test_a_loop_that_carries_and_reverses_a_tensor():
    body = f"""{INDICES}%out0 = scf.for %turn = %c0 to %c3 step %c1 iter_args(%now = %in0) -> $o0 {{
      %flipped = linalg.generic {{indexing_maps = [affine_map<(i) -> (9 - i)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]}} ins(%now : $o0) outs(%empty0 : $o0) {{
      ^bb0(%in: f32, %out: f32):
        linalg.yield %in : f32
      }} -> $o0
      %next = arith.subf %flipped, %in0 : $o0
      scf.yield %next : $o0
    }}"""
    x = X[1] ** 2
    check_kernel(body, [x], ((x[::-1] - x)[::-1] - x)[::-1] - x)


def test_a_value_survives_an_update_of_its_tensor():
    body = f"""{INDICES}%first = tensor.insert_slice %in1 into %in0[0] [2] [1] : $i1 into $i0
      %second = tensor.insert_slice %in1 into %first[1] [2] [1] : $i1 into $i0
      %out0 = arith.subf %second, %first : $o0"""
    check_kernel(body, [np.float32([1, 2, 3, 4]), np.float32([10, 30])], np.float32([0, -20, 27, 0]))


def test_forall_and_conditions():
    body = f"""{INDICES}%out0 = scf.forall (%row) in (6) shared_outs(%shared = %empty0) -> ($o0) {{
      %line = tensor.extract_slice %in0[%row, 0] [1, 10] [1, 1] : $i0 to tensor<10xf32>
      %is_early = arith.cmpi slt, %row, %c2 : index
      %chosen = scf.if %is_early -> tensor<10xf32> {{
        %negated = arith.negf %line : tensor<10xf32>
        scf.yield %negated : tensor<10xf32>
      }} else {{
        scf.yield %line : tensor<10xf32>
      }}
      scf.forall.in_parallel {{
        tensor.parallel_insert_slice %chosen into %shared[%row, 0] [1, 10] [1, 1] : tensor<10xf32> into $o0
      }}
    }}"""
    check_kernel(body, [X], np.where(X < 20, -X, X))


def test_a_loop_inside_a_body_whose_length_depends_on_the_element():
    body = f"""{INDICES}%out0 = linalg.map ins(%in0 : $i0) outs(%empty0 : $o0) (%n: i32, %init: i32) {{
      %end = arith.index_cast %n : i32 to index
      %sum = scf.for %i = %c0 to %end step %c1 iter_args(%so_far = %n) -> i32 {{
        %next = arith.addi %so_far, %n : i32
        scf.yield %next : i32
      }}
      linalg.yield %sum : i32
    }}"""
    n = np.arange(20, dtype=np.int32)
    check_kernel(body, [n], n * (n + 1))


def ordered_by(predicate, extra=""):
    return f"{{\n^bb0(%a: f32, %b: f32{extra}):\n%first = arith.cmpf {predicate}, %a, %b : f32\niree_linalg_ext.yield %first : i1\n}}"


ADDING = "{\n^bb0(%a: f32, %b: f32):\n%sum = arith.addf %a, %b : f32\niree_linalg_ext.yield %sum : f32\n}"


def test_sort_is_stable_and_topk_and_arg_compare_prefer_the_first():
    x = small_integers((3, 45))
    positions, order = np.tile(np.arange(45, dtype=np.int32), (3, 1)), np.argsort(-x, 1, kind="stable").astype(np.int32)
    sort = f"%out0, %out1 = iree_linalg_ext.sort dimension(1) ins(%in0, %in1 : $i0, $i1) outs(%empty0, %empty1 : $o0, $o1) {ordered_by('ogt', ', %i: i32, %j: i32')} -> $o0, $o1"
    check_kernel(sort, [x, positions], [-np.sort(-x), order])
    starts = "%low = arith.constant dense<-99.0> : $o0\n%last = arith.constant dense<99> : $o1\n%out0, %out1 = iree_linalg_ext."
    rest = f" dimension(1) ins(%in0 : $i0) outs(%low, %last : $o0, $o1) {ordered_by('ogt')} -> $o0, $o1"
    check_kernel(f"{starts}topk{rest}", [x], [-np.sort(-x)[:, :7], order[:, :7]])
    check_kernel(f"{starts}arg_compare{rest}", [x], [x.max(1), order[:, 0]])


def test_scan_scatter_and_gather():
    scan = f"%start = arith.constant dense<0.0> : $o1\n%out0, %out1 = iree_linalg_ext.scan dimension(0) inclusive(true) ins(%in0 : $i0) outs(%empty0, %start : $o0, $o1) {ADDING} -> $o0, $o1"
    check_kernel(scan, [X], [X.cumsum(0), X.sum(0)])
    rows, wanted = np.int32([4, 0, 4]), X.copy()
    np.add.at(wanted, rows, X[:3])
    check_kernel(
        f"%out0 = iree_linalg_ext.scatter dimension_map = [0] unique_indices(false) ins(%in1, %in2 : $i1, $i2) outs(%in0 : $i0) {ADDING} -> $o0",
        [X, X[:3], rows],
        wanted,
    )
    check_kernel(
        "%out0 = iree_linalg_ext.gather dimension_map = [0] ins(%in0, %in1 : $i0, $i1) outs(%empty0 : $o0) -> $o0",
        [X, rows[:, None]],
        X[rows],
    )


def test_fft():
    x = small_integers((2, 8))
    stages = "".join(
        f"%re{n}, %im{n} = iree_linalg_ext.fft ins(%c{n} : index) outs(%re{n - 1}, %im{n - 1} : $o0, $o0) : $o0, $o0\n"
        for n in (1, 2, 3)
    )
    body = (
        INDICES + ZEROS + stages.replace("%re0", "%in0").replace("%im0", "%none").replace("%re3, %im3", "%out0, %out1")
    )
    wanted = np.fft.fft(x)
    check_kernel(
        body,
        [x[:, [0, 4, 2, 6, 1, 5, 3, 7]]],
        [wanted.real.astype(np.float32), wanted.imag.astype(np.float32)],
        atol=1e-5,
    )


@pytest.mark.parametrize(("queries", "keys"), [(5, 9), (250, 200)])
def test_attention_with_a_mask(queries, keys):
    q, k, v = (small_integers(shape) / 4 for shape in ((2, queries, 8), (2, keys, 8), (2, keys, 20)))
    mask = np.tri(queries, keys, dtype=bool)
    weights = np.exp(np.where(mask, q @ k.transpose(0, 2, 1) * 0.5, -np.inf))
    maps = ", ".join(
        f"affine_map<(b, m, d, k, n) -> ({each})>" for each in ("b, m, d", "b, k, d", "b, k, n", "", "m, k", "b, m, n")
    )
    body = f"""%scale = arith.constant 0.5 : f32
      %out0 = iree_linalg_ext.attention <indexing_maps = [{maps}]> ins(%in0, %in1, %in2, %scale, %in3 : $i0, $i1, $i2, f32, $i3) outs(%empty0 : $o0) {{
      ^bb0(%score: f32):
        iree_linalg_ext.yield %score : f32
      }} -> $o0"""
    check_kernel(body, [q, k, v, mask], (weights / weights.sum(2, keepdims=True) @ v).astype(np.float32), atol=1e-5)


def tiled_kernel(position="%id"):
    """Each workgroup doubles one element through memrefs. The workload has four dimensions, and no count region."""
    return f"""stream.executable private @tiled {{
  stream.executable.export public @tiled
  builtin.module {{
    func.func @tiled(%binding: !stream.binding) {{
      %c0 = arith.constant 0 : index
      %data = stream.binding.subspan %binding[%c0] : !stream.binding -> memref<24xf32>
      %x = stream.dispatch.workgroup.id[0] : index
      %y = stream.dispatch.workgroup.id[1] : index
      %z = stream.dispatch.workgroup.id[2] : index
      %id = affine.apply affine_map<(x, y, z) -> (x + y * 2 + z * 4)>(%x, %y, %z)
      %old = memref.load %data[{position}] : memref<24xf32>
      %new = arith.addf %old, %old : f32
      memref.store %new, %data[{position}] : memref<24xf32>
      return
    }}
  }}
}}
util.func public @main(%view: !hal.buffer_view) -> !hal.buffer_view {{
  {INDICES}%size = arith.constant 96 : index
  %data = stream.tensor.import %view : !hal.buffer_view -> tensor<24xf32> in !stream.resource<external>{{%size}}
  %done = stream.cmd.execute with(%data as %held: !stream.resource<external>{{%size}}) {{
    stream.cmd.dispatch @tiled::@tiled[%c2, %c2, %c3, %c2] {{
      rw %held[%c0 for %size] : !stream.resource<external>{{%size}}
    }}
  }} => !stream.timepoint
  %ready = stream.timepoint.await %done => %data : !stream.resource<external>{{%size}}
  %result = stream.tensor.export %ready : tensor<24xf32> in !stream.resource<external>{{%size}} -> !hal.buffer_view
  util.return %result : !hal.buffer_view
}}"""


def test_each_workgroup_of_a_folded_grid_runs_once():
    x = np.arange(24, dtype=np.float32)
    assert_close(our_results(tiled_kernel(), [x])[0], 2 * x)


def test_a_chain_of_ops_too_long_to_fuse():
    names = ["%in0", *(f"%sum{number}" for number in range(79)), "%out0"]
    body = "\n".join(f"{new} = arith.addf {old}, %in0 : $i0" for old, new in itertools.pairwise(names))
    x = small_integers((3, 21))
    check_kernel(body, [x], 81 * x)


def test_loads_and_stores_through_an_index_map():
    x = small_integers((5, 7))
    body = """%two = arith.constant 2 : index
      %nine = arith.constant 9.0 : f32
      %out0 = iree_linalg_ext.map_load %in0 into %empty0 {
      ^bb0(%i: index, %j: index):
        %shifted = arith.subi %i, %two : index
        iree_linalg_ext.yield %j, %shifted, %nine : index, index, f32
      } : $i0 into $o0 -> $o0
      %out1 = iree_linalg_ext.map_store %in0 into %empty1 {
      ^bb0(%i: index, %j: index):
        %is_kept = arith.cmpi ult, %i, %two : index
        iree_linalg_ext.yield %j, %i, %is_kept : index, index, i1
      } : $i0 into $o1 -> $o1"""
    check_kernel(body, [x], [np.pad(x.T, ((2, 0), (0, 0)), constant_values=9), x[:2].T])
