"""The settings, and how values from `dispatchlens.toml`, the editor or flags are checked and applied."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Literal, get_args

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from dispatchlens.errors import UsageError

Hint = Literal["flops", "bytes", "intensity", "root", "live", "time", "sizes", "layer"]
HINTS: tuple[Hint, ...] = get_args(Hint)

_SIZE = re.compile(r"(\d{1,20}(?:\.\d{1,9})?)\s*([kmgt]?)(i?)b?", re.IGNORECASE)
# A plus sign starts a path only where it does not start a number.
_FILE_SPEC = re.compile(
    r'[\s"&]*+(?:[^=@*+][^=]*+=[\s"&]*+){0,2}'  # A name, a type, or both.
    r'(?:[@*]|\+(?!(?:[\d.]+(?:e[-+]?\d+)?|0x[\da-f.p+-]+|inf|nan)(?:[\s,"]|$)))(?P<path>.*)',
    re.DOTALL | re.IGNORECASE,
)
_FLAG_OF_OUTPUT = re.compile(r"(?<!expected_)out(put)?\b|dump|export|trace|profil|instrument|reproducer")
_SIZE_FORM = "a size such as 4096, 16mib or 2gb"
_SIZE_SETTINGS = ("memory_limit", "buffer_size")

# The description of each type completes the sentence "'name' must be ...".
_Word = Annotated[str, Meta(pattern=r"^[^\x00]*$")]  # No path or program argument can hold a NUL.
_OptionalWord = Annotated[_Word | None, Meta(description="a string")]
_Words = Annotated[tuple[_Word, ...], Meta(description="a list of strings")]
_InputTable = Annotated[
    dict[str, tuple[_Word, ...]], Meta(description="a table with a list of inputs for each function")
]
_Sizes = Annotated[
    tuple[Annotated[str, Meta(pattern=r"^.+=\d{1,9}$")], ...], Meta(description="a list of sizes such as batch_size=1")
]
_ThreadCount = Annotated[Annotated[int, Meta(ge=1, le=1024)] | None, Meta(description="a whole number from 1 to 1024")]
_Seconds = Annotated[float, Meta(gt=0, le=1e7, description="a number of seconds above 0")]
_Hints = Annotated[tuple[Hint, ...], Meta(description=f"a list of these: {', '.join(HINTS)}")]


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    """What a user can set. `docs/settings.md` explains each field."""

    function: _OptionalWord = None
    inputs: _InputTable = {}
    dims: _Sizes = ()
    parameters: _Words = ()
    backend: _OptionalWord = None
    threads: _ThreadCount = None
    timeout: _Seconds = 300
    memory_limit: int | None = None
    buffer_size: int = 16 << 20
    hints: _Hints = ("flops", "bytes", "time", "sizes", "layer")
    disabled_lints: _Words = ()
    verify_on_save: Annotated[bool, Meta(description="true or false")] = True
    live_compile: Annotated[bool, Meta(description="true or false")] = True
    iree_path: _OptionalWord = None
    iree_compile_flags: _Words = ()
    iree_run_flags: _Words = ()
    device: _OptionalWord = None


def with_values(settings: Settings, values: Mapping[str, object], origin: str, folder: Path | None = None) -> Settings:
    """Returns the settings with a user's values in place of the earlier ones.

    A key may be spelled `memory-limit`, `memory_limit` or `memoryLimit`, and an empty value changes nothing. Relative
    paths start from `folder`. Raises `UsageError`, which names `origin`, for a wrong key or value.
    """
    for key, value in values.items():
        name = field_name(key)
        if name not in Settings.__struct_fields__:
            raise UsageError(f"{origin}: '{key}' is not a setting{_suggestion(name)}")
        if _is_left_empty(name, value):
            continue
        try:
            settings = replace(settings, **{name: _converted(name, value)})
        except _WrongValueError as error:
            raise UsageError(f"{origin}: '{key}' must be {error}, not {str(value)[:80]!r}") from None
        if folder:
            settings = _anchored(settings, name, folder)
    return settings


def field_name(key: str) -> str:
    """Returns the name in `Settings` for any spelling of a key."""
    return re.sub(r"(?<=[a-z])[A-Z]", lambda capital: "_" + capital[0].lower(), key).replace("-", "_")


def scale_of(prefix: str, is_binary: bool) -> int:
    """Returns what a prefix such as `k` or `g` multiplies by. An empty one gives 1."""
    base = 1024 if is_binary else 1000
    scale: int = base ** ("", "k", "m", "g", "t").index(prefix.lower())
    return scale


def parse_size(value: object, name: str) -> int:
    """Returns a number of bytes: `16mib` is 16 × 2^20, and `16mb` is 16 × 10^6. The error cites `name`."""
    try:
        return _byte_count(value)
    except _WrongValueError as error:
        raise UsageError(f"{name} must be {error}") from None


def file_of_input(spec: str) -> str | None:
    """Returns the file that an input such as `mask=@x.npy` or `4xf32=@x.bin` names, or None if it names none."""
    match = _FILE_SPEC.fullmatch(spec)
    return match["path"].strip().rstrip('"') if match else None


def files_named_by(settings: Settings) -> list[str]:
    """Returns the files that a run with these settings may read: inputs, weights, and those in IREE's flags."""
    paths = [file_of_input(spec) for specs in settings.inputs.values() for spec in specs]
    paths += (path for _, path in map(split_scope, settings.parameters))
    for flag in (*settings.iree_compile_flags, *settings.iree_run_flags):
        name, *values = flag.split("=")
        if not _FLAG_OF_OUTPUT.search(name):
            # The path may follow a scope or a type, as in `--parameters=model=a.irpa` or `--input=4xf32=@x.bin`.
            endings = ("=".join(values[start:]).lstrip("@") for start in range(len(values)))
            paths += (ending for ending in endings if os.path.isfile(ending))
    return [path for path in paths if path]


