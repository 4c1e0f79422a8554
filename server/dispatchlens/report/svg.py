"""Turns matplotlib's figures into inline SVG that follows the page's theme and needs no inline style."""

import io
import re
from collections.abc import Callable
from typing import Any
from urllib.parse import quote, unquote
from xml.etree import ElementTree

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dispatchlens.report.rows import SiteRow

# In pixels.
FULL_WIDTH = 1240
HALF_WIDTH = 605
_NARROW_WIDTH = 380

# The page's style sheet replaces each of these colours with that of the theme.
TEXT = "#010101"
GRID = "#020202"
MAIN = "#030303"
HOT = "#040404"
FAINT = "#050505"

_DOTS_PER_INCH = 72  # A point is then a pixel.
_STYLE: Any = {
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"), TEXT),
    **dict.fromkeys(("axes.edgecolor", "grid.color", "xtick.color", "ytick.color"), GRID),
    **dict.fromkeys(("axes.spines.top", "axes.spines.right", "legend.frameon"), False),
    **dict.fromkeys(("text.parse_math", "text.usetex"), False),
    "svg.fonttype": "none",
    "font.size": 12,
    "axes.axisbelow": True,
}
_SURPLUS_DECIMALS = re.compile(r"(?<=\.\d)\d+")
_MARKER_ID = re.compile(r"[mC][0-9a-f_]+")


def link(site: SiteRow | None, *facts: str) -> str:
    """Returns the URL that makes a mark stand for a site's row, if it has one, and gives the lines of its tooltip."""
    tip = "\n".join(facts)
    return f"{site.position if site else ''}/{quote(tip, errors='replace')}"


def chart(label: str, width: float, height: float, draw: Callable[[Axes], None]) -> str:
    """Returns a picture in two widths. The page shows the one that fits, since shrinking would shrink its labels."""
    return drawn(label, width, height, draw) + drawn(label, _NARROW_WIDTH, height, draw)


def drawn(label: str, width: float, height: float, draw: Callable[[Axes], None]) -> str:
    """Returns the SVG element of what `draw` puts on a pair of axes. Sizes are in pixels."""
    text = io.StringIO()
    # The salt keeps the ids of two pictures apart. A browser does not clip with a path from a hidden picture.
    with matplotlib.rc_context(_STYLE | {"svg.hashsalt": f"{label} {width}"}):
        figure = Figure((width / _DOTS_PER_INCH, height / _DOTS_PER_INCH), dpi=_DOTS_PER_INCH, layout="constrained")
        draw(figure.add_subplot())
        figure.savefig(text, format="svg", transparent=True, metadata={"Date": None})

    root = ElementTree.fromstring(text.getvalue())
    for element in root.iter():
        _make_inline(element)
    for parent in root.iter():
        parent[:] = [child for child in parent if child.tag not in ("metadata", "style")]
    root.attrib = {"viewBox": root.attrib["viewBox"], "width": f"{width:.0f}", "role": "img", "aria-label": label}
    return ElementTree.tostring(root, encoding="unicode")


def _make_inline(element: ElementTree.Element) -> None:
    """Drops namespaces and white space, and turns styles, which the page's policy forbids, into attributes."""
    element.tag = _without_namespace(element.tag)
    element.tail = None
    if element.tag not in ("text", "tspan"):
        element.text = None

    attributes = {_without_namespace(name): value for name, value in element.attrib.items()}
    for declaration in attributes.pop("style", "").split(";"):
        name, colon, value = declaration.partition(":")
        if colon and "font" not in name:
            attributes[name.strip()] = value.strip()
    if "d" in attributes:
        attributes["d"] = " ".join(_SURPLUS_DECIMALS.sub("", attributes["d"]).split())
    # The other ids are referred to by nothing, and would repeat from picture to picture.
    if element.tag != "clipPath" and not _MARKER_ID.fullmatch(attributes.get("id", "")):
        attributes.pop("id", None)

    if element.tag == "a":
        element.tag = "g"
        site, _, tip = attributes["href"].partition("/")
        attributes = {"data-tip": unquote(tip)} | ({"data-site": site} if site else {})
    element.attrib = attributes


def _without_namespace(name: str) -> str:
    return name.rpartition("}")[2]
