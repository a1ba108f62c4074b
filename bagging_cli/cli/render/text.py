"""Format labeled lines and tables for the terminal, and serialize results as JSON."""

import json
from collections.abc import Iterable, Sequence
from typing import Any
from unicodedata import east_asian_width

from bagging_cli.cli.render.number_format import format_number
from bagging_cli.dataset.dataset import SplitStrategy
from bagging_cli.errors import escape_unprintable, quote_text


def to_json(result: Any) -> str:
    """Serialize `result` as indented JSON. NaN and infinity raise ValueError."""
    return json.dumps(result, indent=2, allow_nan=False)


def describe_split(split: SplitStrategy) -> str:
    """Return a description of the method by which `split` assigns rows to the validation set."""
    column_name = quote_text(split.column or "")
    descriptions = {
        "random": "at random",
        "copies": "with their duplicates, since many rows have an exact or a near duplicate",
        "group": f"by {column_name}: no member scored a group that it was trained on",
        "time": f"by {column_name}: later rows were scored by members trained on earlier ones",
    }
    return f"rows were held out {descriptions[split.by]}"


def describe_alternative(split: SplitStrategy, metric_name: str, value: float | None) -> str:
    """Describe the score `value` that applies if `split` is unnecessary, or return "" for None."""
    if value is None:
        return ""
    column_name = quote_text(split.column or "")
    conditions = {
        "group": f"new rows repeat the values of {column_name}",
        "time": f"{column_name} is not the time of recording",
    }
    condition = conditions.get(split.by, "new rows also have near duplicates among these")
    score_text = f"{metric_name} is {format_number(value)}"
    return f"this score is conservative: if {condition}, {score_text}; pass --independent"


def format_lines(lines: Iterable[tuple[str, str]], width: int = 9) -> str:
    """Format each (label, text) pair in `lines` as one line, omitting pairs with an empty text.

    Each label is padded to `width` characters.
    """
    return "\n".join(f"{label:<{width}}{escape_unprintable(text)}" for label, text in lines if text)


def format_table(rows: Sequence[Sequence[str]], text_column_count: int = 1) -> str:
    """Format `rows` as a plain-text table.

    The first `text_column_count` columns are left-aligned, and the remaining columns are
    right-aligned.
    """
    cells = [[escape_unprintable(cell) for cell in row] for row in rows]
    column_widths = [max(map(_measure_width, column)) for column in zip(*cells, strict=True)]

    def pad_cell(cell: str, column_index: int) -> str:
        padding = " " * (column_widths[column_index] - _measure_width(cell))
        return cell + padding if column_index < text_column_count else padding + cell

    return "\n".join("  ".join(map(pad_cell, row, range(len(row)))).rstrip() for row in cells)


def _measure_width(text: str) -> int:
    """Return the display width of `text`. A wide East Asian character has a width of 2."""
    return sum(2 if east_asian_width(character) in "WF" else 1 for character in text)