def anchored_inputs(specs: Sequence[str], folder: Path) -> tuple[str, ...]:
    """Returns the inputs with the files that they name taken from `folder`."""

    def anchored(spec: str) -> str:
        path = file_of_input(spec)
        return spec if path is None else f"{spec[: spec.rindex(path)]}{folder / path}"

    return tuple(map(anchored, specs))


def split_scope(spec: str) -> tuple[str, str]:
    """Returns the scope and the path in `[SCOPE=]FILE`. An equals sign after a slash belongs to the path."""
    scope, equals, path = spec.partition("=")
    if equals and not re.search(r"[/\\]", scope):
        return scope, path
    return "", spec


class _WrongValueError(Exception):
    """A value does not fit its setting. The message says what would."""


def _is_left_empty(name: str, value: object) -> bool:
    """Returns whether this is how an editor sends a setting that nobody has set. No hints at all is a real choice."""
    return value in (None, "", {}) or (value == [] and name != "hints")


def _suggestion(name: str) -> str:
    import difflib

    close_names = difflib.get_close_matches(name, Settings.__struct_fields__, 1)
    return f"; did you mean '{close_names[0].replace('_', '-')}'?" if close_names else ""


def _converted(name: str, value: object) -> object:
    if name in _SIZE_SETTINGS:
        return _byte_count(value)
    if name == "disabled_lints":
        return _lint_names(value)
    annotation = Settings.__annotations__[name]
    try:
        return msgspec.convert(value, annotation)
    except (msgspec.ValidationError, UnicodeEncodeError):
        raise _WrongValueError(annotation.__metadata__[-1].description) from None


def _byte_count(value: object) -> int:
    match = _SIZE.fullmatch(str(value).strip()) if isinstance(value, int | str) else None
    if not match:
        raise _WrongValueError(_SIZE_FORM)
    number, prefix, binary_mark = match.groups()
    size = int(float(number) * scale_of(prefix, bool(binary_mark)))
    if size == 0:
        raise _WrongValueError(_SIZE_FORM)
    return size


def _lint_names(value: object) -> tuple[str, ...]:
    from dispatchlens_analyses.lints import LINTS

    names = sorted(LINTS)
    if not isinstance(value, list | tuple) or not all(name in names for name in value):
        raise _WrongValueError(f"a list of these: {', '.join(names)}")
    return tuple(value)


def _anchored(settings: Settings, name: str, folder: Path) -> Settings:
    """Returns the settings with the relative paths in the field `name` taken from `folder`."""
    if name == "inputs":
        inputs = {function: anchored_inputs(specs, folder) for function, specs in settings.inputs.items()}
        return replace(settings, inputs=inputs)
    if name == "parameters":
        files = map(split_scope, settings.parameters)
        return replace(settings, parameters=tuple(f"{scope}={folder / path}" for scope, path in files))
    if name == "iree_path" and settings.iree_path:
        return replace(settings, iree_path=str(folder / os.path.expanduser(settings.iree_path)))
    return settings
