"""A benchmark repeats its dispatch inside one submission, and IREE keeps every repeat, one after the other."""

import pytest

from dispatchlens_analyses.host.arguments import Shape
from dispatchlens_analyses.host.dry_runs import dry_run
from dispatchlens_analyses.rewrites.benchmarks import plan_benchmarks
from tests.support import IREE, compiled, program

# The first dispatch has two results of dynamic size, and the second overwrites an operand.
SOURCE = """#same = affine_map<(i) -> (i)>
func.func @main(%x: tensor<?xf32>, %table: tensor<64xf32>) -> (tensor<?xf32>, tensor<?xf32>, tensor<64xf32>) {
  %both:2 = linalg.generic {indexing_maps = [#same, #same, #same], iterator_types = ["parallel"]}
      ins(%x : tensor<?xf32>) outs(%x, %x : tensor<?xf32>, tensor<?xf32>) {
  ^bb0(%in: f32, %first: f32, %second: f32):
    %exp = math.exp %in : f32
    %sum = arith.addf %exp, %in : f32
    linalg.yield %exp, %sum : f32, f32
  } -> (tensor<?xf32>, tensor<?xf32>)
  %part = tensor.extract_slice %both#0[0] [8] [1] : tensor<?xf32> to tensor<8xf32>
  %updated = tensor.insert_slice %part into %table[0] [8] [2] : tensor<8xf32> into tensor<64xf32>
  return %both#0, %both#1, %updated : tensor<?xf32>, tensor<?xf32>, tensor<64xf32>
}"""


@pytest.mark.parametrize("phase", ["flow", "stream"])
def test_the_batch_size_counts_dispatches_in_few_submissions(phase):
    module = program(compiled(SOURCE, phase))
    plan = plan_benchmarks(module, module.sites, {"main": [Shape((24,), "f32"), Shape((64,), "f32")]})
    assert len(plan.files) == 2
    for file in plan.files:
        built = program(IREE.run("iree-compile", *file.flags, "--compile-to=hal", "-", stdin=file.text))
        name = file.benchmarks[0].function
        run = dry_run(built, built.entry_point(name), {name: [Shape((), "i32", 2 * 64 + 8 + 3)]})
        kinds = [[command.kind for command in submission.commands] for submission in run.submissions]
        assert kinds == [["dispatch", "barrier"] * size for size in (64, 64, 8, 1, 1, 1)]
