"""The syntax of statistics, and the reading of their cells."""

import pytest
from helpers import run_cli, write_file, write_table

TABLE = """a,b,unit price,class,J-D,2024,status,guess,paid
1,2,"$1,000.50",1,1,5,ok,ok,yes
2,2,$2.50,1,2,5,failed,ok,no
3,,$3.00,2,3,5, failed ,failed,Yes
NA,8,$4.00,4,4,9,,ok,
"""
EXPECTED_VALUES = {
    "mean(a)": 2,
    "count()": 4,
    "count(*)": 4,
    "COUNT( * )": 4,
    "count(a)": 3,
    "count(status)": 3,
    "count(a > 1)": 2,
    "count(a + b)": 2,
    "1 - count(b) / count()": 0.25,
    "sum(a) / sum(b)": 3 / 4,  # only the rows that have both
    "-sum(a * 2 + 1) ** 2": -225,
    "sum(abs(a - 2))": 2,
    "mean(a) > 1.5": 1,
    "sum(1 < a <= 3)": 2,
    "sum(1 / (a - 1))": 1.5,  # a division by 0 is a missing value
    "mean(a > 2 or b > 2)": 0.5,
    "mean(a > 2 and b > 2)": 0,
    "mean(not a == 1)": 2 / 3,
    "sum(a in (1, 3))": 2,
    'mean(status == "failed")': 2 / 3,
    "mean('FAILED' != status)": 1 / 3,
    'mean(status not in ["ok", "failed"])': 0,
    'mean(status == "")': 0.25,
    'mean(a == "")': 0.25,
    "mean(status == guess)": 2 / 3,
    "mean(a == b)": 0.5,
    "mean(paid)": 2 / 3,
    "sum(unit price)": 1010,
    "sum(`unit price`)": 1010,
    'sum("Unit Price")': 1010,
    "MEAN(class)": 2,
    "sum(J-D)": 10,
    "median(`2024`)": 5,
}


def estimate_values(path, *expressions, options=()):
    flags = [f"--stat={expression}" for expression in expressions]
    report = run_cli("bootstrap", path, *flags, *options, "--json").json
    return {item["name"]: item["value"] for item in report["statistics"]}


def test_expressions_have_expected_values():
    assert estimate_values(write_file(TABLE), *EXPECTED_VALUES) == pytest.approx(EXPECTED_VALUES)


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("", "an expression such as"),
        ("mean(a", "an expression such as"),
        ("mean(a = 1)", "an expression such as"),
        ("mean(a % 2)", "an expression such as"),
        ("mean(a.real)", "an expression such as"),
        ("mean([x for x in a])", "an expression such as"),
        ("mean(a * 1e999)", "an expression such as"),
        ("open('created', 'w')", "the functions mean, sum"),
        ("a", '"a" inside an aggregate'),
        ("1 + 1", "with an aggregate"),
        ("mean(a - mean(a))", "aggregate inside another"),
        ("corr(a)", "corr(x, y)"),
        ("quantile(a, 95)", "a number in [0, 1]"),
        ("quantile(a, b)", "a number in [0, 1]"),
        ("trimmed_mean(a, 0.5)", "a number in [0, 0.5)"),
        ("mean(2024)", "in backticks"),
        ("count(2024 > 0)", "in backticks"),
        ("mean(" + "-" * 200 + "a)", "nested at most"),
        ("mean(" + "(" * 30 + "a" + " in (1, 2))" * 30 + ")", "at most 10,000 terms"),
    ],
    ids=lambda text: text[:20],
)
def test_invalid_expression_is_usage_error(expression, message):
    result = run_cli("bootstrap", write_file(TABLE), "--stat", expression, exit_code=2)
    assert message in result.stderr


@pytest.mark.parametrize(
    ("expression", "message"),
    [("mean(stats)", 'Closest: "status"'), ("mean(status)", 'line 2 has "ok" in "status"')],
)
def test_unusable_column_is_data_error(expression, message):
    result = run_cli("bootstrap", write_file(TABLE), "--stat", expression, exit_code=1)
    assert message in result.stderr


def test_text_that_no_cell_has_is_reported():
    result = run_cli("bootstrap", write_file(TABLE), "--stat", 'mean(status == "count(*)")')
    assert 'no cell of "status" is "count(*)"' in result.stderr


def test_unparsed_cell_is_reported_and_counted_as_missing():
    path = write_table(x=[*range(20), "oops", ""], y=range(22))
    result = run_cli("bootstrap", path, "--stat", "mean(x)", "--json")
    estimate = result.json["statistics"][0]
    assert (estimate["value"], estimate["rows"], estimate["missing"]) == (9.5, 20, 2)
    assert 'line 22 has "oops"' in result.stderr
    run_cli("bootstrap", path, "--stat", "mean(x)", "--strict", exit_code=1)


@pytest.mark.parametrize(("cell", "other_cell"), [("1.250", "0,5"), ("1,250", "0.5")])
def test_unused_column_determines_decimal_separator(cell, other_cell):
    path = write_file("x\ty\n" + f"{cell}\t{other_cell}\n" * 3)
    assert estimate_values(path, "mean(x)") == {"mean(x)": 1250}
