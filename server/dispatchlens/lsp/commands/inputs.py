"""Gets a command the inputs of its function: from its argument, from what the document remembers, or from the user."""

from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

import msgspec
from lsprotocol import types

from dispatchlens.errors import Error
from dispatchlens.lsp.commands.invocation import Invocation
from dispatchlens.lsp.commands.recording import ResultWriter
from dispatchlens.lsp.documents import OpenDocument
from dispatchlens.lsp.messages import ASK_INPUTS, AskInputsParams, read_message
from dispatchlens.lsp.results import Producer
from dispatchlens.lsp.server import EDITOR_TERMS, LensServer
from dispatchlens.workspace.calls import CallSpec, ResolvedCall, resolve
from dispatchlens.workspace.inputs import parse_inputs
from dispatchlens.workspace.selections import Selection, selected_offsets
from dispatchlens.workspace.settings import Settings, with_values
from dispatchlens.workspace.sources import Source
from dispatchlens.workspace.workspace import Workspace
from dispatchlens_analyses.host.dry_runs import DryRun, Inputs, dry_run
from dispatchlens_analyses.host.values import array_type_text
from dispatchlens_analyses.symbolic.nodes import Node, symbol
from dispatchlens_analyses.symbolic.sizes import evaluate
from dispatchlens_hal.processes.errors import RunCancelledError

_SIZES_OFFERED = ("1", "8", "32", "128", "512", "2048")


class Ask(Enum):
    """When the user is asked for inputs, given that the command's argument has none."""

    NEVER = auto()
    IF_MISSING = auto()  # If the function has dynamic sizes, and no inputs so far.
    ALWAYS = auto()


class Prepared(NamedTuple):
    """The workspace, call, selection and input shapes from which a command builds its request."""

    workspace: Workspace
    call: CallSpec
    selection: Selection
    shapes: Inputs

    def result_writer(self, invocation: Invocation, producer: Producer, source: Source | None = None) -> ResultWriter:
        """Returns a writer for results about `source`, which by default is the module that has the dispatches."""
        return ResultWriter(invocation, producer, source or self.workspace.source, self.function_name, self.shapes)

    @property
    def function_name(self) -> str | None:
        """The function that will be called, whether or not the command names it."""
        function = self.resolved().function_if_clear()
        return function.symbol if function else None

    def resolved(self) -> ResolvedCall:
        """Returns the function and the sites that the operation will choose."""
        return resolve(self.workspace.source, self.workspace.settings, self.call, self.selection)


async def prepare_sites(invocation: Invocation, ask: Ask = Ask.IF_MISSING) -> Prepared:
    """Prepares a command that is about the sites in its range. Raises `Error` if there are none."""
    workspace = await invocation.compiled_workspace()
    return await _with_inputs(invocation, workspace, invocation.selection, ask)


async def prepare_function(invocation: Invocation, ask: Ask = Ask.NEVER) -> Prepared:
    """Prepares a command that is about a whole function. Sites in its range, if there are any, only say which."""
    workspace = await invocation.compiled_workspace()
    source = workspace.source
    selection = invocation.selection
    try:
        await invocation.compute(lambda: selected_offsets(source, selection))
    except Error:
        selection = Selection()
    prepared = await _with_inputs(invocation, workspace, selection, ask)
    return Prepared(workspace, CallSpec(function=prepared.resolved().function_name), Selection(), prepared.shapes)


async def _with_inputs(invocation: Invocation, workspace: Workspace, selection: Selection, ask: Ask) -> Prepared:
    """Puts the inputs into the workspace's settings."""
    prepared = Prepared(workspace, CallSpec(function=invocation.arguments.function), selection, shapes={})
    call = await invocation.compute(prepared.resolved)
    specs = invocation.arguments.inputs
    if specs is None and await invocation.compute(lambda: _should_ask(ask, call, invocation.document)):
        await _ask_user(invocation, prepared, call)
    elif specs is not None:
        await _use_inputs(invocation, prepared, _function_name(call), specs)
    try:
        return prepared._replace(shapes=await invocation.compute(lambda: prepared.resolved().input_shapes()))
    except Error:
        # Inputs that an edit has made unfit would otherwise fail every later command too.
        invocation.document.remember_inputs(_function_name(call), ())
        raise


