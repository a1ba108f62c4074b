"""SHAP values, compared with a brute-force enumeration of all column subsets."""

from functools import cache, partial
from itertools import combinations
from math import comb

import numpy as np
import pandas as pd
import pytest
from helpers import (
    NEW_PENGUINS,
    PENGUINS,
    PROJECT_ROOT,
    read_dataset,
    repack_bundle,
    run_cli,
    unpack_bundle,
    write_frame,
    write_table,
)
from numpy.testing import assert_allclose

import bagging_cli
from bagging_cli.bundle.model import load_model
from bagging_cli.ensemble.explain import Explainer

ROW_COUNT = 900


def make_mixed_frame(rng, class_count):
    """Return a data frame with numeric, date, text and categorical feature columns.

    The numeric column has missing values. The categorical columns have 4 and 270 levels.
    """
    x = rng.normal(size=ROW_COUNT)
    day_offsets, shop_codes = rng.integers(400, size=ROW_COUNT), rng.integers(270, size=ROW_COUNT)
    level_codes, word_codes = rng.integers(4, size=(2, ROW_COUNT))
    signal = x * (level_codes % 2) + (day_offsets % 7 > 4) + (shop_codes % 3) + word_codes
    y = signal + rng.normal(size=ROW_COUNT) / 4
    return pd.DataFrame(
        {
            "x": np.where(rng.random(ROW_COUNT) < 0.1, np.nan, x),
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(day_offsets, "D"),
            "note": [f"it was w{'abcd'[code]} on n{i % 70}" for i, code in enumerate(word_codes)],
            "kind": np.array(list("pqrs"))[level_codes],
            "shop": [f"s{code}" for code in shop_codes],
            "y": pd.qcut(y, class_count, labels=list("abc")[:class_count]) if class_count else y,
        }
    )


def compute_exact_shap_values(predict_output, model, row_values):
    """Return each input column's interventional Shapley value against `model.background`."""
    column_features = [features for _, features in model.schema.iter_feature_slices()]
    column_count = len(column_features)

    @cache
    def evaluate_coalition(column_indices):
        feature_values = model.background.values.copy()
        for i in column_indices:
            feature_values[column_features[i]] = row_values[column_features[i], None]
        return np.average(predict_output(feature_values), weights=model.background.weights)

    shap_values = np.zeros(column_count)
    for i in range(column_count):
        for coalition_size in range(column_count):
            weight = 1 / column_count / comb(column_count - 1, coalition_size)
            subsets = combinations(set(range(column_count)) - {i}, coalition_size)
            for coalition in map(frozenset, subsets):
                contribution = evaluate_coalition(coalition | {i}) - evaluate_coalition(coalition)
                shap_values[i] += weight * contribution
    return shap_values


def explain_new_model(rng, class_count, flags):
    """Train a model, explain its training rows, and assert that the SHAP values are additive.

    Return the SHAP values, of shape (ROW_COUNT, column_count), and the exact values of the first
    six rows. For a classifier, the explained output is the probability of class 1.
    """
    path = write_frame(make_mixed_frame(rng, class_count))
    options = ["-k", 2, "--text", "note", "--independent", *flags.split()]
    run_cli("train", path, "-t", "y", "-o", "m", *options)
    model, feature_values = load_model("m"), read_dataset(path, text=("note",)).feature_values

    def predict_output(input_features):
        votes = model.ensemble.collect_votes(input_features, np.arange(input_features.shape[1]))
        return votes.fractions[:, 1] if class_count else votes.prediction

    explainer = Explainer(model.ensemble, model.schema, model.background)
    class_codes = np.full(ROW_COUNT, int(class_count > 0))
    base_values, shap_values = explainer.explain_rows(
        feature_values, np.arange(ROW_COUNT), class_codes
    )
    model_outputs = predict_output(feature_values)
    assert_allclose(base_values + shap_values.sum(axis=1), model_outputs, atol=1e-7)
    explain_row = partial(compute_exact_shap_values, predict_output, model)
    return shap_values, np.array(list(map(explain_row, feature_values.T[:6])))


@pytest.mark.parametrize(
    ("class_count", "flags"),
    [
        (0, ""),
        (2, ""),
        (3, "--vote soft --param min_samples_leaf=9"),
        (3, "--vote soft --learner forest --param n_estimators=2"),
        (0, "--learner boost=2,tree=1 --param boost.num_iterations=20"),
        (0, "--learner pair-boost --param num_iterations=20"),
    ],
)
def test_shap_values_match_brute_force(rng, class_count, flags):
    actual, expected = explain_new_model(rng, class_count, flags)
    assert (np.abs(actual).max(axis=0) > 0.01).all()
    assert_allclose(actual[: len(expected)], expected, atol=1e-10)


