"""The command that writes the report."""

import asyncio

from dispatchlens.formats.saved_profiles import SavedProfile
from dispatchlens.lsp.commands.answers import Answer
from dispatchlens.lsp.commands.files import show_files, write_files, written_files
from dispatchlens.lsp.commands.inputs import Ask, prepare_function
from dispatchlens.lsp.commands.invocation import Invocation
from dispatchlens.lsp.commands.recording import Recorder, dispatch_ops
from dispatchlens.lsp.commands.running import run_on_worker
from dispatchlens.lsp.commands.timing import record_profile
from dispatchlens.lsp.fingerprints import current_drift, current_optimization
from dispatchlens.operations.report import ReportRequest, report


async def write_report(invocation: Invocation) -> Answer:
    """Writes the page, and leaves its timings on the sites. Where nothing may execute, it has only static figures."""
    from dispatchlens.report.page import page_of  # Its plotting library is slow to import.

    server = invocation.server
    store = invocation.document.measurements
    prepared = await prepare_function(invocation, Ask.IF_MISSING if server.may_execute else Ask.NEVER)
    workspace = prepared.workspace
    call = prepared.resolved()
    baseline = store.baseline if server.may_execute else None
    compared = current_drift(invocation.document)
    optimization = current_optimization(invocation.document)
    request = ReportRequest(
        call=prepared.call,
        is_static=not server.may_execute,
        baseline=baseline,
        drift=compared.report if compared and compared.report.function == call.function_name else None,
        optimization=optimization if optimization and optimization.function == call.function_name else None,
    )

    def operation() -> tuple[str, SavedProfile | None]:
        result = report(workspace, request)
        return page_of(result), result.profile

    with Recorder(invocation.document, call.source, dispatch_ops(call.source)) as recorder:
        if request.is_static:
            page, saved = await asyncio.to_thread(operation)
        else:
            page, saved = await run_on_worker(invocation, workspace, "Making the report", operation)
        if saved:
            record_profile(store, recorder, call, saved)
    paths = write_files(invocation, {"report.html": page.encode()})
    if not server.has_extension:  # The extension shows the page in a panel of its own.
        show_files(server, paths)
    return Answer(effect=written_files(paths))
