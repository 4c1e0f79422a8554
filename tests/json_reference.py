"""The JSON Schema of every report, made from the types of the results, and the reference page made from that."""

import ast
import functools
import inspect
import itertools
import json
import textwrap

import msgspec

from dispatchlens.comparing.changes import Comparison
from dispatchlens.formats.json_reports import SCHEMA_VERSION
from dispatchlens.formats.saved_profiles import SavedProfile
from dispatchlens.operations.check import CheckReport
from dispatchlens.operations.decode_capture import CaptureRecords
from dispatchlens.operations.drift import DriftReport
from dispatchlens.operations.extract import ExtractReport
from dispatchlens.operations.reduce import ReduceReport
from dispatchlens.operations.run import RunReport
from dispatchlens.operations.sanitize import SanitizeReport
from dispatchlens.operations.stats import Overview
from dispatchlens.operations.verify import VerifyReport
from dispatchlens_analyses.captures import CaptureSummary
from dispatchlens_analyses.rewrites.benchmarks import BenchmarkListing
from dispatchlens_analyses.statistics.dumps import DumpListing
from dispatchlens_analyses.statistics.lowering import Lowering
from dispatchlens_analyses.statistics.whole_program import Statistics
from dispatchlens_grammar.positions import Line
from dispatchlens_hal.protocol.bisections import Bisection
from dispatchlens_hal.protocol.optimizations import Optimization
from dispatchlens_hal.protocol.profiles import Profile
from dispatchlens_hal.protocol.traces import Trace

# What each command prints with `--format json`.
REPORTS = {
    "check": CheckReport,
    "stats": Statistics,
    "stats --dumps": DumpListing,
    "lower": Lowering,
    "run": RunReport,
    "profile": Profile,
    "profile --save": SavedProfile,
    "trace": Trace,
    "trace --capture": CaptureSummary,
    "trace --records": CaptureRecords,
    "sanitize": SanitizeReport,
    "verify": VerifyReport,
    "verify --against": DriftReport,
    "bisect": Bisection,
    "reduce": ReduceReport,
    "optimize": Optimization,
    "benchmarks": BenchmarkListing,
    "extract": ExtractReport,
    "diff": Comparison,
}
_REFERENCE = "#/$defs/"
# What a command prints in the same object, beside the keys of its report.
_FURTHER_KEYS = {"stats": Overview}
_TYPES = [*REPORTS.values(), *_FURTHER_KEYS.values()]

_INTRODUCTION = f"""
`--format json` prints one object, which has `"schema": {SCHEMA_VERSION}` beside the keys below. The [Python API](python.md)
and the editor's commands return the same objects. [schema.json](schema.json) describes them as a JSON Schema. Later
releases may add keys. Lines and columns count from 1. A figure that is not known is `null`, never 0. A key that is marked
*optional* may be absent.
"""


def _line_schema(kind):
    if kind is not Line:
        raise NotImplementedError
    return {"type": "integer", "minimum": 0}


def _field_docs(struct):
    """Returns the docstring that follows each field of a struct or of its bases, by the field's key in JSON."""
    docs = {}
    for base in reversed(struct.__mro__):
        if base.__module__.startswith("dispatchlens"):
            (definition,) = ast.parse(textwrap.dedent(inspect.getsource(base))).body
            for field, follower in itertools.pairwise(definition.body):
                if isinstance(field, ast.AnnAssign) and isinstance(follower, ast.Expr):
                    docs[field.target.id] = " ".join(follower.value.value.split())
    return {field.encode_name: docs.get(field.name) for field in msgspec.structs.fields(struct)}


def _structs_in(node, structs):
    """Adds every struct that a type of `msgspec.inspect` holds to `structs`."""
    if isinstance(node, msgspec.inspect.StructType):
        if node.cls.__name__ in structs:
            assert structs[node.cls.__name__] is node.cls, f"two results are named {node.cls.__name__}"
            return
        structs[node.cls.__name__] = node.cls
    if isinstance(node, msgspec.Struct):
        node = msgspec.structs.astuple(node)
    if isinstance(node, tuple):
        for child in node:
            _structs_in(child, structs)


@functools.cache
def definitions():
    """Returns the schema of each type by its name, with the description of each key."""
    _, schemas = msgspec.json.schema_components(_TYPES, schema_hook=_line_schema)
    structs = {}
    _structs_in(msgspec.inspect.multi_type_info(_TYPES), structs)
    for name, struct in structs.items():
        if struct.__struct_config__.array_like:
            continue
        properties = schemas[name]["properties"]
        for key, description in _field_docs(struct).items():
            assert description, f"{name}.{key} has no docstring"
            properties[key] = {**properties[key], "description": description}
        always_written = [field.encode_name for field in msgspec.structs.fields(struct) if _is_written(struct, field)]
        # A reader of a stored file may count on less than a reader of a fresh report.
        if struct is not SavedProfile:
            schemas[name]["required"] = always_written
    return schemas


def _is_written(struct, field):
    is_omitted_default = struct.__struct_config__.omit_defaults and not field.required
    return field.default is not msgspec.UNSET and not is_omitted_default


def schema_of(command):
    """Returns the schema of what one command prints."""
    return {**_reference_to(command), "$defs": definitions()}


def _types_of(command):
    return list(filter(None, (REPORTS[command], _FURTHER_KEYS.get(command))))


def _reference_to(command):
    references = [{"$ref": _REFERENCE + struct.__name__} for struct in _types_of(command)]
    return references[0] if len(references) == 1 else {"allOf": references}


def schema_file():
    schema = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "The reports of dispatchlens",
        "anyOf": [{"title": command, **_reference_to(command)} for command in REPORTS],
        "$defs": definitions(),
    }
    yield json.dumps(schema, indent=1)


def _link(name):
    return f"[{name}](#{name.lower()})"


def _type_text(schema):
    if "$ref" in schema:
        name = schema["$ref"].removeprefix(_REFERENCE)
        return _link(name) if "properties" in definitions()[name] else _type_text(definitions()[name])
    if "anyOf" in schema:
        return " or ".join(map(_type_text, schema["anyOf"]))
    if "enum" in schema:
        return " or ".join(f"`{value}`" for value in schema["enum"])
    if "prefixItems" in schema:
        return f"[{', '.join(map(_type_text, schema['prefixItems']))}]"
    if schema.get("items"):
        return f"list of {_grouped(schema['items'])}"
    if "additionalProperties" in schema:
        return f"table of {_grouped(schema['additionalProperties'])}"
    return {"array": "list"}.get(schema.get("type"), schema.get("type", "any"))


def _grouped(schema):
    text = _type_text(schema)
    return f"({text})" if " or " in text else text


def json_page(notice):
    yield from ("# JSON", notice, "", textwrap.fill(" ".join(_INTRODUCTION.split()), 120), "")
    yield from ("| Command | Object |", "|---|---|")
    for command in REPORTS:
        links = ", with the keys of ".join(_link(struct.__name__) for struct in _types_of(command))
        yield f"| `{command}` | {links} |"
    for name, schema in sorted(definitions().items()):
        if "properties" not in schema:
            continue
        yield from ("", f"## {name}", "", " ".join(schema["description"].split()), "")
        yield from ("| Key | Type | Meaning |", "|---|---|---|")
        for key, field in schema["properties"].items():
            mark = "" if key in schema["required"] else " (*optional*)"
            yield f"| `{key}`{mark} | {_type_text(field)} | {field.get('description', 'The kind of object.')} |"
