"""Adds dispatch instrumentation to stream IR: a ring to which every workgroup writes a record.

Each kernel gets two more arguments, the ring and the id of the site. Each submission captures the ring, and each site
passes both on.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from dispatchlens_analyses.captures import RING_PADDING, CapturedFunction, check_ring_size, table_chunk
from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.model.executables import Export, exports_of
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.model.sites import Site
from dispatchlens_analyses.rewrites.devices import first_after_devices
from dispatchlens_analyses.rewrites.edits import Edit, indentation, insertion, line_break, lines_before, text_of
from dispatchlens_analyses.rewrites.op_tokens import OpTokens, not_rewritten
from dispatchlens_analyses.rewrites.ring_declarations import RING, RING_TYPE, ring_declarations
from dispatchlens_grammar.tree import Op

_KERNEL_ARGUMENTS = "%ring_binding: !stream.binding {stream.alignment = 64 : index}, %ring_site: i32"


class InstrumentedSite(NamedTuple):
    """A site whose kernel is in the file, so that it can write records."""

    site: Site
    export: Export


def instrumented_sites(program: Program) -> list[InstrumentedSite]:
    """Returns the sites that write records. A site's id in a capture is its position in this list."""
    sites = []
    for site in program.sites:
        export = program.export_at(site)
        if export and export.function:
            sites.append(InstrumentedSite(site, export))
    return sites


def captured_function(export: Export) -> CapturedFunction:
    """Returns what the table of a capture says about an export."""
    target = export.variant.symbol if export.variant else None
    source = export.function.source if export.function else b""
    return CapturedFunction(name=export.name, target=target or "", source=source.decode("utf-8", "replace"))


def instrument(program: Program, ring_size: int) -> list[Edit]:
    """Returns the edits that instrument every site. Raises `ProgramError` for a program that cannot take them."""
    check_ring_size(ring_size)
    _check_program(program)
    sites = instrumented_sites(program)
    exports = [export for executable in program.executables for export in exports_of(executable) if export.function]
    kernels = list(dict.fromkeys(export.function for export in exports if export.function))
    ids_by_submission = _site_ids_by_submission(sites)
    _check_spellings([*kernels, *ids_by_submission, *(site.op for site, _ in sites)])

    padded_size = ring_size + RING_PADDING
    declarations = ring_declarations(program, padded_size, _site_table(exports, sites))
    edits = [lines_before(first_after_devices(program), declarations)]
    for kernel in kernels:
        edits += _kernel_edits(kernel, padded_size)
    for number, (submission, site_ids) in enumerate(ids_by_submission.items()):
        edits += _submission_edits(submission, site_ids, f"%ring{number}", padded_size)
    return edits


def _check_program(program: Program) -> None:
    if ring := program.chunk.symbols().get(RING):
        raise ProgramError("this module is already instrumented", ring)
    if program.phase != "stream" or not program.sites:
        raise ProgramError(
            f"instrumentation is added to scheduled stream IR, and this is {program.phase} IR; "
            "`trace` runs any phase as it is"
        )


def _check_spellings(ops: Iterable[Op]) -> None:
    for op in ops:
        if op.is_generic:
            raise ProgramError(
                "IR in the generic form is not rewritten; print it with iree-opt first, or use `trace`", op
            )
        if op.view_or_none is None:
            raise not_rewritten(op)


def _site_ids_by_submission(sites: Sequence[InstrumentedSite]) -> dict[Op, dict[Op, int]]:
    """Returns the id of each site's op, grouped by the `stream.cmd.execute` around it."""
    groups: dict[Op, dict[Op, int]] = {}
    for site_id, (site, _) in enumerate(sites):
        submissions = [op for op in site.op.ancestors() if op.name == "stream.cmd.execute"]
        if not submissions:
            raise ProgramError("this dispatch is in no stream.cmd.execute", site.op)
        groups.setdefault(submissions[0], {})[site.op] = site_id
    return groups


def _site_table(exports: Sequence[Export], sites: Sequence[InstrumentedSite]) -> bytes:
    positions = {export: position for position, export in enumerate(exports)}
    functions = [captured_function(export) for export in exports]
    return table_chunk(functions, [positions[export] for _, export in sites])


def _kernel_edits(kernel: Op, padded_size: int) -> list[Edit]:
    if not kernel.body:
        raise ProgramError("an empty kernel cannot be instrumented", kernel)
    ring_type = f"memref<{padded_size}xi8>"
    prologue = [
        "%ring_start = arith.constant 0 : index",
        f"%ring = stream.binding.subspan %ring_binding[%ring_start] : !stream.binding -> {ring_type}",
        f"%ring_key = hal.instrument.workgroup[%ring : {ring_type}] dispatch(%ring_site) : index",
    ]
    return [OpTokens(kernel).appended_to_list(_KERNEL_ARGUMENTS), lines_before(kernel.body[0], prologue)]


def _submission_edits(submission: Op, site_ids: dict[Op, int], ring: str, padded_size: int) -> list[Edit]:
    """Returns the edits that load the ring as the SSA value `ring`, capture it, and pass it to each site."""
    ring_type = f"{RING_TYPE}{{{ring}_size}}"
    prologue = [
        f"{ring} = util.global.load @{RING} : {RING_TYPE}",
        f"{ring}_start = arith.constant 0 : index",
        f"{ring}_size = arith.constant {padded_size} : index",
    ]
    prologue += [f"%ring_site{site_id} = arith.constant {site_id} : i32" for site_id in site_ids.values()]
    capture = f"{ring} as {ring}_captured: {ring_type}"
    edits = [lines_before(submission, prologue), OpTokens(submission).appended_to_list(capture, keyword=b"with")]
    binding = f"rw {ring}_captured[{ring}_start for {ring}_size] : {ring_type}"
    for site, site_id in site_ids.items():
        edits += _site_edits(site, f"%ring_site{site_id}", binding)
    return edits


def _site_edits(site: Op, operand: str, binding: str) -> list[Edit]:
    """Returns the edits that give a `stream.cmd.dispatch` one more `i32` operand and one more binding."""
    tokens = OpTokens(site)
    binding_line = line_break(site) + indentation(site) + f"  {binding}".encode()
    add_binding = insertion(tokens.bindings_end(), b"," + binding_line)
    if site.view.all("operand"):
        add_operand = _insertion_before_blank(site, tokens.colon_after_operands(), f", {operand}")
        return [add_operand, tokens.appended_to_list("i32"), add_binding]
    add_operand_list = _insertion_before_blank(site, tokens.bindings_start(), f"({operand} : i32)")
    return [add_operand_list, add_binding]


def _insertion_before_blank(op: Op, offset: int, text: str) -> Edit:
    """Returns an insertion before the token at an offset, and before the blank that precedes it, if there is one."""
    if text_of(op)[offset - 1] == ord(" "):
        offset -= 1
    return insertion(offset, text.encode())
