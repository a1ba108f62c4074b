"""Write a model's predictions for a table, one batch at a time."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain, repeat
from typing import Any, Literal

import numpy as np

from bagging_cli.arrays import AnyArray, FloatArray, IndexArray
from bagging_cli.bundle.model import Model
from bagging_cli.constraints import accept_numbers
from bagging_cli.dataset.schema import Target
from bagging_cli.dataset.transform import EncodedRows, Transformer, open_new_rows
from bagging_cli.ensemble.conformal import Calibration, validate_coverage
from bagging_cli.errors import BaggingError, OptionError, OptionValueError, quote_text
from bagging_cli.io.formats import Input
from bagging_cli.io.part_directory import PartDirectory
from bagging_cli.io.table import Batch, Destination, Field, OutputColumns, Sink
from bagging_cli.options import ScoringOptions
from bagging_cli.workflows.ranking import ScoredBatch, encode_ranked_rows, select_top_rows
from bagging_cli.workflows.reasons import Cells, ExplanationBuilder

QUANTILE_LEVEL = accept_numbers(0, 1, "()")

type Chunk = tuple[IndexArray, list[AnyArray]]  # Row indices, and the output columns of those rows.


@dataclass(frozen=True)
class PredictRequest:
    """The selection of output columns and rows. Field names match the option names."""

    keep: tuple[str, ...] | None = None  # The input columns to copy; None copies all.
    proba: bool = False  # Whether to add the class probabilities.
    members: bool = False  # Whether to add each member's prediction.
    scoring: ScoringOptions = field(default_factory=ScoringOptions)
    explain: int | Literal["all"] | None = None  # The reason count, or "all" for every effect.
    top: int | None = None  # The number of highest-scoring rows to write; None writes all.
    votes: bool = False  # Whether to add the uncalibrated vote fractions.
    prediction_name: str | None = None  # None is "prediction", with a suffix if that is in use.
    predicts_blank_rows: bool = False  # For a data frame, as scikit-learn's interface requires.
    quantiles: tuple[float, ...] = ()  # The levels of the quantiles to add.


class Predictor:
    """Computes the output columns that `request` selects, from encoded feature values."""

    def __init__(self, model: Model, request: PredictRequest) -> None:
        self.ensemble, self.request, self.target = model.ensemble, request, model.schema.target
        self.decision = model.manifest.resolve_decision(request.scoring)
        if request.proba:
            require_classification(self.target, "`proba=True`")
        if request.votes:
            require_classification(self.target, "`votes=True`")
        self.calibration = model.manifest.calibration
        if request.quantiles:
            _validate_quantiles(request.quantiles, self.target, self.calibration)
        positive_code = self.decision.positive_code
        if request.top and self.target.is_classification and positive_code is None:
            raise OptionError("with more than two classes, `top` needs a `positive` class.")
        self.explanations = None
        if request.explain is not None:
            self.explanations = ExplanationBuilder(model, request.explain, positive_code)

    @property
    def fields(self) -> list[Field]:
        """The name and type of each column that `compute_columns` returns."""
        fields = [make_prediction_field(self.request.prediction_name or "prediction", self.target)]
        if self.request.proba:
            fields += make_proba_fields(self.target)
        if self.request.votes:
            fields += [Field(f"votes_{label}") for label in self.target.classes]
        if self.request.members:
            member_names = (f"member_{i + 1}" for i in range(len(self.ensemble.members)))
            fields += [make_prediction_field(name, self.target) for name in member_names]
        if self.decision.coverage is not None:
            fields += [Field("lower"), Field("upper")]
        level_texts = map(np.format_float_positional, self.request.quantiles)
        fields += [Field(f"quantile_{level_text}") for level_text in level_texts]
        return fields + (self.explanations.fields if self.explanations else [])

    def split_rows(self, row_count: int) -> Iterator[IndexArray]:
        """Split `range(row_count)` into chunks of row indices using `Ensemble.split_rows`."""
        request, has_threshold = self.request, self.decision.threshold is not None
        has_probabilities = any([request.proba, request.votes, request.top, has_threshold])
        return self.ensemble.split_rows(np.arange(row_count), has_probabilities)

    def compute_columns(
        self, feature_values: FloatArray, row_indices: IndexArray, cells: Cells = ()
    ) -> list[AnyArray]:
        """Return one array of shape (len(row_indices),) for each element of `fields`.

        `feature_values` has shape (feature_count, row_count). `cells` contains the text of each
        input column, and is required only if `request.explain` is an integer.
        """
        votes = self.ensemble.collect_votes(feature_values, row_indices)
        y_pred = self.decision.predict(votes)
        columns = [to_output_column(y_pred, self.target)]
        if self.request.proba:
            columns += list(votes.probabilities.T)
        if self.request.votes:
            columns += list(votes.fractions.T)
        if self.request.members:
            columns += map(to_output_column, votes.member_predictions, repeat(self.target))
        columns += self.decision.compute_bounds(votes, feature_values, row_indices)
        if (levels := self.request.quantiles) and self.calibration:
            quantiles = self.calibration.compute_quantiles(
                votes, levels, feature_values, row_indices
            )
            columns += list(quantiles)
        if self.explanations:
            # With `top`, every row that is written is flagged, whatever its predicted class.
            flagged_mask = y_pred == self.decision.positive_code
            flagged_mask |= bool(self.request.top) and self.target.is_classification
            columns += self.explanations.build_columns(
                feature_values, row_indices, y_pred, flagged_mask, cells
            )
        return columns

    def compute_scores(self, feature_values: FloatArray) -> FloatArray:
        """Return each row's ranking score: its prediction, or its positive class probability."""
        score_chunks, class_code = [np.empty(0)], self.decision.positive_code
        for row_indices in self.split_rows(feature_values.shape[1]):
            votes = self.ensemble.collect_votes(feature_values, row_indices)
            scores = votes.prediction if class_code is None else votes.get_probability(class_code)
            score_chunks.append(scores)
        return np.concatenate(score_chunks)


