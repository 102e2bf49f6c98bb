import pytest

from skdigest.sequence import make_cloze

TEXTS = [
    "The mayor, Ada Byron, left Paris. Byron likes the sea and the sun.",
    "Rain in Oslo.",
]


def test_names_become_markers_and_answer_becomes_placeholder():
    X, y, groups = make_cloze(
        TEXTS, ["BYRON Leaves Paris", "Oslo is wet"], random_state=0
    )
    assert groups.tolist() == [0, 0, 1]
    words = X[0, 0].split()
    person = words[3]
    city = words[6]
    assert words[:3] == ["The", "mayor", ","]
    assert words[8] == person != city
    assert dict(zip(y[:2], X[:2, 1], strict=True)) == {
        person: f"placeholder Leaves {city}",
        city: f"{person} Leaves placeholder",
    }


def test_lowercase_texts_raise_value_error():
    with pytest.raises(ValueError, match="lower case"):
        make_cloze([text.lower() for text in TEXTS], ["Byron", "Oslo"])


def test_overlapping_names_get_distinct_markers_and_common_words_are_kept():
    X, y, _ = make_cloze(
        ["New York beat New Zealand in London."], ["New Zealand loses to a new team"]
    )
    york, _, zealand, _, london, _ = X[0, 0].split()
    assert len({york, zealand, london}) == 3
    assert (X[0, 1], y[0]) == ("placeholder loses to a new team", zealand)
