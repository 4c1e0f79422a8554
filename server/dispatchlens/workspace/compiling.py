"""Has the user's IREE compile a module to a later phase."""

import os
import platform
from collections.abc import Callable, Sequence

from dispatchlens.errors import Error, Place
from dispatchlens.workspace.access import Access
from dispatchlens.workspace.declared_types import needs_f64
from dispatchlens.workspace.iree import completed_tool, iree_tools
from dispatchlens.workspace.settings import Settings
from dispatchlens.workspace.sources import Source
from dispatchlens_analyses.rewrites.devices import compile_flags, target_flags
from dispatchlens_grammar.origins import without_locations
from dispatchlens_grammar.tree import Chunk
from dispatchlens_grammar.values.patterns import quote
from dispatchlens_hal.iree.tools import IreeDiagnostic, IreeError, warnings_in
from dispatchlens_hal.protocol.jobs import file_stamp
from dispatchlens_native.cache import cached, digest

_DEMOTES_F64 = "iree-input-demote-f64-to-f32"
_NO_EVALUATION = "--iree-opt-const-eval=false"


class CompileError(Error):
    """IREE could not compile a module, or is missing."""

    def __init__(
        self, message: str, place: Place | None, failure: IreeError, is_of_other_release: bool = False
    ) -> None:
        super().__init__(message, place, remedy=failure.remedy)
        self.failure = failure
        self.is_of_other_release = is_of_other_release


def text_for_iree(chunk: Chunk) -> bytes:
    """Returns a chunk alone and without its locations, such that IREE's lines and columns are those of the file."""
    document = chunk.document
    blank_lines = b"\n" * document.lines.line_of(chunk.start)
    return blank_lines + without_locations(document.text[chunk.start : chunk.end])


def compiled_text(
    source: Source,
    phase: str,
    settings: Settings,
    access: Access,
    evaluates_constants: bool = True,
    on_warning: Callable[[IreeDiagnostic], None] | None = None,
) -> bytes:
    """Returns a module at a later phase, with locations that name its lines. Raises `Error` if IREE refuses it.

    IREE evaluates constants by running parts of the program. Without `evaluates_constants`, no flag makes it do so.
    """
    text = text_for_iree(source.program.chunk)
    user_flags = settings.iree_compile_flags
    flags = (
        input_program_flags(source, text, user_flags)
        if source.is_input_program
        else compile_flags(source.program, user_flags)
    )
    if not evaluates_constants:
        flags = [*flags, _NO_EVALUATION]  # Of two flags with one name, the last counts.
    arguments = [*flags, f"--compile-to={phase}", "--mlir-print-debuginfo", "-"]
    tools = iree_tools(settings)

    def compile_now() -> bytes:
        process = completed_tool(access, settings, "iree-compile", *arguments, stdin=text)
        if on_warning:
            for warning in warnings_in(process.stderr):
                on_warning(warning)
        return process.stdout

    try:
        # The user's own build, and the files that their flags name, may change unseen.
        if source.model and not settings.iree_path and not settings.iree_compile_flags and not on_warning:
            compiler = tools.find("iree-compile")
            access.files.note(compiler)
            key = digest(text, *arguments, compiler, repr(file_stamp(compiler)), platform.node())
            printed = cached("compiled", key, compile_now)
        else:
            printed = compile_now()
    except IreeError as error:
        raise _compile_error(source, error) from None
    return printed.replace(b'"<stdin>"', quoted_path(source).encode())


def quoted_path(source: Source) -> str:
    """Returns the file of a source as a location spells it."""
    return quote(os.path.abspath(source.name))


def _compile_error(source: Source, error: IreeError) -> CompileError:
    from dispatchlens.workspace.releases import sign_of_other_release

    place = _place_of_first_error(source, error)
    if error.output is None:  # It did not start.
        return CompileError(error.message, place, error)
    if source.model and source.model.unlowered:
        from dispatchlens.workspace.importers.pytorch import why_not_lowered

        return CompileError(why_not_lowered(source.model, error.cause), place, error)
    if place and source.model and source.model.framework == "onnx":
        from dispatchlens.workspace.importers.onnx.failures import why_refused

        op = source.program.chunk.op_at(source.document.lines.offset(place.line - 1, place.column - 1, "utf-8"))
        if op and (message := why_refused(source.model, op, error.cause)):
            return CompileError(message, place, error)
    line = place.line if place else None
    if not source.model and (sign := sign_of_other_release(source.program.chunk, error.message, line)):
        message = f"{error.message}. The file seems to be for another release of IREE: {sign}"
        return CompileError(message, place, error, is_of_other_release=True)
    return CompileError(error.message, place, error)


def input_program_flags(source: Source, text: bytes, user_flags: Sequence[str]) -> list[str]:
    """Returns the flags that an input program needs, followed by the user's."""
    flags = [] if b"#hal.device." in text else target_flags(user_flags, may_be_host=True)
    if b"__elided__" in text:
        flags.append(_NO_EVALUATION)  # There are no values to evaluate.
    if needs_f64(source) and not any(_DEMOTES_F64 in flag for flag in user_flags):
        flags.append(f"--{_DEMOTES_F64}=false")
    return [*flags, *user_flags]


def _place_of_first_error(source: Source, error: IreeError) -> Place | None:
    for line, column, severity, _ in error.diagnostics:
        if severity == "error" and line:
            return source.place(source.document.lines.offset(line - 1, column - 1, "utf-8"))
    return None
