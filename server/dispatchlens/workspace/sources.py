"""The module that a command works on, and how places in it lead back to the user's file."""

from __future__ import annotations

import contextlib
import functools
import mmap
import os
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from dispatchlens.errors import Error, Place, UsageError
from dispatchlens.workspace.access import Access
from dispatchlens.workspace.importers import ImportedModel, importer_for, stablehlo
from dispatchlens.workspace.reading import as_text, read_content, shown_name
from dispatchlens.workspace.settings import Settings
from dispatchlens.workspace.size_names import size_names
from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.model.executables import EXECUTABLES
from dispatchlens_analyses.model.functions import FUNCTIONS
from dispatchlens_analyses.model.pass_logs import program_to_run
from dispatchlens_analyses.model.program import Program, default_chunk, program_of
from dispatchlens_analyses.model.sites import Site
from dispatchlens_grammar.document import Document
from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.origins import name_of, origin_in
from dispatchlens_grammar.positions import Line, ModelNames, UserFile, node_at
from dispatchlens_grammar.text import Text
from dispatchlens_grammar.tree import Op
from dispatchlens_hal.protocol.jobs import file_stamp

if TYPE_CHECKING:
    from dispatchlens_analyses.findings import Finding

_Result = TypeVar("_Result")

# Ops that IREE has yet to form into dispatches.
_UNDISPATCHED_OP_PREFIXES = (
    "linalg.",
    "torch.",
    "stablehlo.",
    "tosa.",
    "chlo.",
    "mhlo.",
    "iree_input.",
    "tensor.",
    "iree_linalg_ext.",
    "tm_tensor.",
    "flow.dispatch.",
)
_OPS_BESIDE_DISPATCHES = ("arith.constant", "tensor.dim", "tensor.empty")  # The flow phase may still have these.
_TENSOR_SITES = ("flow.dispatch", "flow.dispatch.workgroups", "stream.tensor.dispatch")
_EXCERPT_BYTES = 500  # Enough of a line for a message. A line of weights can be megabytes long.