@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize(("vote", "minimum_correlation"), [("soft", 0.9), ("majority", 0.7)])
def test_boosted_classifier_shap_values_approximate_brute_force(
    rng, class_count, vote, minimum_correlation
):
    flags = f"--learner boost,forest --vote {vote}"
    actual, expected = explain_new_model(rng, class_count, flags)
    correlation = np.corrcoef(expected.ravel(), actual[: len(expected)].ravel())[0, 1]
    assert correlation > minimum_correlation


def test_first_reason_is_column_with_largest_absolute_effect(penguin_model):
    arguments = ["predict", NEW_PENGUINS, "-m", penguin_model, "--explain"]
    effect_rows = run_cli(*arguments, "all", "--votes").rows
    reason_rows = run_cli(*arguments, 3, "-j", 1).rows
    assert effect_rows
    for effect_row, reason_row in zip(effect_rows, reason_rows, strict=True):
        effects_by_column = {
            name.removeprefix("effect_"): float(cell)
            for name, cell in effect_row.items()
            if name.startswith("effect_")
        }
        probability = float(effect_row[f"votes_{effect_row['prediction']}"])
        assert float(effect_row["base"]) + sum(effects_by_column.values()) == pytest.approx(
            probability
        )
        top_column = max(effects_by_column, key=lambda name: abs(effects_by_column[name]))
        assert reason_row["reason_1"] == f"{top_column}={effect_row[top_column]}"
        assert float(reason_row["effect_1"]) == effects_by_column[top_column]


def test_reasons_escape_formulas_and_omit_zero_effects():
    path = write_table(**{"=a": ["x", "y;=1+1"] * 20}, b=[1] * 40, y=[1.5, 7.5] * 20)
    run_cli("train", path, "-t", "y", "-o", "m", "--task", "regression")
    row = run_cli("predict", path, "-m", "m", "--explain", 3).rows[1]
    assert (row["reason_1"], row["reason_2"], row["effect_3"]) == ("'=a=y;'=1+1", "", "")


def test_background_matches_training_mean_without_storing_training_rows(rng):
    frame = pd.DataFrame(rng.normal(size=(2000, 6))).add_prefix("x")
    path = write_frame(frame.assign(y=frame.sum(axis=1)))
    run_cli("train", path, "-t", "y", "-o", "m")
    background = load_model("m").background
    training_rows = set(map(tuple, read_dataset(path).feature_values.T))
    assert training_rows.isdisjoint(map(tuple, background.values.T))
    means = np.average(background.values, axis=1, weights=background.weights)
    assert np.abs(means - frame.mean()).max() < 0.03


@pytest.mark.parametrize("rare_count", [12, 20, 45, 110, 600])
def test_effect_of_rare_value_matches_its_frequency(rng, rare_count):
    is_rare = np.array([rng.permutation(2000) < rare_count for _ in range(4)])
    frame = pd.DataFrame(
        {
            "flag": is_rare[0] * 1,
            "refund": is_rare[1] * -rng.uniform(1, 9, 2000),
            "level": np.where(is_rare[2], "b", rng.choice(["a", "c"], 2000)),
            "blank": np.where(is_rare[3], np.nan, rng.normal(size=2000)),
        }
    )
    common_rows = frame[~is_rare.any(axis=0)][:20]
    for i, name in enumerate(frame):
        model = bagging_cli.train(
            frame.assign(y=100.0 * is_rare[i]), "y", task="regression", seed=i
        )
        effect = model.explain(common_rows)[f"effect_{name}"].mean()
        assert effect == pytest.approx(-rare_count / 20, abs=0.15)


def test_bundle_with_negative_background_weight_is_rejected(penguin_model):
    manifest, array_bytes = unpack_bundle(penguin_model)
    _, offset, _ = manifest["background"]["weights"]
    array_bytes = array_bytes[:offset] + np.float64(-1).tobytes() + array_bytes[offset + 8 :]
    assert "damaged" in run_cli("inspect", repack_bundle(manifest, array_bytes), exit_code=1).stderr


def test_explain_rejects_unsupported_learner():
    run_cli("train", PENGUINS, "-t", "species", "-o", "m", "--learner", "tree,knn", "-k", 1)
    command_result = run_cli("predict", NEW_PENGUINS, "-m", "m", "--explain", 1, exit_code=1)
    assert "--learner tree" in command_result.stderr
    assert not command_result.stdout


def test_explain_rejects_format_1_bundle():
    model_path = PROJECT_ROOT / "tests/format_1/penguins.joblib"
    command_result = run_cli("predict", NEW_PENGUINS, "-m", model_path, "--explain", 1, exit_code=1)
    assert "Train the model again" in command_result.stderr
    assert not command_result.stdout
