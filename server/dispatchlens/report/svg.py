"""matplotlib figures as inline SVG that follows the page's theme and needs no inline style."""

import io
import re
from collections.abc import Callable
from typing import Any
from xml.etree import ElementTree

import matplotlib
from matplotlib.figure import Figure

# The page's style sheet replaces each of these colours with that of the theme.
TEXT, GRID, MAIN, HOT, FAINT = "#010101", "#020202", "#030303", "#040404", "#050505"
_STYLE: Any = {
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"), TEXT),
    **dict.fromkeys(("axes.edgecolor", "grid.color", "xtick.color", "ytick.color"), GRID),
    **dict.fromkeys(
        ("axes.spines.top", "axes.spines.right", "text.parse_math", "legend.frameon", "text.usetex"), False
    ),
    "svg.fonttype": "none",
    "svg.hashsalt": "dispatchlens",
    "font.size": 12,
    "axes.axisbelow": True,
}
_NUMBER = re.compile(r"(\.\d)\d+")


def link(site: int) -> str:
    """Given to a mark as its URL, this makes it stand for a row of the table."""
    return f"site:{site}"


def drawn(label: str, width: float, height: float, draw: Callable[[Any], None]) -> str:
    """Sizes are in pixels. `draw` gets the axes."""
    with matplotlib.rc_context(_STYLE):
        figure, text = Figure((width / 72, height / 72), dpi=72, layout="constrained"), io.StringIO()
        draw(figure.add_subplot())
        figure.savefig(text, format="svg", transparent=True, metadata={"Date": None})
    root = ElementTree.fromstring(text.getvalue())
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
        stated = {name.rpartition("}")[2]: value for name, value in element.attrib.items()}
        styles = dict(item.split(":", 1) for item in stated.pop("style", "").split(";") if ":" in item)
        element.attrib = stated | {name.strip(): value.strip() for name, value in styles.items() if "font" not in name}
        element.tail, element.text = None, element.text if element.tag in ("text", "tspan") else None
        if "d" in stated:
            element.set("d", " ".join(_NUMBER.sub(r"\1", stated["d"]).split()))
        if element.tag == "a":
            element.tag, element.attrib = "g", {"data-site": stated["href"].removeprefix("site:")}
        if element.tag != "clipPath" and not re.fullmatch(r"[mC][0-9a-f_]+", element.get("id", "m0")):
            del element.attrib["id"]
    for parent in root.iter():
        parent[:] = [child for child in parent if child.tag not in ("metadata", "style")]
    root.attrib = {"viewBox": root.attrib["viewBox"], "width": f"{width:.0f}", "role": "img", "aria-label": label}
    return ElementTree.tostring(root, encoding="unicode")
