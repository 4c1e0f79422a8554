"""The command line, the editor and the Python API give the same answers and the same refusals."""

import json
import re
from pathlib import Path

import jsonschema
import pytest
from pygls.exceptions import JsonRpcException
from pygls.uris import to_fs_path

import dispatchlens
from tests.json_reference import schema_of
from tests.support import EXAMPLES, ROOT, lens, lens_json, lines_with

SOUND = (EXAMPLES / "dynamic.stream.mlir").read_text("utf-8")
UNDEFINED_VALUE = SOUND.replace("%c0 = ", "%renamed = ", 1)
UNCLOSED = SOUND.replace("], sizes", ", sizes", 1)
INPUT = "5x64xf32=1"

# The editor's name for each command that both offer.
EDITOR_NAMES = {
    "stats": "statistics",
    "lower": "lower",
    "profile": "profile",
    "trace": "trace",
    "sanitize": "sanitize",
    "verify": "verify",
    "benchmarks": "generateBenchmark",
    "extract": "extract",
    "instrument": "instrument",
    "link": "link",
    "elide": "elide",
    "report": "report",
    "optimize": "optimize",
}
API_NAMES = {"stats": "stats", "profile": "profile", "run": "call", "verify": "verify"}
REPORTING = ("stats", "lower", "profile", "trace", "sanitize", "verify", "benchmarks")
REWRITING = ("instrument", "link", "elide")
WRITING = (*REWRITING, "benchmarks", "extract", "report", "optimize")
# Keys whose values are measured or follow from a measurement, and so differ between any two runs.
MEASURED = ("spread", "noisy", "samples", "share", "bound", "roof_share", "roofs", "imbalance", "threads_used")

pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest.fixture
def opened(edit, tmp_path):
    """Gives a function that saves a text, and opens it in the editor."""

    def save_and_open(text):
        buffer = edit(text, "model.mlir")
        buffer.path.write_text(text, "utf-8")
        return buffer

    return save_and_open


def flags_for(command, buffer, spec=INPUT):
    inputs = [] if command in REWRITING else [f"--input={spec}"]
    output = [f"--output={buffer.path.parent / 'output'}"] if command in WRITING else []
    return [*inputs, *output]


def without_measurements(value):
    if isinstance(value, list):
        return [without_measurements(item) for item in value]
    if not isinstance(value, dict):
        return value
    keys = (key for key in value if key not in MEASURED and not key.endswith(("_ns", "_per_second", "_noisy")))
    return {key: without_measurements(value[key]) for key in keys}


def without_comments(text):
    return [line for line in text.splitlines() if line.strip() and not line.startswith("//")]


def from_api(command, path, spec=INPUT):
    with dispatchlens.load(path) as module:
        return getattr(module, API_NAMES[command])(None, spec)


@pytest.mark.parametrize("command", REPORTING)
async def test_answers_agree_and_fit_the_schema(command, opened):
    buffer = opened(SOUND)
    printed = lens_json(command, buffer.path, *flags_for(command, buffer))
    answers = [await buffer.execute(EDITOR_NAMES[command], inputs=[INPUT])]
    answers[0].pop("files", None)
    if command in API_NAMES:
        answers.append(from_api(command, buffer.path))
    for answer in answers:
        assert without_measurements(answer) == without_measurements(printed)
    jsonschema.validate(printed, schema_of(command))


async def test_every_operation_of_several_fronts_is_compared_here():
    package = ROOT / "server" / "dispatchlens"
    fronts = [[package / "api.py"], (package / "cli").rglob("*.py"), (package / "lsp").rglob("*.py")]
    used = [
        {name for path in paths for name in re.findall(r"operations\.(\w+) import", path.read_text("utf-8"))}
        for paths in fronts
    ]
    shared = {name for name in set.union(*used) if sum(name in names for names in used) > 1}
    # The editor keeps a saved profile to itself, so it has none to compare.
    # `bisect` takes a pass log, and `test_dump_commands.py` compares it.
    assert shared - {"save_profile", "bisect"} == {*EDITOR_NAMES, "check", "drift", "import_profile"}


@pytest.mark.parametrize("command", ["instrument", "elide"])
async def test_rewrites_agree(command, opened):
    buffer = opened(SOUND)
    answer = await buffer.execute(EDITOR_NAMES[command])
    written = Path(to_fs_path(answer["files"][0]))
    lens(command, buffer.path, "--output", buffer.path.parent / written.name)
    assert (buffer.path.parent / written.name).read_bytes() == written.read_bytes()


async def test_links_agree(opened, client):
    buffer = opened(SOUND)
    await buffer.execute("link")
    buffer.apply_workspace_edit(client.edits[-1])
    printed = lens("link", buffer.path, "--output=-").stdout
    assert buffer.text != SOUND and without_comments(buffer.text) == without_comments(printed)


async def test_reproducers_agree(opened, tmp_path):
    buffer = opened(SOUND)
    line = lines_with(SOUND, "stream.cmd.dispatch")[0]
    printed = lens_json("extract", buffer.path, f"--line={line}", *flags_for("extract", buffer))
    start = {"line": line - 1, "character": 0}
    answer = await buffer.execute("extract", inputs=[INPUT], range={"start": start, "end": start})
    written = [Path(to_fs_path(uri)) for uri in answer["files"]]
    assert [path.name for path in written] == printed["files"]
    assert all(path.read_bytes() == (tmp_path / "output" / path.name).read_bytes() for path in written)


