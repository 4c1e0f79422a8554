"""What other releases call today's ops, so that nothing above the grammar knows about releases."""

GAP = "..."
"""The name of the op that stands for text which someone has left out."""

_DISPATCH_OPS = (
    "tensor.load",
    "tensor.store",
    "workload.ordinal",
    "workgroup_count_from_slice",
    "workgroup_count_from_dag_root",
)

SPELLINGS = {
    "module": "builtin.module",
    "func": "func.func",
    "builtin.func": "func.func",
    "return": "func.return",
    "call": "func.call",
    "br": "cf.br",
    "cond_br": "cf.cond_br",
    "constant": "arith.constant",
    "select": "arith.select",
    "arith.maxf": "arith.maximumf",
    "arith.minf": "arith.minimumf",
    "math.abs": "math.absf",
    "tensor.pack": "linalg.pack",
    "tensor.unpack": "linalg.unpack",
    "iree_linalg_ext.map_gather": "iree_linalg_ext.map_load",
    "iree_linalg_ext.map_scatter": "iree_linalg_ext.map_store",
    "util.initializer.return": "util.return",
    "util.byte_buffer.constant": "util.buffer.constant",
    "util.do_not_optimize": "util.optimization_barrier",
    "bufferization.to_memref": "bufferization.to_buffer",
    "flow.dispatch.entry": "flow.executable.export",
    "stream.parameter.load": "stream.cmd.parameter.load",
    "stream.parameter.read": "stream.cmd.parameter.read",
    "stream.parameter.gather": "stream.cmd.parameter.gather",
    "hal.executable_layout.lookup": "hal.pipeline_layout.lookup",
    "hal.executable.target": "hal.executable.variant",
    "hal.executable.entry_point": "hal.executable.export",
    **{f"flow.dispatch.{name}": f"iree_tensor_ext.dispatch.{name}" for name in _DISPATCH_OPS},
}

# Attributes and options, by the name that the generic form of today's release gives them.
ATTRIBUTE_SPELLINGS = {
    "on": "affinity",
    "entry_point": "entry_points",
    "unsignedCmp": "unsigned_cmp",
    "permArgument": "perm_argument",
    "wordIndex": "word_index",
}

# Fields that mix numbers and values, and the attribute that holds their numbers in the generic form.
STATIC_ATTRIBUTES = {
    "static_offset": "static_offsets",
    "static_size": "static_sizes",
    "static_stride": "static_strides",
    "static_inner_tile": "static_inner_tiles",
    "static_lower_bound": "staticLowerBound",
    "static_upper_bound": "staticUpperBound",
    "static_step": "staticStep",
}
