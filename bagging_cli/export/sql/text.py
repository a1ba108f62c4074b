"""Look up text among constant strings, by binary search in a CASE expression."""

from collections.abc import Sequence

from bagging_cli.export.graph import MapText, RankText
from bagging_cli.export.sql.dialect import Dialect
from bagging_cli.export.sql.expression import Expression, Sql

MAX_SCAN_LENGTH = 16  # A longer list of keys is bisected.


def translate_lookup(operation: MapText | RankText, text: Sql, dialect: Dialect) -> Sql:
    """Return the result of `operation` for `text`."""
    if isinstance(operation, MapText):
        operator, value_by_key, default = " = ", operation.mapping, operation.default
    else:
        operator, default = " >= ", 0.0
        value_by_key = {key: float(rank) for rank, key in enumerate(operation.keys, 1)}

    def compare_key(operator: str, key: str) -> list[Sql]:
        literal = dialect.wrap_literal(dialect.format_string(key), text)
        return [" WHEN ", text, operator, *literal, " THEN "]

    def search_keys(keys: Sequence[str]) -> list[Sql]:
        """Return the value of the last of the sorted `keys` that satisfies `operator`."""
        parts: list[Sql] = []
        while len(keys) > MAX_SCAN_LENGTH:
            keys, upper_keys = keys[: len(keys) // 2], keys[len(keys) // 2 :]
            parts += compare_key(" >= ", upper_keys[0]) + search_keys(upper_keys)
        for key in reversed(keys):
            parts += *compare_key(operator, key), dialect.format_number(value_by_key[key])
        default_literal = dialect.format_number(default)
        return ["CASE", *parts, f" ELSE {default_literal} END"] if parts else [default_literal]

    return Expression(search_keys(sorted(value_by_key)))
