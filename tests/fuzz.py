"""Run commands on random invalid input. Each must succeed or raise `BaggingError`.

The tests run a few hundred cases. For more: python tests/fuzz.py 10000 [FIRST_SEED] [FUZZER]...
"""

import faulthandler
import io
import logging
import sys
import tempfile
import traceback
import warnings
from collections import Counter
from contextlib import chdir, redirect_stdout
from pathlib import Path
from random import Random
from typing import NamedTuple

from corruption import ENCODERS, corrupt_bundle, corrupt_directory, corrupt_table
from helpers import (
    PENGUINS,
    TIMEOUT_SECONDS,
    WEATHER,
    isolate_logs_and_warnings,
    to_csv,
    write_file,
)
from random_statistics import generate_bootstrap_options, write_statistics_table

from bagging_cli import BaggingError
from bagging_cli.cli.main import run_bagging
from bagging_cli.evaluation.metrics import METRICS

SMALL_NET = "--param {0}width=4 --param {0}max_steps=5"
# The table, the target, the options of `train`, and an option of `predict` besides --explain.
MODEL_DEFINITIONS = (
    ("penguins", "species", "--vote soft --categorical body_mass_g", "--proba"),
    ("weather", "temp", "", "--interval=0.5"),
    ("penguins", "island", "--learner pair-boost --param num_iterations=5", "--votes"),
    ("notes", "mood", "--threshold f1", "--top=3"),
    ("penguins", "sex", f"--learner net {SMALL_NET.format('')}", "--proba"),
    ("notes", "score", "--learner small-boost,forest --param forest.n_estimators=2", "--members"),
    ("weather", "temp", "--loss absolute", "--quantiles=0.3,0.5"),
    ("weather", "wind_speed", f"--loss poisson --learner net {SMALL_NET.format('')}", "--members"),
    ("penguins", "body_mass_g", "--loss log --learner tree=0.3,small-boost=0.7", "--interval=0.5"),
    (
        "weather",
        "precip",
        f"--loss tweedie --learner pair-boost,net {SMALL_NET.format('net.')} "
        "--param pair-boost.num_iterations=5",
        "--quantiles=0.1,0.9",
    ),
)


class Example(NamedTuple):
    """A valid bundle, with its training data and options."""

    data_path: Path
    target: str
    train_flags: list[str]
    predict_flag: str
    model_path: Path

    def choose_column(self, rng):
        with self.data_path.open() as file:
            return rng.choice(file.readline().strip().split(","))


def try_command(*arguments):
    """Run a command, and return "accepted", or "rejected" if it raises `BaggingError`."""
    try:
        with redirect_stdout(io.StringIO()), isolate_logs_and_warnings():
            run_bagging.main(list(map(str, arguments)), standalone_mode=False)
    except BaggingError:
        return "rejected"
    except BaseException as error:
        error.add_note(f"arguments: {arguments}")
        raise
    return "accepted"


def write_text_table():
    """Write a table with a text column and a high-cardinality categorical column."""
    rng = Random(0)
    vocabulary = [f"w{prefix}{suffix}" for prefix in "abcdefgh" for suffix in "abcdefgh"]
    rows = [["note", "shop", "mood", "score"]]
    for _ in range(2700):
        shop_id, words = rng.randrange(300), rng.sample(vocabulary, 6)
        score = shop_id % 7 + 5 * (min(words) < "wb") + rng.random()
        label, noisy_score = "up" if score > 7 else "down", score + rng.gauss(0, 2)
        rows.append([" ".join(words), f"s{shop_id}", label, f"{noisy_score:.2f}"])
    return write_file(to_csv(rows, lineterminator="\n"), "notes.csv")


def build_corpus():
    """Train MODEL_DEFINITIONS in the current directory, and return an `Example` of each."""
    data_paths, corpus = {}, []
    for source_path in (PENGUINS, WEATHER, write_text_table()):
        lines = source_path.read_bytes().splitlines(keepends=True)
        data_paths[source_path.stem] = write_file(b"".join(lines[::3]), source_path.name).resolve()
    for i, (table_name, target, flag_text, predict_flag) in enumerate(MODEL_DEFINITIONS):
        data_path, model_path = data_paths[table_name], Path(f"{i}.joblib").resolve()
        train_flags = ["-t", target, "-k", 3, *flag_text.split()]
        assert try_command("train", data_path, *train_flags, "-o", model_path) == "accepted"
        corpus.append(Example(data_path, target, train_flags, predict_flag, model_path))
    return corpus


