"""The definitions of a missing value and of a number in text, for every layer that parses text.

The patterns have no capturing groups, and are valid both in `re` and in Arrow's RE2.
"""

import re

# The exact strings that common programs write for a missing value. They apply in any column.
MISSING_TOKENS = ("NA", "N/A", "NaN", "NULL", "?", "n/a", "nan", "null", "#N/A", "<NA>", "\\N")
INFINITY_PATTERN = "(?i:[-+]?(?:inf|infinity|\N{INFINITY}))"
# Among numbers and dates, these markers mean a missing value. Among words they can be levels.
MISSING_MARKER_PATTERN = (
    r"(?i)|n[/.]?a\.?|n\.d\.|<na>|-?nan|nat|null|none|nil|missing|\\n|#[a-z/0]+[!?]?"
    f"|[-?.*#_:\N{EN DASH}\N{EM DASH}\N{HORIZONTAL ELLIPSIS}]+|0000-00-00[ 0:]*|{INFINITY_PATTERN}"
)
_PLACEHOLDER = re.compile(rf"{MISSING_MARKER_PATTERN}|\W*")


def is_placeholder(cell: str) -> bool:
    """Return whether `cell` is a missing-value marker or contains only non-word characters."""
    return bool(_PLACEHOLDER.fullmatch(cell.strip()))


def build_magnitude_pattern(
    separators: str = ".", digits: str = r"\d+", sign: str = "[-+]?"
) -> str:
    """Return the pattern of an unsigned number whose decimal separator is one of `separators`.

    `digits` is the pattern of the integer part, and `sign` is the pattern of the exponent sign.
    """
    return rf"(?:(?:{digits})(?:[{separators}]\d*)?|[{separators}]\d+)(?:[eE]{sign}\d+)?"


NUMBER_PATTERN = "[-+]?" + build_magnitude_pattern()
