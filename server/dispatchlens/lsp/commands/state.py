"""The commands that only change what the server remembers of a document."""

from dispatchlens.lsp.commands.answers import Answer, CurrentInputs
from dispatchlens.lsp.commands.inputs import Ask, prepare_function
from dispatchlens.lsp.commands.invocation import Invocation


async def set_inputs(invocation: Invocation) -> Answer:
    """Gives a function the inputs in the argument, or asks the user for them."""
    invocation.require_open_document()
    prepared = await prepare_function(invocation, Ask.ALWAYS)
    function_name = prepared.resolved().function().symbol or ""
    specs = invocation.document.environment.settings.inputs.get(function_name, ())
    return Answer(effect=CurrentInputs(inputs=list(specs)))


async def clear_results(invocation: Invocation) -> Answer:
    """Forgets every measurement of the document, and its baseline."""
    invocation.require_open_document()
    invocation.document.results = invocation.document.results.cleared()
    return Answer()