def choose_export_flags(rng):
    dialect = rng.choice(["duckdb", "postgres", "sqlite", None, None])
    return ["-o", "out.sql", "--dialect", dialect] if dialect else ["-o", "out.onnx"]


def fuzz_bundles(example, rng):
    """Use a corrupted bundle."""
    path = corrupt_bundle(example.model_path, rng)
    commands = [
        ["predict", example.data_path, example.predict_flag, "-o", "out", "-m"],
        ["predict", example.data_path, "--explain", rng.choice([1, "all"]), "-o", "out", "-m"],
        ["evaluate", example.data_path, "--json", "--against", example.model_path, "-m"],
        ["check", example.data_path, "-m"],
        ["export", *choose_export_flags(rng)],
        ["inspect"],
    ]
    return try_command(*rng.choice(commands), path)


def fuzz_tables(example, rng):
    """Read a corrupted file or directory in any format."""
    corrupt = rng.choice([corrupt_table, corrupt_table, corrupt_table, corrupt_directory])
    path = corrupt(example.data_path, rng, rng.choice(["csv", "csv", "jsonl", *ENCODERS]))
    output_flags = ["-o", f"out.{rng.choice(['csv', 'csv', 'jsonl', 'parquet'])}"]
    model_flags, target_flags = ["-m", example.model_path], ["-t", example.target]
    segment_flags = ["--by", example.choose_column(rng), "--against", example.model_path]
    commands = [
        ["sample", *target_flags, "--oob", *output_flags],
        ["train", *target_flags, "-k", 2, "-o", "out"],
        ["predict", *model_flags, example.predict_flag, *output_flags],
        ["predict", *model_flags, "--explain=2", *output_flags],
        ["evaluate", *model_flags, "--json"],
        ["evaluate", *model_flags, *segment_flags, f"--require={rng.choice(list(METRICS))}>0.5"],
        ["evaluate", *target_flags, "-k", 2, "--cv", 2, "--json"],
        ["check", *model_flags],
        ["check", *target_flags],
        ["bootstrap", f"--stat=mean({example.choose_column(rng)})", "-k", 99, "--json"],
    ]
    return try_command(*rng.choice(commands), path)


def fuzz_learners(example, rng):
    """Train on a corrupted table. Then export the bundle, and predict or explain that table."""
    path = corrupt_table(example.data_path, rng, "csv")
    if try_command("train", path, *example.train_flags, "-o", "model") == "rejected":
        return "rejected"
    assert try_command("inspect", "model", "--json") == "accepted"
    try_command("export", "model", *choose_export_flags(rng))
    flag = rng.choice([example.predict_flag, "--explain=all"])
    return try_command("predict", path, "-m", "model", flag, "-o", "out")


def fuzz_statistics(_, rng):
    """Bootstrap a random expression, which may be malformed."""
    return try_command("bootstrap", write_statistics_table(rng), *generate_bootstrap_options(rng))


FUZZERS = (fuzz_bundles, fuzz_tables, fuzz_learners, fuzz_statistics)


def run_case(fuzzer, corpus, seed):
    """Return the outcome of `fuzzer`, and add `seed` to any unexpected exception."""
    rng = Random(seed)
    try:
        return fuzzer(rng.choice(corpus), rng)
    except BaseException as error:
        error.add_note(f"{fuzzer.__name__}, seed {seed}")
        raise


def run_cases(fuzzer, corpus, seeds):
    """Count the outcomes of `seeds`, and print each failure. A case that hangs ends the process."""
    outcome_counts = Counter()
    for seed in seeds:
        print(f"{fuzzer.__name__} {seed}", end="\r", flush=True)  # identifies a crash
        faulthandler.dump_traceback_later(TIMEOUT_SECONDS, exit=True)
        try:
            outcome_counts[run_case(fuzzer, corpus, seed)] += 1
        except Exception:
            outcome_counts["failed"] += 1
            traceback.print_exc()
    print(fuzzer.__name__, dict(outcome_counts))
    return outcome_counts


def main(case_count, first_seed=0, *fuzzer_names):
    logging.disable(logging.WARNING)
    warnings.simplefilter("error")
    seeds = range(int(first_seed), int(first_seed) + int(case_count))
    fuzzers = [x for x in FUZZERS if x.__name__ in fuzzer_names or not fuzzer_names]
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        corpus = build_corpus()
        return sum(run_cases(fuzzer, corpus, seeds)["failed"] for fuzzer in fuzzers) > 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
