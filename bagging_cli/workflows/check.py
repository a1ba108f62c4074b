"""Run the data checks on a training table, or on new rows against a bundle's manifest."""

from collections.abc import Collection, Sequence

from bagging_cli.bundle.manifest import Manifest
from bagging_cli.checks.duplicates import find_duplicates
from bagging_cli.checks.findings import FINDING_KINDS, CheckReport, Finding
from bagging_cli.checks.labels import find_label_errors
from bagging_cli.checks.leakage import find_leaks
from bagging_cli.checks.new_data import check_new_data
from bagging_cli.checks.outliers import find_outliers
from bagging_cli.checks.structure import describe_structure
from bagging_cli.checks.uninformative_columns import find_uninformative_columns
from bagging_cli.dataset.training import read_training_table
from bagging_cli.dataset.transform import open_new_rows
from bagging_cli.io.formats import Input
from bagging_cli.options import ColumnOptions, SamplingOptions
from bagging_cli.options.check import NewDataOptions
from bagging_cli.validation.structure import detect_structure


def check_training_table(
    table_input: Input, options: ColumnOptions, fail_on: Collection[str]
) -> CheckReport:
    """Run all training data checks on `table_input`.

    The report is marked as failed if the type of any finding is in `fail_on`.
    """
    with table_input.open([options.target], is_rereadable=True) as table:
        dataset = read_training_table(table, options, SamplingOptions())
    structure = detect_structure(dataset, seed=0)
    dataset = structure.dataset
    findings = [
        *find_leaks(dataset),
        *find_outliers(dataset),
        *describe_structure(structure),
        *find_uninformative_columns(dataset),
        *find_duplicates(structure),
        *find_label_errors(dataset),
    ]
    return _build_report(findings, fail_on)


def check_new_table(
    table_input: Input,
    manifest: Manifest,
    dropped_columns: Sequence[str],
    fail_on: Collection[str],
    options: NewDataOptions,
) -> CheckReport:
    """Compare `table_input` with the schema and column profiles in `manifest`.

    `dropped_columns` are excluded. The report is marked as failed if the type of any finding is in
    `fail_on`.
    """
    with open_new_rows(table_input, manifest.schema) as table:
        findings = check_new_data(table, table_input.paths, manifest, dropped_columns, options)
    return _build_report(findings, fail_on)


def _build_report(findings: list[Finding], fail_on: Collection[str]) -> CheckReport:
    failing_types = {finding.kind for finding in findings if finding.kind in fail_on}
    return CheckReport(findings, [name for name in FINDING_KINDS if name in failing_types])