def write_predictions(
    table_input: Input,
    model: Model,
    request: PredictRequest,
    destination: Destination | PartDirectory,
) -> None:
    """Write the rows of `table_input` and the predictions of `model` to `destination`."""
    predictor, has_parts = Predictor(model, request), isinstance(destination, PartDirectory)
    read_options = replace(table_input.options, keeps_all_rows=not request.predicts_blank_rows)
    with open_new_rows(
        replace(table_input, options=read_options), model.schema, has_parts
    ) as table:
        table = table.split() if has_parts and not table.parts else table
        header, kept_names = table.header, request.keep
        kept_indices = None if kept_names is None else header.require_columns(kept_names, "`keep`")
        copied_indices = range(len(header)) if kept_indices is None else kept_indices
        if (name := request.prediction_name) and name in (header.names[i] for i in copied_indices):
            cause = f"{table.name} already has a column {quote_text(name)}"
            raise BaggingError(f"{cause}. Choose another name with `as`, or omit it with `keep`.")
        monitor = model.manifest.build_monitor()
        transformer = Transformer(
            table, model.schema, monitor=monitor, other_indices=copied_indices
        )
        fields, separator = predictor.fields, transformer.decimal_separator
        layout = OutputColumns(kept_indices, trailing_fields=fields, decimal_separator=separator)
        if isinstance(destination, PartDirectory):
            _write_parts(predictor, transformer, layout, destination)
            return
        sink = destination(table, layout)
        encoder = _RowEncoder(predictor, transformer, sink)
        if request.top:
            _write_chunks(sink, encoder.encode_top_rows(request.top))
        else:
            _write_chunks(sink, transformer.map_validated_batches(encoder.encode_batch))


def _write_parts(
    predictor: Predictor, transformer: Transformer, layout: OutputColumns, directory: PartDirectory
) -> None:
    """Write one file for each part of the table of `transformer`, in the task that reads it."""

    def write_part(part_transformer: Transformer) -> None:
        table = part_transformer.table
        assert table.part
        with directory.open_part(table.part.index, table.suffix) as destination:
            encoder = _RowEncoder(predictor, part_transformer, destination(table, layout))
            _write_chunks(encoder.sink, part_transformer.map_batches(encoder.encode_batch))

    for _ in transformer.map_parts(write_part, "Predicting"):
        transformer.validate_cells(is_complete=False)
    transformer.report_cells()


def _write_chunks(sink: Sink, chunks_by_batch: Iterable[list[Any]]) -> None:
    for chunks in chunks_by_batch:
        sink.write(chunks)
    sink.write([])


