import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

from skdigest import AttentiveReader
from skdigest.sequence import AttentionDisplay
from tests.estimators import make_tiny_estimator

LOCATIONS = ["park", "shop", "pool", "barn"]
FAST_PARAMETERS = {
    "hidden_size": 16,
    "learning_rate": 0.02,
    "batch_size": 32,
    "max_iter": 12,
    "random_state": 0,
}


def make_stories(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    X = []
    y = []
    for i in range(n_rows):
        people = rng.permutation(["Ann", "Bo", "Cy"])
        locations = rng.permutation(LOCATIONS)
        facts = list(zip(people, locations, strict=False))[: 2 + i % 2]
        person, location = facts[rng.integers(len(facts))]
        story = " ".join(f"{a} visits {b}." for a, b in facts)
        X.append((story, f"Where is {person}" + "?" * (i % 2)))
        y.append(location)
    return X, y


@pytest.mark.parametrize("attention", ["attentive", "impatient"])
@pytest.mark.slow
def test_reader_answers_from_the_relevant_sentence(attention):
    options = FAST_PARAMETERS | {
        "hidden_size": 32,
        "learning_rate": 0.01,
        "max_iter": 20,
    }
    reader = AttentiveReader(attention=attention, **options).fit(*make_stories(600))
    X, y = make_stories(60, seed=1)
    assert reader.score(X, y) > 0.95
    absent_mask = [
        [location not in story for location in reader.classes_] for story, _ in X
    ]
    assert not reader.predict_proba(X)[absent_mask].any()


@pytest.mark.parametrize("attention", ["attentive", "impatient", "uniform"])
def test_padding_changes_neither_probabilities_nor_attention(attention):
    X, y = make_stories(40)
    reader = make_tiny_estimator("AttentiveReader", attention=attention).fit(X, y)
    X = [*X[:4], ("", "Who?"), ("New text", None)]
    single_row_outputs = np.vstack([reader.predict_proba([row]) for row in X])
    assert_allclose(
        single_row_outputs, reader.predict_proba(X), atol=1e-12, equal_nan=False
    )
    tokens, weights = zip(*reader.attention_weights(X)[0], strict=True)
    assert " ".join(tokens).replace(" .", ".") == X[0][0]
    assert sum(weights) == pytest.approx(1)
    assert (np.ptp(weights) == 0) == (attention == "uniform")


def test_shuffle_entities_prevents_memorizing_answers():
    X = [
        ("Ann visits park. Bo visits shop.", f"Where is {person}")
        for person in ("Ann", "Bo")
    ] * 100
    swapped = [("Ann visits shop. Bo visits park.", "Where is Ann")]
    reader = AttentiveReader(shuffle_entities=True, **FAST_PARAMETERS).fit(
        X, ["park", "shop"] * 100
    )
    assert reader.predict(swapped) == ["shop"]
    with pytest.raises(ValueError, match="'far away' is not"):
        reader.fit(X, ["park", "far away"] * 100)


def test_output_is_invariant_to_container_and_invalid_pairs_raise():
    X, y = make_stories(40)
    expected = make_tiny_estimator("AttentiveReader").fit(X, y).predict_proba(X)
    frame = pd.DataFrame(X, columns=["story", "question"])
    for container in (np.array(X), pl.from_pandas(frame), frame):
        reader = make_tiny_estimator("AttentiveReader").fit(container, y)
        assert_allclose(reader.predict_proba(container), expected)
    with pytest.raises(ValueError, match="same order"):
        reader.predict(frame[["question", "story"]])
    with pytest.raises(ValueError, match="must be a pair"):
        reader.predict(X[0])


def test_attention_display_shades_tokens_and_escapes_math_text():
    reader = make_tiny_estimator("AttentiveReader").fit(*make_stories(40))
    display = AttentionDisplay.from_estimator(
        reader, ["Ann", "$\\x$"] * 30, "Where is $\\y$?"
    )
    display.figure_.canvas.draw()
    brightness = [
        sum(text.get_bbox_patch().get_facecolor()) for text in display.ax_.texts
    ]
    assert brightness[display.weights_.argmax()] == min(brightness) < max(brightness)
