"""Detection of features that leak the target."""

import numpy as np
import pandas as pd
import pytest
from helpers import PENGUINS, WEATHER, read_dataset, run_cli, write_frame, write_table
from json_reports import get_flagged_columns
from sklearn.datasets import load_iris

from bagging_cli.checks.leak_screening import MIN_SELECTED_COUNT, select_predictive_columns


def find_leaking_columns(path, target="y", exit_code=3):
    findings = get_flagged_columns(path, "-t", target, exit_code=exit_code)
    return {column for finding_type, column in findings if finding_type == "leak"}


@pytest.mark.parametrize(("path", "target"), [(PENGUINS, "species"), (WEATHER, "temp")])
def test_predictable_sample_data_has_no_leak(path, target):
    assert not find_leaking_columns(path, target, exit_code=0)


def test_iris_has_no_leak():
    assert not find_leaking_columns(
        write_frame(load_iris(as_frame=True).frame), "target", exit_code=0
    )


def test_summands_of_target_are_leaks(rng):
    x, z, noise = rng.random((3, 500))
    findings = get_flagged_columns(write_table(a=x, b=z, c=noise, y=x + z), "-t", "y", exit_code=3)
    assert findings == {("leak", "a"), ("leak", "b")}


def test_summand_with_missing_values_is_leak(rng):
    x, z, noise = rng.random((3, 500))
    assert "a" in find_leaking_columns(write_table(a=np.where(noise < 0.02, "", x), b=z, y=x + z))


def test_monotonic_transform_of_target_is_leak(rng):
    y, _, noise = rng.random((3, 500))
    path = write_table(a=np.exp(5 * y), c=noise, y=y)
    assert get_flagged_columns(path, "-t", "y", exit_code=3) == {("leak", "a")}


@pytest.mark.parametrize("is_classification", [False, True])
def test_leaks_are_found_among_many_columns(rng, is_classification):
    """The file is sorted by the target, so the ties of the noise columns are too."""
    y = np.sort(rng.random(300))
    columns = {f"noise_{i}": rng.integers(3, size=300) for i in range(150)}
    labels = np.array(list("dbeacgfjih"))[(10 * y).astype(int)]
    columns |= {"z_number": np.where(y < 0.5, -y, y), "z_level": np.char.add(labels, "x")}
    path = write_table(**columns, y=labels if is_classification else (10 * y).astype(int) + 0.5)
    dataset = read_dataset(path)
    selected_names = select_predictive_columns(dataset, dataset.schema.input_names)
    assert len(selected_names) == MIN_SELECTED_COUNT
    assert find_leaking_columns(path) == {"z_number", "z_level"}


def test_noisy_label_duplicate_is_leak_and_passes_with_fail_on_none(rng):
    x, z, noise = rng.random((3, 500))
    path = write_table(note=np.where(noise < 0.02, x < 0.5, x > 0.5), b=z, y=x > 0.5)
    assert "note" in find_leaking_columns(path)
    run_cli("check", path, "-t", "y", "--fail-on", "none")


@pytest.mark.parametrize("case", ["redundant_pair", "missingness", "xor", "product", "ratio"])
def test_indirect_leak_flags_all_contributing_columns(rng, case):
    x, z, noise = rng.uniform(1, 50, (3, 2000))
    is_positive, first_bits, second_bits = rng.random((3, 2000)) < [[0.3], [0.5], [0.5]]
    proxy_columns = {name: is_positive & (rng.random(2000) > 0.04) for name in ("survey", "bill")}
    reference_ids = np.where(is_positive, [f"CX-{i}" for i in range(2000)], "")
    columns, targets = {
        "redundant_pair": (proxy_columns, is_positive),
        "missingness": ({"reference": reference_ids}, is_positive),
        "xor": ({"first": first_bits, "second": second_bits}, first_bits ^ second_bits),
        "product": ({"a": x, "b": z}, (x * z).round(2)),
        "ratio": ({"a": x, "b": z}, x / z),
    }[case]
    assert find_leaking_columns(write_table(**columns, c=noise, y=targets)) == set(columns)


def test_text_present_in_one_class_only_is_leak(rng):
    is_positive = rng.random(600) < 0.3
    words = "too dear slow moved away poor help found better offer elsewhere never used".split()
    comments = [" ".join(rng.choice(words, 7)) if has_text else "" for has_text in is_positive]
    labels = np.where(is_positive, "left", "stayed")
    path = write_table(x=rng.normal(size=600), comment=comments, y=labels)
    command_result = run_cli("check", path, "-t", "y", exit_code=3)
    assert 'whether "comment" is filled in explains 100.0%' in command_result.text


def test_group_structure_is_reported_without_failing(rng):
    group_ids = np.arange(200).repeat(10)
    x = rng.random(200)[group_ids] + rng.normal(size=2000) / 1e6
    path = write_table(patient_id=group_ids, x=x, y=rng.random(200)[group_ids])
    assert "--group patient_id" in run_cli("check", path, "-t", "y").text


def test_time_order_is_reported_without_failing(rng):
    path = write_table(
        day=pd.date_range("2020-01-01", periods=2000), y=rng.normal(size=2000).cumsum()
    )
    assert "--time day" in run_cli("check", path, "-t", "y").text
