"""The command that has IREE generate the code of sites."""

import msgspec
from lsprotocol import types

from dispatchlens.errors import Error
from dispatchlens.lsp.commands.answers import Answer
from dispatchlens.lsp.commands.files import write_and_show
from dispatchlens.lsp.commands.inputs import Ask, prepare_sites
from dispatchlens.lsp.commands.invocation import Invocation
from dispatchlens.lsp.measurements import GENERATED_CODE, Message, Reach
from dispatchlens.lsp.results import Producer
from dispatchlens.operations.generate_code import GeneratedCode, generate_code
from dispatchlens.wording.generated_code import figure_lines
from dispatchlens.workspace.generated_files import Form
from dispatchlens_analyses.rewrites.mlir_text import safe_name
from dispatchlens_analyses.statistics.generated_code import CodegenFigures
from dispatchlens_analyses.units import counted

_FORM_NAMES: dict[Form, str] = {"configured": "configured IR", "llvm": "LLVM IR", "assembly": "assembly"}


class SiteFigures(msgspec.Struct, frozen=True):
    """The answer of `generateCode`."""

    codegen: list[CodegenFigures]
    """The figures of each selected site, in the order of the text."""


async def show_generated_code(invocation: Invocation) -> Answer:
    """Leaves the figures of each selected site's code for its hover, and opens the form that is asked for."""
    prepared = await prepare_sites(invocation, Ask.NEVER)
    code = await invocation.run(
        "Generating code with IREE", lambda: generate_code(prepared.workspace, prepared.resolved().sites)
    )
    writer = prepared.result_writer(invocation, Producer.CODEGEN)
    for offset, site in code.sites.items():
        writer.add(offset, {Reach.SITE: Message(GENERATED_CODE, "\n".join(figure_lines(site.figures)))})
    await writer.commit()
    answer = SiteFigures([site.figures for site in code.sites.values()])
    if form := invocation.arguments.form:
        return Answer(answer, write_and_show(invocation, _files_of(code, form), "generated"))
    if failures := [figures.failure for figures in answer.codegen if figures.failure]:
        invocation.server.tell(
            f"No code for {counted(len(failures), 'site')}: {failures[0]}", types.MessageType.Warning
        )
    else:
        invocation.server.tell(f"The figures of {counted(len(code.sites), 'site')} now show on hover.")
    return Answer(answer)


def _files_of(code: GeneratedCode, form: Form) -> dict[str, bytes]:
    """Returns one form of each site's executable, by the name of its file. Raises `Error` if there is none."""
    files = {}
    for site in code.sites.values():
        if form in site.files:
            suffix, content = site.files[form]
            files[safe_name(site.export or "") + suffix] = content
    if not files:
        failures = filter(None, (site.figures.failure for site in code.sites.values()))
        raise Error(f"there is no {_FORM_NAMES[form]}: {next(failures, 'IREE writes none for this target')}")
    return files
