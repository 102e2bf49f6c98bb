from functools import cache
from itertools import product

import numpy as np
import pytest
import sacrebleu
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator

from skdigest import ConstituencyParser, Seq2Seq, SequenceEncoder
from skdigest._inputs import Ragged
from skdigest.sequence import UnknownTokenWarning, tree_words
from skdigest.sequence._batching import pad_sequences
from skdigest.sequence._decoding.metrics import compute_bleu, compute_f1
from skdigest.sequence._decoding.trees import (
    format_tree,
    iterate_labeled_spans,
    linearize_tree,
)
from skdigest.sequence._input.readers import restore_reader
from skdigest.sequence._translation import TargetVocabulary, append_boundaries
from tests.estimators import make_small_data, make_tiny_estimator

RNG = np.random.default_rng(0)
DIGITS = [RNG.integers(6, size=2 + i % 4).tolist() for i in range(600)]
FAST_PARAMETERS = {
    "hidden_size": 32,
    "learning_rate": 0.02,
    "dropout": 0,
    "batch_size": 32,
    "random_state": 0,
}


def encode_sources(model, rows):
    reader = restore_reader(vars(model), model.tokenizer, model.max_length)
    return reader.encode_rows(rows)


@cache
def get_reversal_model():
    rng = np.random.default_rng(1)
    rows = [rng.integers(6, size=2 + i % 4).tolist() for i in range(2500)]
    rows = [row for row in rows if row not in DIGITS[500:] or len(row) == 2]
    options = FAST_PARAMETERS | {"hidden_size": 64, "learning_rate": 0.01}
    return Seq2Seq(max_iter=10, **options).fit(rows, [row[::-1] for row in rows])


@pytest.mark.slow
def test_seq2seq_learns_reversal_and_rows_are_independent():
    with pytest.warns(UnknownTokenWarning):
        predictions = (
            get_reversal_model().predict([*DIGITS[500:], [], ["unseen"]]).tolist()
        )
    assert (
        np.mean([a == b[::-1] for a, b in zip(predictions, DIGITS[500:], strict=False)])
        > 0.9
    )
    assert [
        get_reversal_model().predict([row])[0] for row in DIGITS[500:508]
    ] == predictions[:8]
    assert set().union(*predictions) <= set(range(6))


@pytest.mark.parametrize("seed", range(3))
def test_wide_beam_equals_exhaustive_search(seed):
    rng = np.random.default_rng(seed)
    X = [["a"], ["b"]] * 8
    y = [list(rng.choice(["x", "y"], 1 + i % 3)) for i in range(16)]
    model = Seq2Seq(8, beam_size=30, max_iter=5, random_state=seed).fit(X, y)
    outputs = [list(ids) for n in range(4) for ids in product([2, 3], repeat=n)]
    targets = append_boundaries(
        Ragged.from_lengths(
            np.array([i for ids in outputs for i in ids]), map(len, outputs)
        )
    )
    network = model._network
    rows = np.arange(len(outputs))
    source = pad_sequences(encode_sources(model, [["a"]]), np.zeros_like(rows), network)
    target = pad_sequences(targets, rows, network)
    losses = (network((source, target)) * target.mask).sum(1) / target.lengths
    vocabulary = TargetVocabulary(model.target_tokens_)
    assert model.predict([["a"]])[0] == vocabulary.decode_ids(outputs[losses.argmin()])


def test_predictions_preserve_spacing_and_unicode():
    y = ["Wait, (it's) 5 m²!", "你好，世界。", "a , b"]  # noqa: RUF001
    X = ["one", "two", "three"]
    assert Seq2Seq(max_iter=40, **FAST_PARAMETERS).fit(X, y).predict(X).tolist() == y


@given(
    st.lists(
        st.tuples(*[st.lists(st.sampled_from("ab"), min_size=4, max_size=12)] * 2),
        min_size=1,
        max_size=5,
    )
)
def test_bleu_equals_sacrebleu(pairs):
    predictions, references = zip(*pairs, strict=True)
    texts = [list(map(" ".join, side)) for side in (predictions, references)]
    expected = sacrebleu.corpus_bleu(texts[0], texts[1:], smooth_method="none").score
    assert 100 * compute_bleu(
        predictions, references, np.ones(len(pairs))
    ) == pytest.approx(expected, abs=1e-9)


def test_invalid_targets_raise_value_error():
    for y, message in [
        (["a", None], "Row 1 of y"),
        (["a"], "y has 1"),
        (["a", "b " * 501], "max_length is 500"),
    ]:
        with pytest.raises(ValueError, match=message):
            Seq2Seq().fit(["a", "b"], y)


def sample_tree(symbol, rng):
    """Draw a tree from a small grammar."""
    rules = {
        "S": ["NP VP"],
        "NP": ["N", "D N", "D A N"],
        "VP": ["V", "V NP", "V NP PP"],
        "PP": ["P NP"],
    }
    if symbol not in rules:
        return f"({symbol} {symbol.lower()}{rng.integers(4)})"
    children = [sample_tree(child, rng) for child in rng.choice(rules[symbol]).split()]
    return f"({symbol} {' '.join(children)})"


@pytest.mark.parametrize("attention", [True, False])
def test_parser_recovers_synthetic_grammar(attention):
    rng = np.random.default_rng(0)
    trees = [sample_tree("S", rng) for _ in range(330)]
    X = list(map(tree_words, trees))
    parser = ConstituencyParser(
        attention=attention, max_iter=12, **FAST_PARAMETERS
    ).fit(X[:300], trees[:300])
    assert np.mean(parser.predict(X[300:]) == trees[300:]) > 0.9
    assert parser.score(X[300:], trees[300:]) > 0.97


