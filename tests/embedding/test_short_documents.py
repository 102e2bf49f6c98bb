import numpy as np
import pytest

from skdigest import FrageEmbedding, PIPDimensionSelector, Vocabulary

TOPICS = "monster zombie vampire curse 👻", "wedding lover romance kisses 😍"
MODELS = {
    "pip": PIPDimensionSelector,
    "frage": lambda: FrageEmbedding(8, subsample=0, random_state=0),
}


@pytest.fixture(scope="module", params=MODELS)
def model(request):
    rng = np.random.default_rng(0)
    titles = [" ".join(rng.choice(topic.split(), 6)) for topic in TOPICS * 200]
    return MODELS[request.param]().fit(titles)


@pytest.mark.parametrize("titles", [["Zombies!", "Weddings"], ["👻👻", "😍"]])
def test_unknown_words_and_emoji_map_to_their_topic(model, titles):
    cosines = model.transform(titles) @ model.transform(TOPICS).T
    assert (np.diag(cosines) > np.diag(cosines[:, ::-1]) + 0.3).all()


def test_document_without_similar_words_issues_warning(model):
    with pytest.warns(UserWarning, match="1 of 3 documents get a vector of zeros"):
        vectors = model.transform(["qqq", "", "curse"])
    assert vectors.any(axis=1).tolist() == [False, False, True]


def test_emoji_sequence_is_one_token():
    family = "👩\u200d👩\u200d👧"
    words = Vocabulary().fit([f"top👍🏽👍 ❤\ufe0f❤ 🇳🇴🇸🇪 {family}"]).vocabulary_
    assert set(words) == {"top", "👍🏽", "👍", "❤", "🇳🇴", "🇸🇪", family}


@pytest.mark.parametrize(("n_common", "expected"), [(5, ["a", "b"]), (50, ["a"])])
def test_auto_min_count_keeps_rare_words_that_cover_many_tokens(n_common, expected):
    words = Vocabulary(min_count="auto").fit(["a " * n_common, "b b c"]).vocabulary_
    assert list(words) == expected
