"""Small phrases that the terminal, the editor and the report share."""

import re

from dispatchlens_analyses.statistics.labels import SiteLabel
from dispatchlens_analyses.units import counted, duration
from dispatchlens_grammar.values.patterns import symbol_path
from dispatchlens_hal.backends.registry import title_of
from dispatchlens_hal.protocol.common import BackendDescription, Data
from dispatchlens_hal.protocol.profiles import Timing

_GENERATED_PREFIX = re.compile(r"^.*?dispatch_\d+_")


def dotted(*parts: str | None) -> str:
    """Joins the parts that say something with middle dots."""
    return " · ".join(part for part in parts if part)


def capitalized(text: str) -> str:
    """Returns a text with a capital first letter, and the others as they are."""
    return text[:1].upper() + text[1:]


def export_name(symbol: str) -> str:
    """Returns `matmul` for `@executable::@matmul`."""
    return symbol_path(symbol)[-1] if symbol.startswith("@") else symbol


def kernel_name(symbol: str) -> str:
    """Returns the name of an export without IREE's numbering."""
    return _GENERATED_PREFIX.sub("", export_name(symbol))


def site_name(symbol: str, label: SiteLabel | None) -> str:
    """Returns what the model calls a site, with its kernel's name without IREE's numbering, or else just the export."""
    if label is None or label.name is None:
        return export_name(symbol)
    return f"{label.name} ({kernel_name(symbol)})"


def conditions(backend: BackendDescription, data: Data) -> str:
    """Says whose time a measurement is, and on what it was taken."""
    parts = [title_of(backend)]
    if backend.device:
        parts.append(backend.device)
    if backend.threads:
        parts.append(counted(backend.threads, "thread"))
    parts.append(f"{data} data")
    return ", ".join(parts)


def time_with_spread(timing: Timing) -> str:
    """Returns a time such as `1.2 ms ±0.4%`, marked if it is noisy or comes from a single run."""
    if timing.median_ns is None:
        return f"mean {duration(timing.mean_ns)}" if timing.mean_ns else "?"
    text = duration(timing.median_ns)
    if timing.spread is not None:
        text += f" ±{timing.spread / 2:.1%}"
    if timing.samples == 1:
        return f"{text} (one run)"
    return f"{text} (noisy)" if timing.noisy else text


def figure(value: float | str | None) -> str:
    """Returns a value from a tensor to six digits. NaN and Inf arrive as text."""
    if value is None:
        return "?"
    return value if isinstance(value, str) else f"{value:.6g}"


def value_range(least: float | str | None, greatest: float | str | None, mean: float | str | None) -> str:
    """Returns `from 0 to 4, mean 1.5`."""
    return f"from {figure(least)} to {figure(greatest)}, mean {figure(mean)}"
