"""Report uninformative columns: identifiers and constants."""

from bagging_cli.checks.findings import Finding
from bagging_cli.dataset.columns.encoder import IgnoreReason
from bagging_cli.dataset.dataset import Dataset
from bagging_cli.errors import quote_text


def find_uninformative_columns(table: Dataset) -> list[Finding]:
    """Return a finding for each identifier column and each empty or constant column of `table`."""
    columns = table.schema.columns
    id_names = [column.name for column in columns if column.reason == IgnoreReason.ID]
    constant_names = [column.name for column in columns if column.reason == IgnoreReason.EMPTY]
    for column, feature_slice in table.schema.iter_feature_slices():
        values = table.feature_values[feature_slice]
        if (values == values[:, :1]).all():
            constant_names.append(column.name)
    records = [("id", name, "identifies rows, so training leaves it out") for name in id_names]
    records += [("constant", name, "is the same in every row") for name in constant_names]
    return [Finding(kind, name, f"{quote_text(name)} {text}.") for kind, name, text in records]
