"""Each figure on the page is that of the command line for the same request."""

import json
import re

import pytest
from bs4 import BeautifulSoup
from msgspec.structs import replace

from dispatchlens.cli.commands import report as report_command
from dispatchlens.cli.main import main
from dispatchlens.comparing.changes import compare_profiles
from dispatchlens.comparing.model_terms import profile_groups
from dispatchlens.report.page import page_of
from dispatchlens.wording.profiles import profile_table
from dispatchlens_analyses.units import byte_size, flop_count
from tests.programs import FILL, LAYERS, N_TIMES, UNTIL_SMALL, commands, contraction, step
from tests.support import EXAMPLES, IREE, ROOT, compiled, lens, lens_json, stats

DYNAMIC = EXAMPLES / "dynamic.stream.mlir"
NAN = EXAMPLES / "hidden_nan.stream.mlir"

SMALL_THEN_DYNAMIC = """func.func @main(%w: tensor<8x8xf32>, %x: tensor<?x8xf32>) -> (tensor<8x8xf32>, tensor<?x8xf32>) {
  %negated = arith.negf %w : tensor<8x8xf32>
  %c0 = arith.constant 0 : index
  %rows = tensor.dim %x, %c0 : tensor<?x8xf32>
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty(%rows) : tensor<?x8xf32>
  %y = linalg.fill ins(%zero : f32) outs(%empty : tensor<?x8xf32>) -> tensor<?x8xf32>
  %product = linalg.matmul ins(%x, %negated : tensor<?x8xf32>, tensor<8x8xf32>) outs(%y : tensor<?x8xf32>) -> tensor<?x8xf32>
  return %negated, %product : tensor<8x8xf32>, tensor<?x8xf32>
}"""
TRANSPOSED_AT_LOAD = """util.global private @weight = #flow.parameter.named<"model"::"weight"> : tensor<32x64xf32>
util.global private @transposed : tensor<64x32xf32>
util.initializer {
  %weight = util.global.load @weight : tensor<32x64xf32>
  %empty = tensor.empty() : tensor<64x32xf32>
  %transposed = linalg.transpose ins(%weight : tensor<32x64xf32>) outs(%empty : tensor<64x32xf32>) permutation = [1, 0]
  util.global.store %transposed, @transposed : tensor<64x32xf32>
  util.return
}
func.func @main(%x: tensor<1x64xf32>) -> tensor<1x32xf32> {
  %weight = util.global.load @transposed : tensor<64x32xf32>
  %zeros = arith.constant dense<0.0> : tensor<1x32xf32>
  %y = linalg.matmul ins(%x, %weight : tensor<1x64xf32>, tensor<64x32xf32>) outs(%zeros : tensor<1x32xf32>) -> tensor<1x32xf32>
  return %y : tensor<1x32xf32>
}"""


