"""The commands, and the table that the Dispatches view asks for."""

import asyncio
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from lsprotocol import types
from pygls.exceptions import JsonRpcException, JsonRpcRequestCancelled
from pygls.uris import to_fs_path

from dispatchlens.errors import Error, UsageError
from dispatchlens.lsp import measuring, results
from dispatchlens.lsp.diagnostics import check_soon
from dispatchlens.lsp.documents import Json
from dispatchlens.lsp.requests import Request
from dispatchlens.lsp.server import INVALID_PARAMS, REQUEST_FAILED, server
from dispatchlens.rewriting import rewritten
from dispatchlens.tables import export_name, lowering_table
from dispatchlens.workbench import Workbench
from dispatchlens.workspace.sources import PHASES
from dispatchlens_analyses.model.program import default_chunk, program_of
from dispatchlens_analyses.rewrites import eliding, instrumenting, linking
from dispatchlens_analyses.rewrites.edits import applied
from dispatchlens_analyses.rewrites.standalone import safe_name
from dispatchlens_analyses.statistics.pretty import pretty_report
from dispatchlens_analyses.statistics.totals import site_cost
from dispatchlens_analyses.symbolic.sizes import number_or_none
from dispatchlens_analyses.units import byte_size, counted, duration, flop_count
from dispatchlens_hal.worker.client import RunCancelledError


def _stem(request: Request) -> str:
    return request.document.path.stem[:150] if request.document.path else "untitled"


async def generate_benchmark(request: Request) -> Json:
    bench = await request.workbench()
    chosen = request.selected(bench)
    planned = await request.in_thread(lambda: bench.benchmarks(chosen))
    if any("needs the size" in reason for _, reason in planned.skipped):
        bench = await request.workbench(needs_sizes=True)
        planned = await request.in_thread(lambda: bench.benchmarks(chosen))
    skipped = [f"line {bench.source.line(site.op)}: {reason}" for site, reason in planned.skipped]
    if not planned.files:
        raise Error(f"no benchmark was written; {skipped[0]}")
    if skipped:
        server.tell(
            f"{counted(len(skipped), 'site')} got no benchmark; {'; '.join(skipped[:3])}", types.MessageType.Warning
        )
    return request.write({file.name: file.text for file in planned.files}) | {"skipped": planned.report()["skipped"]}


async def extract(request: Request) -> Json:
    bench = await request.workbench(needs_sizes=True)
    chosen = request.selected(bench)
    answer = await request.run("Extracting the dispatch", lambda: bench.execute("operands", chosen))
    return request.write(answer["files"], safe_name(f"{answer['export']}_reproducer"))


def _edits(bench: Workbench, change: Callable[[], Any]) -> Any:
    bench.source.refuse_errors()
    with bench.source.placing_errors():
        return change()


async def instrument(request: Request) -> Json:
    bench, name = await request.workbench(), f"{_stem(request)}.instrumented.mlir"
    edits = await request.in_thread(
        lambda: _edits(bench, lambda: instrumenting.instrument(bench.program, bench.settings.buffer_size))
    )
    return request.write({name: rewritten(bench.source, edits, name)})


async def link(request: Request) -> Json:
    """One edit, which the user can undo."""
    bench, document = await request.workbench(compiles=False), request.document
    edits = await request.in_thread(
        lambda: _edits(bench, lambda: linking.link(bench.program, request.arguments.get("target", "*")))
    )
    if document.document.text is not bench.source.document.text:
        raise Error("the document changed meanwhile; ask again")
    if not server.can("workspace.apply_edit"):
        return request.write({(name := f"{_stem(request)}.linked.mlir"): rewritten(bench.source, edits, name)})
    changes = [types.TextEdit(document.range(*edit[:2]), edit.text.decode("utf-8", "replace")) for edit in edits]
    change = types.WorkspaceEdit({document.uri: changes})
    if server.can("workspace.workspace_edit.document_changes"):
        change = types.WorkspaceEdit(
            document_changes=[
                types.TextDocumentEdit(
                    types.OptionalVersionedTextDocumentIdentifier(document.uri, document.version), changes
                )
            ]
        )
    return {
        "applied": (
            await server.workspace_apply_edit_async(types.ApplyWorkspaceEditParams(change, "Link executables"))
        ).applied
    }


async def elide(request: Request) -> Json:
    document = (await request.workbench(compiles=False)).source.document
    text = await request.in_thread(
        lambda: applied(document.text, [edit for chunk in document.chunks for edit in eliding.elide_constants(chunk)])
    )
    return request.write({f"{_stem(request)}.elided.mlir": text})


