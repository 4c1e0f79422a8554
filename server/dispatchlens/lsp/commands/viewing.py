"""The command that runs the program to look at a site's tensors, and what a run leaves of values on its lines."""

import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from dispatchlens.lsp.commands.answers import Answer
from dispatchlens.lsp.commands.drifting import latest_comparison
from dispatchlens.lsp.commands.inputs import Ask, Prepared, prepare_function
from dispatchlens.lsp.commands.invocation import Invocation
from dispatchlens.lsp.commands.recording import ResultWriter
from dispatchlens.lsp.fingerprints import program_digest
from dispatchlens.lsp.jobs import Needs
from dispatchlens.lsp.measurements import VALUES, Message, Reach
from dispatchlens.lsp.results import Comparison, Producer
from dispatchlens.lsp.tensor_messages import SiteChoice, TensorChoice, ViewedTensors
from dispatchlens.lsp.tensor_store import TensorView
from dispatchlens.operations.drift import RecordedReference, recorded_reference
from dispatchlens.operations.tensor_slices import is_signless
from dispatchlens.operations.view_tensors import Wanted, chosen_tensor, view_tensors, wanted_at
from dispatchlens.wording.phrases import capitalized, dotted, export_name
from dispatchlens.wording.tensors import (
    figures_text,
    op_value_lines,
    op_value_text,
    tensor_listing,
    tensor_name,
    tensor_notes,
)
from dispatchlens.workspace.sources import Source
from dispatchlens_grammar.positions import cited
from dispatchlens_hal.backends.registry import BASELINE, OUR_DEVICE
from dispatchlens_hal.protocol.captures import Capture
from dispatchlens_hal.protocol.common import Data
from dispatchlens_hal.protocol.findings import ElementValues, FindingCode, OpValue

_KINDS = {FindingCode.FIRST_INF: ("Inf", ("inf", "-inf")), FindingCode.FIRST_NAN: ("NaN", ("nan",))}


class _Compared(NamedTuple):
    """A comparison that still holds, and its reference's tensors."""

    comparison: Comparison
    reference: RecordedReference

    @property
    def name(self) -> str:
        return Path(self.comparison.reference.path).name


async def show_tensors(invocation: Invocation) -> Answer:
    """Keeps the tensors of a site for the viewer, and leaves their figures for the site's hover."""
    invocation.require_open_document()
    invocation.access.require_trust()
    prepared = await prepare_function(invocation, Ask.IF_MISSING)
    workspace, arguments, store = prepared.workspace, invocation.arguments, invocation.server.tensors
    source, execution = workspace.source, arguments.execution or 0
    compared = await _compared(invocation, prepared)
    folder = store.new_folder()

    def run() -> tuple[Wanted, TensorView, list[list[Message]]]:
        wanted = wanted_at(source, invocation.selection) if arguments.site is None else Wanted(arguments.site)
        beside = (compared.reference, compared.comparison.partners) if compared else (None, ())
        capture = view_tensors(workspace, prepared.call, wanted.site, execution, folder, *beside)
        basis = invocation.basis(Producer.VIEW, prepared.function_name)
        view = TensorView(capture, basis, workspace.file.chunk, program_digest(workspace.file.program))
        return wanted, view, [list(_hover_messages(view, number, compared)) for number in range(len(capture.tensors))]

    try:
        wanted, view, messages = await invocation.run("Running to the tensors", run, Needs.WORKER)
    except BaseException:
        store.discard(folder)
        raise
    store.keep(folder.name, view, folder)
    await _leave_for_hovers(prepared.result_writer(invocation, Producer.VIEW), prepared, wanted, view.capture, messages)

    capture = view.capture
    notes = [*filter(None, [wanted.note]), *capture.notes]
    chosen = chosen_tensor(source, capture, wanted.op)
    if not invocation.server.has_extension:
        place = "the function" if wanted.site is None else cited(source.line(source.program.sites[wanted.site].op))
        headline = [message.text for message in messages[chosen][:1]] if messages else []
        invocation.server.tell(" ".join([*notes, *headline, f"The hover of {place} has the rest."]))
    return Answer(
        ViewedTensors(
            view=folder.name,
            function=prepared.function_name,
            site=wanted.site,
            execution=execution,
            backend=(BASELINE if compared and compared.reference.our_iree else OUR_DEVICE).label,
            data=capture.data,
            notes=notes,
            tensors=list(_tensor_choices(capture, compared)),
            chosen=chosen,
            sites=[
                SiteChoice(
                    site=site.number,
                    name=dotted(cited(site.line), export_name(site.symbol)),
                    executions=site.executions,
                )
                for site in capture.sites
            ],
        )
    )


