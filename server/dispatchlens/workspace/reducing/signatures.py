"""What stays the same of a failure when its program gets smaller."""

import re

from dispatchlens_hal.iree.tools import IreeError

_FRAME = re.compile(
    r"^ *#?\d+ +(?:(?P<library>\S+) +)?0x(?P<address>[0-9a-f]{8,}) *(?P<rest>.*)$", re.MULTILINE | re.IGNORECASE
)
_SYSTEM_LIBRARY = re.compile(r"\blibc\.|libpthread|libsystem|__restore_rt|/(?:sysdeps|nptl|stdlib|assert)/")
_ADDRESS_IN_PAGE = 3  # The last digits of an address, which do not depend on where a library was loaded.
_LAST_WORDS = re.compile(r"(?:Assertion [`'].*failed|LLVM ERROR: .*|UNREACHABLE executed.*)")
_FRAMEWORK_OP = re.compile(r'torch\.operator"? ?(?:\(.*?name = )?"([\w.]+)"')

# What a message may quote of the program: places, names of values and of symbols, types, lists, and numbers.
_PARTICULARS = re.compile(
    r"""\S+:\d+:\d+ | [%@][\w$.#]+ | \w*dispatch_\d\w* | (?:tensor|memref|vector)<.*> | \[[-\d?, ]*\]
    | 0x[0-9a-fA-F]+ | (?<![A-Za-z\d])-?\d+(?:\.\d+)?(?:x[\d?]+)*""",
    re.VERBOSE,
)


def is_crash(error: IreeError) -> bool:
    return " crashed (" in error.cause.partition(":")[0]


def gist_of(message: str) -> str:
    """Returns a message without what it quotes of the program."""
    return _PARTICULARS.sub("_", message)


def last_words(error: IreeError) -> str | None:
    """Returns the assertion or the fatal error that a crashed tool printed."""
    match = _LAST_WORDS.search(error.output or "")
    return match[0] if match else None


def crash_site(error: IreeError) -> str:
    """Returns the frame in which a tool crashed: the first of its own below the signal handler."""
    frames = list(_FRAME.finditer(error.output or ""))
    is_below_handler = False
    for frame in frames:
        if _SYSTEM_LIBRARY.search(frame[0]):
            is_below_handler = True
        elif is_below_handler:
            return frame["address"][-_ADDRESS_IN_PAGE:]
    return ""


def framework_op(line: str) -> str:
    """Returns the name of an op such as `onnx.Conv` on a line. IREE's errors call all of them `torch.operator`."""
    match = _FRAMEWORK_OP.search(line)
    return match[1] if match else ""