async def lower(request: Request) -> Json:
    listing = await request.in_thread((await request.workbench()).lower)
    lines = [
        *lowering_table(listing),
        *(f"warning: {text}" for text in listing["warnings"] + listing["not_evaluated"]),
        "",
    ]
    return listing | request.write({"lowered.txt": "\n".join(lines).encode()})


async def statistics(request: Request) -> Json:
    report = await request.in_thread((await request.workbench()).stats)
    return request.write({"statistics.txt": pretty_report(report).encode()})


async def open_phase(request: Request) -> Json:
    phase = request.arguments.get("phase", "stream")
    if phase not in PHASES:
        raise UsageError(f"'phase' must be one of {', '.join(PHASES)}")
    request.require_trust()
    bench = await request.workbench()
    source = bench.source.original or bench.source
    is_ready = phase == "stream" and bench.source.original
    text = (
        bench.source.document.text[:]
        if is_ready
        else await request.in_thread(lambda: source.compiled_text(phase, bench.settings))
    )
    answer = request.write({f"{_stem(request)}.{phase}.mlir": text})
    if is_ready:
        request.document.phase_file = Path(to_fs_path(answer["files"][0]) or "")
    return answer


async def set_inputs(request: Request) -> Json:
    bench = await request.workbench()
    if "inputs" not in request.arguments:
        await request.ask_for_inputs(bench, always=True)
        bench = await request.workbench()
    return {"inputs": list(request.document.input_specs().get(bench.function().symbol or "", ()))}


async def clear_results(request: Request) -> None:
    request.document.results, request.document.reports = [], {}


async def pin_baseline(request: Request) -> None:
    reports = request.document.reports
    if "last" not in reports:
        raise Error("there are no timings to pin; run a dispatch or a function first")
    reports["baseline"] = reports["last"]
    server.tell("Later timings of this file are compared with these.")


COMMANDS: dict[str, Callable[[Request], Awaitable[Any]]] = {
    "profile": measuring.profile,
    "trace": measuring.trace,
    "watch": measuring.watch,
    "sanitize": measuring.sanitize,
    "verify": measuring.verify,
    "importProfile": measuring.import_profile,
    "report": measuring.report,
    "generateBenchmark": generate_benchmark,
    "extract": extract,
    "instrument": instrument,
    "link": link,
    "elide": elide,
    "lower": lower,
    "statistics": statistics,
    "openPhase": open_phase,
    "setInputs": set_inputs,
    "clearResults": clear_results,
    "pinBaseline": pin_baseline,
}
# pygls lists its commands among the capabilities, but would not let one be cancelled.
server.protocol.fm.commands.update({f"dispatchlens.{name}": handler for name, handler in COMMANDS.items()})


@server.instead_of_builtin(types.WORKSPACE_EXECUTE_COMMAND)
async def execute_command(params: types.ExecuteCommandParams) -> Any:
    request = None
    try:
        if params.command not in server.protocol.fm.commands:
            raise UsageError(f"there is no command {params.command}")
        request = Request(params)
        return await COMMANDS[params.command.removeprefix("dispatchlens.")](request)
    except (RunCancelledError, asyncio.CancelledError):
        raise JsonRpcRequestCancelled("cancelled") from None
    except Error as error:
        text = f"line {error.line}: {error.message}" if error.line else error.message
        raise JsonRpcException(text, INVALID_PARAMS if isinstance(error, UsageError) else REQUEST_FAILED) from None
    finally:
        if request and server.documents.get(request.document.uri) is request.document:
            check_soon(request.document, 0)
            server.refresh(request.document)


@server.feature("dispatchlens/sites")
def sites(params: Any) -> list[Json]:
    """Every site of a document, with its cost, and its time if it has one that still holds."""
    document = server.documents.get(getattr(params, "uri", ""))
    if document is None:
        return []
    source = document.compiled
    program = source.program if source else program_of(document.document.chunks[default_chunk(document.document)])
    shapes, entries = document.shapes(program), []
    timings = {(op.start, result.entry["symbol"]): result for result, op in results.current(document, ["timing"])}
    for site in program.sites:
        op, cost = (
            (source and document.op_at(source.own_offset(site.op.start))) or site.op,
            site_cost(program, site, shapes).cost,
        )
        result = timings.get((op.start, site.symbol))
        time = result and (result.entry["median_ns"] or result.entry.get("mean_ns"))
        figures = {
            "flops": number_or_none(cost.flops),
            "bytes": number_or_none(cost.bytes),
            "time": time and time * ((result and result.entry["calls"]) or 1),
        }
        texts = {
            "flops": flop_count(cost.flops),
            "bytes": byte_size(cost.bytes),
            "time": duration(time) if time else None,
        }
        entries.append(
            {
                "line": op.line - 1,
                "name": export_name(site.symbol),
                "figures": figures,
                "texts": texts,
                "detail": result and result.message,
            }
        )
    return entries
