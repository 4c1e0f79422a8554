"""Host functions that use the ops which compiled sample programs lack. Each returns one number."""

_NUMBERS = "".join(f"%c{number} = arith.constant {number} : index\n" for number in (0, 1, 2, 3, 4, 8, 12, 16))
_WORDS = "".join(f"%w{number} = arith.constant {number} : i32\n" for number in (0, 1, 5, 7))
_ANY = "!stream.resource<*>"
_FOUR = f"tensor<4xi32> in {_ANY}{{%c16}}"
_TRANSIENT = "!stream.resource<transient>{%c16}"
_STAGING = "!stream.resource<staging>{%c16}"
_QUEUE = "<%device : !hal.device> affinity(%any) wait(%none) signal(%fence)"
_DEVICE = """%device = hal.devices.get %c0 : !hal.device
%any = arith.constant -1 : i64
%offset = arith.constant 0 : i64
%none = util.null : !hal.fence
%fence = hal.fence.create device(%device : !hal.device) flags("None") : !hal.fence
%allocator = hal.device.allocator<%device : !hal.device> : !hal.allocator
%type, %usage = hal.allocator.resolve_memory_properties for(#hal.device.affinity<@device>) lifetime(external) : i32, i32
%buffer = hal.allocator.allocate<%allocator : !hal.allocator> affinity(%any) type(%type) usage(%usage) : !hal.buffer{%c16}
"""
_HELPERS = """
func.func private @twice(%x: i32) -> i32 {
  %sum = arith.addi %x, %x : i32
  return %sum : i32
}
stream.executable private @unit {
  stream.executable.export public @double
  builtin.module {
    util.func private @outer(%x: tensor<4xi32>) -> tensor<4xi32> {
      %y = func.call @inner(%x) : (tensor<4xi32>) -> tensor<4xi32>
      util.return %y : tensor<4xi32>
    }
    func.func private @inner(%x: tensor<4xi32>) -> tensor<4xi32> {
      %y = arith.addi %x, %x : tensor<4xi32>
      return %y : tensor<4xi32>
    }
    func.func @double(%binding: !stream.binding, %addend: i32) {
      %c0 = arith.constant 0 : index
      %span = stream.binding.subspan %binding[%c0] : !stream.binding -> memref<4xi32>
      %x = iree_codegen.load_from_buffer %span : memref<4xi32> -> tensor<4xi32>
      %addends = tensor.splat %addend : tensor<4xi32>
      %sum = arith.addi %x, %addends : tensor<4xi32>
      %y = util.call @outer(%sum) : (tensor<4xi32>) -> tensor<4xi32>
      iree_codegen.store_to_buffer %y, %span : tensor<4xi32> into memref<4xi32>
      return
    }
  }
}
"""


def host_program(body):
    return f"{_HELPERS}util.func public @main() -> i32 {{\n{_NUMBERS}{_WORDS}{body}\nutil.return %result : i32\n}}"


