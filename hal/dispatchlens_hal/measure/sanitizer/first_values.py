"""Finds the element at which a dispatch makes a NaN or an Inf, and the values of the kernel's ops there."""

import functools
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dispatchlens_analyses.effects.costs import cost_of
from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.host.commands import Dispatch
from dispatchlens_analyses.kernels.effect_nodes import Blame, Probe
from dispatchlens_analyses.kernels.elements import BOOLEAN
from dispatchlens_analyses.kernels.ir import Buffer, Kernel, Nest, Statement, Store
from dispatchlens_analyses.rewrites.site_text import export_of
from dispatchlens_analyses.symbolic.building import build, compare
from dispatchlens_analyses.symbolic.nodes import Node, constant, lift, nodes_in
from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.scalars import Number, scalar_size
from dispatchlens_hal.compiler.non_finite import with_blames
from dispatchlens_hal.compiler.target import host_target
from dispatchlens_hal.device.device import Device
from dispatchlens_hal.measure.exposing import ExposedKernel, without
from dispatchlens_hal.measure.sanitizer.non_finite import NonFinite, OutputPosition
from dispatchlens_hal.measure.sanitizer.one_element import ElementTracer, Observed, Point, Value
from dispatchlens_hal.protocol.common import finite_or_text
from dispatchlens_hal.protocol.findings import ElementValues, OpValue


class _Located(NamedTuple):
    indices: list[int]
    point: Point


def values_at_first(
    device: Device, dispatch: Dispatch, kind: NonFinite, position: OutputPosition | None
) -> ElementValues:
    """Returns the values at an element of an output, or else at the first NaN or Inf that the kernel swallows.

    It runs the kernel again, so memory must have the dispatch's operands, and loses its results.
    """
    site = dispatch.op
    try:
        exposed = ExposedKernel(device, dispatch, probes_floats=position is None)
        flags = _BlameFlags(exposed, kind)
        exposed.run(host_target(is_scalar=True), None if position else flags.instrumented)
        tracer = ElementTracer(exposed)
        located = _stored_element(exposed, tracer, dispatch, position) if position else flags.first_point()
        observed = tracer.trace(located.point) if located else []
    except (ProgramError, MalformedError, RecursionError):  # The finding stands without the values.
        return ElementValues(line=site.line, offset=site.start, code=kind.code, element=None, values=[])
    ops = exposed.kernel.origins
    # An op ends after the ops of its body, so this is the order in which values are computed.
    observed.sort(key=lambda each: ops[each.note.origin].end)
    return ElementValues(
        line=site.line,
        offset=site.start,
        code=kind.code,
        element=located.indices if located else None,
        values=[_op_value(ops[each.note.origin], each) for each in observed],
    )


def _stored_element(
    exposed: ExposedKernel, tracer: ElementTracer, dispatch: Dispatch, position: OutputPosition
) -> _Located | None:
    footprint = export_of(dispatch).footprints[cost_of(dispatch).accesses.index(position.access)]
    span = footprint.span
    rest = exposed.number(footprint.start - span.offset) // scalar_size(span.element) + position.element
    strides = list(map(exposed.number, span.strides))
    indices = [0] * len(strides)
    for axis in sorted(range(len(strides)), key=strides.__getitem__, reverse=True):
        if strides[axis] and exposed.number(span.shape[axis]) > 1:
            indices[axis], rest = divmod(rest, strides[axis])
    point = tracer.point_storing(span.storage, indices)
    return _Located(indices, point) if point else None


class _BlameFlags:
    """Has each outermost nest of a kernel flag its points whose values depend on a NaN, or on an Inf."""

    def __init__(self, exposed: ExposedKernel, kind: NonFinite) -> None:
        self._exposed = exposed
        self._slot = kind.blame_slot
        self._flags: dict[int, Buffer] = {}  # By the number of the statement.

    def instrumented(self, kernel: Kernel) -> Kernel:
        statements = list(with_blames(kernel).statements)
        for number, nest in enumerate(statements):
            if not isinstance(nest, Nest):
                statements[number] = _without_probes(kernel.statements[number])
                continue
            blames = [node.blame for node in nodes_in(nest.roots, Blame) if node.slot == self._slot]
            is_blamed = functools.reduce(
                lambda left, right: build("ori", BOOLEAN, left, right),
                (compare("ne", blame, constant(0, blame.type)) for blame in blames),
                lift(constant(0, BOOLEAN)),
            )
            flags = self._flags[number] = Buffer("i8", tuple(nest.extents))
            flag = Store(flags.load(nest.variables), build("extui", "i8", is_blamed))
            statements[number] = _without_probes(replace(nest, stores=[*nest.stores, flag]))
        self._exposed.temporaries += self._flags.values()
        return replace(kernel, statements=statements)

    def first_point(self) -> _Located | None:
        for number, buffer in self._flags.items():
            flags = self._exposed.binding_of(buffer)
            nest = self._exposed.kernel.statements[number]
            if flags is not None and flags.any() and isinstance(nest, Nest):
                indices = list(
                    map(int, np.unravel_index(flags.argmax(), list(map(self._exposed.number, buffer.shape))))
                )
                variables: dict[Node, Value] = {**self._exposed.parameters, **dict(zip(nest.variables, indices))}
                return _Located(indices, Point(number, variables, [store.value for store in nest.stores]))
        return None


def _without_probes(statement: Statement) -> Statement:
    (stripped,) = without([statement], (Probe, Blame))
    return stripped


def _op_value(op: Op, observed: Observed) -> OpValue:
    note = observed.note
    return OpValue(
        line=op.line,
        offset=op.start,
        op=op.name,
        result=op.results[0],
        value=_as_json(observed.value),
        indices=[int(index or 0) for index in observed.details] if note.is_element else None,
        operands=[] if note.is_element else [None if each is None else _as_json(each) for each in observed.details],
        step=observed.step,
    )


def _as_json(value: Number) -> int | float | str:
    return finite_or_text(value) if isinstance(value, float) else value