@cache
def get_untrained_parser(pointer):
    parser = make_tiny_estimator(
        "ConstituencyParser", pointer=pointer, learning_rate=1e-6
    )
    return parser.fit(*make_small_data(parser))


@given(
    st.lists(
        st.lists(st.text("ab1().é", min_size=1, max_size=3), min_size=1, max_size=6),
        min_size=1,
        max_size=3,
    ),
    st.booleans(),
)
def test_parser_returns_well_formed_tree_for_any_sentence(sentences, pointer):
    for words, tree in zip(
        sentences, get_untrained_parser(pointer).predict(sentences), strict=True
    ):
        depths = np.cumsum([(c == "(") - (c == ")") for c in tree])
        assert depths[:-1].min() > 0 == depths[-1]
        leaves = [piece.rstrip(")") for piece in tree.split() if piece[0] != "("]
        assert leaves == [w.replace("(", "-LRB-").replace(")", "-RRB-") for w in words]


def test_penn_trees_are_normalized_and_scored_by_span():
    symbols, words = linearize_tree(
        "( (S (NP-SBJ-1 (-NONE- *)) (VP (VB Go) (NP=2 (NN home))) (. .)))"
    )
    assert format_tree(symbols, words) == "(S (VP (VB Go) (NP (NN home))) (. .))"
    other = linearize_tree("(ROOT (S (VP (X Go)) (NP (X home)) (. .)))")[0]
    assert compute_f1(
        [iterate_labeled_spans(other)], [iterate_labeled_spans(symbols)], np.ones(1)
    ) == pytest.approx(2 / 3)
    assert (
        format_tree(*linearize_tree("(S (NP the dog) barks)"))
        == "(S (NP the dog) barks)"
    )


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        ("a", "(S (N a)", "balanced brackets"),
        ("a", "(S (N a))))", "balanced brackets"),
        ("b", "(S (N a))", "over the words"),
        ("", "(S (N a))", "Sentence 0 is empty"),
        ("a " * 301, "(S (N a))", "max_length is 300"),
    ],
)
def test_invalid_trees_raise_value_error(X, y, message):
    with pytest.raises(ValueError, match=message):
        ConstituencyParser().fit([X], [y])


@pytest.mark.slow
def test_cove_equals_translator_encoder_after_cloning():
    encoder = clone(SequenceEncoder(get_reversal_model())).fit(DIGITS)
    network = get_reversal_model()._network
    x = pad_sequences(
        encode_sources(get_reversal_model(), DIGITS[:1]), np.arange(1), network
    )
    steps = encoder.transform_steps(DIGITS[:4])
    assert_allclose(
        steps[0],
        np.hstack([network.source.embedding(x.values)[0], network.source(x)[0]]),
    )
    assert_allclose(
        encoder.transform(DIGITS[:4]), [vectors.mean(axis=0) for vectors in steps]
    )
    frozen = SequenceEncoder(FrozenEstimator(get_reversal_model()), pooling="last").fit(
        DIGITS
    )
    assert frozen.transform(DIGITS[:1]).shape == (
        1,
        len(frozen.get_feature_names_out()),
    )
    with pytest.raises(NotFittedError, match="translator must be fitted"):
        SequenceEncoder(Seq2Seq()).fit(DIGITS)


@pytest.mark.slow
def test_context_window_brings_sequences_with_equal_neighbors_closer():
    # Sounds 0 and 1 only precede sound 4, and sounds 2 and 3 precede sound 5.
    first = np.arange(200) % 4
    X = [
        np.tile(np.eye(6)[k], (3, 1))
        for k in np.column_stack([first, 4 + first // 2]).ravel()
    ]
    ratios = {0: [], 1: []}
    for window, seed in np.ndindex(2, 5):
        options = FAST_PARAMETERS | {"random_state": seed}
        encoder = SequenceEncoder(window=window, max_iter=6, **options)
        a, b, c, d = encoder.fit(X, utterances=np.arange(400) // 2).transform(X[:8:2])
        ratios[window].append(
            np.linalg.norm([a - b, c - d]) / np.linalg.norm([a - c, b - d])
        )
    assert np.mean(ratios[1]) < 0.7 < 0.85 < np.mean(ratios[0])
    with pytest.raises(ValueError, match="two or more rows"):
        encoder.fit(X, utterances=np.arange(400))


def test_character_tokenizer_round_trips_in_predict_and_score():
    X = ["ab", "cd"] * 16
    y = ["wx yz", "zyxw"] * 16
    model = Seq2Seq(tokenizer=list, max_iter=40, **FAST_PARAMETERS).fit(X, y)
    assert model.predict(X).tolist() == y
    assert model.score(X, y) == 1
    with pytest.raises(ValueError, match="beam_size"):
        model.set_params(beam_size=0).predict(X)


def test_custom_labels_and_multiword_tokens_are_preserved():
    tree = "(S (E-PER (N a)) (E-LOC (N b)))"
    assert format_tree(*linearize_tree(tree)) == tree
    model = make_tiny_estimator("Seq2Seq").fit(["a", "b"], [["New York"], ["Rome"]])
    assert set(model.target_tokens_) == {"New York", "Rome"}
