"""Compare strings with regular expressions, since ONNX has no operator for their order."""

import sys
from collections.abc import Iterator, Sequence
from itertools import batched, groupby

MAX_KEY_COUNT = 255  # per pattern, which keeps it within the memory limit of RE2


def build_rank_patterns(keys: Sequence[str]) -> Iterator[tuple[str, int]]:
    """Yield (pattern, weight) pairs for the sorted `keys`.

    The weights of the patterns that match a string sum to the number of keys that are at most that
    string. Each pattern yields one binary digit of this number for one batch of keys.
    """
    for batch in batched(keys, MAX_KEY_COUNT, strict=False):
        for bit_index in range(len(batch).bit_length()):
            weight = 1 << bit_index
            yield f"(?s){_build_parity_pattern(batch[weight - 1 :: weight], False)}.*", weight


def _build_parity_pattern(keys: Sequence[str], is_odd: bool) -> str:
    """Return a pattern of the prefixes of the strings for which a count is odd.

    The count is `is_odd` plus the number of the sorted `keys` that are at most the string.
    """
    is_odd ^= keys.count("") % 2 == 1
    alternatives, start = [r"\z"] if is_odd else [], 0
    for code_point, group in groupby(filter(None, keys), lambda key: ord(key[0])):
        suffixes = [key[1:] for key in group]
        if is_odd and start < code_point:
            alternatives.append(_format_range(start, code_point - 1))
        suffix_pattern = _build_parity_pattern(suffixes, is_odd)
        alternatives.append(_format_range(code_point, code_point) + suffix_pattern)
        is_odd, start = is_odd ^ (len(suffixes) % 2 == 1), code_point + 1
    if is_odd and start <= sys.maxunicode:
        alternatives.append(_format_range(start, sys.maxunicode))
    return f"(?:{'|'.join(alternatives or [r'[^\s\S]'])})"


def _format_range(first: int, last: int) -> str:
    return rf"\x{{{first:x}}}" if first == last else rf"[\x{{{first:x}}}-\x{{{last:x}}}]"
