from bagging_cli.arrays import FloatArray, IndexArray
from bagging_cli.io.arrow import ByteArray, OffsetArray

def find_boundaries(
    block: bytearray, starts: OffsetArray, ends: OffsetArray, delimiter: int, width: int
) -> OffsetArray: ...
def copy_text(
    block: bytearray, left_offsets: OffsetArray, right_offsets: OffsetArray
) -> tuple[OffsetArray, ByteArray]: ...
def parse_short_decimals(
    block: bytearray, boundaries: OffsetArray, field_indices: IndexArray, decimal_separator: int
) -> tuple[FloatArray, OffsetArray, OffsetArray, OffsetArray]: ...
