"""Test compressed input and text encodings."""

import bz2
import gzip
import lzma
import struct
from compression import zstd
from pathlib import Path

import pytest
from helpers import read_cells, run_cli, write_file

from bagging_cli import BaggingError

FIRST_CHUNK, SECOND_CHUNK = b"x,y\n1,2\n", b"3,4\n"
EXPECTED_ROWS = [["x", "y"], ["1", "2"], ["3", "4"]]
ZSTD_SKIPPABLE_MAGIC = 0x184D2A50


@pytest.mark.parametrize("codec", [gzip, bz2, lzma, zstd])
def test_compressed_input_is_read_from_file_and_stdin(codec):
    expected = FIRST_CHUNK + SECOND_CHUNK
    compressed_bytes = codec.compress(expected)
    assert run_cli("sample", "--no-replace", stdin=compressed_bytes).stdout == expected
    assert run_cli("sample", "--no-replace", write_file(compressed_bytes)).stdout == expected


@pytest.mark.parametrize("codec", [gzip, bz2, lzma, zstd])
def test_truncated_compressed_input_is_rejected(codec):
    with pytest.raises(BaggingError, match="truncated"):
        read_cells(write_file(codec.compress(FIRST_CHUNK + SECOND_CHUNK)[:-5]))


@pytest.mark.parametrize(
    "compressed_bytes",
    [
        lzma.compress(FIRST_CHUNK) + bytes(8) + lzma.compress(SECOND_CHUNK) + bytes(4),
        bz2.compress(FIRST_CHUNK) + bz2.compress(SECOND_CHUNK),
    ],
    ids=["padded-xz", "bz2"],
)
def test_concatenated_streams_are_all_read(compressed_bytes):
    assert read_cells(write_file(compressed_bytes)) == EXPECTED_ROWS


@pytest.mark.parametrize("codec", [bz2, lzma])
@pytest.mark.parametrize(
    "corrupt_stream",
    [lambda stream: b"?" + stream[1:], lambda stream: stream[:-9]],
    ids=["invalid-magic", "truncated"],
)
def test_corrupted_second_stream_is_rejected(codec, corrupt_stream):
    compressed_bytes = codec.compress(FIRST_CHUNK) + corrupt_stream(codec.compress(SECOND_CHUNK))
    with pytest.raises(BaggingError, match="truncated or damaged"):
        read_cells(write_file(compressed_bytes))


def test_zstd_input_may_start_with_skippable_frame():
    run_cli("sample", write_file(FIRST_CHUNK + SECOND_CHUNK), "--no-replace", "-o", "data.zst")
    data_frame = Path("data.zst").read_bytes()
    skippable_frame = struct.pack("<III", ZSTD_SKIPPABLE_MAGIC, 4, len(data_frame))
    assert read_cells(write_file(skippable_frame + data_frame)) == EXPECTED_ROWS


def test_text_starting_with_bz2_magic_is_not_decompressed():
    assert read_cells(write_file("BZh,y\n1,2\n"))[0] == ["BZh", "y"]


@pytest.mark.parametrize(
    ("csv_text", "input_encoding", "encoding_option"),
    [
        ("café,y\nnaïve,€\n", "cp1252", "cp1252"),
        ("café,y\nnaïve,€\n", "utf-16", "utf-16"),
        ("面积,价格\n1,2\n", "gbk", "gb18030"),
    ],
)
def test_encoded_input_is_written_as_utf8(csv_text, input_encoding, encoding_option):
    command_result = run_cli(
        "sample", "--encoding", encoding_option, stdin=csv_text.encode(input_encoding)
    )
    assert command_result.text == csv_text


def test_decoding_error_suggests_chinese_encoding():
    assert (
        "gb18030" in run_cli("sample", stdin="面积,价格\n1,2\n".encode("gbk"), exit_code=1).stderr
    )