async def test_reports_have_the_same_sections(opened, tmp_path):
    buffer = opened(SOUND)
    lens("report", buffer.path, *flags_for("report", buffer))
    answer = await buffer.execute("report", inputs=[INPUT])
    pages = [path.read_text("utf-8") for path in (tmp_path / "output", Path(to_fs_path(answer["files"][0])))]
    printed, shown = (re.findall(r"<h[12].*?</h[12]>", page) for page in pages)
    assert len(printed) > 2 and printed == shown


async def test_findings_agree(opened):
    buffer = opened(UNDEFINED_VALUE)
    printed = lens_json("check", buffer.path, status=1)["findings"]
    shown = [(each.range.start.line + 1, each.code, each.message) for each in await buffer.diagnostics(bool)]
    assert sorted(shown) == sorted((each["line"], each["code"], each["message"]) for each in printed)


async def test_compile_failures_agree(opened):
    buffer = opened(SOUND.replace("%cst = ", "gpu.barrier\n%cst = ", 1))  # In a kernel for the CPU.
    printed = lens_json("check", buffer.path, "--iree", status=1)["findings"]
    failures = [finding for finding in printed if finding["code"] == "compile-failed"]
    assert failures and (await buffer.execute("compileExecutables"))["findings"] == failures


async def test_comparisons_with_a_reference_agree(opened, tmp_path):
    buffer = opened(SOUND)
    (reference := tmp_path / "reference.mlir").write_text(SOUND, "utf-8")
    printed = lens_json("verify", buffer.path, f"--against={reference}", f"--input={INPUT}")
    assert printed["values"] and await buffer.execute("findDrift", against=str(reference), inputs=[INPUT]) == printed
    with dispatchlens.load(buffer.path) as module, dispatchlens.load(reference) as other:
        assert module.verify(None, INPUT, against=other) == printed


async def test_imported_profiles_agree(opened, tmp_path):
    buffer = opened(SOUND)
    exports = re.findall(r"stream.executable.export public @(\w+)", SOUND)
    rows = [json.dumps({"type": "dispatch_event", "key": name, "duration_ns": 500}) for name in exports]
    (path := tmp_path / "run.jsonl").write_text("\n".join(rows))
    printed = lens_json("profile", buffer.path, f"--import={path}", f"--input={INPUT}")
    assert printed["dispatches"][0]["median_ns"] == 500
    assert await buffer.execute("importProfile", path=str(path), inputs=[INPUT]) == printed


async def test_optimized_modules_agree(opened, tmp_path):
    """The budget ends the search before any trial, so that no timing can choose another module."""
    buffer = opened(SOUND)
    lens("optimize", buffer.path, "--budget=0.001", "--embed=none", *flags_for("optimize", buffer))
    answer = await buffer.execute("optimize", budget=0.001, embed="none", inputs=[INPUT])
    with dispatchlens.load(buffer.path) as module:
        module.optimize(tmp_path / "api.vmfb", None, INPUT, budget=0.001, embed="none")
    paths = (tmp_path / "output", Path(to_fs_path(answer["files"][0])), tmp_path / "api.vmfb")
    assert len({path.read_bytes() for path in paths}) == 1


async def test_calls_agree(opened):
    path = opened(SOUND).path
    printed = lens_json("run", path, f"--input={INPUT}")
    (result,) = from_api("run", path)
    assert printed["results"][0]["values"] == pytest.approx(result.reshape(-1).tolist())
    jsonschema.validate(printed, schema_of("run"))


def refusals():
    """Yields a command, and a text and an input with which every front must refuse it."""
    for command in (*EDITOR_NAMES, "run"):
        yield pytest.param(command, UNCLOSED, INPUT, id=f"{command}-unclosed")
    for command in ("lower", "profile", "run", "benchmarks", "instrument", "link"):
        yield pytest.param(command, UNDEFINED_VALUE, INPUT, id=f"{command}-undefined")
    for command in ("stats", "lower", "profile", "run", "benchmarks"):
        yield pytest.param(command, SOUND, "5x63xf32", id=f"{command}-wrong-input")
    yield pytest.param("extract", SOUND, INPUT, id="extract-several-sites")


@pytest.mark.parametrize(("command", "text", "spec"), list(refusals()))
async def test_refusals_agree(command, text, spec, opened):
    buffer = opened(text)
    status = 2 if command == "extract" and text is SOUND else 1
    printed = lens(command, buffer.path, *flags_for(command, buffer, spec), status=status).stderr
    message = printed.partition("error: ")[2].splitlines()[0]
    if command in EDITOR_NAMES:
        with pytest.raises(JsonRpcException) as refusal:
            await buffer.execute(EDITOR_NAMES[command], inputs=[spec])
        assert refusal.value.message.endswith(message)
    if command in API_NAMES:
        with pytest.raises(dispatchlens.Error) as refusal:
            from_api(command, buffer.path, spec)
        assert refusal.value.message == message


async def test_every_front_reads_the_settings_file(opened, tmp_path):
    (tmp_path / "dispatchlens.toml").write_text('[inputs]\nmain = ["5x64xf32"]\n')
    buffer = opened(SOUND)
    printed = json.loads(lens("stats", buffer.path, "--format=json").stdout)
    assert all(site["flops"] is not None for site in printed["dispatches"])
    assert (await buffer.execute("statistics"))["dispatches"] == printed["dispatches"]
    assert dispatchlens.load(buffer.path).stats() == printed
