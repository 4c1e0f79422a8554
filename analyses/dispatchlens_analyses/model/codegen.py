"""What shows in a kernel's text while IREE generates its code."""

import re

from dispatchlens_grammar.tree import Op, Region
from dispatchlens_grammar.values.attributes import as_int, as_list
from dispatchlens_grammar.values.patterns import symbol_path

COUNT_HINT = "iree_codegen.workgroup_count_hint"
DISPATCH_CONFIG = "iree_codegen.dispatch_config"

# How the names of the ops start that our compiler does not take, and that only code generation makes.
_GENERATED_OPS = (
    *("vector.", "ub.", "cf.", "gpu.", "rocdl.", "nvgpu.", "nvvm.", "arm_neon.", "iree_gpu.", "iree_vector_ext."),
    *("iree_codegen.inner_tiled", "iree_codegen.ukernel.", "iree_linalg_ext.im2col", "memref.reinterpret_cast"),
    COUNT_HINT,
)
_MAPPINGS = ("workgroup_mapping", "#gpu.", "#iree_gpu.")
_WORKGROUP_SIZE = re.compile(r"(?:\bworkgroup_size|gpu\.known_block_size) = (\[.*?\]|array<.*?>)")
_SUBGROUP_SIZE = re.compile(r"\bsubgroup_size = (\d+)")


def is_distributed_or_vectorized(function: Op) -> bool:
    """Returns whether a kernel has been split among workgroups or threads by IREE, or has ops of a later stage."""
    if any(name.startswith(_GENERATED_OPS) for name in function.names_inside() - {"gpu.barrier"}):
        return True
    return any(mapping in _own_text(loop) for loop in function.find("scf.forall") for mapping in _MAPPINGS)


def has_translation_info(function: Op) -> bool:
    return "translation_info" in function.own_text()


def is_count_open(region: Region) -> bool:
    """Returns whether an op such as `workgroup_count_from_slice` stands for a count that is yet to be chosen."""
    return any("workgroup_count" in op.name for op in region.blocks[0].ops)


def configured_function(config: Op) -> str | None:
    """Returns the name of the function that an `iree_codegen.dispatch_config` is about."""
    reference = config.view.attribute("function_ref") if config.view_or_none else None
    return symbol_path(reference)[-1] if reference else None


def stated_workgroup_size(op: Op) -> list[int]:
    """Returns the threads along x, y and z that a function, a dispatch config or an export states, if it does."""
    stated = _WORKGROUP_SIZE.search(_own_text(op))
    return [as_int(item) for item in as_list(stated[1])] if stated else []


def stated_subgroup_size(op: Op) -> int | None:
    stated = _SUBGROUP_SIZE.search(_own_text(op))
    return int(stated[1]) if stated else None


def _own_text(op: Op) -> str:
    return op.anchor.chunk.expand(op.own_text())