async def _compared(invocation: Invocation, prepared: Prepared) -> _Compared | None:
    """Returns the function's latest comparison if it still holds. Its reference runs again unless that is kept."""
    store = invocation.server.tensors
    result = await latest_comparison(invocation)
    if result is None or result.comparison is None or result.comparison.function != prepared.function_name:
        return None
    comparison = result.comparison
    invocation.use_as_program(comparison.reference.path)
    invocation.builds_on(result.basis)
    key = (invocation.document.uri, result.taken)
    reference = store.get(key)
    if not isinstance(reference, RecordedReference):
        folder = store.new_folder()
        record = functools.partial(recorded_reference, prepared.workspace, comparison.request, folder)
        try:
            title = f"Running {Path(comparison.reference.path).name}"
            reference = await invocation.run(title, record, Needs.WORKER, is_preparation=True)
        except BaseException:
            store.discard(folder)
            raise
        store.keep(key, reference, folder)
    return _Compared(comparison, reference)


def _tensor_choices(capture: Capture, compared: _Compared | None) -> Iterator[TensorChoice]:
    for tensor in capture.tensors:
        yield TensorChoice(
            name=tensor_name(tensor),
            shape=tensor.shape,
            notes=list(tensor_notes(tensor, compared.name if compared else None)),
            is_signless=is_signless(tensor.element),
            has_reference=tensor.counterpart is not None,
        )


def _hover_messages(view: TensorView, number: int, compared: _Compared | None) -> Iterator[Message]:
    """Yields what the viewer shows of a tensor, as text."""
    tensor = view.capture.tensors[number]
    heading = f"{capitalized(tensor_name(tensor))} ({view.capture.data} data)"
    notes = list(tensor_notes(tensor, compared.name if compared else None))
    if tensor.path is None:
        yield Message(VALUES, " ".join([f"{heading}.", *notes]))
        return
    reader = view.reader(number)
    text = " ".join([f"{heading}: {figures_text(reader.figures)}.", *notes])
    yield Message(VALUES, text, listing=list(tensor_listing(reader)))
    if tensor.counterpart:
        reader = view.reader(number, "difference")
        text = f"Its difference from the reference: {figures_text(reader.figures)}."
        yield Message(VALUES, text, listing=list(tensor_listing(reader)))


async def _leave_for_hovers(
    writer: ResultWriter, prepared: Prepared, wanted: Wanted, capture: Capture, messages: Sequence[Sequence[Message]]
) -> None:
    """Puts all tensors on their site or function, and each on its own op too."""
    source = prepared.workspace.source
    holder = prepared.resolved().function() if wanted.site is None else source.program.sites[wanted.site].op
    for message in (message for of_tensor in messages for message in of_tensor):
        writer.add(holder.start, {Reach.PROGRAM: message})
    if wanted.site is not None and _has_own_places(source, holder.start):
        for tensor, of_tensor in zip(capture.tensors, messages):
            offset = tensor.op_offset
            is_elsewhere = offset is not None and source.own_offset(offset) != source.own_offset(holder.start)
            # The loads of a kernel stand for no op of an input program.
            if offset and is_elsewhere and not (source.original and tensor.role == "input"):
                for message in of_tensor:
                    writer.add(offset, {Reach.PROGRAM: message})
    await writer.commit()


def leave_first_values(writer: ResultWriter, source: Source, firsts: Sequence[ElementValues], data: Data) -> None:
    """Leaves a hint on each op of the kernels that made the first NaN and the first Inf, and a list on their sites."""
    hints: dict[int, tuple[int, Message]] = {}
    # The NaN's come last, and win, where one kernel makes both.
    for first in sorted(firsts, key=lambda first: first.code is FindingCode.FIRST_NAN):
        kind, spellings = _KINDS[first.code]
        if first.element is None:
            writer.add(first.offset, {Reach.PROGRAM: Message(VALUES, f"The values at the first {kind} are not known.")})
            continue
        place = f"the first {kind}, element {first.element} of the dispatch at {cited(first.line)} ({data} data)"
        listing = op_value_lines(first.values, has_own_names=source.original is None)
        writer.add(first.offset, {Reach.PROGRAM: Message(VALUES, f"The values at {place}:", listing=listing)})

        has_own_places = _has_own_places(source, first.offset)
        by_op: dict[int, list[OpValue]] = defaultdict(list)  # Several may come from one op of an input program.
        for value in first.values:
            if source.original is None or "load" not in value.op:
                by_op[source.own_offset(value.offset if has_own_places else first.offset)].append(value)
        for own_offset, values in by_op.items():
            value = next((value for value in values if value.value in spellings and value.operands), values[-1])
            hint = op_value_text(value) if len(values) == 1 else f"{value.op.rpartition('.')[2]} {op_value_text(value)}"
            offset = value.offset if has_own_places else first.offset
            hints[own_offset] = offset, Message(VALUES, f"{hint}, at {place}", hint=hint)
    for offset, message in hints.values():
        writer.add(offset, {Reach.PROGRAM: message})


def _has_own_places(source: Source, site_offset: int) -> bool:
    """Returns whether the ops of a site's kernel lead to the user's lines for this site.

    IREE merges the equal kernels of an input program, and keeps the places of the first.
    """
    program = source.program
    site = next((site for site in program.sites if site.op.start == site_offset), None)
    if source.original is None or site is None:
        return True
    return site is next(other for other in program.sites if other.symbol == site.symbol)
