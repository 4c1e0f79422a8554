"""Damaged host code gives an answer or a `ProgramError`. `EXAMPLES=20000` makes these the long runs."""

import contextlib
import functools
import random
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dispatchlens_analyses.checking import lint_findings, static_findings
from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.host.arguments import Shape, given_arguments
from dispatchlens_analyses.host.commands import Dispatch, Machine
from dispatchlens_analyses.host.constants import declared_value
from dispatchlens_analyses.host.dry_runs import dry_run
from dispatchlens_analyses.host.evaluator import HANDLERS, Host
from dispatchlens_analyses.host.workgroups import stated_grid
from dispatchlens_analyses.model.program import program_of
from dispatchlens_grammar.document import Document
from dispatchlens_grammar.values.types import is_float
from tests import programs
from tests.mutations import damaged
from tests.support import EXAMPLES, compiled, program, reprinted

SEEDS = st.integers(0, 1 << 48).map(random.Random)

_VALUE = re.compile(rb"%[\w#]+")
_NUMBER = re.compile(rb"(?<![\w%#@^.])-?\d+")
_SCALAR_TYPE = re.compile(rb"(?<![a-wyz_%])(?:index|[if]\d+)\b")
_COMPOUND_TYPE = re.compile(rb"(?:tensor|![\w.]+)(?:<[^<>]*>)?")
_OP_NAME = re.compile(rb"(?<![\w!#.@])[a-z]+\.[a-z_.]+")
_LIST_ITEM = re.compile(rb", [^,()\[\]{}<>:\n]+")
_SYMBOL = re.compile(rb"[@^][\w$]+")

_NUMBERS = b"0 1 2 3 -1 64 1.5 4294967296 9223372036854775807".split()
_SCALAR_TYPES = b"i0 i1 i4 i32 ui8 i64 i128 index f16 f32 f64 complex<f32> none".split()
_COMPOUND_TYPES = b"tensor<f32> tensor<?x?xi4> tensor<*xf32> tensor<0xindex> !hal.buffer !stream.resource<*>".split()

CONTROL_FLOW = """util.global private mutable @calls = 0 : index
util.func private @half(%size: index) -> index {
  %half = affine.apply affine_map<()[s0] -> (s0 floordiv 2)>()[%size]
  util.return %half : index
}
util.func public @main(%count: index, %scale: f32, %flag: i1) -> (index, f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  %calls = util.global.load @calls : index
  %sum = scf.for %turn = %c0 to %count step %c1 iter_args(%partial = %calls) -> (index) {
    %aligned = util.align %turn, %c8 : index
    %next = arith.addi %partial, %aligned : index
    scf.yield %next : index
  }
  %small = scf.while (%size = %sum) : (index) -> index {
    %is_large = arith.cmpi sgt, %size, %c8 : index
    scf.condition(%is_large) %size : index
  } do {
  ^body(%large: index):
    %halved = util.call @half(%large) : (index) -> index
    scf.yield %halved : index
  }
  %chosen = scf.index_switch %small -> index
  case 1 {
    scf.yield %c8 : index
  }
  default {
    %either = arith.select %flag, %c1, %count : index
    scf.yield %either : index
  }
  %word = arith.index_cast %chosen : index to i32
  %real = arith.sitofp %word : i32 to f32
  %scaled = scf.if %flag -> (f32) {
    %product = arith.mulf %real, %scale : f32
    scf.yield %product : f32
  } else {
    %root = math.sqrt %real : f32
    scf.yield %root : f32
  }
  cf.switch %word : i32, [default: ^test(%c0 : index), 8: ^test(%c1 : index)]
^test(%counter: index):
  %goes_on = arith.cmpi slt, %counter, %count : index
  cf.cond_br %goes_on, ^step, ^end
^step:
  %following = arith.addi %counter, %c1 : index
  cf.br ^test(%following : index)
^end:
  util.global.store %counter, @calls : index
  util.return %counter, %scaled : index, f32
}
"""


@functools.cache
def samples():
    """Returns programs that between them use each dialect of host code, in the custom and the generic form."""
    flow = compiled(programs.SLICES, "flow")
    to_tensors = "iree-stream-tensor-transformation-pipeline"
    to_async = f"{to_tensors},iree-stream-async-transformation-pipeline"
    return [
        CONTROL_FLOW.encode(),
        reprinted(CONTROL_FLOW, "--mlir-print-op-generic"),
        flow.encode(),
        compiled(programs.N_TIMES, "flow").encode(),
        compiled(programs.UNTIL_SMALL, "flow").encode(),
        reprinted(flow, f"--pass-pipeline=builtin.module({to_tensors})"),
        reprinted(flow, f"--pass-pipeline=builtin.module({to_async})"),
        compiled(programs.UNTIL_SMALL).encode(),
        compiled(programs.SCALED_BY_PARAMETER).encode(),
        reprinted(compiled(programs.SLICES), "--mlir-print-op-generic"),
        programs.commands(programs.FILL + programs.step(0, 64) + programs.step(128, 192)).encode(),
        (EXAMPLES / "dynamic.stream.mlir").read_bytes(),
        compiled(programs.SLICES, "hal").encode(),
    ]


