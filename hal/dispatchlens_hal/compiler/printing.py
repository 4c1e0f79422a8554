"""A kernel as text that does not depend on names or on the order in which things were made. It is the cache key."""

from collections.abc import Sequence

from dispatchlens_analyses.kernels.ir import Branch, Buffer, Effect, Kernel, Loop, Nest, Statement, expressions_of
from dispatchlens_analyses.symbolic.nodes import Index, Node, walk
from dispatchlens_native.cache import digest


class _Printer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.names: dict[object, str] = {}

    def name(self, value: Index) -> str:
        if isinstance(value, int):
            return str(value)
        for each in walk([value]) if value not in self.names else ():
            if each not in self.names:
                definition = (
                    f"{each.op} {' '.join(self.names[arg] for arg in each.args)} {self._detail(each)} : {each.type}"
                )
                self.names[each] = f"%{len(self.names)}"
                self.lines.append(f"{self.names[each]} = {definition}")
        return self.names[value]

    def listed(self, values: Sequence[Index]) -> str:
        return ", ".join(map(self.name, values))

    def buffer(self, buffer: Buffer) -> str:
        if buffer not in self.names:
            data = digest(buffer.data()) if buffer.data else None
            definition = (
                f"buffer {buffer.binding} {data} at {self.name(buffer.offset)} [{self.listed(buffer.shape)}] "
                f"[{self.listed(buffer.strides)}]"
            )
            self.names[buffer] = f"@{len(self.names)}"
            self.lines.append(f"{self.names[buffer]} = {definition} : {buffer.element}")
        return self.names[buffer]

    def _detail(self, each: Node) -> str:
        if each.op == "load":
            return self.buffer(each.detail)
        if each.op == "sum":
            return " + ".join(f"{scale}*({self.listed(factors)})" for factors, scale in each.detail)
        if each.op == "fold":
            return f"over {self.listed(each.detail.variables)} into {self.listed(each.detail.accumulators)}"
        if each.op == "variable":
            return "" if each.detail.extent is None else f"below {self.name(each.detail.extent)}"
        return "" if each.detail is None else repr(each.detail)

    def statements(self, statements: Sequence[Statement]) -> None:
        for statement in statements:
            counters = (
                statement.variables
                if isinstance(statement, Nest)
                else [statement.counter]
                if isinstance(statement, Loop)
                else []
            )
            flags = {
                name: value
                for name, value in vars(statement).items()
                if isinstance(value, int | str) and name != "extent"
            }
            self.lines.append(
                f"{type(statement).__name__} ({self.listed(counters)}) {self.listed(expressions_of(statement))} {flags}"
            )
            if not isinstance(statement, Nest | Effect):
                for body in (statement.body, *([statement.otherwise] if isinstance(statement, Branch) else [])):
                    self.statements(body)
                    self.lines.append("end")


def kernel_text(kernel: Kernel) -> str:
    printer = _Printer()
    printer.lines.append(
        f"parameters {sorted((slot, each.type) for slot, each in kernel.parameters.items())} {kernel.uses_grid}"
    )
    if kernel.ring and kernel.site_id:
        printer.lines.append(f"ring {printer.buffer(kernel.ring)} {printer.name(kernel.site_id)}")
    printer.statements(kernel.statements)
    return "\n".join(printer.lines)
