"""Test the sampler and the `sample` command."""

from collections import Counter

import numpy as np
import pytest
from helpers import PENGUINS, read_csv_rows, read_output_files, run_cli, write_table
from scipy.stats import chisquare

from bagging_cli.bundle.model import load_model
from bagging_cli.dataset.dataset import Design
from bagging_cli.options import SamplingOptions
from bagging_cli.sampling import Sampler


def test_bootstrap_sample_contains_63_percent_of_rows():
    draw_counts = Sampler(SamplingOptions(), 100_000, Design()).draw_dense_bag(0)
    assert np.mean(draw_counts > 0) == pytest.approx(0.632, abs=0.005)


@pytest.mark.parametrize("options", [{}, {"size": 20, "replace": False}], ids=str)
def test_draws_are_uniform(options):
    sampler = Sampler(SamplingOptions(**options), 50, Design())
    assert chisquare(sum(map(sampler.draw_dense_bag, range(500)))).pvalue > 0.01


def test_seeded_draws_are_stable_across_releases():
    assert Sampler(SamplingOptions(seed=1), 8, Design()).draw_dense_bag(2).tolist() == [
        2,
        0,
        3,
        1,
        0,
        1,
        1,
        0,
    ]


@pytest.mark.parametrize(
    ("sample_size", "row_count"), [("50", 50), ("1", 1), ("1.0", 2), ("150%", 3)]
)
def test_sampling_with_replacement_accepts_any_size(sample_size, row_count):
    sampled_cells = run_cli("sample", "--size", sample_size, stdin="x\na\nb\n").get_column("x")
    assert len(sampled_cells) == row_count
    assert sampled_cells == sorted(sampled_cells)


def test_full_sample_without_replacement_equals_input():
    assert run_cli("sample", PENGUINS, "--no-replace").stdout == PENGUINS.read_bytes()


def test_sampling_without_replacement_rejects_size_above_row_count():
    command_result = run_cli("sample", PENGUINS, "--no-replace", "--size", 333, exit_code=1)
    assert "333 of 332 rows" in command_result.stderr


def test_printed_seed_reproduces_sample():
    command_result = run_cli("sample", PENGUINS)
    seed = command_result.stderr.split()[-1]
    assert run_cli("sample", PENGUINS).stdout != command_result.stdout
    assert run_cli("sample", PENGUINS, "--seed", seed).stdout == command_result.stdout


def test_output_directory_and_stream_contain_same_bags():
    path = write_table(x=[f"r{i}" for i in range(30)], bag=["a,b"] * 30)
    run_cli("sample", path, "--out-dir", "bags", "--oob", "--seed", 3)
    stream_rows = run_cli("sample", "-k", 2, "--oob", "--seed", 3, stdin=path.read_bytes()).rows
    second_bag = [row for row in stream_rows if row["bag_2"] == "2"]
    in_bag_counts = Counter(row[0] for row in read_csv_rows("bags/bag_02.csv")[1:])
    oob_counts = Counter(row[0] for row in read_csv_rows("bags/oob_02.csv")[1:])
    assert len(read_output_files("bags")) == 20
    assert in_bag_counts == Counter(row["x"] for row in second_bag if row["role"] == "in")
    assert oob_counts == Counter(row["x"] for row in second_bag if row["role"] == "out")
    assert in_bag_counts.total() == len(in_bag_counts) + len(oob_counts) == 30


def test_small_bags_are_identical_with_and_without_oob_rows(rng):
    """Compare the code path that skips undrawn rows with the code path that reads every row."""
    x = rng.random(3000)
    path = write_table(x=x, y=np.where(x > 0.98, "NA", x + rng.normal(size=3000)))
    arguments = ["sample", path, "-t", "y", "-k", 3, "--size", 20, "--seed", 1]
    expected = [row for row in run_cli(*arguments, "--oob").rows if row.pop("role") == "in"]
    assert run_cli(*arguments).rows == expected


def test_sample_and_train_draw_same_rows():
    path = write_table(x=range(60), y=["" if i % 7 == 0 else i for i in range(60)])
    flags = ["-t", "y", "--seed", 5, "-k", 3, "--size", "80%"]
    sampled_rows = run_cli("sample", path, *flags).rows
    run_cli("train", path, "-o", "m", "--param", "min_samples_split=100", *flags)
    for bag_number, member in enumerate(load_model("m").ensemble.members, 1):
        targets = [float(row["y"]) for row in sampled_rows if row["bag"] == str(bag_number)]
        assert member.leaves.tolist() == [pytest.approx(np.mean(targets))]


def test_cells_are_copied_verbatim_with_minimal_quoting():
    csv_text = 'zip;price;id;note\n00501;1.10;12345678901234567890;"a,b"\n"1";;"x;y";"say ""hi"""\n'
    expected = csv_text.replace('"a,b"', "a,b").replace('"1"', "1")
    assert run_cli("sample", "--no-replace", stdin=csv_text).text == expected
