"""The kernel IR is well formed after lowering and after each pass, and the verifier notices when it is not."""

import random
from dataclasses import replace

import pytest

from dispatchlens_analyses.kernels.builder import Probes
from dispatchlens_analyses.kernels.effect_nodes import Keep
from dispatchlens_analyses.kernels.ir import (
    AccessRecord,
    Branch,
    Buffer,
    Effect,
    Kernel,
    Loop,
    Nest,
    Store,
    expressions_of,
)
from dispatchlens_analyses.kernels.lowering import lower_kernel
from dispatchlens_analyses.symbolic.nodes import Operation, Parameter, constant, free_in, unknown, variable
from dispatchlens_analyses.symbolic.value_nodes import Comparison, Complex, Fold, Result
from dispatchlens_hal.compiler import formulas, marking, passes
from dispatchlens_hal.compiler import schedule as scheduling
from dispatchlens_hal.compiler.non_finite import with_blames, with_screens
from dispatchlens_hal.compiler.schedule import RULES
from dispatchlens_hal.compiler.schedules import vectors
from dispatchlens_hal.measure.rounding import Noise, with_noise
from tests import layers, test_plans
from tests.emitting import AVX2, exports_in
from tests.generated_folds import case_of, random_fold
from tests.generated_kernels import generate
from tests.reference.verifier import IllFormedError, Verifier, verify, verify_schedule
from tests.sample_kernels import SAMPLE_KERNELS
from tests.support import EXAMPLES

TARGETS = (AVX2, replace(test_plans.VNNI, constant_bindings=(1,)), replace(AVX2, is_scalar=True))
# Each pass over a nest, with where to find that nest among its arguments.
PASSES = {
    (passes.Flattener, "nest"): lambda flattener, nest: nest,
    (passes, "with_simplified_loops"): lambda nest: nest,
    (passes, "with_folds_isolated"): lambda nest, flattener: nest,
    (passes, "with_fold_loops_joined"): lambda nest: nest,
    (formulas, "with_cheaper_formulas"): lambda nest: nest,
    (scheduling.ContractionScheduler, "statements"): lambda scheduler, contractions: contractions[0].nest,
    (vectors, "apply"): lambda step, nest: nest,
}
PROGRAMS = {
    **{name: kernel.text() for name, kernel in SAMPLE_KERNELS.items()},
    **{f"plan of {name}": text for name, text in test_plans.PROGRAMS.items()},
    **{f"generated {seed}": generate(random.Random(seed)).text for seed in range(20)},
    **{f"fold {seed}": case_of(random_fold(random.Random(seed)))[0] for seed in range(8)},
    "convolution": test_plans.CONVOLUTION,
    "filters to repack": test_plans.named_op(
        "generic {indexing_maps = [affine_map<(x, c, k) -> (x + k, c)>, affine_map<(x, c, k) -> (c, k)>,"
        ' affine_map<(x, c, k) -> (x, c)>], iterator_types = ["parallel", "parallel", "reduction"]}',
        (34, 16),
        (16, 3),
        (32, 16),
    ).replace(
        "outs(%zeros : tensor<32x16xf32>)",
        """outs(%zeros : tensor<32x16xf32>) {
        ^bb0(%a: f32, %b: f32, %sum: f32):
          %product = arith.mulf %a, %b : f32
          %next = arith.addf %sum, %product : f32
          linalg.yield %next : f32
        }""",
    ),
    "transformer": (EXAMPLES / "transformer.stream.mlir").read_text("utf-8"),
}


def schedule_verified(kernel, target):
    """Schedules a kernel, with the verifier after each pass. Returns the passes that ran."""
    verifier = Verifier(kernel, is_flat=True)
    passes_run = set()

    def verified(key, run, nest_among):
        def run_and_verify(*arguments):
            result = run(*arguments)
            if result:
                nest = nest_among(*arguments)
                # A pass may use the outer counters that its nest used, and no others.
                statements = result if isinstance(result, list) else [result]
                verifier.statements(statements, free_in(*expressions_of(nest)).difference(nest.variables))
                passes_run.add(key)
            return result

        return run_and_verify

    with pytest.MonkeyPatch.context() as patch:
        for key, nest_among in PASSES.items():
            patch.setattr(*key, verified(key, getattr(*key), nest_among))
        rules = [rule._replace(apply=verified(rule.kind, rule.apply, lambda step, nest: nest)) for rule in RULES]
        patch.setattr(scheduling, "RULES", rules)
        verify_schedule(scheduling.schedule(kernel, target))
    return passes_run


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_ir_is_well_formed_after_each_pass(name):
    for export in exports_in(PROGRAMS[name]):
        kernel = export.kernel
        verify(kernel)
        for target in TARGETS:
            schedule_verified(kernel, target)


