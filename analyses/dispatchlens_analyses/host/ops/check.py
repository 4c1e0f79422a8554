"""The check dialect, in which IREE's tests state what they expect. Only a machine that has values can judge that."""

from dispatchlens_analyses.host.commands import Expectation
from dispatchlens_analyses.host.constants import constant_value
from dispatchlens_analyses.host.evaluator import Host, evaluates
from dispatchlens_analyses.host.operands import require_count
from dispatchlens_analyses.host.values import Array
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.scalars import scalar_value

_DEFAULT_ATOL = "1e-4"


@evaluates("check.expect_true", "check.expect_false")
def expect_scalar(host: Host, op: Op) -> None:
    value = host.operand("operand")
    if isinstance(value, int):
        host.machine.expect(Expectation(op, value, is_true=op.name == "check.expect_true"))


@evaluates(
    "check.expect_all_true",
    "check.expect_eq",
    "check.expect_eq_const",
    "check.expect_almost_eq",
    "check.expect_almost_eq_const",
)
def expect_tensor(host: Host, op: Op) -> None:
    view = op.view
    operands = host.operands("operand")
    if op.name.endswith("_const"):
        operands.append(constant_value(view.require("value"), view.one("operand_type"), op))
    require_count(operands, 1 if op.name == "check.expect_all_true" else 2, "operand")
    host.flush()
    if not host.machine.is_exact:
        return
    arrays = [operand for operand in operands if isinstance(operand, Array)]
    require_count(arrays, len(operands), "tensor")
    is_approximate = "almost" in op.name
    atol = scalar_value(view.attribute("atol") or _DEFAULT_ATOL, "f32") if is_approximate else 0
    rtol = scalar_value(view.attribute("rtol") or "0", "f32")
    expected = arrays[1] if len(arrays) == 2 else None
    host.machine.expect(Expectation(op, arrays[0], expected, atol=atol, rtol=rtol))
