"""Parse the affixes of a number: a currency or a unit, and a scale such as K or 万."""

import re
from dataclasses import dataclass
from unicodedata import category, normalize

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from bagging_cli.arrays import BoolArray, FloatArray
from bagging_cli.io.arrow import Strings, filter_cells, to_numpy

CURRENCY_CODES = (
    "USD|EUR|GBP|JPY|CNY|RMB|CHF|CAD|AUD|INR|BRL|MXN|SEK|NOK|DKK|PLN|RUB|KRW|ZAR|Rs\\.?|kr\\.?"
)
CURRENCY_PATTERN = rf"(?:[A-Z]{{0,2}}\p{{Sc}}|{CURRENCY_CODES})"
# The only digit allowed is an exponent, as in m2. A class of all letters is slow to compile, so
# this accepts every non-ASCII character, and `_is_unit_name` validates the match.
SUFFIX_PATTERN = r"[A-Za-z$\x{80}-\x{10ffff}][A-Za-z$/.^ \x{80}-\x{10ffff}]*[23]?"
MAX_SUFFIX_LENGTH = 16  # a heuristic: a longer suffix is text, not a unit
MAX_AFFIX_COUNT = 200  # distinct affixes per column; more indicate codes such as 7590AKX
AFFIX_PATTERN = (
    rf"^(?P<sign>[-+(\x{{2212}}]?)(?P<prefix>{CURRENCY_PATTERN})?\s*(?P<number>.*?[\d-]\.?)\s*"
    rf"(?P<suffix>{SUFFIX_PATTERN})?(?P<trailing_sign>[-)]?)$"
)

SCALE_WORDS = {
    1e3: "K k thousand Tsd тыс",
    1e5: "lakh lakhs",
    1e6: "M MM mn Mn mln Mio million Million млн",
    1e7: "crore",
    1: "CR",  # credit and debit, on a bank statement
    -1: "DR",
    1e9: "B bn Bn Mrd billion Billion млрд",
    1e12: "tn trillion",
}
SCALES = frozendict({word: scale for scale, words in SCALE_WORDS.items() for word in words.split()})
CURRENCY_SCALES = frozendict(m=1e6, b=1e9, T=1e12)  # units if there is no currency
CJK_SCALES = frozendict(千=1e3, 万=1e4, 萬=1e4, 만=1e4, 亿=1e8, 億=1e8, 억=1e8)
NON_UNIT_PATTERN = re.compile(r"st|nd|rd|th|[ap]\.?m\.?|千(米|克|瓦|卡).*", re.IGNORECASE)
INVALID_UNIT = "?"  # marks a suffix that makes the cell non-numeric


@dataclass(frozen=True)
class Affixes:
    """The parts of cells that match AFFIX_PATTERN. Each array has shape (match_count,)."""

    numbers: Strings
    scales: FloatArray  # NaN where the affixes are invalid
    units: NDArray[np.object_]


def split_affixes(cells: Strings) -> tuple[BoolArray, Affixes]:
    """Return the mask of the `cells` that match AFFIX_PATTERN, and the parts of those cells."""
    matches = pc.extract_regex(cells, AFFIX_PATTERN)
    is_match = to_numpy(matches.is_valid())
    sign, prefix, number, suffix, trailing_sign = filter_cells(matches, is_match).flatten()
    empty_strings = pc.utf8_slice_codeunits(sign, 0, 0)
    separators = pc.utf8_lpad(empty_strings, 1, "|")
    affixes = pc.binary_join_element_wise(prefix, suffix, separators).dictionary_encode()
    affix_codes, pair_count = to_numpy(affixes.indices), len(affixes.dictionary)
    scales, units = np.full(pair_count, np.nan), np.full(pair_count, INVALID_UNIT, object)
    for code in np.argsort(-np.bincount(affix_codes), kind="stable")[:MAX_AFFIX_COUNT].tolist():
        scales[code], units[code] = _parse_affixes(*affixes.dictionary[code].as_py().split("|"))
    numbers = pc.binary_join_element_wise(sign, number, trailing_sign, empty_strings)
    numbers = pc.replace_substring_regex(numbers, "^-$", "0")  # accounting notation for zero
    return is_match, Affixes(numbers, scales[affix_codes], units[affix_codes])


def is_currency(unit: str) -> bool:
    return bool(re.fullmatch(CURRENCY_CODES, unit)) or "Sc" in map(category, unit)


def _parse_affixes(prefix: str, suffix: str) -> tuple[float, str]:
    """Return the scale factor and the normalized unit that `prefix` and `suffix` denote."""
    scale, match = 1.0, re.match(r"([^\W\d_]*)\.? ?(.*)", suffix)
    assert match
    if suffix and not _is_unit_name(suffix):
        return np.nan, INVALID_UNIT
    if NON_UNIT_PATTERN.fullmatch(suffix):
        return (scale, suffix) if suffix[0] in CJK_SCALES else (np.nan, INVALID_UNIT)
    if suffix[:1] in CJK_SCALES:
        scale, suffix = CJK_SCALES[suffix[0]], suffix[1:].strip()
    elif match[1] in SCALES or (match[1] in CURRENCY_SCALES and (prefix or is_currency(match[2]))):
        scale, suffix = (SCALES | CURRENCY_SCALES)[match[1]], match[2]
    currency = prefix.removeprefix("US") if "$" in prefix else prefix
    return scale, " ".join(_normalize_unit(unit) for unit in (currency, suffix) if unit)


def _is_unit_name(suffix: str) -> bool:
    """Return whether the length and the Unicode categories of `suffix` are valid for a unit."""
    category_codes = [category(symbol) for symbol in suffix.rstrip("23") if symbol not in "/.·^ "]
    return (
        0 < len(category_codes) <= len(suffix) <= MAX_SUFFIX_LENGTH
        and category_codes[0].startswith(("L", "Sc", "So"))
        and all(code.startswith(("L", "M", "Sc", "So", "No")) for code in category_codes[1:])
    )


def _normalize_unit(unit: str) -> str:
    """Normalize the letter case, plural suffix and superscripts of `unit`.

    The case of an initial SI prefix "m" or "M" is preserved, so "mW" and "MW" remain distinct.
    """
    unit = normalize("NFKC", unit).rstrip(". ")
    if is_currency(unit):
        return unit
    unit = unit[0] + unit[1:].lower() if unit[0] in "mM" and len(unit) < 4 else unit.lower()
    return unit.removesuffix("s") if len(unit) > 2 and unit.isalpha() else unit