@pytest.mark.parametrize("name", SAMPLE_KERNELS)
def test_the_ir_is_well_formed_with_instruments(name):
    (export,) = exports_in(PROGRAMS[name])
    kernel = export.kernel
    for instrumented in (
        with_screens(lower_kernel(export.function, probes=Probes(divisions=True))),
        with_blames(lower_kernel(export.function, probes=Probes(floats=True))),
        lower_kernel(export.function, probes=Probes(empty_tensors=True)),
        with_noise(kernel, Noise(seed=0, sign=1, has_narrow_sums=False)),
        marking.marking_of(kernel, marking.watched_in(kernel.statements), len(kernel.spans)).kernel,
    ):
        verify(instrumented)
        schedule_verified(instrumented, AVX2)


def test_the_programs_reach_every_pass():
    names = ("filters to repack", "convolution", "plan of matvec", "plan of vecmat")
    kernels = [test_plans.kernel_of(PROGRAMS[name]) for name in names]
    kernels += [layers.softmax(8, 20).kernel, layers.transpose(512, 512).kernel]
    kernels += [layers.global_pooling(8, 4096).kernel, layers.global_pooling(512, 1).kernel]
    kernels.append(test_plans.kernel_of(test_plans.elementwise("addf", (4096, 4096))))
    passes_run = set().union(*(schedule_verified(kernel, TARGETS[1]) for kernel in kernels))
    assert passes_run == {*PASSES, *(rule.kind for rule in RULES)}


def test_a_pass_that_loses_a_loop_is_caught(monkeypatch):
    monkeypatch.setattr(passes, "with_simplified_loops", lambda nest: replace(nest, variables=[], extents=[]))
    with pytest.raises(IllFormedError, match="outside its loop"):
        schedule_verified(test_plans.kernel_of(test_plans.CONVOLUTION), AVX2)


ROW, STEP, TOTAL = variable(4), variable(8), variable(kind="f32")
VECTOR, MATRIX = Buffer("f32", (4,), binding=0), Buffer("f32", (4, 8), binding=1)
X, ZERO = VECTOR.load([ROW]), constant(0, "f32")
NEXT = Operation("addf", "f32", TOTAL, MATRIX.load([ROW, STEP]))
ROW_SUM = Fold([STEP], [8], [TOTAL], [ZERO], [NEXT])


def storing(value, place=X, extent=4):
    return Nest([ROW], [extent], [Store(place, value)])


BROKEN = [
    (storing(constant(1, "i32")), "a stored value is i32, not f32"),
    (storing(Operation("addf", "f32", X, constant(1, "f64"))), "operands of one type"),
    (storing(Operation("addi", "f32", X, X)), "takes integers"),
    (storing(Operation("addf", "f32", X)), "number of operands"),
    (storing(Operation("frobnicate", "f32", X)), "not a supported function"),
    (storing(Operation("negf", "f32", constant(1, "f64"))), "cannot give f32"),
    (storing(Operation("extf", "f32", constant(1, "f64"))), "cannot convert"),
    (storing(Operation("select", "f32", X, X, X)), "select cannot give"),
    (storing(Operation("select", "f32", Comparison("cmpf", "slt", X, X), X, X)), "no predicate slt"),
    (storing(MATRIX.load([ROW])), "rank of the buffer"),
    (storing(VECTOR.load([constant(1, "i32")])), "index of another type"),
    (storing(VECTOR.load([ROW + Parameter(0)])), "not the kernel's"),
    (storing(VECTOR.load([unknown("lost")])), "cannot hold Unknown"),
    (storing(MATRIX.load([ROW, STEP])), "outside its loop"),
    (storing(Buffer("f32", (4,), binding=0, offset=STEP).load([ROW])), "layout of a buffer uses a variable"),
    (storing(X, place=Buffer("f32", (4,), data=bytes).load([ROW])), "constant data"),
    (storing(X, place=ZERO), "place is no load"),
    (storing(X, extent=5), "longer than its counter's bound"),
    (Loop(ROW, 4, [storing(X)]), "defined twice"),
    (storing(Result(Fold([STEP], [8], [TOTAL], [TOTAL], [NEXT]), 0)), "starts from one of its own"),
    (storing(Result(Fold([STEP], [8], [TOTAL], [constant(0, "f64")], [NEXT]), 0)), "changes its type"),
    (storing(Result(Fold([STEP], [STEP], [TOTAL], [ZERO], [NEXT]), 0)), "ill-formed extent"),
    (storing(Operation("negf", "f32", ROW_SUM)), "a fold is an operand"),
    (storing(Keep(X, Buffer("i8", (4,)).load([ROW]))), "differ in type"),
    (Branch(ZERO, []), "a condition is f32"),
    (Effect(AccessRecord(is_store=False), [ZERO]), "recorded access is no load"),
    (storing(Complex(X, X), place=Buffer("complex<f32>", (4,)).load([ROW])), "cannot hold Complex"),
]


def test_the_kernel_that_the_broken_ones_come_from_is_accepted():
    verify(Kernel([storing(Result(ROW_SUM, 0))]))


@pytest.mark.parametrize(("statement", "problem"), BROKEN, ids=[problem for _, problem in BROKEN])
def test_broken_ir_is_rejected(statement, problem):
    with pytest.raises(IllFormedError, match=problem):
        verify(Kernel([statement]))
