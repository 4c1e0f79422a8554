"""The ops whose region maps the indices of one tensor to those of another, as IREE's relayouts do."""

from collections.abc import Sequence
from typing import Any

from dispatchlens_analyses.kernels.builder import KernelBuilder, lowers
from dispatchlens_analyses.kernels.ir import delinearize
from dispatchlens_analyses.kernels.ops.memory import contents
from dispatchlens_analyses.kernels.ops.tensor import padded
from dispatchlens_analyses.kernels.tensors import Memory, tensor_of
from dispatchlens_analyses.symbolic.nodes import Index, Node, lift, plain, product
from dispatchlens_grammar.tree import Op


def _mapped(builder: KernelBuilder, op: Op, at: Sequence[Index]) -> tuple[list[Index], Node]:
    """The other tensor's indices, and the padding or mask that the region gives after them."""
    *indices, last = builder.run_pure(op.regions[0].blocks[0], list(map(lift, at)), 0)
    return list(map(plain, indices)), last


@lowers("iree_linalg_ext.map_load")
def map_load(builder: KernelBuilder, op: Op) -> Any:
    source, target = contents(builder, builder.field("source")), builder.field("target")
    shape = target.places.shape if isinstance(target, Memory) else target.shape
    result = tensor_of(shape, lambda at: padded(source, *_mapped(builder, op, at)))
    return builder.store(target.places, result) if isinstance(target, Memory) else result


@lowers("iree_linalg_ext.map_store")
def map_store(builder: KernelBuilder, op: Op) -> Any:
    source, target = contents(builder, builder.field("source")), builder.field("target")
    builder.materialize(source)  # The stores go one by one, and whatever computes them should not.
    places = target.places if isinstance(target, Memory) else builder.destination(target)
    with builder.loop(product(source.shape)) as position:
        indices, is_stored = _mapped(builder, op, at := delinearize(position, source.shape))
        with builder.when(is_stored):
            builder.store_now([(places.at(list(map(builder.checked, indices, places.shape))), source.at(at))])
    return places
