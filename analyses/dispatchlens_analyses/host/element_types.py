"""The numbers by which IREE's HAL names element types: a numerical type in the top byte, and a width in the lowest."""

from dispatchlens_grammar.values.types import bit_width

_NUMERICAL_TYPE_SHIFT = 24
_WIDTH_MASK = 0xFF
_COMPLEX = "complex<f"
# By what comes before the width in the name of a type.
_NUMERICAL_TYPES = {"i": 0x10, "si": 0x11, "ui": 0x12, "f": 0x21, "bf": 0x22, _COMPLEX: 0x23}
_PREFIXES = {number: prefix for prefix, number in _NUMERICAL_TYPES.items()}
_SPECIAL_CODES = {
    "i1": 0x13000008,
    "index": 0x10000040,
    "f8E5M2": 0x24000008,
    "f8E4M3FN": 0x25000008,
    "f8E5M2FNUZ": 0x26000008,
    "f8E4M3FNUZ": 0x27000008,
    "f8E8M0FNU": 0x28000008,
}
_SPECIAL_NAMES = {code: name for name, code in _SPECIAL_CODES.items()}


def element_code(element: str) -> int:
    """Returns IREE's number for an element type. A type that IREE has no number for is opaque bits."""
    if element in _SPECIAL_CODES:
        return _SPECIAL_CODES[element]
    numerical_type = _NUMERICAL_TYPES.get(element.rstrip(">0123456789"), 0)
    return numerical_type << _NUMERICAL_TYPE_SHIFT | bit_width(element)


def element_name(code: int) -> str | None:
    """Returns the element type that one of IREE's numbers stands for, or None for opaque bits."""
    prefix = _PREFIXES.get(code >> _NUMERICAL_TYPE_SHIFT)
    if prefix is None:
        return _SPECIAL_NAMES.get(code)
    bits = code & _WIDTH_MASK
    if prefix == _COMPLEX:
        return f"complex<f{bits // 2}>"
    return f"{prefix}{bits}"