@functools.cache
def host_spans(text):
    """Returns where the functions and globals of a program lie in its text."""
    source = program(text)
    return [(op.start, op.end) for op in (*source.functions, *source.globals)]


def with_token_replaced(code, seeded):
    """Replaces a token by another of its kind. Such text mostly still parses, and so reaches the evaluator."""
    pattern, replacements = seeded.choice(
        [
            (_VALUE, _VALUE.findall(code)),
            (_VALUE, _VALUE.findall(code)),
            (_NUMBER, _NUMBERS),
            (_SCALAR_TYPE, _SCALAR_TYPES),
            (_COMPOUND_TYPE, _COMPOUND_TYPES + _SCALAR_TYPES[:4]),
            (_OP_NAME, _OP_NAME.findall(code)),
            (_OP_NAME, [name.encode() for name in sorted(HANDLERS)]),
            (_LIST_ITEM, [b"", b"", *_LIST_ITEM.findall(code)[:2]]),
            (_SYMBOL, _SYMBOL.findall(code)),
        ]
    )
    tokens = list(pattern.finditer(code))
    if not tokens:
        return code
    token = seeded.choice(tokens)
    return code[: token.start()] + seeded.choice(replacements) + code[token.end() :]


def with_damaged_host_code(text, seeded):
    spans = host_spans(text)
    ((start, end),) = seeded.choices(spans, weights=[end - start for start, end in spans])
    code = text[start:end]
    if seeded.random() < 0.2:
        code = damaged(code, seeded)
    else:
        for _ in range(seeded.choice((1, 1, 2, 5))):
            code = with_token_replaced(code, seeded)
    return text[:start] + code + text[end:]


def fitting_input(parameter):
    if parameter.is_scalar:
        return Shape((), parameter.element, 1.5 if is_float(parameter.element) else 1)
    sizes = tuple(size if isinstance(size, int) else 3 for size in parameter.shape or ())
    return Shape(sizes, parameter.element or "f32")


class ZeroMachine(Machine):
    """Takes the evaluator down the paths of a real run. It runs no kernel, and all its memory reads as zero."""

    is_exact = True

    def read(self, source, element, op):
        return 0.0 if is_float(element) else 0


class ImpatientHost(Host):
    """Gives up on a long run, as damage can make a loop endless."""

    def bind_arguments(self, block, arguments):
        if self.steps > 2000:
            raise ProgramError("the run takes too long", self.op)
        super().bind_arguments(block, arguments)


def run_exactly(source, function, parameters):
    host = ImpatientHost(source, ZeroMachine(), lambda host, variable: declared_value(variable))
    for initializer in source.initializers:
        host.enter(initializer, [])
    inputs = [fitting_input(parameter) for parameter in parameters]
    return host.enter(function, given_arguments(function, parameters, inputs))


def check_static_analyses(text):
    """Runs the checks, the lints and their fixes, none of which may raise at all."""
    for chunk in Document(text).chunks:
        for findings in (*static_findings(chunk), *lint_findings(chunk)):
            for finding in findings:
                assert 0 <= finding.span.start <= finding.span.end <= len(text)
                for edit in finding.fix.edits() if finding.fix else ():
                    assert 0 <= edit.start <= edit.end <= len(text)


def check_calls(text):
    """Evaluates each entry point without inputs, with inputs, and as a device would."""
    source = program_of(Document(text).chunks[0])
    for function in source.entry_points:
        call = dry_run(source, function)
        assert all(problem.message for problem in (*call.gaps, call.failure) if problem is not None)
        for command in call.commands:
            if isinstance(command, Dispatch):
                with contextlib.suppress(ProgramError):
                    stated_grid(command)
        with contextlib.suppress(ProgramError):
            dry_run(source, function, {function.symbol: [fitting_input(parameter) for parameter in call.parameters]})
        with contextlib.suppress(ProgramError):
            run_exactly(source, function, call.parameters)


def test_the_samples_evaluate_in_full_before_they_are_damaged():
    for text in samples():
        source = program(text)
        function = source.entry_point(None)
        call = dry_run(source, function)
        assert (call.failure, call.gaps) == (None, [])
        assert len(run_exactly(source, function, call.parameters)) == len(call.results)


@given(SEEDS)
def test_damaged_host_code_raises_only_our_own_errors(seeded):
    for sample in seeded.sample(samples(), 3):
        text = with_damaged_host_code(sample, seeded)
        check_static_analyses(text)
        check_calls(text)


@pytest.mark.parametrize("mistake", [ValueError, KeyError, TypeError, AttributeError])
def test_a_bug_in_a_handler_is_not_blamed_on_the_program(mistake, monkeypatch):
    def broken_handler(host, op):
        raise mistake

    monkeypatch.setitem(HANDLERS, "util.global.load", broken_handler)
    with pytest.raises(mistake):
        check_static_analyses(CONTROL_FLOW.encode())
