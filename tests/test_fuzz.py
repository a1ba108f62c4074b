from collections import Counter
from contextlib import chdir

import fuzz
import pytest


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    with chdir(tmp_path_factory.mktemp("corpus")):
        return fuzz.build_corpus()


@pytest.mark.parametrize(
    ("fuzzer", "case_count"),
    [
        (fuzz.fuzz_bundles, 200),
        (fuzz.fuzz_tables, 250),
        (fuzz.fuzz_learners, 40),
        (fuzz.fuzz_statistics, 150),
    ],
)
def test_corrupted_input_succeeds_or_raises_bagging_error(fuzzer, case_count, corpus):
    outcome_counts = Counter(fuzz.run_case(fuzzer, corpus, seed) for seed in range(case_count))
    assert min(outcome_counts["accepted"], outcome_counts["rejected"]) > case_count / 10
