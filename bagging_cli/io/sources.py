"""Open the partitions of a table as streams of text."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cached_property
from typing import Any

from bagging_cli.io.filesystems import resolve_path
from bagging_cli.io.partitions import Partition
from bagging_cli.io.signatures import Format, identify_format, make_mixed_format_error
from bagging_cli.io.streams import InputStream, can_reopen
from bagging_cli.options import ReadOptions

MAX_COMPRESSION_RATIO = 30  # a heuristic: tables of text compress by 3 to 10


class StreamSource:
    """The streams of `partitions`, which must all have the `format` of the first.

    Every pass over a partition reads the same bytes, or fails. A pipe allows more than one pass
    only if `is_rereadable` is true.
    """

    def __init__(
        self, partitions: Sequence[Partition], options: ReadOptions, is_rereadable: bool
    ) -> None:
        self.partitions, self._options, self._is_rereadable = partitions, options, is_rereadable
        self._streams: dict[int, InputStream] = {}
        self._exit_stack = ExitStack()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_streams": {}, "_exit_stack": ExitStack()}

    @cached_property
    def format(self) -> Format:
        with self.open_stream(0) as stream:
            return identify_format(stream.signature, stream.name)

    @property
    def can_reopen(self) -> bool:
        """Whether other processes can read the partitions. They cannot read a pipe."""
        return all(can_reopen(partition.path) for partition in self.partitions)

    def estimate_max_bytes(self) -> int:
        """Return an upper estimate of the total size of the decompressed content."""
        is_compressed = self._streams[0].is_compressed
        byte_count = sum(stream.size for stream in self._streams.values())
        for index in set(range(len(self.partitions))) - self._streams.keys():
            filesystem, path = resolve_path(self.partitions[index].location)
            with suppress(OSError):  # the reader reports an inaccessible file
                byte_count += filesystem.get_file_info(path).size or 0
        return byte_count * (MAX_COMPRESSION_RATIO if is_compressed else 1)

    @contextmanager
    def open_stream(self, partition_index: int, is_private: bool = False) -> Iterator[InputStream]:
        """Yield the stream of the partition at `partition_index`, at its first byte.

        The first partition and pipes stay open. Other files are reopened on each pass, since they
        may exceed the descriptor limit. If `is_private`, so is the first, for concurrent passes.
        """
        stream = self._streams.get(partition_index)
        if stream and not (is_private and stream.can_reopen):
            stream.rewind()
            yield stream
            return
        partition = self.partitions[partition_index]
        with ExitStack() as stack:
            file = partition.location, partition.name
            stream = InputStream(*file, self._options, partition.version, self._is_rereadable)
            stack.enter_context(closing(stream))
            if not stream.can_reopen or not (partition_index or is_private):
                self._streams[partition_index] = stream
                self._exit_stack.enter_context(stack.pop_all())
            if partition_index and identify_format(stream.signature, stream.name) != self.format:
                raise make_mixed_format_error(stream.name, self.format)
            yield stream

    def close(self) -> None:
        self._exit_stack.close()
