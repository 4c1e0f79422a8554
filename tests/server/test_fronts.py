"""The command line, the editor and the Python API give the same answers and the same refusals."""

import json
from pathlib import Path

import jsonschema
import pytest
from pygls.exceptions import JsonRpcException
from pygls.uris import to_fs_path

import dispatchlens
from tests.json_reference import schema_of
from tests.support import EXAMPLES, lens, lens_json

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
}
API_NAMES = {"stats": "stats", "profile": "profile", "run": "call"}
REPORTING = ("stats", "lower", "profile", "trace", "sanitize", "verify", "benchmarks")
REWRITING = ("instrument", "link", "elide")
WRITING = (*REWRITING, "benchmarks", "extract", "report")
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
    keys = (key for key in value if key not in MEASURED and not key.endswith(("_ns", "_per_second")))
    return {key: without_measurements(value[key]) for key in keys}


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


@pytest.mark.parametrize("command", ["instrument", "elide"])
async def test_rewrites_agree(command, opened):
    buffer = opened(SOUND)
    answer = await buffer.execute(EDITOR_NAMES[command])
    written = Path(to_fs_path(answer["files"][0]))
    lens(command, buffer.path, "--output", buffer.path.parent / written.name)
    assert (buffer.path.parent / written.name).read_bytes() == written.read_bytes()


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
