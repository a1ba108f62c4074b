"""Test dialect detection, limits and errors of the CSV reader."""

import gzip
from contextlib import suppress

import pytest
from helpers import read_cells, read_dataset, run_cli, write_file, write_table
from hypothesis import given, settings
from hypothesis import strategies as st

from bagging_cli.errors import BaggingError
from bagging_cli.io.csv import file as csv_file
from bagging_cli.io.formats import Input
from bagging_cli.io.header import Header

STANDARD_CSV = "name,x,y\na,1,2\nb,3,4\n"
EXPECTED_ROWS = [["name", "x", "y"], ["a", "1", "2"], ["b", "3", "4"]]
CSV_VARIANTS = {
    "semicolons": STANDARD_CSV.replace(",", ";"),
    "tabs": STANDARD_CSV.replace(",", "\t"),
    "pipes": STANDARD_CSV.replace(",", "|"),
    "CRLF": STANDARD_CSV.replace("\n", "\r\n"),
    "CR": STANDARD_CSV.replace("\n", "\r"),
    "no final newline": STANDARD_CSV.strip(),
    "BOM": "\ufeff" + STANDARD_CSV,
    "empty rows": "\n" + STANDARD_CSV.replace("\n", '\n\n  \n,,\n"",""\n,,,,,\n'),
    "trailing delimiters": STANDARD_CSV.replace("\n", ",,\n"),
    "trailing delimiters on rows": "name,x,y\na,1,2,\nb,3,4,\n",
    "trailing delimiter on header": STANDARD_CSV.replace("y\n", "y,\n"),
    "title": "Sales; 2020\n\nSource,us\n" + STANDARD_CSV,
    "padded title": "Sales,,\n,,\n" + STANDARD_CSV,
    "title equal to target name": "y\n" + STANDARD_CSV,
    "sep line": "sep=:\n" + STANDARD_CSV.replace(",", ":"),
    "DOS EOF character": STANDARD_CSV + "\x1a",
}


@pytest.fixture
def header():
    return Header("f", ["Cafe\u0301 ", "age", "Age", "x", "x", "", "a,b", "a", "b"])


@pytest.mark.parametrize("required_names", [(), ["Y"]])
@pytest.mark.parametrize("variant", CSV_VARIANTS)
@pytest.mark.usefixtures("small_blocks")
def test_variant_reads_as_standard_csv(variant, required_names):
    assert read_cells(write_file(CSV_VARIANTS[variant]), required_names) == EXPECTED_ROWS


@pytest.mark.parametrize(
    ("csv_text", "expected"),
    [
        ("a, m;b, kg\n1,5;2,5\n", [["a, m", "b, kg"], ["1,5", "2,5"]]),
        ("a,b\nx|y,1\nz|w,2\n", [["a", "b"], ["x|y", "1"], ["z|w", "2"]]),
        ('a, b\n1, "x,y"\n', [["a", " b"], ["1", " x,y"]]),
        ('a,b\n5" pipe,x\n6" pipe,y\n', [["a", "b"], ['5" pipe', "x"], ['6" pipe', "y"]]),
        ("land,2019,2020\nx,4,5\n", [["land", "2019", "2020"], ["x", "4", "5"]]),
        (",x\n0,a\n", [["", "x"], ["0", "a"]]),
        ('x\n1\n""\n\n2\n', [["x"], ["1"], [""], ["2"]]),
        (
            "k,n\nTotal,1\nMale,2\nTotal,3\n",
            [["k", "n"], ["Total", "1"], ["Male", "2"], ["Total", "3"]],
        ),
    ],
)
def test_ambiguous_layout_is_detected(csv_text, expected):
    assert read_cells(write_file(csv_text)) == expected


@pytest.mark.parametrize(
    ("csv_text", "options", "expected"),
    [
        ("1,2\n3,4\n", {"header": False}, [["1", "2"], ["1", "2"], ["3", "4"]]),
        ("a,b,c\n" + STANDARD_CSV, {"skip_rows": 1}, EXPECTED_ROWS),
        (STANDARD_CSV.replace(",", " "), {"delimiter": " "}, EXPECTED_ROWS),
    ],
)
def test_options_override_layout_detection(csv_text, options, expected):
    assert read_cells(write_file(csv_text), **options) == expected


def test_skipped_title_lines_are_reported():
    assert "Skipped 3 lines" in run_cli("sample", stdin=CSV_VARIANTS["title"]).stderr


@pytest.mark.parametrize(
    ("csv_text", "message"),
    [
        ('n,x,y\nq,u,a\n",v,a\n",w,b\nr,z,b\n', "line 3 has a quoted cell over 2 lines"),
        ("name,city\nAnn,Paris,FR\nBob,Rome,IT\n", 'as a title, above "Ann,Paris,FR"'),
    ],
)
def test_ambiguous_layout_warns_in_quiet_mode(csv_text, message):
    assert message in run_cli("sample", "-q", stdin=csv_text).stderr


