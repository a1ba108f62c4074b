"""Identify the format of a file by its first bytes."""

import re
from typing import Any, Literal

from bagging_cli.errors import BaggingError

type Format = Literal["csv", "excel", "jsonl", "parquet"]

TEXT_START = rb"(?:\xef\xbb\xbf|\xff\xfe|\xfe\xff)?[\s\0]*+"  # in UTF-8 or UTF-16
SIGNATURES: frozendict[Any, bytes] = frozendict(
    parquet=rb"PAR1\x15",
    excel=rb"PK\x03\x04|\xd0\xcf\x11\xe0",  # the ZIP and OLE containers
    jsonl=TEXT_START + rb'(?:(?:#|//|```)[^\n]*+\s++)*+\{[\s\0]*["}]',  # also below comments
)
UNSUPPORTED_SIGNATURES = frozendict(
    {
        "an Arrow IPC (Feather) file": rb"ARROW1\0|FEA1.{0,8}\0|\xff\xff\xff\xff..\0\0",
        "a SQLite database": rb"SQLite format 3\0",
        "a DuckDB database": rb".{8}DUCK..\0",
        "an ORC file": rb"ORC[\0-\x08\x0a-\x1f].{0,100}\0",
        "an Avro file": rb"Obj\x01",
        "an encrypted Parquet file": rb"PARE.{0,100}\0",
        "an HDF5 file": rb"\x89HDF",
        "a NumPy array": rb"\x93NUMPY",
        "a Python pickle, such as a bundle": rb"\x80[\x02-\x05]",
        "an R data file": rb"RD[XAB][23]\n|X\n\0\0\0",
        "an SPSS file": rb"\$FL[23]@",
        "a Stata file": rb"<stata_dta>",
        "a SAS file": rb"\0{12}\xc2\xea\x81\x60",
        "a tar archive": rb".{257}ustar(?:\0|  \0)",
        "a 7-Zip archive": rb"7z\xbc\xaf",
        "a PDF document": rb"%PDF-",
        "an ARFF file": TEXT_START + rb"(?:%[^\n]*+\s++)*+(?i:@relation)\s",
        "an XML or HTML document": TEXT_START + rb"<(?i:\?xml|!doctype|html|table)[\s>]",
        "a JSON array, and not JSON Lines": TEXT_START + rb'\[\s*(?:\{\s*["}]|\[\s*["\d-])',
    }
)
# Text that starts with a word matches no signature, so most CSV files need none to be compiled.
PLAIN_TEXT_PATTERN, PLAIN_TEXT_BYTES = re.compile(rb'["\w][^\0-\x08\x0e-\x1f]*'), 1024
FORMAT_NAMES = frozendict(csv="a CSV", excel="an Excel", jsonl="a JSON Lines", parquet="a Parquet")
SUPPORTED_FORMATS = "CSV, JSON Lines, Parquet or an Excel workbook"


def identify_format(head: bytes, source_name: str) -> Format:
    """Return the format of the content that starts with `head`, which is CSV by default.

    Raise BaggingError for `source_name` if `head` matches one of UNSUPPORTED_SIGNATURES.
    """
    if PLAIN_TEXT_PATTERN.fullmatch(head, 0, PLAIN_TEXT_BYTES):
        return "csv"
    for description, signature in UNSUPPORTED_SIGNATURES.items():
        if re.match(signature, head, re.DOTALL):
            raise BaggingError(
                f"{source_name} is {description}. The input must be {SUPPORTED_FORMATS}."
            )
    return next((name for name in SIGNATURES if re.match(SIGNATURES[name], head)), "csv")


def make_mixed_format_error(source_name: str, expected_format: Format) -> BaggingError:
    cause = f"{source_name} is not {FORMAT_NAMES[expected_format]} file"
    return BaggingError(f"{cause}, so it cannot be read with one.")
