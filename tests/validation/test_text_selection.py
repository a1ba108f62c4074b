"""Identifier-like text is selected on the training rows of each fold."""

import numpy as np
import pandas as pd
from helpers import read_dataset, write_frame

from bagging_cli.ensemble.fitting import Trainer
from bagging_cli.options import LearnerOptions, SamplingOptions
from bagging_cli.validation.text_selection import drop_uninformative_text, select_fold_text


def test_text_selection_depends_only_on_training_rows(rng):
    """The text predicts the target in the first half of the rows only."""
    is_positive = rng.random(1200) < 0.5
    words = rng.choice([f"word{chr(code) * 2}" for code in range(97, 123)], (1200, 6))
    texts = [" ".join(row) for row in words]
    texts[:600] = [
        f"{text} {'good' if y else 'bad'}"
        for text, y in zip(texts[:600], is_positive, strict=False)
    ]
    frame = pd.DataFrame({"note": texts, "x": rng.random(1200), "y": is_positive})
    dataset = read_dataset(write_frame(frame))
    trainer = Trainer(dataset, SamplingOptions(), LearnerOptions())
    text_features = dataset.schema.get_feature_slice("note")
    for train_indices, is_selected in (np.arange(600), True), (np.arange(600, 1200), False):
        feature_values = select_fold_text(trainer, train_indices).dataset.feature_values
        assert feature_values[text_features].any() == is_selected


def test_uninformative_text_is_dropped_before_all_members_are_fitted(rng, monkeypatch):
    words = rng.choice([f"word{chr(code) * 2}" for code in range(97, 123)], (600, 4))
    x = rng.random(600)
    frame = pd.DataFrame({"name": list(map(" ".join, words)), "x": x, "y": x + rng.random(600)})
    dataset, member_indices, fit = read_dataset(write_frame(frame)), [], Trainer.fit

    def record_fit(trainer, row_sources, indices, **options):
        member_indices.extend(indices)
        return fit(trainer, row_sources, indices, **options)

    monkeypatch.setattr(Trainer, "fit", record_fit)
    assert dataset.schema.input_names == ["name", "x"]
    assert drop_uninformative_text(dataset, seed=0).schema.input_names == ["x"]
    assert len(member_indices) <= 20