class Source:
    """One chunk of a document, by its index.

    If IREE compiled it from an input program, `original` is that program, and every place that the user sees is a place
    in it.
    """

    def __init__(self, name: str, document: Document, chunk: int, original: Source | None = None) -> None:
        self.name = name
        self.document = document
        self.chunk = chunk
        self.original = original
        self.is_put_back = False
        self.model: ImportedModel | None = original.model if original else None  # What the text was imported from.
        # The worker maps a large file again, and must be able to tell if it has changed since.
        self.stamp = file_stamp(name) if isinstance(document.text, mmap.mmap) else None
        if original:
            first_line = original.document.lines.line_of(original.program.chunk.start) + 1
            document.compiled_from = UserFile(os.path.abspath(name), first_line, original.model_names)
            self.program.size_names = size_names(original.program, self.model)
            self.program.node_of = self._node_of

    @classmethod
    def of_text(cls, name: str, text: Text, chunk_number: int | None = None) -> Source:
        """Returns the chunk of this number, counted from 1, or by default the most useful one."""
        document = Document(text)
        if chunk_number is None:
            return cls(name, document, default_chunk(document))
        count = len(document.chunks)
        if not 1 <= chunk_number <= count:
            raise UsageError(f"{name} has no chunk {chunk_number}; its last is chunk {count}")
        return cls(name, document, chunk_number - 1)

    @property
    def program(self) -> Program:
        chunk = self.document.chunks[self.chunk]
        return program_to_run(chunk) if self.is_put_back else program_of(chunk)

    def put_back(self) -> Source:
        """Returns a dump of a pass log as a part of its whole program, and any other module as it is."""
        if program_to_run(self.document.chunks[self.chunk]) is self.program:
            return self
        whole = Source(self.name, self.document, self.chunk)
        whole.is_put_back = True
        return whole

    @functools.cached_property
    def is_input_program(self) -> bool:
        """Whether IREE must compile it before it has dispatches."""
        program = self.program
        if program.chunk.problems:
            return False
        if self.model or any(op.name.startswith("vhlo.") for op in program.declarations):
            return True
        return _has_own_kernels(program) if program.executables else any(map(_needs_dispatches, program.functions))

    @functools.cached_property
    def model_names(self) -> ModelNames | None:
        """What an imported model calls the lines and the arguments of its text."""
        if self.model is None:
            return None
        names = ((op, name_of(op)) for function in self.program.functions for op in function.walk())
        nodes = {int(op.line): name for op, name in names if name in self.model.nodes and op.name not in FUNCTIONS}
        return ModelNames(nodes, tuple(value.name for value in self.model.inputs))

    def own_offset(self, offset: int) -> int:
        """Returns the place in the user's text that an offset in this module came from."""
        if self.original is None or self.document.compiled_from is None:
            return offset
        origin = origin_in(self.document.compiled_from, self.program.chunk.op_at(offset))
        return self.original.document.lines.offset(origin.line - 1, origin.column - 1, "utf-8")

    def own_op(self, op: Op) -> Op | None:
        """Returns the op of the user's text that an op of this module came from."""
        return self.original.program.chunk.op_at(self.own_offset(op.start)) if self.original else op

    @functools.cached_property
    def sites_by_origin(self) -> dict[int, list[Site]]:
        """The sites, by the offset of the user's op that each came from. Those that run at load come last."""
        sites: dict[int, list[Site]] = {}
        for site in sorted(self.program.sites, key=lambda site: site.function in self.program.initializers):
            if op := self.own_op(site.op):
                sites.setdefault(op.start, []).append(site)
        return sites

    def place(self, offset: int) -> Place:
        """Returns the place in the user's file that an offset in this module stands for."""
        document = (self.original or self).document
        offset = self.own_offset(offset)
        line, column = document.lines.position(offset)
        if names := (self.original or self).model_names:
            return Place(self.name, names.line(line + 1), column + 1)
        start = max(document.lines.start_of(line), offset - _EXCERPT_BYTES)
        end = min(document.lines.end_of(line), offset + _EXCERPT_BYTES)
        before = document.text[start:offset].decode("utf-8", "replace")
        after = document.text[offset:end].decode("utf-8", "replace")
        return Place.in_line(self.name, line + 1, column + 1, before, after)

    def line(self, op: Op) -> Line:
        """Returns the line of the user's file that an op stands for."""
        return self.place(op.start).line if self.original else op.line

    def _node_of(self, op: Op) -> str | None:
        """Returns the name of the ONNX node, or of any other named location, that an op was compiled from."""
        origin = (self.original or self).program.chunk.op_at(self.own_offset(op.start))
        return name_of(origin) if origin and origin.name not in ("builtin.module", *FUNCTIONS) else None

    def with_own_lines(self, result: _Result) -> _Result:
        """Returns a result about this module with each `Line` moved to the user's file, and its node named."""
        if self.original is None:
            return result
        return _with_lines_moved(result, functools.cache(self._own_line))

    def _own_line(self, line: Line) -> Line:
        start = self.document.lines.start_of(line - 1)
        head = self.document.text[start : start + _EXCERPT_BYTES]
        indentation = len(head) - len(head.lstrip())
        return self.place(start + indentation).line

    def refuse_unreadable(self) -> None:
        """Raises `Error` if the scanner could not follow the text, which costs nothing to know."""
        if problems := self.program.chunk.problems:
            raise Error(problems[0].message, self.place(problems[0].start))

    def refuse_errors(self) -> None:
        """Raises `Error` for the first error that `check` would report. What IREE has just printed has none."""
        self.refuse_unreadable()
        if finding := self._first_error:
            related = [self.place(op.start) for op, _ in finding.related]
            raise Error(finding.message, self.place(finding.span[0]), related)

    @functools.cached_property
    def _first_error(self) -> Finding | None:
        from dispatchlens_analyses.checking import first_error

        return None if self.original else first_error(self.document.chunks[self.chunk])

    @contextlib.contextmanager
    def placing_errors(self) -> Iterator[None]:
        """Turns the errors of the analyses into errors at places in the user's file."""
        try:
            yield
        except ProgramError as error:
            place = self.place(error.op.name_span[0]) if error.op else None
            related = [self.place(op.name_span[0]) for op in error.related]
            raise Error(error.message, place, related, error.remedy) from None
        except MalformedError as error:
            raise Error(f"{self.name}: {error}") from None


