"""Modules of one function with any number of sites, at each phase. The sites call `@step`, and `@leap` costs more."""

from tests.programs import FILL, commands, step

_TENSOR = "tensor<16xf32>"
_READ, _WRITTEN = (f"!iree_tensor_ext.dispatch.tensor<{access}:{_TENSOR}>" for access in ("readonly", "writeonly"))
_ALL = "offsets = [0], sizes = [16], strides = [1]"
_STEP = f"%result = arith.addf %loaded, %loaded : {_TENSOR}"
_LEAP = f"%twice = arith.addf %loaded, %loaded : {_TENSOR}\n%result = arith.mulf %twice, %loaded : {_TENSOR}"


def _flow_executable(name: str, body: str) -> str:
    return f"""flow.executable private @{name} {{
  flow.executable.export public @{name}
  builtin.module {{
    func.func @{name}(%source: {_READ}, %target: {_WRITTEN}) {{
      %loaded = iree_tensor_ext.dispatch.tensor.load %source, {_ALL} : {_READ} -> {_TENSOR}
      {body}
      iree_tensor_ext.dispatch.tensor.store %result, %target, {_ALL} : {_TENSOR} -> {_WRITTEN}
      return
    }}
  }}
}}
"""


def at_input(count: int) -> str:
    """A chain of layers, each of which IREE makes one site of."""
    matrix = "tensor<8x8xf32>"
    layers = "".join(
        f"""  %product{number} = linalg.matmul ins(%t{number}, %weights : {matrix}, {matrix}) outs(%zeros : {matrix}) -> {matrix}
  %t{number + 1} = math.tanh %product{number} : {matrix}
"""
        for number in range(count)
    )
    return f"""func.func @main(%t0: {matrix}, %weights: {matrix}) -> {matrix} {{
  %zeros = arith.constant dense<0.0> : {matrix}
{layers}  return %t{count} : {matrix}
}}
"""


def at_flow(count: int) -> str:
    sites = "".join(
        f"  %t{number + 1} = flow.dispatch @step::@step(%t{number}) : ({_TENSOR}) -> {_TENSOR}\n"
        for number in range(count)
    )
    return f"""{_flow_executable("step", _STEP)}{_flow_executable("leap", _LEAP)}
util.func public @main(%input: !hal.buffer_view) -> !hal.buffer_view {{
  %t0 = hal.tensor.import %input : !hal.buffer_view -> {_TENSOR}
{sites}  %output = hal.tensor.export %t{count} : {_TENSOR} -> !hal.buffer_view
  util.return %output : !hal.buffer_view
}}
"""


def at_stream(count: int) -> str:
    leap, _ = commands("", kernel=_LEAP).split("util.func")
    return leap.replace("@step", "@leap") + commands(FILL + (step(0, 64) + step(64, 0)) * (count // 2), kernel=_STEP)


def at_hal(count: int) -> str:
    """The kernels are a binary by then, and each site follows the lookup of its function."""
    sites = "".join(
        f"""  %function{number} = hal.executable.lookup.function target(%code : !hal.executable) function(@code::@step::@step) : i64
  hal.command_buffer.dispatch<%list : !hal.command_buffer> target(%code : !hal.executable)[%function{number}] workgroups([%one, %one, %one]) bindings([
    (%memory : !hal.buffer)[%zero, %size]
  ]) flags("None")
  hal.command_buffer.execution_barrier<%list : !hal.command_buffer> source("Dispatch") target("Dispatch") flags("None")
"""
        for number in range(count)
    )
    return f"""hal.executable private @code {{
  hal.executable.binary public @step <format = "embedded-elf-x86_64", data = dense<0> : vector<4xi8>>
  hal.executable.binary public @leap <format = "embedded-elf-x86_64", data = dense<1> : vector<4xi8>>
}}
util.func public @main(%gpu: !hal.device, %code: !hal.executable, %memory: !hal.buffer, %wait: !hal.fence, %done: !hal.fence) {{
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %size = arith.constant 64 : index
  %queue = arith.constant -1 : i64
  %list = hal.command_buffer.create device(%gpu : !hal.device) mode("OneShot") categories("Dispatch") affinity(%queue) : !hal.command_buffer
{sites}  hal.command_buffer.finalize<%list : !hal.command_buffer>
  hal.device.queue.execute<%gpu : !hal.device> affinity(%queue) wait(%wait) signal(%done) commands(%list) flags("None")
  util.return
}}
"""
