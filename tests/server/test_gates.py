"""A budget or a threshold fails when a figure has grown, passes when none has, and never guesses."""

import msgspec
import pytest

from dispatchlens.comparing.backends import side_by_side
from dispatchlens.comparing.budgets import parse_budget
from dispatchlens.comparing.changes import compare_profiles
from dispatchlens.comparing.gates import regressions
from dispatchlens.comparing.outlines import Outline, OutlinedSite, SiteKind
from dispatchlens.comparing.totals import ProgramTotals, Totals, sized_total_changes
from dispatchlens.formats.json_reports import as_json, json_bytes
from dispatchlens.formats.saved_profiles import SavedProfile
from dispatchlens.report.tables import baseline_table
from dispatchlens.wording.comparisons import changes_since
from dispatchlens.wording.profiles import profile_table
from dispatchlens_analyses.statistics.whole_program import statistics
from dispatchlens_grammar.positions import Line
from dispatchlens_hal.protocol.common import BackendDescription, Data
from dispatchlens_hal.protocol.profiles import CallTiming, Profile, SiteProfile, Status
from tests.support import compiled, lens, program, stats


def profile(name, site_times, has_total=True, inputs=("4xf32",), **backend):
    sites = [
        SiteProfile(
            line=Line(line),
            offset=line,
            symbol=f"@kernel{line}",
            status=Status.OK if time else Status.FAILED,
            median_ns=time,
            calls=1,
            share=time and 0.5,
            commands=[f"repeat {line}"],
        )
        for line, time in enumerate(site_times, 1)
    ]
    return Profile(
        function="main",
        inputs=list(inputs),
        backend=BackendDescription(name=name, **{"threads": 1, "cpu": "znver3", **backend}),
        data=Data.SYNTHETIC,
        total=CallTiming(median_ns=sum(site_times) if has_total else None),
        dispatches=sites,
    )


def saved(*profiles):
    merged = side_by_side(profiles)
    sites = [
        OutlinedSite(
            line=site.line,
            offset=site.offset,
            symbol=site.symbol,
            kind=SiteKind.ELEMENTWISE,
            flops=1,
            bytes=1,
            structure=site.symbol,
            origins=[],
        )
        for site in merged.dispatches
    ]
    totals = Totals(dispatches=len(sites), executables=1, flops=1, bytes=1, peak_transient_bytes=0)
    return SavedProfile(**msgspec.structs.asdict(merged), program=Outline(totals=totals, sites=sites))


def compared(before, after):
    return compare_profiles(before, before.program, after, after.program)


OURS = profile("numba", [100, 200])


def test_every_shared_backend_is_judged():
    before = saved(OURS, profile("iree", [100, 200]))
    slow = profile("iree", [100, 800])
    assert regressions(compared(before, before), 10) == []
    for after in (saved(OURS, slow), saved(slow)):
        assert regressions(compared(before, after), 10) == ["the call's time grew by 200.0% on iree"]
    site = compared(before, saved(OURS, slow)).sites[1]
    assert changes_since(site.backends, "numba", "it") == "within noise of it, +300% since it on iree"
    table = baseline_table(compared(before, saved(OURS, slow)), sites=())
    assert (table.headings[-1], table.rows[0].cells[-1].text) == ("Change on iree", "+300.0%")


@pytest.mark.parametrize(
    ("site_times", "complaint"),
    [
        ([150, 150], "the time at line 1 grew by 50.0% on iree"),
        ([100, 200, 300], "the sum of the sites' times grew by 100.0% on iree"),
        ([100, None], "the site at line 2 no longer has a time on iree"),
    ],
)
def test_without_a_time_for_the_call_the_sites_are_judged(site_times, complaint):
    before, after = (saved(profile("iree", times, has_total=False)) for times in ([100, 200], site_times))
    assert regressions(compared(before, after), 10) == [complaint]


@pytest.mark.parametrize(("slower", "is_noise"), [(1049, True), (1052, False)])
def test_noise_is_the_same_in_both_directions(slower, is_noise):
    first, second = saved(profile("numba", [1000])), saved(profile("numba", [slower]))
    assert compared(first, second).time.within_noise == compared(second, first).time.within_noise == is_noise


@pytest.mark.parametrize(
    ("change", "difference"),
    [
        ({"threads": 2}, "thread count (1 against 2)"),
        ({"cpu": "apple-m1"}, "processor (znver3 against apple-m1)"),
        ({"device": "vulkan"}, "device (local-sync against vulkan)"),
    ],
)
def test_any_backend_that_ran_otherwise_makes_profiles_unlike(change, difference):
    before = saved(OURS, profile("iree", [100, 200], device="local-sync"))
    after = saved(OURS, profile("iree", [100, 200], **{"device": "local-sync", **change}))
    assert compared(before, after).differences == [difference]


def test_profiles_without_a_common_backend_are_shown_but_not_judged(tmp_path):
    for name in ("numba", "iree"):
        (tmp_path / name).write_bytes(json_bytes(as_json(saved(profile(name, [100])))))
    assert "time of a call" in lens("diff", "numba", "iree", cwd=tmp_path).stdout
    assert "cannot judge" in lens("diff", "numba", "iree", "--threshold=50", status=1, cwd=tmp_path).stderr


def test_the_commands_to_reproduce_are_those_of_the_first_row():
    assert list(profile_table(profile("iree", [100, 900, 200])))[-1] == "  repeat 2"


def elementwise(*op_names):
    steps = "".join(f"%{n + 1} = math.{name} %{n} : tensor<?x8xf32>\n" for n, name in enumerate(op_names))
    text = f"func.func @main(%0: tensor<?x8xf32>) -> tensor<?x8xf32> {{ {steps} return %{len(op_names)} : tensor<?x8xf32> }}"
    module = program(compiled(text))
    return ProgramTotals(module, statistics(module), {})


def test_formulas_are_compared_at_every_size():
    one, two = elementwise("exp"), elementwise("exp", "tanh")
    assert {total.change for total in sized_total_changes(one, one).values()} == {0}
    flops = sized_total_changes(one, two)["flops"]
    assert (flops.change, flops.after, flops.worst.after) == (1, None, 2 * 8 * flops.worst.sizes["n"])


def test_budgets_tell_a_call_from_loading():
    text = """util.global private @w = #flow.parameter.named<"model"::"w"> : tensor<256xf32>
    util.global private @scale : tensor<256xf32>
    util.initializer {
      %w = util.global.load @w : tensor<256xf32>
      %scale = math.exp %w : tensor<256xf32>
      util.global.store %scale, @scale : tensor<256xf32>
      util.return
    }
    func.func @main(%x: tensor<256xf32>) -> tensor<256xf32> {
      %scale = util.global.load @scale : tensor<256xf32>
      %y = arith.mulf %x, %scale : tensor<256xf32>
      return %y : tensor<256xf32>
    }"""
    report = stats(compiled(text))
    figures = {"dispatches": 2, "call_dispatches": 1, "load_dispatches": 1, "load_flops": 256, "load_peak": 2048}
    for metric, figure in (figures | {"weights": 1024, "memory": 3072}).items():
        assert parse_budget(f"{metric} != {figure}").breach(report, has_gaps=False) is None
        assert "holds" in parse_budget(f"{metric} >= {figure}").breach(report, has_gaps=False)
    assert "cannot be decided" in parse_budget("dispatches > 2").breach(report, has_gaps=True)
    assert "cannot be decided" in parse_budget("flops > 1").breach(stats("module {}"), has_gaps=False)
