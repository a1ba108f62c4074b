"""Corrupt bundles and tables at random, for the fuzzers."""

import csv
import io
import json
import shutil
import zipfile
from pathlib import Path

import pyarrow.csv
import pyarrow.parquet
import xlsxwriter
from helpers import repack_bundle, to_csv, unpack_bundle, write_file

MANIFEST_VALUES = [
    *(None, True, -1, 0, 1, 3, 2**31, 2**70, 0.5, 1e308, float("nan")),
    *("", "x", "auto", "\ud800", [], [0], ["a"], {}),
    *("date", "number", "text", "boost,forest", "ignored", "soft", "net", "poisson", "log"),
]
BYTE_FRAGMENTS = [
    *(bytes([byte]) for byte in b'",;\t|\r\n\0\xff .-e%9'),
    *(b"NA", b"1e999", b"1e300", b"\xef\xbb\xbf", b"\xc2\xa0", b'"1,5"', b"1/2/03"),
    *(b"\nTotal,", b"9" * 400, b"{", b"}", b"[", b":", b"\\", b"\\ud800", b"null", b"<", b"&"),
]
CELL_VALUES = [
    *(None, True, 0, -1, 0.5, 2**63, 1e308, -1e308, 5e-324, "", " ", "NA", "inf", "x", "5%", "$5"),
    *("1,5", "2024-02-30", "0001-01-01", "12:30", "a\nb", "a\0b", 'it\'s "x"', "=1", "价格"),
]
NESTED_VALUES = [[], [1, "a"], {}, {"a": {"b": None}}, float("nan"), "\ud800", 10**400]
PARTITION_NAMES = ["a", "k=1", "k=x", "k=", "=1", "k=%FF", "k=1/k=2", "k=1/j=2", "year=2007", ".a"]


def corrupt_bytes(original_bytes, rng):
    """Replace up to 8 slices of `original_bytes`, and truncate it with probability 0.1."""
    buffer = bytearray(original_bytes)
    for _ in range(rng.choice([1, 1, 2, 8])):
        offset, slice_length = rng.randrange(len(buffer) + 1), rng.choice([0, 1, 1, 4, 60])
        copy_offset = rng.randrange(len(buffer) + 1)
        replacements = [rng.choice(BYTE_FRAGMENTS)] * 4
        replacements += [b"", buffer[copy_offset : copy_offset + 60]]
        buffer[offset : offset + slice_length] = rng.choice(replacements)
    if rng.random() < 0.1:
        del buffer[rng.randrange(len(buffer) + 1) :]
    return bytes(buffer)


def corrupt_manifest(manifest, rng):
    """Delete or replace one value of `manifest`, at any depth, in place."""
    parent = manifest
    while True:
        key = rng.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
        has_children = isinstance(parent[key], dict | list) and parent[key]
        if not has_children or rng.random() < 0.1:
            break
        parent = parent[key]
    if rng.random() < 0.15:
        del parent[key]
    else:
        parent[key] = rng.choice(MANIFEST_VALUES)


def corrupt_bundle(path, rng):
    """Write a copy of a bundle with corrupted raw bytes, arrays or manifest, and return its path.

    A copy with corrupted arrays or manifest has a valid checksum.
    """
    manifest, array_bytes = unpack_bundle(path)
    array_bytes = bytearray(array_bytes)
    match rng.choice(["file", "arrays", "manifest", "manifest"]):
        case "file":
            return write_file(corrupt_bytes(Path(path).read_bytes(), rng), "modified.joblib")
        case "arrays":
            for _ in range(rng.choice([1, 1, 5])):
                offset = rng.randrange(len(array_bytes))
                array_bytes[offset] ^= rng.choice([1, 32, 64, 128, 255])
        case "manifest":
            corrupt_manifest(manifest, rng)
    return repack_bundle(manifest, array_bytes)


def corrupt_cells(rows, rng, values=CELL_VALUES):
    """Return a copy of `rows` with some of `values` in one column, in a few or all of its rows."""
    rows, column_index = list(map(list, rows)), rng.randrange(len(rows[0]))
    new_values = rng.sample(values, rng.choice([1, 1, 2, 3]))
    for row in rng.choice([rng.choices(rows), rng.choices(rows, k=5), rows[1::2], rows[1:]]):
        row[column_index] = rng.choice(new_values)
    return rows


