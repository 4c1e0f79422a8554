"""The table of commands, and the handler of `workspace/executeCommand`."""

import asyncio
from collections.abc import Awaitable, Callable

from lsprotocol import types
from pygls.exceptions import JsonRpcRequestCancelled

from dispatchlens.errors import Error, UsageError
from dispatchlens.lsp.commands import (
    bisecting,
    drifting,
    generating,
    inspecting,
    opening,
    optimizing,
    report,
    state,
    timing,
    viewing,
    writing,
)
from dispatchlens.lsp.commands.answers import Answer
from dispatchlens.lsp.commands.invocation import Invocation
from dispatchlens.lsp.diagnostics import check_soon
from dispatchlens.lsp.messages import COMMAND_PREFIX
from dispatchlens.lsp.server import LensServer, response_error
from dispatchlens.lsp.stored_results import storing_query
from dispatchlens.lsp.watching import look_at_files
from dispatchlens_hal.processes.errors import RunCancelledError

Command = Callable[[Invocation], Awaitable[Answer]]

# By the name that follows `dispatchlens.`.
COMMANDS: dict[str, Command] = {
    "profile": timing.time_sites,
    "trace": inspecting.trace_sites,
    "watch": inspecting.watch_value,
    "viewTensors": viewing.show_tensors,
    "sanitize": inspecting.sanitize_sites,
    "verify": inspecting.verify_sites,
    "bisect": bisecting.find_pass,
    "runDump": bisecting.run_dump,
    "findDrift": drifting.find_drift,
    "extractDrift": drifting.write_blamed_sites,
    "optimize": optimizing.write_optimized,
    "importProfile": timing.import_timings,
    "report": report.write_report,
    "generateBenchmark": writing.write_benchmarks,
    "extract": writing.write_reproducer,
    "compileExecutables": writing.find_compile_failures,
    "generateCode": generating.show_generated_code,
    "instrument": writing.write_instrumented,
    "link": writing.link_executables,
    "elide": writing.write_elided,
    "lower": writing.write_lowering,
    "statistics": writing.write_statistics,
    "openPhase": writing.write_phase,
    "openAsText": opening.open_as_text,
    "setInputs": state.set_inputs,
    "clearResults": state.clear_results,
    "pinBaseline": timing.pin_baseline,
}
_BY_FULL_NAME = {COMMAND_PREFIX + name: command for name, command in COMMANDS.items()}


def register(server: LensServer) -> None:
    # pygls lists its commands among the capabilities, but its own handler would not let one be cancelled.
    server.protocol.fm.commands.update(_BY_FULL_NAME)
    server.replace_builtin(types.WORKSPACE_EXECUTE_COMMAND, _execute_command)


async def _execute_command(server: LensServer, params: types.ExecuteCommandParams) -> object:
    """Returns a command's answer as JSON, once its work is done."""
    try:
        if params.command not in _BY_FULL_NAME:
            raise UsageError(f"there is no command {params.command}")
        for document in list(server.documents.values()):
            await document.restored()
        answer = await _run(_BY_FULL_NAME[params.command], Invocation(server, params))
    except (RunCancelledError, asyncio.CancelledError):
        raise JsonRpcRequestCancelled("cancelled") from None
    except Error as error:
        raise response_error(error) from None
    return await asyncio.to_thread(lambda: server.protocol.encoded(answer.to_json()))


async def _run(command: Command, invocation: Invocation) -> Answer:
    server = invocation.server
    document = invocation.document
    try:
        return await command(invocation)
    except Error:
        invocation.take_back_inputs()
        raise
    finally:
        invocation.access.close()
        # Even a command that fails may have left results.
        if server.is_open(document):
            look_at_files(server, document)
            check_soon(server, document, pause=0)
            server.refresh_views(document)
        if invocation.is_about_open_document and server.documents.get(document.uri, document) is document:
            await document.query(storing_query(document))
