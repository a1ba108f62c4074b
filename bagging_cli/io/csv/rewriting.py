"""Rewrite whitespace delimiters and nonstandard quoting as standard CSV, line for line.

The tokenizer therefore handles one syntax, and standard files pay nothing for the others.
"""

import re
from collections.abc import Callable
from functools import partial

from bagging_cli.io.csv.dialect import detect_dialect
from bagging_cli.io.streams import BYTE_ORDER_MARK, Block, BlockReader, iter_line_blocks
from bagging_cli.options import ReadOptions

BLOCK_BYTES = 1 << 21
# A quoted cell. The group is empty if the block ends before the closing quote.
BACKSLASH_CELL_PATTERN = re.compile(rb'"(?:[^"\\]++|\\.?)*+("?)', re.DOTALL)
SPACED_CELL_PATTERN = re.compile(rb'(?<!\S)"(?:[^"]++|"")*+("?)')
ESCAPE_PATTERN = re.compile(rb'\\(["\\])')
PADDING_PATTERN = re.compile(rb"(?<![^\r\n])\t|\t(?=[\r\n])")

type Rewriter = Callable[[bytes], bytes]


def standardize_syntax(
    reader: BlockReader, name: str, options: ReadOptions, expected_names: set[str]
) -> BlockReader:
    """Return a reader of the file `name` as standard CSV. Whitespace delimiters become tabs."""
    rewriters: list[Rewriter] = []
    if options.quoting == "backslash":
        rewriters.append(_QuotedTextRewriter(BACKSLASH_CELL_PATTERN, _replace_escapes, bytes))
    if options.delimiter == "whitespace" and options.quoting == "none":
        rewriters.append(_replace_whitespace)
    elif options.delimiter == "whitespace":
        rewriters.append(_QuotedTextRewriter(SPACED_CELL_PATTERN, bytes, _replace_whitespace))
    if options.quoting == "none":
        rewriters.append(_LiteralQuoteRewriter(name, options, expected_names))
    return _RewritingReader(reader, name, rewriters) if rewriters else reader


class _RewritingReader(BlockReader):
    """Applies each of `rewriters` to blocks of complete lines of `reader`."""

    def __init__(self, reader: BlockReader, name: str, rewriters: list[Rewriter]) -> None:
        self._reader, self._rewriters = reader, rewriters
        self._blocks, self._is_first = iter_line_blocks(reader, BLOCK_BYTES, name), True

    def read_block(self, prefix: bytes, size: int) -> Block:
        block = next(self._blocks)
        text = bytes(block.content)
        if text and self._is_first:
            text, self._is_first = text.removeprefix(BYTE_ORDER_MARK), False
        for rewrite_text in self._rewriters if text else ():
            text = rewrite_text(text)
        return block._replace(content=bytearray(prefix + text))

    def get_progress(self) -> float | None:
        return self._reader.get_progress()


class _QuotedTextRewriter:
    """Applies `rewrite_cell` to each match of `cell_pattern`, and `rewrite_gap` to the other text.

    `rewrite_gap` is called once for a block, in which a placeholder stands for each quoted cell.
    """

    def __init__(
        self, cell_pattern: re.Pattern[bytes], rewrite_cell: Rewriter, rewrite_gap: Rewriter
    ) -> None:
        self._pattern = re.compile(b"(%b)" % cell_pattern.pattern, cell_pattern.flags)
        self._rewrite_cell, self._rewrite_gap = rewrite_cell, rewrite_gap
        self._open_quote = b""  # a quote if the previous block ended inside a quoted cell

    def __call__(self, text: bytes) -> bytes:
        tokens = self._pattern.split(self._open_quote + text)
        gaps, cells, closing_quotes = tokens[::3], tokens[1::3], tokens[2::3]
        template = self._rewrite_gap(b"%b".join(gap.replace(b"%", b"%%") for gap in gaps))
        text = (template % tuple(map(self._rewrite_cell, cells))).removeprefix(self._open_quote)
        self._open_quote = b'"' if closing_quotes[-1:] == [b""] else b""
        return text


class _LiteralQuoteRewriter:
    """Quotes each cell that contains a quote. The delimiter is detected from the first block."""

    def __init__(self, name: str, options: ReadOptions, expected_names: set[str]) -> None:
        self._detect_dialect = partial(
            detect_dialect, name=name, options=options, expected_names=expected_names
        )
        self._pattern: re.Pattern[bytes] | None = None

    def __call__(self, text: bytes) -> bytes:
        if self._pattern is None:
            delimiter = self._detect_dialect(text.replace(b'"', b"'")).delimiter
            cell_byte = rb"[^%b\r\n]" % re.escape(delimiter.encode())
            self._pattern = re.compile(rb'(?<!%b)%b*"%b*' % (cell_byte, cell_byte, cell_byte))
        return self._pattern.sub(lambda match: quote_cell(match[0]), text) if b'"' in text else text


def quote_cell(cell: bytes) -> bytes:
    return b'"%b"' % cell.replace(b'"', b'""')


def _replace_escapes(cell: bytes) -> bytes:
    return ESCAPE_PATTERN.sub(lambda match: match[1].replace(b'"', b'""'), cell)


def _replace_whitespace(text: bytes) -> bytes:
    """Replace each run of spaces and tabs by a tab, and remove it at both ends of a line."""
    return PADDING_PATTERN.sub(b"", re.sub(rb"[ \t]+", b"\t", text))
