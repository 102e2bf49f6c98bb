"""Inference of the kind of steps, and of the layout of the input."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

from skdigest import KnowledgeTracer, Seq2Seq, SequenceClassifier, SequenceEncoder
from skdigest.sequence import UnknownTokenWarning

RNG = np.random.default_rng(0)
WAVES = RNG.normal(2000, 200, (200, 1)) + 300 * np.sin(np.arange(40) / 2)
KINDS = {
    "integer measurements": (WAVES.round(), True),
    "fractions": (RNG.integers(4, size=(200, 9)) / 2, True),
    "event codes": (RNG.choice([101, 205, 307, 412], (200, 9)), False),
    "word ids": (RNG.zipf(1.2, (200, 30)) % 5000, False),
    "item ids": (RNG.integers(10_000, 10_500, (200, 30)), False),
}


def is_measurement_input(X, **parameters):
    model = SequenceEncoder(hidden_size=2, max_iter=0, **parameters)
    return model.fit(X).vocabulary_ is None


@pytest.mark.parametrize("name", KINDS)
def test_step_kind_is_inferred_from_values_regardless_of_dtype(name):
    X, expected = KINDS[name]
    with_missing_value = [[*X[0], np.nan], *X[1:].astype(float).tolist()]
    assert is_measurement_input(with_missing_value) == expected
    assert is_measurement_input(X if name == "fractions" else X.astype(int)) == expected


def test_ambiguous_integers_require_step_kind():
    noise = RNG.normal(2000, 200, (200, 20)).astype(int)
    with pytest.raises(ValueError, match="step_kind='tokens' or"):
        is_measurement_input(noise)
    with pytest.raises(ValueError, match="step_kind='tokens' or"):
        is_measurement_input(RNG.exponential(300, (200, 50)).round())
    assert is_measurement_input(noise, step_kind="measurements")
    assert not is_measurement_input(noise, step_kind="tokens")


@pytest.mark.parametrize("column_types", ["mixed", "text", "numbers"])
def test_long_table_raises_value_error(column_types):
    log = pd.DataFrame({"customer": np.arange(100) // 10, "time": np.arange(100) % 10})
    log["event"] = RNG.integers(3, size=100)
    if column_types == "mixed":
        log["event"] = log["event"].map("event{}".format)
    if column_types == "text":
        log = log.astype(str) + pd.Series(["c", "t", "e"], log.columns)
    with pytest.raises(ValueError, match=r"groupby\(entity\)"):
        SequenceClassifier(max_iter=1).fit(log, np.arange(100) % 2)


def test_sorted_wide_table_is_not_detected_as_long_table():
    assert not is_measurement_input(
        pd.DataFrame(RNG.integers(8, size=(200, 6))).sort_values(0)
    )


def test_encoder_vectors_preserve_event_order():
    y = np.arange(300) % 2
    logs = RNG.choice(list("cdef"), (300, 8))
    for log, label in zip(logs, y, strict=True):
        log[np.sort(RNG.choice(8, 2, replace=False))] = list("ab" if label else "ba")
    Z = SequenceEncoder(max_iter=10, random_state=0).fit_transform(logs)
    assert LogisticRegression().fit(Z[:200], y[:200]).score(Z[200:], y[200:]) > 0.95


def test_unknown_token_warning_lists_rows_and_tokens():
    model = Seq2Seq(8, max_iter=1).fit(["one cat", "two cats"], ["un chat", "chats"])
    with pytest.warns(UnknownTokenWarning, match=r"1 of 2 .* \[1\].*\['dog'\]"):
        model.predict(["one cat", "one dog"])


@pytest.mark.parametrize("learning_probability", [0.1, 0.4])
def test_blocked_practice_is_not_detected_as_repeated_answers(learning_probability):
    rng = np.random.default_rng(0)
    rows = []
    for student in range(300):
        for skill in rng.permutation(6):
            is_mastered = rng.random() < 0.4
            for _ in range(3):
                rows.append(
                    (student, skill, rng.random() < (0.9 if is_mastered else 0.2))
                )
                is_mastered = is_mastered or rng.random() < learning_probability
    model = KnowledgeTracer(0, 1, 2, hidden_size=4, max_iter=1)
    assert model.fit(np.array(rows)).repeated_skills_ == []
    with pytest.raises(ValueError, match="repeat one answer"):
        model.fit(np.repeat(rows, 2, axis=0))