def _function_name(call: ResolvedCall) -> str:
    return call.function().symbol or ""


async def _use_inputs(invocation: Invocation, prepared: Prepared, function_name: str, specs: Sequence[str]) -> None:
    """Gives inputs to the workspace and to the document. Raises `Error`, and changes neither, if they do not fit."""
    checked = with_values(Settings(), {"inputs": {function_name: specs}}, invocation.command, invocation.folder)
    if specs:
        call = CallSpec(function=function_name or None, inputs=parse_inputs(checked.inputs[function_name]))
        await invocation.compute(lambda: resolve(prepared.workspace.source, Settings(), call).input_shapes())
    invocation.remember_inputs(function_name, checked.inputs[function_name])
    invocation.document.last_refusal = None


def _should_ask(ask: Ask, call: ResolvedCall, document: OpenDocument) -> bool:
    if ask is not Ask.IF_MISSING:
        return ask is Ask.ALWAYS
    program = call.source.program
    if not program.sites:
        return False
    name = _function_name(call)
    were_refused = document.last_refusal is not None and name in document.remembered_inputs
    if name in call.settings.inputs and not were_refused:
        return False
    return not all(parameter.is_static for parameter in dry_run(program, call.function()).parameters)


async def _ask_user(invocation: Invocation, prepared: Prepared, call: ResolvedCall) -> None:
    """Uses the inputs that the user gives. Our extension takes any text, but plain LSP can only offer choices."""
    server = invocation.server
    name = _function_name(call)
    unsized = await invocation.compute(lambda: dry_run(call.source.program, call.function()))
    if not server.has_extension:
        return await _use_inputs(invocation, prepared, name, await _offer_sizes(server, unsized))
    specs = call.settings.inputs.get(name)
    problem = invocation.document.last_refusal
    while True:
        specs = await _ask_extension(server, unsized, specs, problem)
        try:
            return await _use_inputs(invocation, prepared, name, specs)
        except Error as error:
            problem = EDITOR_TERMS.advise(error.cause, error.remedy)


async def _ask_extension(
    server: LensServer, unsized: DryRun, current: tuple[str, ...] | None, problem: str | None
) -> tuple[str, ...]:
    question = AskInputsParams(
        function=unsized.function.symbol,
        parameters=[str(parameter) for parameter in unsized.parameters],
        symbols=unsized.symbols,
        current=current,
        problem=problem,
    )
    answer = await server.protocol.send_request_async(ASK_INPUTS, msgspec.to_builtins(question))
    if answer is None:
        raise RunCancelledError("no inputs were given")
    return read_message(answer, tuple[str, ...], f"the answer to {ASK_INPUTS}")


async def _offer_sizes(server: LensServer, unsized: DryRun) -> tuple[str, ...]:
    """Has the user choose each dynamic dimension, and returns the shapes of the inputs at those sizes."""
    sizes: dict[Node, int] = {}
    for name, meaning in unsized.symbols.items():
        if meaning.startswith("dimension"):
            sizes[symbol(name)] = await _choose_size(server, f"@{unsized.function.symbol}", meaning)
    specs = []
    for parameter in unsized.parameters:
        shape = [evaluate(size, sizes) for size in parameter.shape or ()]
        specs.append(array_type_text(shape, parameter.element))
    return tuple(specs)


async def _choose_size(server: LensServer, function: str, dimension: str) -> int:
    message = f"{function}: how large is {dimension}? Other sizes go under [inputs] in dispatchlens.toml."
    choices = [types.MessageActionItem(size) for size in _SIZES_OFFERED]
    params = types.ShowMessageRequestParams(types.MessageType.Info, message, choices)
    choice = await server.window_show_message_request_async(params)
    if choice is None or not choice.title.isdecimal():
        raise Error(f"{function} has dynamic sizes, and {dimension} was not given")
    return int(choice.title)