def open_source(
    name: str, settings: Settings, access: Access, chunk_number: int | None = None, may_map: bool = True
) -> Source:
    """Reads a file, or standard input for `-`, and returns one of its chunks. `may_map` is as for `read_content`."""
    import_model = importer_for(name)
    if import_model is None:
        content = read_content(name, access.files, may_map)
        source = Source.of_text(shown_name(name), as_text(name, content, settings, access), chunk_number)
        if isinstance(content, bytes) and stablehlo.artifact_in(content):
            source.model = stablehlo.as_model(source.program.chunk)
        return source
    access.require_trust()
    access.files.note(name)
    model = import_model(name, settings, access)
    for data_file in model.data_files:
        access.files.note(data_file)
    if model.weights_path:
        access.files.protect(model.weights_path)
    source = Source.of_text(name, model.text.encode(), chunk_number)
    source.model = model
    return source


def _needs_dispatches(function: Op) -> bool:
    """Returns whether a function computes on tensors itself."""
    names = function.names_inside()
    if any(name.startswith(_UNDISPATCHED_OP_PREFIXES) for name in names):
        return True
    if any(name.startswith(("stream.", "hal.command_buffer.")) for name in names):
        return False
    arithmetic = [name for name in names if name.startswith(("arith.", "math.")) and name != "arith.constant"]
    return any("tensor<" in op.anchor.chunk.expand(op.own_text()) for op in function.find(*arithmetic))


def _has_own_kernels(program: Program) -> bool:
    """Returns whether a module's executables are hand-written, in that its host code has work left for IREE."""
    if program.chunk.title or any(op.name not in EXECUTABLES for op in program.executables):
        return False  # IREE printed it, or someone cut it out of what IREE printed.
    if any(site.op.name not in _TENSOR_SITES for site in program.sites):
        return False
    return any(map(_is_undispatched, program.functions))


def _is_undispatched(op: Op) -> bool:
    """Returns whether an op computes on tensors outside any dispatch, or holds one that does."""
    if op.name == "flow.dispatch.workgroups" or op.name in _OPS_BESIDE_DISPATCHES:
        return False
    if op.name.startswith(_UNDISPATCHED_OP_PREFIXES) or op.name == "hal.dispatch.extern":
        return True
    if op.name.startswith(("arith.", "math.")):
        return "tensor<" in op.anchor.chunk.expand(op.own_text())
    return any(_is_undispatched(inner) for region in op.regions for block in region.blocks for inner in block.ops)


def _with_lines_moved(result: _Result, move: Callable[[Line], Line]) -> _Result:
    def visit(value: object) -> object:
        if isinstance(value, Line):
            return move(value)
        if isinstance(value, msgspec.Struct):
            fields = {name: visit(getattr(value, name)) for name in value.__struct_fields__}
            return msgspec.structs.replace(value, **fields | _nodes_for(fields))
        if isinstance(value, dict):
            return {key: visit(item) for key, item in value.items()}
        if isinstance(value, list):
            return [visit(item) for item in value]
        if isinstance(value, tuple) and not hasattr(value, "_fields"):
            return tuple(visit(item) for item in value)
        return value

    moved = visit(result)
    assert isinstance(moved, type(result))
    return moved


def _nodes_for(fields: dict[str, Any]) -> dict[str, object]:
    """Returns the field `node` that goes with a result's `line`, or `nodes` with its `lines`, if they are a model's."""
    if {"line", "node"} <= fields.keys() and (node := node_at(fields["line"])):
        return {"node": node}
    if {"lines", "nodes"} <= fields.keys() and (nodes := dict.fromkeys(filter(None, map(node_at, fields["lines"])))):
        return {"nodes": list(nodes)}
    return {}
