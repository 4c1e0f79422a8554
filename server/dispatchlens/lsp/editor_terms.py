"""Rewords messages for the editor, which has settings and commands where the command line has flags."""

import re

_SET_SIZES = 'the action "Set dynamic sizes"'
_TERMS = {
    "--dim or --input": f"the setting dispatchlens.dims or {_SET_SIZES}",
    "--buffer-size": "dispatchlens.bufferSize",
    "--embed=all": "`dispatchlens optimize --embed=all` on the command line",
    "--function": "the setting dispatchlens.function",
    "--iree-path": "the setting dispatchlens.ireePath",
    "--memory-limit": "the setting dispatchlens.memoryLimit",
    "--parameters": "the setting dispatchlens.parameters",
    "--timeout": "the setting dispatchlens.timeout",
}
# A flag with a value is part of a command for IREE's tools, and stays.
_FLAG = re.compile(rf"(?<![\w-])(?:{'|'.join(map(re.escape, _TERMS))})(?![\w=-])")
_SAMPLE_INPUTS = re.compile(r", as in (--input=.*)")


def in_editor_terms(message: str) -> str:
    message = _SAMPLE_INPUTS.sub(
        lambda sample: f" with {_SET_SIZES}, as in {sample[1].replace('--input=', '')}", message
    )
    return _FLAG.sub(lambda flag: _TERMS[flag[0]], message)
