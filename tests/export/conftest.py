"""The engines that run exported models. Each starts once, when a test first needs it."""

import numpy as np
import pytest
from engines import ENGINE_NAMES, open_engine


def define_engine_fixture(engine_name):
    @pytest.fixture(scope="session", name=f"{engine_name}_engine")
    def provide_engine():
        with open_engine(engine_name) as engine:
            yield engine

    return provide_engine


onnx_fixture, duckdb_fixture, postgres_fixture, sqlite_fixture = map(
    define_engine_fixture, ENGINE_NAMES
)


@pytest.fixture(scope="session")
def assert_parity(request):
    """Return a function that asserts that engines predict an Arrow table like a model does."""

    def compare_predictions(model, table, engine_names=ENGINE_NAMES, expected_table=None):
        expected_table = table if expected_table is None else expected_table
        expected = model.predict(expected_table)
        for engine_name in engine_names:
            engine = request.getfixturevalue(f"{engine_name}_engine")
            actual = engine.run_export(engine.export_model(model), table)
            if model.describe()["task"] == "regression":
                np.testing.assert_allclose(actual.predictions, expected, 1e-9, err_msg=engine_name)
                continue
            assert actual.predictions == list(map(str, expected)), engine_name
            probabilities = model.predict_proba(expected_table)
            np.testing.assert_allclose(
                actual.probabilities, probabilities, 1e-9, err_msg=engine_name
            )

    return compare_predictions