# The body of `host_program`, and its result. The parameter "numbers" holds the i32s 10, 11, 12 and 13.
HOST_CASES = {
    "sizes": (
        """%low = affine.min affine_map<(d) -> (d, 3)>(%c8)
        %high = affine.max affine_map<(d) -> (d * 2, 4)>(%low)
        %most = util.range.max %high, %c2 : index
        %least = util.range.min %most, %c12 : index
        %assumed = util.assume.int %least<umin = 1> : index
        %word = arith.index_cast %assumed : index to i32
        %bits = math.ctpop %word : i32
        %result = func.call @twice(%bits) : (i32) -> i32""",
        4,
    ),
    "choices": (
        """%two = util.unfoldable_constant 2 : index
        %picked = util.switch i32 from [%w0, %w1, %w5] at %two else %w7 : i32
        %differs = util.cmp.ne %picked, %w7 : i32
        cf.assert %differs, "it differs"
        check.expect_true(%w1) : i32
        check.expect_false(%w0) : i32
        %case = scf.index_switch %two -> i32
        case 2 {
          scf.yield %picked : i32
        }
        default {
          scf.yield %w0 : i32
        }
        %result = scf.if %differs -> i32 {
          %inner = scf.execute_region -> i32 {
            scf.yield %case : i32
          }
          scf.yield %inner : i32
        } else {
          scf.yield %w0 : i32
        }""",
        5,
    ),
    "lists": (
        """%list = util.list.create %c1 : !util.list<i32>
        %given = util.list.construct [%w5 : i32, %w7 : i32] : !util.list<i32>
        %length = util.list.size %given : !util.list<i32>
        util.list.resize %list, %length : !util.list<i32>
        %last = util.list.get %given[%c1] : !util.list<i32> -> i32
        util.list.set %list[%c1], %last : i32 -> !util.list<i32>
        %result = util.list.get %list[%c1] : !util.list<i32> -> i32""",
        7,
    ),
    "flow tensors": (
        """%numbers = flow.tensor.constant dense<[4, 5, 6, 7]> : tensor<4xi32>
        %ones = flow.tensor.dynamic_constant dense<1> : tensor<4xi32> -> tensor<4xi32>
        check.expect_all_true(%ones) : tensor<4xi32>
        %copy = flow.tensor.clone %numbers : tensor<4xi32>
        %moved = flow.tensor.transfer %copy : tensor<4xi32> to #hal.device.affinity<@device>
        %held = flow.tensor.barrier %moved : tensor<4xi32> on #hal.device.affinity<@device>
        check.expect_eq(%held, %numbers) : tensor<4xi32>
        %part = flow.tensor.slice %held[%c2 for %c2] : tensor<4xi32> -> tensor<2xi32>
        check.expect_eq_const(%part, dense<[6, 7]> : tensor<2xi32>) : tensor<2xi32>
        %near = flow.tensor.constant dense<1.00001> : tensor<2xf32>
        check.expect_almost_eq(%near, %near) : tensor<2xf32>
        check.expect_almost_eq_const(%near, dense<1.0> : tensor<2xf32>) : tensor<2xf32>
        %empty = flow.tensor.empty : tensor<?xi32>{%c3}
        %scratch = flow.tensor.alloca : tensor<4xi32>
        %blank = tensor.empty() : tensor<4xi32>
        %tied = flow.tensor.tie_shape %empty : tensor<?xi32>{%c3}
        %length = tensor.dim %tied, %c0 : tensor<?xi32>
        %loose = tensor.cast %held : tensor<4xi32> to tensor<?xi32>
        %result = tensor.extract %loose[%length] : tensor<?xi32>""",
        7,
    ),
    "regions of old releases": (
        """%numbers = flow.tensor.constant dense<[4, 5, 6, 7]> : tensor<4xi32>
        %shape = shapex.make_ranked_shape : () -> !shapex.ranked_shape<[4]>
        %tied = shapex.tie_shape %numbers, %shape : tensor<4xi32>, !shapex.ranked_shape<[4]>
        %streamed = flow.ex.stream.fragment(%inner = %tied : tensor<4xi32>) -> tensor<4xi32> {
          flow.return %inner : tensor<4xi32>
        }
        %squares = flow.dispatch.workgroups(%streamed) : (tensor<4xi32>) -> tensor<4xi32> =
            (%from: !flow.dispatch.tensor<readonly:tensor<4xi32>>, %to: !flow.dispatch.tensor<writeonly:tensor<4xi32>>) {
          %x = flow.dispatch.tensor.load %from, offsets = [0], sizes = [4], strides = [1] : !flow.dispatch.tensor<readonly:tensor<4xi32>> -> tensor<4xi32>
          %y = arith.muli %x, %x : tensor<4xi32>
          flow.dispatch.tensor.store %y, %to, offsets = [0], sizes = [4], strides = [1] : tensor<4xi32> -> !flow.dispatch.tensor<writeonly:tensor<4xi32>>
          flow.return
        }
        %result = flow.tensor.load %squares[%c1] : tensor<4xi32>""",
        25,
    ),
    "stream tensors": (
        f"""%numbers = stream.tensor.constant : tensor<4xi32> in !stream.resource<constant> = dense<[4, 5, 6, 7]> : tensor<4xi32>
        %empty = stream.tensor.empty : {_FOUR}
        %ones = stream.tensor.splat %w1 : i32 -> {_FOUR}
        %filled = stream.tensor.fill %w5, %ones[%c1 for %c2] : i32 -> tensor<4xi32> in %ones as {_ANY}{{%c16}}
        %stored = stream.tensor.store %w7, %filled[%c1] : i32 -> tensor<4xi32> in %filled as {_ANY}{{%c16}}
        %updated = stream.tensor.update %stored, %empty[%c0] : {_FOUR} -> tensor<4xi32> in %empty as {_ANY}{{%c16}}
        %copy = stream.tensor.clone %updated : {_FOUR} -> {_FOUR}
        %encoded = stream.tensor.encode %copy : {_FOUR} -> {_FOUR}
        %part = stream.tensor.slice %encoded[%c1 for %c2] : {_FOUR} -> tensor<2xi32> in {_ANY}{{%c8}}
        %seven = stream.tensor.load %part[%c0] : tensor<2xi32> in {_ANY}{{%c8}} -> i32
        %five = stream.tensor.load %part[%c1] : tensor<2xi32> in {_ANY}{{%c8}} -> i32
        %four = stream.tensor.load %numbers[%c0] : tensor<4xi32> in !stream.resource<constant>{{%c16}} -> i32
        %product = arith.muli %seven, %five : i32
        %result = arith.addi %product, %four : i32""",
        39,
    ),
    "stream bytes": (
        f"""%numbers = stream.async.constant : {_ANY}{{%c16}} = dense<[4, 5, 6, 7]> : tensor<4xi32>
        %size = stream.resource.size %numbers : {_ANY}
        %blank = stream.async.alloca : {_ANY}{{%size}}
        %ones = stream.async.concurrent with() -> {_ANY}{{%c16}} {{
          %splat = stream.async.splat %w1 : i32 -> {_ANY}{{%c16}}
          stream.yield %splat : {_ANY}{{%c16}}
        }}
        %filled = stream.async.fill %w5, %ones[%c0 to %c4 for %c4] : i32 -> %ones as {_ANY}{{%c16}}
        %copied = stream.async.copy %numbers[%c8 to %c12], %filled[%c4 to %c8], %c4 : {_ANY}{{%c16}} -> %filled as {_ANY}{{%c16}}
        %stored = stream.async.store %w7, %copied[%c8] : i32 -> %copied as {_ANY}{{%c16}}
        %updated = stream.async.update %stored, %blank[%c0 to %c16] : {_ANY}{{%c16}} -> %blank as {_ANY}{{%c16}}
        %cast = stream.async.cast %updated : {_ANY}{{%c16}} -> {_ANY}{{%c16}}
        %copy = stream.async.clone %cast : {_ANY}{{%c16}} -> {_ANY}{{%c16}}
        %held = stream.async.barrier %copy : {_ANY}{{%c16}}
        %moved = stream.async.transfer %held : {_ANY}{{%c16}} -> {_STAGING}
        %part = stream.async.slice %moved[%c4 to %c12] : {_STAGING} -> {_ANY}{{%c8}}
        %six = stream.async.load %part[%c0] : {_ANY}{{%c8}} -> i32
        %seven = stream.async.load %part[%c4] : {_ANY}{{%c8}} -> i32
        %result = arith.muli %six, %seven : i32""",
        42,
    ),
    "files and parameters": (
        f"""%zero = arith.constant 0 : i64
        %far = arith.constant 12 : i64
        %bytes = util.buffer.constant : !util.buffer = dense<[4, 5, 6, 7]> : tensor<4xi32>
        %key = util.buffer.constant : !util.buffer = "numbers"
        %file = stream.file.constant %bytes[%c0 for %c16] : !util.buffer{{%c16}} -> !stream.file
        %mapped = stream.resource.map %bytes[%c0] : !util.buffer -> {_STAGING}
        %memory = stream.resource.alloc uninitialized : {_STAGING}
        %read = stream.file.read %file[%zero], %memory[%c0], %c16 : !stream.file -> {_STAGING} => !stream.timepoint
        %first = stream.cmd.parameter.read await(%read) => %key[%far] -> %memory[%c0 for %c4] : {_STAGING} => !stream.timepoint
        %second = stream.cmd.parameter.gather await(%first) => {{
          %key[%zero] -> %memory[%c4 for %c4] : {_STAGING}
        }} => !stream.timepoint
        %thirteen = stream.resource.load %memory[%c0] : {_STAGING} -> i32
        %ten = stream.resource.load %memory[%c4] : {_STAGING} -> i32
        %six = stream.resource.load %memory[%c8] : {_STAGING} -> i32
        %seven = stream.resource.load %mapped[%c12] : {_STAGING} -> i32
        %left = arith.muli %thirteen, %ten : i32
        %right = arith.muli %six, %seven : i32
        %result = arith.addi %left, %right : i32""",
        172,
    ),
    "timepoints and owners": (
        f"""{_DEVICE}%memory = stream.resource.alloc uninitialized : {_TRANSIENT}
        stream.resource.store %w5, %memory[%c4] : i32 -> {_TRANSIENT}
        %start = stream.timepoint.import %none : (!hal.fence) => !stream.timepoint
        %done = stream.cmd.execute await(%start) => with(%memory as %slab: {_TRANSIENT}) {{
          stream.cmd.invalidate %slab[%c0 for %c16] : {_TRANSIENT}
          stream.cmd.serial {{
            stream.cmd.dispatch @unit::@double(%w1 : i32) {{
              rw %slab[%c0 for %c16] : {_TRANSIENT}
            }}
          }}
          stream.cmd.discard %slab[%c0 for %c4] : {_TRANSIENT}
        }} => !stream.timepoint
        %exported = stream.timepoint.export %done => (!hal.fence)
        stream.timepoint.chain_external %done => (%fence : !hal.fence)
        %ready, %after = stream.timepoint.barrier %memory : {_TRANSIENT} => !stream.timepoint
        stream.resource.retain %ready : {_TRANSIENT}
        %was_last = stream.resource.release %ready : {_TRANSIENT}
        %is_last = stream.resource.is_terminal %ready : {_TRANSIENT}
        %twelve = stream.resource.load %ready[%c4] : {_TRANSIENT} -> i32
        %kept = arith.select %is_last, %twelve, %w0 : i32
        %result = arith.select %was_last, %w0, %kept : i32""",
        12,
    ),
    "buffers and queues": (
        f"""{_DEVICE}%bytes = util.buffer.constant : !util.buffer = dense<[4, 5, 6, 7]> : tensor<4xi32>
        %chosen, %affinity = hal.allocator.select from([(%device, %any : !hal.device, i64)]) type(%type) usage(%usage) : !hal.device, i64
        %file = hal.ex.file.from_memory device(%device : !hal.device) affinity(%any) access(Read) buffer(%bytes : !util.buffer)[%c0 for %c16] flags(%w0) : !hal.file
        hal.device.queue.read{_QUEUE} source(%file : !hal.file)[%offset] target(%buffer : !hal.buffer)[%c0] length(%c16) flags("None")
        hal.device.queue.copy{_QUEUE} source(%buffer : !hal.buffer)[%c12] target(%buffer : !hal.buffer)[%c4] length(%c4) flags("None")
        hal.device.queue.barrier{_QUEUE} flags("None")
        hal.device.queue.flush<%device : !hal.device> affinity(%any)
        hal.fence.signal<%fence : !hal.fence>
        %rest = hal.buffer.subspan<%buffer : !hal.buffer>[%c4, %c12] : !hal.buffer
        %length = hal.buffer.length<%rest : !hal.buffer> : index
        %element = hal.element_type<i32> : i32
        %view = hal.buffer_view.create buffer(%rest : !hal.buffer)[%c0, %length] shape([%c3]) type(%element) encoding(%w1) : !hal.buffer_view
        hal.buffer_view.trace "rest" = %view : !hal.buffer_view
        %rank = hal.buffer_view.rank<%view : !hal.buffer_view> : index
        %tensor = hal.tensor.import %view : !hal.buffer_view -> tensor<3xi32>
        %other = hal.allocator.allocate<%allocator : !hal.allocator> affinity(%any) type(%type) usage(%usage) : !hal.buffer{{%c16}}
        %aliased = hal.tensor.alias %tensor : tensor<3xi32> to %other : !hal.buffer
        %held = hal.tensor.transients %aliased : tensor<3xi32> from %buffer : !hal.buffer
        %ready = hal.tensor.barrier join(%held : tensor<3xi32>) => %fence : !hal.fence
        %six = flow.tensor.load %ready[%rank] : tensor<3xi32>
        %seven = hal.buffer.load<%other : !hal.buffer>[%c0] : i32
        %result = arith.muli %six, %seven : i32""",
        42,
    ),
    "command buffers of old releases": (
        f"""{_DEVICE}%shared = hal.ex.shared_device : !hal.device
        %layout = hal.pipeline_layout.lookup device(%shared : !hal.device) layout(#hal.pipeline.layout<push_constants = 1, sets = []>) : !hal.pipeline_layout
        %resolved = hal.device.resolve on(#hal.device.affinity<@device>) : !hal.device
        %executable = hal.executable.lookup device(%shared : !hal.device) executable(@unit) : !hal.executable
        %ordinal = hal.executable.export.ordinal target(@unit::@double) : index
        %commands = hal.command_buffer.create device(%shared : !hal.device) mode(OneShot) categories(Dispatch) : !hal.command_buffer
        hal.command_buffer.fill_buffer<%commands : !hal.command_buffer> target(%buffer : !hal.buffer)[%c0, %c16] pattern(%w5 : i32)
        hal.command_buffer.execution_barrier<%commands : !hal.command_buffer> source(Transfer) target(Dispatch) flags("None")
        hal.command_buffer.push_constants<%commands : !hal.command_buffer> layout(%layout : !hal.pipeline_layout) offset(0) values([%w7]) : i32
        hal.command_buffer.push_descriptor_set<%commands : !hal.command_buffer> layout(%layout : !hal.pipeline_layout)[%c0] bindings([
          %c0 = (%buffer : !hal.buffer)[%c0, %c16]
        ])
        hal.command_buffer.dispatch.symbol<%commands : !hal.command_buffer> target(@unit::@double) workgroups([%c1, %c1, %c1])
        hal.device.queue.execute{_QUEUE} commands([%commands])
        %result = hal.buffer.load<%buffer : !hal.buffer>[%c8] : i32""",
        24,
    ),
}
