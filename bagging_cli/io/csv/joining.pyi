from collections.abc import Sequence

from bagging_cli.arrays import IndexArray
from bagging_cli.io.arrow import ByteArray

def join_lines(segments: Sequence[object], delimiter: int) -> tuple[ByteArray, IndexArray]: ...
