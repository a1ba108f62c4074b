"""Measure the error of the sampled SHAP values of networks."""

import time

import numpy as np
from public_data import NONSEPARABLE_TABLES, load_table, split_table
from table_output import print_header, print_row

import bagging_cli
from bagging_cli.ensemble.explain import Explainer

EFFECT_TABLES = ("california_housing", "winequality-red", "telco_churn", "german_credit")
EXPLAINED_ROW_COUNT, REFERENCE_ORDER_COUNT = 24, 32


def estimate_shapley_values(model, row_values, rng):
    """Return the Shapley values of one row, from antithetic column orders per background row."""
    background, counts = model.background, model.schema.feature_counts
    column_count, background_count = len(counts), len(background.row_weights)
    order_shape = REFERENCE_ORDER_COUNT // 2, background_count, column_count
    ranks = rng.random(order_shape).argsort()
    ranks = np.concatenate([ranks, column_count - 1 - ranks])
    is_replaced = ranks.repeat(counts, axis=2) < np.arange(column_count + 1)[:, None, None, None]
    hybrids = np.where(is_replaced, row_values, background.values.T).reshape(-1, len(row_values))
    votes = model.ensemble.collect_votes(hybrids.T.copy(), np.arange(len(hybrids)))
    outputs = votes.linear_outputs[:, -1].reshape(is_replaced.shape[:3])
    deltas = np.take_along_axis(np.diff(outputs, axis=0).transpose(1, 2, 0), ranks, axis=2)
    return np.average(deltas.mean(axis=0), axis=0, weights=background.row_weights)


def benchmark_effects(data_directory):
    """Compare the effects of 4 networks with Shapley values from many more column orders."""
    print_header(
        "Sampled effects of networks",
        *("Table", "Columns", "Relative error", "Same first reason", "CPU per row (ms)"),
    )
    rng = np.random.default_rng(0)
    for table_name in EFFECT_TABLES:
        target_name, task = NONSEPARABLE_TABLES[table_name]
        train_frame, test_frame = split_table(load_table(data_directory, table_name), 0)
        api_model = bagging_cli.train(train_frame, target_name, task=task, learner="net", bags=4)
        model, rows = api_model._model, test_frame[:EXPLAINED_ROW_COUNT]
        values = api_model._encode_clean_rows(rows, None)
        explainer = Explainer(model.ensemble, model.schema, model.background)
        class_codes = np.full(len(rows), max(len(model.schema.target.classes) - 1, 0))
        start_seconds = time.process_time()
        _, actual = explainer.explain_rows(values, np.arange(values.shape[1]), class_codes)
        milliseconds = 1000 * (time.process_time() - start_seconds) / len(actual)
        expected = np.array([estimate_shapley_values(model, row, rng) for row in values.T])
        error = np.abs(actual - expected).sum() / np.abs(expected).sum()
        agreement = np.mean(np.abs(actual).argmax(axis=1) == np.abs(expected).argmax(axis=1))
        cells = f"{error:.1%}", f"{agreement:.0%}", f"{milliseconds:.1f}"
        print_row(table_name, actual.shape[1], *cells)
