"""Fixtures and settings for all tests."""

import os

# The program sets these limits for its own process. They must precede the import of NumPy.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")

import numpy as np
import pytest
from helpers import PENGUINS, WEATHER, run_cli
from hypothesis import HealthCheck, settings

from bagging_cli.io import streams
from bagging_cli.io.csv import file as csv_file

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """Sort tests with the `slow` marker first, to balance the load across parallel workers."""
    items.sort(key=lambda item: item.get_closest_marker("slow") is None)


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def small_blocks(monkeypatch):
    """Reduce the CSV reader's block size, so that records, quotes and newlines span blocks."""
    monkeypatch.setattr(streams, "SIGNATURE_BYTES", 16)
    monkeypatch.setattr(csv_file, "HEAD_BYTES", 16)
    monkeypatch.setattr(csv_file, "BLOCK_BYTES", 23)
    monkeypatch.setattr(csv_file, "TAIL_BYTES", 5)
    monkeypatch.setattr(csv_file, "BLOCK_BYTES_PER_COLUMN", 1)


@pytest.fixture(scope="session")
def penguin_model(tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "penguins.joblib"
    run_cli("train", PENGUINS, "-t", "species", "-o", path)
    return path


@pytest.fixture(scope="session")
def weather_model(tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "weather.joblib"
    run_cli("train", WEATHER, "-t", "temp", "-o", path)
    return path
