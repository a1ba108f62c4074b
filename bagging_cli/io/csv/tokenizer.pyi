from bagging_cli.io.arrow import OffsetArray

RAGGED_ROW: int
UNCLOSED_QUOTE: int
REPEATED_HEADER: int

class Tokens:
    starts: OffsetArray
    ends: OffsetArray
    line_indices: OffsetArray
    field_counts: OffsetArray
    consumed_bytes: int
    line_count: int
    empty_row_count: int
    has_quotes: bool
    error_code: int
    field_count: int
    def __init__(
        self,
        block: bytearray | memoryview,
        delimiter: int,
        min_width: int,
        width: int,
        header: bytes,
        is_last: bool,
        keep_blank_rows: bool,
    ) -> None: ...