@pytest.mark.parametrize(
    ("file_content", "message"),
    [
        ('a,y\n"1\n1",2\n\n3\n', "line 5 has 1 cell where the table has 2"),
        ("a,y\r\n1,2\r\n3,4,5\r\n", "line 3 has 3 cells"),
        ("a,y\n1,2,3\n4,5,6\n", "line 2 has 3 cells"),
        ('a,y\n1,2\n3,"4\n5,6\n', "line 3 opens a quote"),
        ('a,y\n1,"x\n3,4\n5,"z\n', "line 2 opens a quote"),
        ('y,"a\n1,2\n', "line 1 opens a quote"),
        ('a,y\n1,2\n\ufeff"A", y\n3,4\n', "line 3 repeats the header"),
        ("a,y\n1,x,2\n2,z,3\n", "line 2 has 3 cells.*name that column"),
        ("1,x,2.5\n3,z,4.5\n", "`header=False`"),
        ("from,us\nx,y\nq,a\n", 'Line 2 holds "y": if that is the header, try `skip_rows=1`'),
        (b"a,y\n" + b"1,2\n" * 200 + b"\xe9,3\n", "line 202 is not UTF-8.*`encoding="),
        (STANDARD_CSV.encode("utf-16"), "line 1 is not UTF-8.*utf-16"),
        (b"PK\x03\x04\x14\x00", "Excel workbook"),
        (gzip.compress(STANDARD_CSV.encode(), mtime=0)[:-9], "truncated"),
        ("", "is empty"),
        (" \n,,\n", "is empty|no column"),
        ("a,y\n", "no rows"),
    ],
    ids=lambda value: "bytes" if isinstance(value, bytes) else None,
)
@pytest.mark.usefixtures("small_blocks")
def test_error_names_physical_line_and_cause(file_content, message):
    with pytest.raises(BaggingError, match=message):
        read_dataset(write_file(file_content))


@pytest.mark.parametrize("data_lines", ['1,"big\n2,ok\n\n4,12"\n5,x\n', '1,"a\n2,b,c\n3,d\n4,e"\n'])
def test_unescaped_quotes_spanning_records_are_rejected(data_lines):
    with pytest.raises(BaggingError, match=r"line 2 .* a stray quote"):
        read_cells(write_file(f"a,note\n{data_lines}"))


def test_quoted_multiline_cell_is_one_record():
    assert len(read_cells(write_file('a,note\n1,"Dear Sir,\nthanks, and goodbye"\n'))) == 2


@pytest.mark.parametrize(
    ("csv_text", "blank_indices"),
    [("a,b\n1,1\n,\n\n5,5\n,\n", [1]), ("a\n1\n\n5\n\n\n9\n\n", [1, 3, 4])],
)
def test_predict_preserves_blank_row_positions(csv_text, blank_indices):
    run_cli("train", write_table(a=range(30), y=[i + 0.5 for i in range(30)]), "-t", "y", "-o", "m")
    cells = run_cli("predict", "-m", "m", stdin=csv_text).get_column("a")
    assert [i for i, cell in enumerate(cells) if not cell] == blank_indices


@pytest.mark.parametrize(
    ("name", "column_index"), [("CAFÉ", 0), ("Age", 2), ("x_2", 4), ("column_6", 5)]
)
def test_header_lookup_prefers_exact_match_to_normalized_match(header, name, column_index):
    assert header.find_column(name) == column_index


def test_header_lookup_splits_on_comma_unless_name_exists(header):
    assert header.require_columns(["a,b", "b,a"], "") == [6, 8, 7]


def test_header_lookup_rejects_ambiguous_name(header):
    with pytest.raises(BaggingError, match='could mean any of "age", "Age"'):
        header.find_column("AGE")


def test_column_count_above_limit_is_rejected():
    with pytest.raises(BaggingError, match="limit is 50,000"):
        read_cells(write_file(",".join(f"c{i}" for i in range(50_001))))


@pytest.mark.parametrize(
    "last_cell", ["x" * (1 << 20) + "\n", '"' + "x\n" * (1 << 20)], ids=["unquoted", "quoted"]
)
def test_row_length_above_limit_is_rejected(monkeypatch, last_cell):
    monkeypatch.setattr(csv_file, "MAX_ROW_BYTES", 1 << 17)
    with pytest.raises(BaggingError, match="line 3 starts a row longer"):
        read_cells(write_file(f"a,y\n1,2\n3,{last_cell}"))


@pytest.mark.parametrize("cell", ["1", "1234567"])
def test_batch_size_is_bounded_by_cell_count(monkeypatch, cell):
    monkeypatch.setattr(csv_file, "BLOCK_BYTES", 1)
    monkeypatch.setattr(csv_file, "MAX_BLOCK_CELLS", 100_000)
    lines = [",".join(f"c{i}" for i in range(1000)), *[",".join([cell] * 1000)] * 600]
    with Input([str(write_file("\n".join(lines)))]).open() as input_table:
        # The first batch also contains the rows that layout detection read.
        _, *row_counts, _ = map(len, input_table.iter_batches())
    assert 90 <= min(row_counts) <= max(row_counts) <= 110


@given(st.text(st.sampled_from('y1.,;"\n\r -/e%'), max_size=60))
@settings(max_examples=500)
def test_arbitrary_text_is_read_or_raises_bagging_error(csv_text):
    with suppress(BaggingError):
        dataset = read_dataset(write_file("x,y\n" + csv_text))
        assert dataset.feature_values.shape == (len(dataset.schema.level_counts), len(dataset))
