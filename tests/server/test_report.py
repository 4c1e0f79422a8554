"""Each figure on the page is that of the command line for the same request."""

import json

import pytest
from bs4 import BeautifulSoup

from dispatchlens_analyses.units import byte_size, flop_count
from tests.programs import FILL, LAYERS, N_TIMES, UNTIL_SMALL, commands, contraction, step
from tests.support import EXAMPLES, compiled, lens, lens_json

DYNAMIC = EXAMPLES / "dynamic.stream.mlir"
NAN = EXAMPLES / "hidden_nan.stream.mlir"


@pytest.fixture
def saved(tmp_path):
    def save(text, name="model.mlir"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return save


@pytest.fixture
def report(tmp_path):
    def read(*words):
        lens("report", *words, "--output", tmp_path / "report.html")
        return BeautifulSoup((tmp_path / "report.html").read_text("utf-8"), "html.parser")

    return read


def tiles(page):
    return {name.text: name.find_next("dd").text for name in page.find_all("dt")}


def section(page, title):
    return page.find("h2", string=title).parent


def table(page, title):
    headings = [heading.text for heading in section(page, title).find_all("th")]
    return [dict(zip(headings, row.find_all("td"))) for row in section(page, title).select("tbody tr")]


def number(cell):
    return float(cell["data-n"])


def test_sites_are_ranked_by_their_share_of_the_call(report):
    shares = [number(row["Share"]) for row in table(report(EXAMPLES / "transformer.stream.mlir"), "Dispatches")]
    assert shares == sorted(shares, reverse=True)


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


def test_a_formula_fits_its_tile_and_becomes_a_number_with_sizes(report):
    assert max(map(len, tiles(report(DYNAMIC, "--static")).values())) < 60
    (expected,) = lens_json("stats", DYNAMIC, "--input=50x64xf32")["functions"]
    page = report(DYNAMIC, "--static", "--input=50x64xf32")
    assert tiles(page)["Peak transient"] == byte_size(expected["peak_transient_bytes"])


def test_a_slower_site_keeps_its_row_and_unlike_runs_are_said_to_be_so(report, tmp_path):
    baseline = tmp_path / "before.json"
    lens("profile", DYNAMIC, "--input=8x64xf32", "--save", baseline)
    page = report(DYNAMIC, "--input=512x64xf32", "--baseline", baseline)
    rows = table(page, "Against the baseline")
    assert [number(row["Baseline"]) for row in rows] == [
        site["median_ns"] for site in json.loads(baseline.read_text())["dispatches"]
    ]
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
    assert [row["Work"]["data-n"] for row in table(page, "Dispatches")] == [""] * 3
    assert not section(page, "Live memory").svg
    assert "not known" in section(page, "Live memory").text
    assert not page.find("h2", string="Tensors at the peak")


def test_the_groups_are_those_of_the_command_line(report):
    path = EXAMPLES / "transformer.stream.mlir"
    groups = lens_json("stats", path, "--by=kind")["groups"]
    rows = table(report(path, "--static", "--by=kind"), "By kind")
    assert {row["Group"].text: number(row["Work"]) for row in rows} == {
        group["name"]: group["flops"] for group in groups
    }


def test_an_optimization_has_its_trials(report, saved, tmp_path):
    printed = lens_json("optimize", NAN, "--budget=1", "--output", tmp_path / "fast.vmfb")
    page = report(NAN, "--static", "--optimization", saved(json.dumps(printed), "optimized.json"))
    times = [
        number(row["Time of a call"]) for row in table(page, "The optimised module") if row["Time of a call"]["data-n"]
    ]
    assert times == [trial["median_ns"] for trial in printed["trials"] if trial["median_ns"]]
    assert "is not what" in lens("report", NAN, "--optimization", NAN, "--output=-", status=2).stderr
