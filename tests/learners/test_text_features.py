"""Bag-of-words features of free-text columns."""

import numpy as np
import pandas as pd
import pytest
from helpers import read_dataset, read_features, repack_bundle, run_cli, unpack_bundle, write_frame
from json_reports import detect_split_strategy, get_check_findings, get_evaluation_report
from numpy.testing import assert_array_equal

import bagging_cli
from bagging_cli import BaggingError
from bagging_cli.dataset.columns.words import split_words
from bagging_cli.io.arrow import to_string_array
from bagging_cli.learners.inputs import TreeInputs

NOISE_WORDS = [
    onset + vowel + coda for onset in "bdgklmnprs" for vowel in "aeiou" for coda in "klmnpt"
]


def make_review_frame(rng, row_count=600):
    """Return a frame whose text column has seven noise words and one class keyword per row."""
    is_positive = rng.random(row_count) < 0.5
    positive_words = rng.choice(["great", "fine"], row_count)
    negative_words = rng.choice(["awful", "poor"], row_count)
    review_texts = [
        " ".join(rng.permutation([*rng.choice(NOISE_WORDS, 7), keyword]))
        for keyword in np.where(is_positive, positive_words, negative_words)
    ]
    return pd.DataFrame({"review": review_texts, "y": np.where(is_positive, "good", "bad")})


@pytest.mark.parametrize(
    ("input_text", "expected"),
    [
        ("It's GREAT, 10/10!", "it s great 10 10"),
        ("Ünï\u00a0ÇAFÉ\u2014cafe\u0301 \uff21\uff22", "ünï çafé café ab"),
        ("很好吃ok", "很 很 很好 好 好吃 吃 吃 ok"),
        ("नमस्ते दुनिया", "नमस्ते दुनिया"),
    ],
)
def test_tokenizer_normalizes_and_splits_text(input_text, expected):
    assert (
        list(filter(None, split_words(to_string_array([input_text])).words.to_pylist()))
        == expected.split()
    )


@pytest.mark.parametrize("learner", ["tree", "boost", "forest", "linear", "naive-bayes", "svm"])
def test_learner_fits_text_only_table(rng, learner):
    bagging_cli.train(make_review_frame(rng), "y", learner=learner, bags=3).save("m")
    test_frame = make_review_frame(rng, 200)
    uppercase_frame = test_frame.assign(review=test_frame["review"].str.upper() + "!!")
    assert (bagging_cli.load("m").predict(uppercase_frame) == test_frame["y"]).mean() > 0.9


def test_knn_with_text_loads_without_trust(rng):
    frame = make_review_frame(rng, 100)
    model = bagging_cli.train(frame, "y", learner="knn", bags=1)
    model.save("m")
    y_pred = bagging_cli.load("m").predict(frame)
    assert len(y_pred) == 100
    assert y_pred.equals(model.predict(frame))


def test_chinese_text_without_spaces_is_detected_and_learned(rng):
    is_positive = rng.random(400) < 0.5
    noise_characters = [chr(0x4E00 + offset) for offset in range(200)]
    review_texts = [
        "".join([*rng.choice(noise_characters, 6), keyword, *rng.choice(noise_characters, 4)])
        for keyword in np.where(is_positive, "好吃", "难吃")
    ]
    report = bagging_cli.train(pd.DataFrame({"t": review_texts, "y": is_positive}), "y").describe()
    assert report["columns"][0]["type"] == "text"
    assert report["oob"]["accuracy"] > 0.95


def test_word_features_match_word_occurrences(rng):
    frame = make_review_frame(rng)
    frame.loc[:4, "review"] = ["", "NA", "zzz", "great great", "x" * 30_000 + " great"]
    dataset = read_dataset(write_frame(frame))
    (column,) = dataset.schema.inputs
    for word, word_feature in zip(
        column.words, TreeInputs.from_dataset(dataset).words, strict=True
    ):
        expected = [
            i for i, review_text in enumerate(frame["review"]) if word in review_text[:100].split()
        ]
        assert word_feature.row_indices.tolist() == expected
        assert len(expected) >= 3
    assert_array_equal(dataset.feature_values[0, :5], [np.nan, np.nan, 0, 1, 0])
    assert_array_equal(read_features("data.csv", dataset.schema), dataset.feature_values)


def test_uninformative_text_is_ignored_unless_declared(rng):
    numeric_frame = pd.DataFrame(rng.normal(size=(1500, 3))).add_prefix("x")
    numeric_frame["y"] = numeric_frame["x0"] * numeric_frame["x1"] + rng.normal(size=1500)
    word_triples = rng.choice(NOISE_WORDS, (1500, 3))
    text_frame = numeric_frame.assign(
        who=["Dr {} {} {}".format(*words) for words in word_triples],
        where=[f"{i} {words[0]} Street, {words[1]} Town" for i, words in enumerate(word_triples)],
        link=["https://example.org/{}/{}?q={}".format(*words) for words in word_triples],
    )
    expected = bagging_cli.train(numeric_frame, "y").predict(numeric_frame)
    assert_array_equal(bagging_cli.train(text_frame, "y").predict(numeric_frame), expected)
    columns = bagging_cli.train(text_frame, "y", text=["link"], bags=1).describe()["columns"]
    assert [column["type"] for column in columns[3:]] == ["ignored", "ignored", "text"]


def test_importance_and_checks_treat_text_as_one_column(rng):
    training_path = write_frame(make_review_frame(rng).assign(x=rng.random(600)))
    run_cli("train", training_path, "-t", "y", "-o", "m")
    run_cli("check", training_path, "-t", "y")
    test_frame = make_review_frame(rng, 200).assign(x=rng.random(200))
    report = get_evaluation_report(write_frame(test_frame, "test.csv"), "-m", "m", "--importance")
    assert [column_importance["column"] for column_importance in report["importance"]] == [
        "review",
        "x",
    ]
    assert report["method"] == "holdout"
    run_cli("check", "test.csv", "-m", "m")
    drifted_path = write_frame(
        test_frame.assign(review=test_frame["review"].str[::-1]), "drifted.csv"
    )
    (finding,) = get_check_findings(drifted_path, "-m", "m", exit_code=3)
    assert (finding["kind"], finding["column"]) == ("drift", "review")


def test_texts_differing_in_rare_words_are_not_duplicates(rng):
    frame = pd.concat([make_review_frame(rng, 200)] * 3, ignore_index=True)
    assert detect_split_strategy(frame)["by"] == "copies"
    frame["review"] += " ref" + frame.index.astype(str)
    assert detect_split_strategy(frame)["by"] == "random"


def test_bundle_with_truncated_vocabulary_is_rejected(rng):
    bagging_cli.train(make_review_frame(rng), "y", bags=1).save("m")
    manifest, arrays = unpack_bundle("m")
    del manifest["schema"]["columns"][0]["words"][10:]
    with pytest.raises(BaggingError, match="damaged"):
        bagging_cli.load(repack_bundle(manifest, arrays))
