"""Test that `re` and Arrow match the same cells with the numeric and missing-value patterns."""

import re
from itertools import product

import pyarrow.compute as pc
import pytest

from bagging_cli import literals

NUMBER_LITERALS = ["1", "-1.", "+.5", "1.5e-3", "2E8"]
INFINITIES = ["inf", "-Infinity", "+INF", "\N{INFINITY}"]
MISSING_MARKERS = [
    "",
    "n.a.",
    "N.D.",
    "NaT",
    "None",
    "#DIV/0!",
    "--",
    "\N{EM DASH}",
    "0000-00-00 00:00",
]
NON_NUMERIC_WORDS = ["nano", "info", "Nile", "e5", "1x"]
SHORT_CELLS = [
    "".join(characters) for length in range(5) for characters in product("1.,e-+ na", repeat=length)
]
CANDIDATE_CELLS = [
    *NUMBER_LITERALS,
    *INFINITIES,
    *MISSING_MARKERS,
    *NON_NUMERIC_WORDS,
    *literals.MISSING_TOKENS,
    *SHORT_CELLS,
]
PATTERNS = {
    "number": (literals.NUMBER_PATTERN, NUMBER_LITERALS),
    "decimal comma": (literals.build_magnitude_pattern(","), ["1,", ",1", "1,1"]),
    "infinity": (literals.INFINITY_PATTERN, INFINITIES),
    "marker": (
        literals.MISSING_MARKER_PATTERN,
        [*MISSING_MARKERS, *INFINITIES, *literals.MISSING_TOKENS],
    ),
}


@pytest.mark.parametrize(("pattern", "valid_cells"), PATTERNS.values(), ids=PATTERNS)
def test_re_and_arrow_match_same_cells(pattern, valid_cells):
    regex = re.compile(pattern)
    match_mask = pc.match_substring_regex(CANDIDATE_CELLS, f"^(?:{pattern})$").to_pylist()
    arrow_matches = {
        cell for cell, is_match in zip(CANDIDATE_CELLS, match_mask, strict=True) if is_match
    }
    assert arrow_matches == set(filter(regex.fullmatch, CANDIDATE_CELLS))
    assert arrow_matches >= set(valid_cells)
    assert arrow_matches.isdisjoint(NON_NUMERIC_WORDS)
    assert regex.groups == 0


@pytest.mark.parametrize("cell", [*literals.MISSING_TOKENS, " none ", "", "(%)"])
def test_marker_or_punctuation_is_placeholder(cell):
    assert literals.is_placeholder(cell)


@pytest.mark.parametrize("cell", [*NON_NUMERIC_WORDS, "0"])
def test_word_or_number_is_not_placeholder(cell):
    assert not literals.is_placeholder(cell)