@pytest.fixture
def saved(tmp_path):
    def save(text, name="model.mlir"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return save


@pytest.fixture
def report(tmp_path):
    def read(*words):
        assert main(["report", *map(str, words), "--output", str(tmp_path / "report.html")]) == 0
        return BeautifulSoup((tmp_path / "report.html").read_text("utf-8"), "html.parser")

    return read


@pytest.fixture
def refusal(tmp_path, capsys):
    def read(*words):
        assert main(["report", *map(str, words), "--output", str(tmp_path / "refused.html")]) == 2
        assert not (tmp_path / "refused.html").exists()
        return capsys.readouterr().err

    return read


@pytest.fixture(scope="module")
def timed(tmp_path_factory):
    """The figures of a real run, which a test may alter before it lays them out."""
    gathered = []
    gather = report_command.report
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(report_command, "report", lambda *given: gathered.append(gather(*given)) or gathered[0])
        page = tmp_path_factory.mktemp("timed") / "report.html"
        assert main(["report", str(EXAMPLES / "transformer.stream.mlir"), "--output", str(page)]) == 0
    return gathered[0]


def laid_out(figures):
    return BeautifulSoup(page_of(replace(figures, timeline=[])), "html.parser")


def with_timings(figures, timings, **total):
    profile = replace(figures.profile, dispatches=timings, total=replace(figures.profile.total, **total))
    sites = [replace(site, timing=timing, entry=timing) for site, timing in zip(figures.sites, timings, strict=True)]
    return replace(figures, profile=profile, sites=sites, groups={"kind": profile_groups(profile, "kind")})


def tiles(page):
    return {name.text: name.find_next("dd").text for name in page.find_all("dt")}


def section(page, title):
    return page.find("h2", string=title).parent


def table(page, title):
    headings = [heading.text for heading in section(page, title).find_all("th")]
    return [dict(zip(headings, row.find_all("td"))) for row in section(page, title).select("tbody tr")]


def number(cell):
    return float(cell["data-n"])


def test_sites_are_ranked_by_their_share_of_the_call_and_have_the_roofs_of_the_terminal(timed):
    first, *rest = timed.profile.dispatches
    figures = with_timings(timed, [replace(first, cold_weights=0.59), *rest])
    rows = table(laid_out(figures), "Dispatches")
    shares = [number(row["Share"]) for row in rows]
    assert shares == sorted(shares, reverse=True)
    printed = {line.split()[0]: line for line in profile_table(figures.profile) if line.strip()}
    assert "59% of cold memory" in [row["Roof"].text for row in rows]
    assert all(row[title].text in printed[row["Line"].text] for row in rows for title in ("Roof", "In call"))


@pytest.mark.parametrize(("call_ns", "is_noisy"), [(28e3, False), (40e3, True)])
def test_groups_say_whether_they_add_up_and_are_noisy(call_ns, is_noisy, timed):
    timings = [replace(site, in_call_ns=1e3, in_call_noisy=is_noisy) for site in timed.profile.dispatches]
    page = laid_out(with_timings(timed, timings, median_ns=call_ns, transfers_ns=0))
    expected = "take 28 µs in sum, and the call takes 40 µs" if is_noisy else "The groups add up to the call."
    assert expected in section(page, "By kind").text
    assert ("add up" in page.text) != is_noisy
    rows = [*table(page, "By kind"), *table(page, "Dispatches")]
    assert {"(noisy)" in row["In call"].text for row in rows} == {is_noisy}


def test_regressions_come_first_and_gains_last(timed):
    before = replace(timed.profile, dispatches=[replace(s, median_ns=1e3, spread=0) for s in timed.profile.dispatches])
    times = {0: 100, 7: 3e3, 20: 9e3, 25: 1020}
    timings = [replace(site, median_ns=times.get(place, 1e3)) for place, site in enumerate(before.dispatches)]
    comparison = compare_profiles(before, before.program, replace(before, dispatches=timings), before.program)
    rows = table(laid_out(replace(timed, comparison=comparison)), "Against the baseline")
    assert [row["Change"].text for row in rows] == ["+800.0%", "+200.0%", *["within noise"] * 25, "-90.0%"]


def test_a_site_in_a_loop_that_only_a_run_decides_has_its_count(report, saved):
    path = saved(compiled(UNTIL_SMALL))
    (site,) = lens_json("profile", path, "--input=12xf32=100")["dispatches"]
    (row,) = table(report(path, "--input=12xf32=100"), "Dispatches")
    assert row["Dispatch"].text.endswith(f"×{site['calls']}")


def test_a_site_in_a_loop_has_its_count(report, saved):
    path = saved(compiled(N_TIMES))
    (site,) = lens_json("stats", path, "--input=30xf32")["dispatches"]
    (row,) = table(report(path, "--input=30xf32"), "Dispatches")
    assert row["Dispatch"].text.endswith(f"×{site['calls']}")
    assert number(row["Work"]) == site["flops"]


@pytest.mark.parametrize("name", ["small", "large"])
def test_the_page_is_about_one_function_and_says_which(name, report, saved):
    sizes = {"small": 4, "large": 32}
    functions = [
        contraction("matmul", (size, 8), (8, 8), (size, 8)).replace("@main", f"@{name}") for name, size in sizes.items()
    ]
    path = saved(compiled("\n".join(functions)))
    (expected,) = (entry for entry in lens_json("stats", path)["functions"] if entry["name"] == name)
    page = report(path, "--static", "--function", name)
    assert f"@{name}({sizes[name]}x8xf32, 8x8xf32)" in page.header.text
    assert tiles(page)["Work"] == flop_count(expected["flops"])
    assert tiles(page)["Read"] == byte_size(expected["bytes_read"])
    assert [number(row["Work"]) for row in table(page, "Dispatches")] == [expected["flops"]]
    (other,) = table(page, "Other functions")
    assert number(other["Work"]) == 2 * 8 * 8 * (sum(sizes.values()) - sizes[name])


def test_a_formula_fits_its_tile_and_becomes_a_number_with_sizes(report):
    assert max(map(len, tiles(report(DYNAMIC, "--static")).values())) < 60
    (expected,) = lens_json("stats", DYNAMIC, "--input=50x64xf32")["functions"]
    page = report(DYNAMIC, "--static", "--input=50x64xf32")
    assert tiles(page)["Peak transient"] == byte_size(expected["peak_transient_bytes"])
    assert "(50x64xf32)" in page.header.text and "Formulas" not in page.header.text


def test_formulas_rank_by_their_value_at_the_size_that_the_page_states(report, saved):
    page = report(saved(compiled(SMALL_THEN_DYNAMIC)), "--static")
    assert "at n = 128" in page.header.text
    rows = table(page, "Dispatches")
    assert [(row["Kind"].text, number(row["Work"])) for row in rows] == [("matmul", 2 * 128 * 64), ("elementwise", 64)]


def test_memory_is_split_for_a_call_and_for_loading(report, saved):
    page = report(saved(compiled(TRANSPOSED_AT_LOAD)), "--static")
    call, load = ({title: cell.get("data-n") for title, cell in row.items()} for row in table(page, "Memory"))
    assert [int(call[part]) for part in ("Weights", "Inputs", "Results", "Transients")] == [8192, 256, 128, 0]
    assert int(call["Peak"]) == 8192 + 256 + 128
    assert [int(load[part]) for part in ("Peak", "Weights", "Transients")] == [16384, 8192, 8192]
    assert tiles(page)["Memory while loading"] == "16 KiB"
    assert "needs 16 KiB, which it reaches while it loads" in page.text


def test_sites_of_one_source_line_each_produce_their_own_tensor(report, saved):
    one_line = (EXAMPLES / "transformer.mlir").read_text()
    one_line = " ".join(re.sub("//.*", "", one_line).split())
    pages = [report(path, "--static") for path in (saved(one_line), EXAMPLES / "transformer.stream.mlir")]
    joined, apart = (
        [(row["Produced by"].text, number(row["Size"])) for row in table(p, "Tensors at the peak")] for p in pages
    )
    assert joined == apart and len(dict(joined)) > 2
    assert joined == sorted(joined, key=lambda tensor: -tensor[1])


def test_a_tensor_is_produced_by_what_last_wrote_to_it():
    figures = stats(commands(FILL + step(128, 0) + step(0, 64) + step(64, 192)))
    tensors = figures.functions[0].fullest.tensors
    assert [(tensor.producer_kind, tensor.site, tensor.type) for tensor in tensors] == [
        ("dispatch", 0, "16xf32"),
        ("dispatch", 1, "16xf32"),
    ]


def test_a_filled_tensor_has_the_type_that_its_reader_states():
    tensors = stats(commands(FILL + step(0, 64))).functions[0].fullest.tensors
    assert [(tensor.producer_kind, tensor.type) for tensor in tensors] == [("fill", "16xf32"), ("dispatch", "16xf32")]


def test_fills_are_a_group_with_their_traffic(report, saved):
    rows = table(report(saved(commands(FILL + step(0, 64)))), "By kind")
    assert {row["Group"].text: number(row["Traffic"]) for row in rows} == {"elementwise": 128, "(fills and copies)": 64}


def test_a_long_critical_path_is_folded(report, saved):
    page = report(saved(commands(FILL + (step(0, 64) + step(64, 0)) * 70)), "--static")
    dependencies = section(page, "Dependencies")
    assert dependencies.details.text.count(",") == 140 and not dependencies.details.has_attr("open")
    assert int(dependencies.svg["width"]) <= 1240
    assert len(dependencies.select("g[data-site]")) == 140


@pytest.mark.parametrize(
    ("flags", "target"),
    [
        (("hip", "--iree-rocm-target=gfx942", "--compile-to=stream"), "gfx942 (rocm)"),
        (("cuda", "--iree-cuda-target=sm_80", "--compile-to=executable-sources"), "sm_80 (cuda)"),
        (("vulkan", "--compile-to=hal"), "vulkan-spirv-fb"),
    ],
)
def test_a_gpu_target_is_named(flags, target, saved, capsys):
    device, *others = flags
    words = (f"--iree-hal-target-device={device}", *others, str(EXAMPLES / "hidden_nan.mlir"))
    assert main(["stats", str(saved(IREE.run("iree-compile", *words).decode()))]) == 0
    assert f"GPU target: {target}\n" in capsys.readouterr().out
    assert stats(NAN.read_text()).gpu_targets == []


def test_a_program_for_a_gpu_has_no_cpu_roof(report, saved):
    words = ("--iree-hal-target-device=hip", "--iree-rocm-target=gfx942", "--compile-to=stream")
    page = report(saved(IREE.run("iree-compile", *words, str(EXAMPLES / "hidden_nan.mlir")).decode()))
    assert "say nothing of that GPU" in page.header.text and "gfx942" in page.header.text
    assert "Roof" not in table(page, "Dispatches")[0]
    roofline = section(page, "Roofline")
    assert roofline.select("g[data-site]") and not re.search("GB/s|Roof:", str(roofline))


def test_the_error_chart_has_a_table_and_the_op_to_look_at(report, saved):
    path = EXAMPLES / "rms_norm_f16.mlir"
    page = report(path, "--against", saved(path.read_text().replace("f16", "f32")))
    errors = section(page, "Error beside the reference")
    line = int(re.search(r"The op to look at: arith.mulf, at line (\d+)", errors.text)[1])
    assert "%value, %value" in path.read_text().split("\n")[line - 1]
    rows = table(page, "Error beside the reference")
    assert len(rows) == len(errors.svg.select("g[data-tip]")) and len(errors.select("tr[data-hot]")) == 1
    assert max(number(row["Relative error"]) for row in rows) > 0.1


def test_a_slower_site_keeps_its_row_and_unlike_runs_are_said_to_be_so(report, tmp_path):
    baseline = tmp_path / "before.json"
    lens("profile", DYNAMIC, "--input=8x64xf32", "--save", baseline)
    page = report(DYNAMIC, "--input=512x64xf32", "--baseline", baseline)
    rows = table(page, "Against the baseline")
    assert {number(row["Line"]): number(row["Baseline"]) for row in rows} == {
        site["line"]: site["median_ns"] for site in json.loads(baseline.read_text())["dispatches"]
    }
    assert all(row["Change"].text.startswith("+") for row in rows)
    assert "input sizes (8x64xf32 against 512x64xf32)" in section(page, "Against the baseline").text
    assert "static" in lens("report", DYNAMIC, "--static", "--baseline", baseline, "--output=-", status=2).stderr


def test_two_backends_have_a_whole_call_each(report):
    page = report(NAN, "--backend=*")
    calls = [fact.text for fact in page.header.find_all("p") if "a call" in fact.text]
    assert [call.startswith("IREE") for call in calls] == [False, True]
    assert all(number(row["IREE"]) > 0 for row in table(page, "IREE and our CPU HAL"))


def test_the_marks_of_an_input_program_are_its_sites_and_the_critical_path_is_listed(report):
    path = EXAMPLES / "transformer.mlir"
    statistics = lens_json("stats", path)
    page = report(path, "--static")
    lines = {row["data-site"]: int(row["data-line"]) for row in page.select("#sites tbody tr")}
    marks = [lines[mark["data-site"]] for mark in section(page, "Dependencies").select("g[data-site]")]
    assert sorted(marks) == sorted(site["line"] for site in statistics["dispatches"])
    assert ", ".join(map(str, statistics["submissions"][0]["critical_path"])) in section(page, "Dependencies").text


def test_a_fill_has_a_mark_that_leads_to_no_row(report, saved):
    page = report(saved(commands(FILL + step(0, 64))), "--static")
    assert "2 commands" in section(page, "Dependencies").text
    assert len(section(page, "Dependencies").select("g[data-site]")) == 1


def test_the_hal_phase_states_neither_work_nor_live_memory(report, saved):
    page = report(saved(compiled(LAYERS, "hal")), "--static")
    assert tiles(page)["Work"].startswith("?")
    assert "Not known: " in page.header.text and "add up" not in page.text
    assert all(row["Work"]["data-why"] in page.text for row in table(page, "Dispatches"))
    assert [row["Work"]["data-n"] for row in table(page, "Dispatches")] == [""] * 3
    assert not section(page, "Live memory").svg
    assert "not known" in section(page, "Live memory").text
    assert not page.find("h2", string="Tensors at the peak")


@pytest.mark.parametrize("by", ["kind", "layer"])
def test_the_groups_are_those_of_the_command_line(by, report, saved):
    text = (EXAMPLES / "transformer.stream.mlir").read_text()
    path = saved(re.sub(r'"([a-z]+)([01])"', r'"layers.\2.\1.weight"', text))
    groups = lens_json("stats", path, f"--by={by}")["groups"]
    rows = table(report(path, "--static"), f"By {by}")
    assert {row["Group"].text: number(row["Work"]) for row in rows} == {
        group["name"]: group["flops"] for group in groups
    }


def test_an_optimization_has_its_trials_and_goes_only_with_its_program(report, refusal, saved, tmp_path):
    printed = lens_json("optimize", NAN, "--budget=1", "--output", tmp_path / "fast.vmfb")
    page = report(NAN, "--static", "--optimization", saved(json.dumps(printed), "optimized.json"))
    times = [
        number(row["Time of a call"]) for row in table(page, "The optimised module") if row["Time of a call"]["data-n"]
    ]
    assert times == [trial["median_ns"] for trial in printed["trials"] if trial["median_ns"]]
    assert "is not what" in refusal(NAN, "--optimization", NAN)

    given = ("--static", "--optimization", tmp_path / "optimized.json")
    moved = report(saved("// A comment moves each line.\n" + NAN.read_text()), *given)
    assert {number(row["Line"]) for row in table(moved, "Its kernels")} == {
        site["line"] + 1 for site in printed["dispatches"]
    }
    assert "its code differs" in refusal(saved(NAN.read_text().replace("arith.addf", "arith.subf")), *given)


def test_an_optimization_of_the_first_release_is_matched_by_its_sites(report, refusal, saved):
    stored = json.loads((ROOT / "tests" / "data" / "optimization-1.json").read_text())

    def given(**changes):
        return "--static", "--optimization", saved(json.dumps(stored | changes), "optimized.json")

    assert "the number of its sites is 3" in refusal(EXAMPLES / "transformer.stream.mlir", *given())
    assert "it dispatches" in refusal(saved(compiled(LAYERS)), *given())
    assert "does not fit" in refusal(NAN, *given(inputs=["4xf32"]))
    assert "not types" in refusal(NAN, *given(inputs=["@secret.npy"]))

    source = EXAMPLES / "hidden_nan.mlir"
    tiled = stats(compiled(source.read_text(), "stream", "--iree-opt-data-tiling")).dispatches
    sites = [stored["dispatches"][0] | {"symbol": site.symbol} for site in tiled]
    flags = ["--iree-opt-data-tiling", "--a-flag-that-optimize-never-chose"]
    assert len(table(report(source, *given(flags=flags, dispatches=sites)), "Its kernels")) == len(sites) > 3
