"""Build the `explain` output columns from all Shapley values or the largest values per row."""

import logging
from collections.abc import Sequence
from typing import Literal

import numpy as np

from bagging_cli.arrays import AnyArray, BoolArray, FloatArray, IndexArray
from bagging_cli.bundle.model import Model
from bagging_cli.ensemble.explain import Explainer
from bagging_cli.errors import BaggingError, OptionValueError, quote_text, truncate_text
from bagging_cli.io.arrow import Strings, from_numpy
from bagging_cli.io.table import Field
from bagging_cli.learners.blend import is_explainable

log = logging.getLogger(__name__)

MAX_REASON_COUNT = 1000  # Bounds `explain`, because each reason adds two output columns.
# Bounds the prefix of a cell that is normalized for a reason, so that the cost is constant.
MAX_CELL_LENGTH = 120
# An effect of at most this fraction of the row's largest effect is rounding error, and is set to 0.
RELATIVE_TOLERANCE = 1e-12

type Cells = Sequence[Strings]  # The text of each input column.


class ExplanationBuilder:
    """Builds the output columns that contain Shapley values (effects).

    If `explain` is an integer, it is the number of (reason, effect) column pairs. If `explain` is
    "all", there is one effect column per input column. For classification, effects refer to the
    probability of the class `class_code`, or of each row's predicted class if `class_code` is None.
    The reasons of a flagged row are its positive effects, and those of any other row are the
    effects of either sign.
    """

    def __init__(self, model: Model, explain: int | Literal["all"], class_code: int | None) -> None:
        if explain != "all" and not (type(explain) is int and 1 <= explain <= MAX_REASON_COUNT):
            requirement = f"an integer in [1, {MAX_REASON_COUNT}] or 'all'"
            raise OptionValueError("explain", explain, requirement)
        learner, target = model.manifest.learner_options.learner, model.schema.target
        if not is_explainable(model.ensemble.members[0]):
            raise BaggingError(
                f"`explain` requires tree-based members or networks, got learner {learner}. Train "
                "with `tune=True` or `learner='tree'`; or, for global importance, evaluate the "
                "model with `importance=True`."
            )
        if not model.background.values.size:
            raise BaggingError(
                "`explain` requires background rows, which bundles of release 0.1.0 lack. Train "
                "the model again."
            )
        if target.is_classification:
            class_name = "each row's predicted class"
            if class_code is not None:
                class_name = quote_text(target.classes[class_code])
            log.info(f"Effects are on the vote fraction of {class_name}.")
        self._reason_count, self._class_code, self._schema = explain, class_code, model.schema
        self._explainer = Explainer(model.ensemble, model.schema, model.background)
        indices_by_name = {name: i for i, name in enumerate(model.schema.input_names)}
        # Effect columns follow the column order of the training table.
        input_columns = (column for column in model.schema.columns if column.is_input)
        self._input_indices = [indices_by_name[column.name] for column in input_columns]

    @property
    def fields(self) -> list[Field]:
        """The name and type of each column that `build_columns` returns."""
        if self._reason_count == "all":
            input_names = [self._schema.input_names[i] for i in self._input_indices]
            return [Field("base"), *(Field(f"effect_{name}") for name in input_names)]
        fields = []
        for rank in range(1, self._reason_count + 1):
            fields += [Field(f"reason_{rank}", is_text=True), Field(f"effect_{rank}")]
        return fields

    def build_columns(
        self,
        feature_values: FloatArray,
        row_indices: IndexArray,
        y_pred: FloatArray,
        flagged_mask: BoolArray,
        cells: Cells,
    ) -> list[AnyArray]:
        """Return one array of shape (len(row_indices),) for each element of `fields`.

        `y_pred` and `flagged_mask` refer to `row_indices`. `cells` contains the text of each input
        column for all rows of `feature_values`, and is unused if `explain` is "all".
        """
        class_codes = np.full(len(row_indices), self._class_code or 0, np.intp)
        if self._class_code is None and self._schema.target.is_classification:
            class_codes = y_pred.astype(np.intp)
        explainer = self._explainer
        base_values, effects = explainer.explain_rows(feature_values, row_indices, class_codes)
        tolerances = RELATIVE_TOLERANCE * np.abs(effects).max(axis=1, keepdims=True)
        effects[np.abs(effects) <= tolerances] = 0
        if (reason_count := self._reason_count) == "all":
            return [base_values, *effects.T[self._input_indices]]
        effects[flagged_mask] = effects[flagged_mask].clip(0)
        effects = np.pad(effects, [(0, 0), (0, max(reason_count - effects.shape[1], 0))])
        output_columns: list[AnyArray] = []
        for input_indices in np.argsort(-np.abs(effects), axis=1, kind="stable").T[:reason_count]:
            rank_effects = effects[np.arange(len(row_indices)), input_indices]
            reasons, has_effect = np.full(len(row_indices), "", object), rank_effects != 0
            for i in np.unique(input_indices[has_effect]).tolist():
                row_mask, name = (input_indices == i) & has_effect, self._schema.inputs[i].name
                cell_texts = cells[i].take(from_numpy(row_indices[row_mask])).to_pylist()
                reasons[row_mask] = [_format_reason(name, text) for text in cell_texts]
            output_columns += [reasons, np.where(has_effect, rank_effects, np.nan)]
        return output_columns


def _format_reason(column_name: str, cell: str) -> str:
    """Format `cell` as "column_name=value", collapsing whitespace and applying `truncate_text`."""
    cell_text = " ".join(cell[:MAX_CELL_LENGTH].split())
    return f"{column_name}={truncate_text(cell_text)}" if cell_text else f"{column_name} is blank"
