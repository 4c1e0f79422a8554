"""Settings, from `dispatchlens.toml`, the editor and flags. Later sources win."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from dispatchlens.errors import UsageError

FILE_NAME, VERSION = "dispatchlens.toml", 1
HINTS = ("flops", "bytes", "intensity", "root", "live", "time", "sizes")
_SIZE = re.compile(r"(\d{1,20}(?:\.\d{1,9})?)\s*([kmgt]?)(i?)b?", re.IGNORECASE)
_ONLY_IF_TRUSTED = ("parameters", "iree_path", "iree_compile_flags", "iree_run_flags", "device")


class Settings(NamedTuple):
    function: str | None = None
    inputs: Mapping[str, Sequence[str]] = {}  # By function.
    parameters: Sequence[str] = ()
    backend: str = "numba"
    threads: int | None = None
    timeout: float = 300
    memory_limit: int | None = None
    buffer_size: int = 16 << 20
    hints: Sequence[str] = ("flops", "bytes", "time", "sizes")
    disabled_lints: Sequence[str] = ()
    verify_on_save: bool = True
    iree_path: str | None = None
    iree_compile_flags: Sequence[str] = ()
    iree_run_flags: Sequence[str] = ()
    device: str | None = None


def byte_count(value: object) -> int:
    """`16mib` is 16 × 2^20 and `16mb` is 16 × 10^6."""
    found = _SIZE.fullmatch(str(value).strip()) if isinstance(value, int | str) else None
    size = int(float(found[1]) * (1024 if found[3] else 1000) ** " kmgt".index(found[2].lower() or " ")) if found else 0
    if size <= 0:
        raise ValueError("a size such as 4096, 16mib or 2gb")
    return size


def _typed(kind: type, wanted: str) -> Callable[[Any], Any]:
    def check(value: Any) -> Any:
        if type(value) is not kind or (isinstance(value, str) and "\0" in value):
            raise ValueError(wanted)
        return value

    return check


def _number(kinds: tuple[type, ...], most: float, wanted: str) -> Callable[[Any], Any]:
    def check(value: Any) -> Any:
        if type(value) not in kinds or not 0 < value <= most:
            raise ValueError(wanted)
        return value

    return check


def _texts(value: Any, choices: Sequence[str] | None = None) -> tuple[str, ...]:
    if not isinstance(value, list | tuple) or not all(
        isinstance(item, str) and "\0" not in item and (not choices or item in choices) for item in value
    ):
        raise ValueError(f"a list of these: {', '.join(choices)}" if choices else "a list of strings")
    return tuple(value)


def _lint_names(value: Any) -> tuple[str, ...]:
    from dispatchlens_analyses.lints import LINTS

    return _texts(value, sorted(LINTS))


def _inputs(value: Any) -> dict[str, tuple[str, ...]]:
    if not isinstance(value, dict):
        raise ValueError("a table with a list of inputs for each function")
    return {name: _texts(specs) for name, specs in value.items()}


_CHECKS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("function", "backend", "iree_path", "device"), _typed(str, "a string")),
    **dict.fromkeys(("parameters", "iree_compile_flags", "iree_run_flags"), _texts),
    **dict.fromkeys(("memory_limit", "buffer_size"), byte_count),
    "inputs": _inputs,
    "threads": _number((int,), 1024, "a whole number from 1 to 1024"),
    "timeout": _number((int, float), 1e7, "a number of seconds above 0"),
    "hints": lambda value: _texts(value, HINTS),
    "disabled_lints": _lint_names,
    "verify_on_save": _typed(bool, "true or false"),
}


def checked(given: Mapping[str, Any], source: str) -> dict[str, Any]:
    """Keys may be spelled `memory-limit`, `memory_limit` or `memoryLimit`. None, "" and [] leave a setting as it is."""
    values = {}
    for key, value in given.items():
        name = re.sub(r"(?<=[a-z])[A-Z]", lambda found: "_" + found[0].lower(), key).replace("-", "_")
        if name not in _CHECKS:
            import difflib

            close = difflib.get_close_matches(name, _CHECKS, 1)
            raise UsageError(
                f"{source}: '{key}' is not a setting"
                + (f"; did you mean '{close[0].replace('_', '-')}'?" if close else "")
            )
        try:
            if value not in (None, "", {}) and (value != [] or name == "hints"):
                values[name] = _CHECKS[name](value)
        except ValueError as error:
            raise UsageError(f"{source}: '{key}' must be {error}, not {str(value)[:80]!r}") from None
    return values


def parse_file(content: bytes, path: Path) -> dict[str, Any]:
    import tomllib

    from dispatchlens_grammar.text import to_utf8

    try:
        table = tomllib.loads(to_utf8(content).decode())
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path}: {error}") from None
    if (version := table.pop("version", VERSION)) != VERSION:
        raise UsageError(f"{path}: version {version} is not known; this release reads version {VERSION}")
    return checked(table, str(path))


def from_file_above(path: Path | None, is_trusted: bool) -> tuple[dict[str, Any], list[str]]:
    """The nearest file's values, with paths made absolute, and notes on those that need trust and were left out."""
    folders = path.absolute().parents if path else (Path.cwd(), *Path.cwd().parents)
    try:
        found = next((folder / FILE_NAME for folder in folders if (folder / FILE_NAME).is_file()), None)
        values = parse_file(found.read_bytes(), found) if found else {}
    except OSError as error:
        raise UsageError(f"cannot read {error.filename}: {error.strerror}") from None
    if not found:
        return {}, []
    names_files = any(spec.startswith("@") for specs in values.get("inputs", {}).values() for spec in specs)
    ignored = (
        []
        if is_trusted
        else [name for name in values if name in _ONLY_IF_TRUSTED or (name == "inputs" and names_files)]
    )
    values = {name: value for name, value in values.items() if name not in ignored}
    notes = (
        [f"{found}: {', '.join(name.replace('_', '-') for name in ignored)} not used until you trust this folder"]
        if ignored
        else []
    )
    return anchored(values, found.parent), notes


def anchored(values: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Relative paths start from `folder`."""
    result = dict(values)
    if "inputs" in values:
        result["inputs"] = {name: anchored_inputs(specs, folder) for name, specs in values["inputs"].items()}
    if "parameters" in values:
        result["parameters"] = [f"{scope}={folder / path}" for scope, path in map(split_scope, values["parameters"])]
    if "iree_path" in values:
        result["iree_path"] = str(folder / Path(values["iree_path"]).expanduser())
    return result


def anchored_inputs(specs: Sequence[str], folder: Path) -> list[str]:
    return [f"@{folder / spec[1:]}" if spec.startswith("@") else spec for spec in specs]


def split_scope(spec: str) -> tuple[str, str]:
    scope, equals, path = spec.partition("=")
    return (scope, path) if equals and not re.search(r"[/\\]", scope) else ("", spec)