@dataclass(frozen=True)
class _RowEncoder:
    """Encodes the rows of `transformer` and their predictions as chunks for `sink`."""

    predictor: Predictor
    transformer: Transformer
    sink: Sink

    def encode_batch(self, batch: Batch, encoded_rows: EncodedRows) -> list[Any]:
        """Return the output chunks of `batch`."""
        batch_copy = self.sink.copy_cells(batch)
        predicted_batch = _select_encoded_rows(batch, encoded_rows)
        chunks = self._predict_batch(predicted_batch, encoded_rows.feature_values)
        if (row_indices := encoded_rows.row_indices) is not None:
            chunks = _insert_blank_rows(chunks, row_indices, len(batch), self.predictor.fields)
        return [self.sink.encode_rows(batch_copy, *chunk) for chunk in chunks]

    def encode_top_rows(self, row_count: int) -> Iterator[list[Any]]:
        """Yield the chunks of the `row_count` highest-scoring rows, by descending score."""

        def score_batch(batch: Batch, encoded_rows: EncodedRows) -> list[ScoredBatch]:
            scores = self.predictor.compute_scores(encoded_rows.feature_values)
            predicted_batch = _select_encoded_rows(batch, encoded_rows)
            scored_batch = ScoredBatch(predicted_batch, encoded_rows.feature_values, scores)
            return select_top_rows([scored_batch], row_count)

        scored_batches = self.transformer.map_validated_batches(score_batch)
        top_batches = select_top_rows(chain.from_iterable(scored_batches), row_count)
        chunks = (self._predict_batch(batch, values) for batch, values, _ in top_batches)
        column_chunks = [columns for _, columns in chain.from_iterable(chunks)]
        columns = list(map(np.concatenate, zip(*column_chunks, strict=True)))
        return ([chunk] for chunk in encode_ranked_rows(top_batches, columns, self.sink))

    def _predict_batch(self, batch: Batch, feature_values: FloatArray) -> Iterator[Chunk]:
        """Yield the row indices and the output columns of each chunk of `batch`."""
        has_reasons = len(batch) and self.predictor.request.explain not in (None, "all")
        cells = batch.read_columns(self.transformer.column_indices) if has_reasons else ()
        for row_indices in self.predictor.split_rows(len(batch)):
            yield row_indices, self.predictor.compute_columns(feature_values, row_indices, cells)


def _select_encoded_rows(batch: Batch, encoded_rows: EncodedRows) -> Batch:
    return batch if encoded_rows.row_indices is None else batch.take(encoded_rows.row_indices)


def _insert_blank_rows(
    chunks: Iterator[Chunk], predicted_indices: IndexArray, row_count: int, fields: list[Field]
) -> Iterator[Chunk]:
    """Extend `chunks` to all `row_count` rows of a batch, with missing values for the blank rows.

    The row indices of `chunks` refer to `predicted_indices`, the rows that are not blank.
    """
    start = 0
    for chunk_indices, chunk_columns in chunks if len(predicted_indices) else ():
        row_indices = predicted_indices[chunk_indices]
        columns = [field.build_missing_values(row_indices[-1] + 1 - start) for field in fields]
        for column, predictions in zip(columns, chunk_columns, strict=True):
            column[row_indices - start] = predictions
        yield np.arange(start, start := row_indices[-1] + 1), columns
    if start < row_count:
        yield (
            np.arange(start, row_count),
            [field.build_missing_values(row_count - start) for field in fields],
        )


def _validate_quantiles(
    levels: tuple[float, ...], target: Target, calibration: Calibration | None
) -> None:
    """Raise BaggingError unless a model of `target` with `calibration` can predict `levels`."""
    for i, level in enumerate(levels):
        if not QUANTILE_LEVEL.is_valid(level) or level in levels[:i]:
            raise OptionValueError(
                "quantiles", level, "distinct numbers in (0, 1), such as 0.1,0.9"
            )
    if target.is_classification:
        raise OptionError("`quantiles` requires a regression model, got a classification model.")
    extreme_level = max(levels, key=lambda level: abs(level - 0.5))
    validate_coverage(calibration, abs(2 * extreme_level - 1), f"`quantiles={extreme_level!r}`")


def require_classification(target: Target, option_name: str) -> None:
    """Raise an OptionError for `option_name` if `target` is a regression target."""
    if not target.is_classification:
        raise OptionError(f"{option_name} requires a classification model, got a regression model.")


def make_prediction_field(name: str, target: Target) -> Field:
    """Return an output field named `name` for predictions of `target`."""
    return Field(name, tuple(target.classes), target.has_text_labels)


def make_proba_fields(target: Target) -> list[Field]:
    """Return an output field for the probability of each class of `target`."""
    return [Field(f"proba_{label}") for label in target.classes]


def to_output_column(y_pred: FloatArray, target: Target) -> AnyArray:
    """Convert `y_pred` to the values of a `Field`: floats, or class codes with -1 for NaN."""
    if target.is_classification:
        return np.where(np.isnan(y_pred), -1, y_pred).astype(np.intp)
    return y_pred
