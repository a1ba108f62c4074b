"""The trained model of the Python API."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from bagging_cli.api.keywords import PREDICT_KEYWORDS, Keywords, TableLike, document_keywords
from bagging_cli.arrays import AnyArray, FloatArray
from bagging_cli.bundle import model as bundle
from bagging_cli.dataset.fast_path import FastPathEncoder
from bagging_cli.errors import BaggingError, OptionValueError, format_count
from bagging_cli.execution import set_job_count
from bagging_cli.io.formats import open_bundle_output
from bagging_cli.io.frames import ArraySink, extract_cells
from bagging_cli.io.table import Field
from bagging_cli.options import ScoringOptions
from bagging_cli.warning_filter import deduplicate_warnings
from bagging_cli.workflows import predict as workflow
lazy from bagging_cli.workflows.export import ExportRequest, export_model


@dataclass(frozen=True, repr=False)
class Model:
    """A fitted ensemble returned by `train` or `load`. `jobs` is the prediction thread count.

    Each prediction method returns one row per row of `frame`. If `frame` is a pandas DataFrame, the
    result has the same index. A dict is one row, and a list of dicts is several. A row whose cells
    are all blank gets missing values.
    """

    _model: bundle.Model
    jobs: int | None = None

    @document_keywords(PREDICT_KEYWORDS)
    def predict(self, frame: TableLike, **options: Any) -> pd.Series:
        """Predict the target for each row of `frame`.

        The prediction is the member mean for regression. For classification, it is the majority
        vote, or the result of the decision threshold if one is set.
        """
        (field,), (column,) = self._predict_columns("predict", frame, options)
        predictions = self._decode_labels(field, column)
        return pd.Series(predictions, _get_index(frame), name=field.name, copy=False)

    @document_keywords(PREDICT_KEYWORDS)
    def predict_proba(self, frame: TableLike, **options: Any) -> pd.DataFrame:
        """Return the calibrated class probabilities for each row of `frame`."""
        workflow.require_classification(self._model.schema.target, "predict_proba")
        _, columns = self._predict_columns("predict_proba", frame, options, proba=True)
        return pd.DataFrame(np.column_stack(columns[1:]), _get_index(frame), self._labels)

    @document_keywords(PREDICT_KEYWORDS)
    def predict_votes(self, frame: TableLike, **options: Any) -> pd.DataFrame:
        """Return each class's vote fraction, or its mean member probability under soft voting."""
        workflow.require_classification(self._model.schema.target, "predict_votes")
        _, columns = self._predict_columns("predict_votes", frame, options, votes=True)
        return pd.DataFrame(np.column_stack(columns[1:]), _get_index(frame), self._labels)

    @document_keywords(PREDICT_KEYWORDS)
    def predict_interval(
        self, frame: TableLike, interval: float = 0.9, **options: Any
    ) -> pd.DataFrame:
        """Return the columns `prediction`, `lower` and `upper` for each row of `frame`.

        `interval` is the nominal coverage of the prediction interval.
        """
        return self._predict_frame("predict_interval", frame, options, interval=interval)

    @document_keywords(PREDICT_KEYWORDS)
    def predict_quantiles(
        self, frame: TableLike, quantiles: float | Sequence[float] = (0.1, 0.5, 0.9), **options: Any
    ) -> pd.DataFrame:
        """Return the columns `prediction`, `quantile_0.1`, etc. for each row of `frame`.

        `quantiles` are levels in (0, 1). The quantiles of a row never cross.
        """
        if not (levels := tuple(pd.Series(quantiles).tolist())):
            raise OptionValueError("quantiles", quantiles, "at least one number in (0, 1)")
        return self._predict_frame("predict_quantiles", frame, options, quantiles=levels)

    @document_keywords(PREDICT_KEYWORDS)
    def predict_members(self, frame: TableLike, **options: Any) -> pd.DataFrame:
        """Return the column `prediction` and the member columns `member_1`, `member_2`, etc."""
        return self._predict_frame("predict_members", frame, options, members=True)

    @document_keywords(PREDICT_KEYWORDS)
    def explain(
        self, frame: TableLike, reasons: int | Literal["all"] = "all", **options: Any
    ) -> pd.DataFrame:
        """Return the prediction and the SHAP values for each row of `frame`.

        If `reasons` is "all", the SHAP value of every input column is returned. If `reasons` is an
        integer, it is the number of SHAP values returned per row, in descending order of magnitude.
        For a row that is predicted as the positive class, these are only the positive values.
        """
        return self._predict_frame("explain", frame, options, explain=reasons)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a bundle to `path` atomically."""
        with open_bundle_output(os.fspath(path)) as file:
            bundle.save_model(self._model, file)

    def export(
        self, path: str | os.PathLike[str], *, dialect: str | None = None, table: str | None = None
    ) -> pd.DataFrame:
        """Write the model to `path`, which ends in .onnx or .sql, and describe its columns.

        A SQL query reads `table` (default "data"), in the `dialect` "duckdb" (the default),
        "postgres" or "sqlite". The result has the role, name, type and values of each column.
        """
        request = ExportRequest(os.fspath(path), dialect, table)
        return pd.DataFrame(export_model(self._model, request))

    def describe(self) -> dict[str, Any]:
        """Return the model summary as a dict that equals the JSON output of `bagging inspect`."""
        return self._model.manifest.to_summary()

    def _predict_frame(
        self, method_name: str, frame: TableLike, options: Mapping[str, Any], **outputs: Any
    ) -> pd.DataFrame:
        pairs = zip(*self._predict_columns(method_name, frame, options, **outputs), strict=True)
        columns = {field.name: self._decode_labels(field, column) for field, column in pairs}
        return pd.DataFrame(columns, _get_index(frame))

    def _predict_columns(
        self, method_name: str, frame: TableLike, options: Mapping[str, Any], **outputs: Any
    ) -> tuple[list[Field], list[AnyArray]]:
        """Return the fields and the arrays of the prediction and of the requested `outputs`."""
        interval = outputs.pop("interval", None)
        keywords = Keywords(method_name, PREDICT_KEYWORDS, options, interval=interval)
        scoring, sink = keywords.build_group(ScoringOptions), ArraySink()
        request = workflow.PredictRequest((), scoring=scoring, **outputs)
        names = self._infer_column_names(frame) if isinstance(frame, np.ndarray) else None
        requires_parser = request.explain or "na" in options or options.get("scheduler")
        with deduplicate_warnings(), set_job_count(options.get("jobs", self.jobs)):
            feature_values = None if requires_parser else self._encode_clean_rows(frame, names)
            if feature_values is not None:
                predictor = workflow.Predictor(self._model, request)
                row_indices = np.arange(feature_values.shape[1])
                return predictor.fields, predictor.compute_columns(feature_values, row_indices)
            if isinstance(frame, list) and not frame:
                frame = pd.DataFrame(columns=self._encoder.input_names)
            table = frame if names is None else pd.DataFrame(frame, columns=names, copy=False)
            workflow.write_predictions(keywords.build_input(table), self._model, request, sink.open)
        return list(sink.fields), sink.concatenate_columns()

    def _encode_clean_rows(self, frame: TableLike, names: list[str] | None) -> FloatArray | None:
        """Return the feature values of `frame`, or None if the fast path cannot encode it.

        The fast path applies if both `extract_cells` and `FastPathEncoder.encode_rows` accept the
        cells.
        """
        cells = extract_cells(frame, names, self._encoder.input_names)
        return None if cells is None else self._encoder.encode_rows(cells)

    def _infer_column_names(self, array: AnyArray) -> list[str] | None:
        """Infer the column names of `array` from its column count.

        The candidates are all training columns except the target, then the input columns. Return
        None if `array` is not two-dimensional. Raise BaggingError if neither column count matches.
        """
        if array.ndim != 2:
            return None
        all_columns = self._model.schema.columns
        for columns in (all_columns, [column for column in all_columns if column.is_input]):
            if len(columns) == array.shape[1]:
                return [column.name for column in columns]
        raise BaggingError(
            f"the array has {format_count(array.shape[1], 'column')}, and training had "
            f"{len(all_columns):,} besides the target."
        )

    def _decode_labels(self, field: Field, column: AnyArray) -> Any:
        if not field.labels:
            return column
        labels = self._labels.take(column)
        return labels.where(column >= 0) if (column < 0).any() else labels

    @cached_property
    def _labels(self) -> pd.Index:
        return pd.Index(workflow.make_prediction_field("", self._model.schema.target).label_values)

    @cached_property
    def _encoder(self) -> FastPathEncoder:
        return FastPathEncoder(self._model.schema)


def predict_every_row(model: Model, frame: TableLike, proba: bool) -> AnyArray:
    """Return the predictions or the class probabilities for `frame`, also for its blank rows."""
    _, columns = model._predict_columns("predict", frame, {}, proba=proba, predicts_blank_rows=True)
    return np.column_stack(columns[1:]) if proba else np.array(columns[0])


def _get_index(frame: TableLike) -> Any:
    return frame.index if isinstance(frame, pd.DataFrame) else None
