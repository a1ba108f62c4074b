"""Tokenize text into words, and store the words of each row as bitsets.

Bundles store vocabularies, so the tokenization must never change.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from bagging_cli.arrays import AnyArray, FloatArray, IndexArray
from bagging_cli.io.arrow import Strings, from_string_buffers, get_string_buffers, to_numpy

WORDS_PER_BITSET = 52  # a float64 feature represents an integer of this many bits exactly
MAX_CELL_LENGTH = 20_000  # in characters; longer cells are truncated to bound the work per cell
UNSPACED_SCRIPTS = (
    r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}ー]"
)
PUNCTUATION_TO_SPACE = np.array(
    [byte if byte > 127 or chr(byte).isalnum() else ord(" ") for byte in range(256)], np.uint8
)


class Tokens(NamedTuple):
    """The words of several cells, concatenated, and the index of each word's cell."""

    words: Strings
    cell_indices: IndexArray


def split_words(cells: Strings) -> Tokens:
    """Split `cells` into lowercase runs of letters and digits. Some tokens may be empty.

    In a script without spaces, the tokens are character unigrams and bigrams.
    """
    cells = pc.utf8_slice_codeunits(cells, 0, MAX_CELL_LENGTH).cast(pa.string())
    if not pc.all(pc.string_is_ascii(cells)).as_py():
        cells = pc.utf8_normalize(cells, "NFKC")
        cells = pc.replace_substring_regex(cells, r"[^\pL\pN\pM\x00-\x7f]+", " ")
        cells = pc.replace_substring_regex(cells, f"({UNSPACED_SCRIPTS}+)", r" \1 ")
        cells = pc.replace_substring_regex(cells, f"({UNSPACED_SCRIPTS})", r"\1 \1 \1")
    offsets, utf8 = get_string_buffers(pc.utf8_lower(cells))
    word_lists = pc.ascii_split_whitespace(from_string_buffers(offsets, PUNCTUATION_TO_SPACE[utf8]))
    return Tokens(word_lists.flatten(), to_numpy(pc.list_parent_indices(word_lists)))


def count_bitsets(word_count: int) -> int:
    """Return the number of bitset features required for a vocabulary of `word_count` words."""
    return -(-word_count // WORDS_PER_BITSET)


def pack_words(word_ids: IndexArray, cell_indices: IndexArray, shape: tuple[int, int]) -> AnyArray:
    """Pack the word `word_ids` into uint64 bitsets of `shape` (bitset_count, cell_count).

    Word i is bit i % WORDS_PER_BITSET of bitset i // WORDS_PER_BITSET.
    """
    bitset_indices, bit_offsets = np.divmod(word_ids, WORDS_PER_BITSET)
    bitsets, flat_indices = np.zeros(shape, np.uint64), bitset_indices * shape[1] + cell_indices
    np.bitwise_or.at(bitsets.ravel(), flat_indices, 1 << bit_offsets.astype(np.uint64))
    return bitsets


def find_rows_by_bit(feature: FloatArray) -> list[NDArray[np.int32]]:
    """Return, for each bit of the bitset `feature`, the indices of the rows in which it is set."""
    row_indices = np.flatnonzero(feature).astype(np.int32)
    bitsets = feature[row_indices].astype(np.uint64)
    return [row_indices[bitsets & 1 << bit_index != 0] for bit_index in range(WORDS_PER_BITSET)]
