"""The ops whose region maps the indices of one tensor to those of another, as IREE's relayouts do."""

from collections.abc import Sequence

from dispatchlens_analyses.kernels.builder import KernelBuilder, lowers
from dispatchlens_analyses.kernels.elements import BOOLEAN
from dispatchlens_analyses.kernels.ir import delinearize
from dispatchlens_analyses.kernels.operands import OpReader, as_tensor
from dispatchlens_analyses.kernels.ops.indexing import checked_element, padded_element
from dispatchlens_analyses.kernels.tensors import Memory, Tensor, tensor_of
from dispatchlens_analyses.symbolic.nodes import INDEX, Index, Node, lift, plain, product


def _mapped(
    builder: KernelBuilder, op: OpReader, indices: Sequence[Index], other_rank: int, last_type: str
) -> tuple[list[Index], Node]:
    """Returns the other tensor's indices, and the padding or the mask that the region yields after them."""
    arguments = [lift(index) for index in indices]
    yields = [INDEX] * other_rank + [last_type]
    *other_indices, last = builder.lower_scalar_body(op.block(), arguments, yields, repeats=0)
    return [plain(index) for index in other_indices], last


@lowers("iree_linalg_ext.map_load")
def map_load(builder: KernelBuilder, op: OpReader) -> Tensor | None:
    source = as_tensor(builder.statements.contents(op.value("source")), "source")
    target = op.value("target")

    def element(indices: Sequence[Index]) -> Node:
        source_indices, padding = _mapped(builder, op, indices, source.rank, source.element)
        return padded_element(source, source_indices, padding)

    if not isinstance(target, Memory):
        return tensor_of(as_tensor(target, "target").shape, element)
    builder.statements.store(target.places, tensor_of(target.places.shape, element))
    return None


@lowers("iree_linalg_ext.map_store")
def map_store(builder: KernelBuilder, op: OpReader) -> Tensor:
    statements = builder.statements
    source = as_tensor(statements.contents(op.value("source")), "source")
    target = op.value("target")
    # The stores go one by one, and whatever computes their values should not.
    statements.materialize(source)
    places = target.places if isinstance(target, Memory) else builder.destination(as_tensor(target, "target"))
    with statements.loop(product(source.shape)) as position:
        source_indices = delinearize(position, source.shape)
        target_indices, is_stored = _mapped(builder, op, source_indices, places.rank, BOOLEAN)
        with statements.when(is_stored):
            place = checked_element(builder, places, target_indices)
            statements.store_now([(place, source.at(source_indices))])
    return places