def read_rows(path, rng):
    """Return the header and some of the first rows of a CSV file, with numbers as floats."""

    def parse_cell(cell):
        return float(cell) if cell.replace(".", "", 1).isdecimal() else cell

    with path.open(newline="") as file:
        return [list(map(parse_cell, row)) for row in csv.reader(file)][
            : rng.choice([2, 8, 40, 40, 300, 300])
        ]


def encode_csv(rows, rng, is_corrupted=True):
    if is_corrupted and rng.random() < 0.5:
        return corrupt_bytes(to_csv(rows).encode(), rng)
    return to_csv(corrupt_cells(rows, rng) if is_corrupted else rows).encode()


def encode_json_lines(rows, rng, is_corrupted=True):
    has_invalid_syntax = is_corrupted and rng.random() < 0.4
    if is_corrupted and not has_invalid_syntax:
        rows = corrupt_cells(rows, rng, CELL_VALUES + NESTED_VALUES)
    records = (dict(zip(map(str, rows[0]), row, strict=True)) for row in rows[1:])
    content = "".join(f"{json.dumps(record)}\n" for record in records).encode()
    return corrupt_bytes(content, rng) if has_invalid_syntax else content


def encode_parquet(rows, rng, is_corrupted=True):
    table = pyarrow.csv.read_csv(io.BytesIO(to_csv(rows).encode()))
    pyarrow.parquet.write_table(table, buffer := io.BytesIO(), compression="none")
    content = bytearray(buffer.getvalue())
    for _ in range(rng.choice([1, 1, 5]) if is_corrupted else 0):
        content[rng.randrange(len(content))] ^= 1 << rng.randrange(8)
    return bytes(content)


def encode_workbook(rows, rng, is_corrupted=True):
    """Return a workbook with corrupted cells, XML or archive bytes."""
    layer = rng.choice(["cells", "cells", "xml", "xml", "archive"]) if is_corrupted else None
    with xlsxwriter.Workbook(buffer := io.BytesIO(), {"in_memory": True}) as workbook:
        sheet = workbook.add_worksheet()
        number_format = rng.choice(["General", "General", "yyyy-mm-dd", "[h]:mm", "hh:mm", "0%"])
        column_index = rng.randrange(len(rows[0]))
        sheet.set_column(
            *[column_index] * 2, None, workbook.add_format({"num_format": number_format})
        )
        for row_index, row in enumerate(corrupt_cells(rows, rng) if layer == "cells" else rows):
            sheet.write_row(row_index, 0, row)
    if layer == "xml":
        corrupted_name = rng.choice(["sheet1.xml", "sheet1.xml", "Strings.xml", "workbook.xml"])
        with (
            zipfile.ZipFile(buffer) as source,
            zipfile.ZipFile(buffer := io.BytesIO(), "w") as copy,
        ):
            for name in source.namelist():
                xml = source.read(name)
                copy.writestr(
                    name, corrupt_bytes(xml, rng) if name.endswith(corrupted_name) else xml
                )
    return corrupt_bytes(buffer.getvalue(), rng) if layer == "archive" else buffer.getvalue()


ENCODERS = frozendict(
    csv=encode_csv, jsonl=encode_json_lines, parquet=encode_parquet, xlsx=encode_workbook
)


def corrupt_table(path, rng, suffix):
    """Write a corrupted copy of a CSV file in the format of `suffix`, and return its path."""
    return write_file(ENCODERS[suffix](read_rows(path, rng), rng), f"modified.{suffix}")


def corrupt_directory(path, rng, suffix):
    """Write the rows of a CSV file to partitions that may not match, and return their directory."""
    shutil.rmtree(directory := Path("modified"), ignore_errors=True)
    for i in range(rng.choice([1, 2, 3])):
        partition_suffix = suffix if rng.random() < 0.95 else rng.choice(list(ENCODERS))
        rows = read_rows(path, rng)
        if rng.random() < 0.2:
            column_slice = rng.choice([slice(None, None, -1), slice(1, None)])
            rows = [row[column_slice] for row in rows[: rng.choice([1, None])]]
        content = ENCODERS[partition_suffix](rows, rng, is_corrupted=rng.random() < 0.3)
        parent = directory / (f"k={i}" if rng.random() < 0.7 else rng.choice(PARTITION_NAMES))
        parent.mkdir(parents=True, exist_ok=True)
        write_file(content, parent / f"{i}.{partition_suffix}")
    return directory
