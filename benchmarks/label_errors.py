"""Measure how many randomly flipped labels `check -t` finds, and how many true rows it reports."""

import numpy as np
import pandas as pd
from commands import TEST_PATH, run_cli_json, write_csv
from public_data import load_table
from table_output import print_header, print_row

FIRST_DATA_LINE = 2  # line numbers are 1-based, and the header is line 1
SEED_COUNT = 3
MAX_RARE_FRACTION = 0.03  # of the rows, for a class to count as rare
UNEQUAL_CLASS_SIZES = (11_400, 2200, 820, 45, 13, 6, 4)
# The fraction of each class of covertype_15k to keep, which gives about the original proportions.
COVERTYPE_FRACTIONS = (0.75, 1, 0.13, 0.012, 0.035, 0.06, 0.07)


def make_unequal_classes(separation):
    """Generate normal clusters of UNEQUAL_CLASS_SIZES, each `separation` from the origin."""
    rng, class_count = np.random.default_rng(0), len(UNEQUAL_CLASS_SIZES)
    class_codes = rng.permutation(np.repeat(np.arange(class_count), UNEQUAL_CLASS_SIZES))
    X = (
        rng.normal(size=(len(class_codes), class_count))
        + separation * np.eye(class_count)[class_codes]
    )
    return pd.DataFrame(X.round(3)).add_prefix("x").assign(y=class_codes)


def list_cases(data_directory):
    """Return (name, frame, flip_count) triples. The target of each frame is `y`."""

    def load_labeled_table(name, target_name):
        return load_table(data_directory, name).rename(columns={target_name: "y"})

    classes = load_labeled_table("covertype_15k", "Cover_Type").groupby("y")
    covertype = pd.concat(
        frame.sample(frac=fraction, random_state=0)
        for (_, frame), fraction in zip(classes, COVERTYPE_FRACTIONS, strict=True)
    )
    tables = {
        "7 unequal classes, separate": (make_unequal_classes(6), 500),
        "7 unequal classes, overlapping": (make_unequal_classes(3), 500),
        "covertype, 7 unequal classes": (covertype.sample(frac=1, random_state=0), 500),
        "letters": (load_labeled_table("letters", "lettr"), 1000),
        "mammography": (load_labeled_table("mammography", "class"), 500),
        "telco_churn": (load_labeled_table("telco_churn", "Churn"), 500),
    }
    return [(name, frame, count) for name, (frame, flips) in tables.items() for count in (flips, 0)]


def check_flipped_labels(frame, flip_count, rng):
    """Flip `flip_count` labels of `frame`, and run `check -t`.

    Return the number of findings for flipped rows, for other rows, for other rows of rare classes,
    and for flipped rows among the first `flip_count` findings.
    """
    class_codes = pd.factorize(frame["y"])[0]
    class_fractions = np.bincount(class_codes) / len(frame)
    is_rare = class_fractions[class_codes] < MAX_RARE_FRACTION
    is_flipped = rng.permutation(len(frame)) < flip_count
    code_offsets = is_flipped * rng.integers(1, len(class_fractions), len(frame))
    labels = np.char.add(
        "class_", ((class_codes + code_offsets) % len(class_fractions)).astype(str)
    )
    report = run_cli_json("check", write_csv(frame.assign(y=labels), TEST_PATH), "-t", "y")
    findings = [finding for finding in report["findings"] if finding["kind"] == "label"]
    row_indices = np.array([finding["lines"][0] - FIRST_DATA_LINE for finding in findings], int)
    is_found = is_flipped[row_indices]
    masks = is_found, ~is_found, ~is_found & is_rare[row_indices], is_found[:flip_count]
    return [mask.sum() for mask in masks]


def benchmark_label_errors(data_directory):
    """Print the mean counts of `label` findings over SEED_COUNT seeds, with and without flips."""
    print_header(
        "`label` findings after labels are flipped at random",
        *(
            "Table",
            "Rows",
            "Flipped (N)",
            "Found",
            "Other rows reported",
            "Of those, in rare classes",
        ),
        "Found in the first N",
    )
    for name, frame, flip_count in list_cases(data_directory):
        rngs = map(np.random.default_rng, range(SEED_COUNT if flip_count else 1))
        counts = np.mean([check_flipped_labels(frame, flip_count, rng) for rng in rngs], axis=0)
        print_row(name, f"{len(frame):,}", f"{flip_count:,}", *(f"{count:.0f}" for count in counts))
