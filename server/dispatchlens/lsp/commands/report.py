"""The command that writes the report."""

from dispatchlens.formats.saved_profiles import SavedProfile
from dispatchlens.lsp.commands.answers import Answer
from dispatchlens.lsp.commands.files import show_files, write_files, written_files
from dispatchlens.lsp.commands.inputs import Ask, prepare_function
from dispatchlens.lsp.commands.invocation import Invocation
from dispatchlens.lsp.commands.timing import record_profile
from dispatchlens.lsp.jobs import Needs
from dispatchlens.lsp.results import DriftRun, Producer
from dispatchlens.operations.report import ReportRequest, report
from dispatchlens_hal.protocol.optimizations import Optimization


async def write_report(invocation: Invocation) -> Answer:
    """Writes the page, and leaves its timings on the sites. Where nothing may execute, it has only static figures."""
    from dispatchlens.report.page import page_of  # Its plotting library is slow to import.

    server = invocation.server
    document = invocation.document
    prepared = await prepare_function(invocation, Ask.IF_MISSING if server.may_execute else Ask.NEVER)
    workspace = prepared.workspace
    function_name = prepared.resolved().function_name
    compared = document.results.outcome(DriftRun, document.environment)
    optimization = document.results.outcome(Optimization, document.environment)
    request = ReportRequest(
        call=prepared.call,
        is_static=not server.may_execute,
        baseline=document.results.baseline if server.may_execute else None,
        drift=compared.report if compared and compared.report.function == function_name else None,
        optimization=optimization if optimization and optimization.function == function_name else None,
    )
    for producer, shown in ((Producer.DRIFT, request.drift), (Producer.OPTIMIZE, request.optimization)):
        if shown and (earlier := document.results.latest(producer)):
            invocation.builds_on(earlier.basis)

    def operation() -> tuple[str, SavedProfile | None]:
        result = report(workspace, request)
        return page_of(result), result.profile

    needs = Needs.NOTHING if request.is_static else Needs.MACHINE
    page, saved = await invocation.run("Making the report", operation, needs)
    if saved:
        await record_profile(invocation, prepared, saved)
    await prepared.result_writer(invocation, Producer.REPORT).commit()
    paths = write_files(invocation, {"report.html": page.encode()})
    if not server.has_extension:  # The extension shows the page in a panel of its own.
        show_files(server, paths)
    return Answer(effect=written_files(paths))
