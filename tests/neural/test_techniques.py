import pickle
from itertools import combinations

import numpy as np
import pytest
import skops.io
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV

from skdigest import neural
from skdigest._training.weights import unpack_weight
from skdigest.neural import NeuralClassifier, NeuralRegressor
from tests.common.test_devices import DeviceReadCounter

DIGITS = load_digits()
IMAGES = DIGITS.images[:600]
X = DIGITS.data[:600]
Y = DIGITS.target[:600]
# The digits are ordered by writer, so a block at the end would be a harder test.
TEST_MASK = np.random.default_rng(0).permutation(600) < 150
TECHNIQUES = [
    neural.Augmentation(["erase", "rotate", "jitter"], 0.3),
    neural.BatchNorm(),
    neural.CoordConv(),
    neural.DropMax(),
    neural.Focal(),
    neural.Pruning(0.5, 1),
    neural.VarianceConstancy(),
    neural.VariationalDropout(),
    neural.YellowFinTuning(),
]


def make_classifier(techniques, **options):
    return NeuralClassifier(
        techniques=techniques, **{"max_iter": 1, "random_state": 0} | options
    )


def count_parameters(module):
    return sum(parameter.numel() for parameter in module.parameters())


@pytest.mark.parametrize("technique", TECHNIQUES, ids=lambda t: t.name)
@pytest.mark.slow
def test_technique_learns_keeps_global_rng_and_round_trips_through_skops(technique):
    inputs = IMAGES if "images" in technique.needs else X
    state = torch.get_rng_state()
    model = make_classifier(technique, max_iter=12).fit(
        inputs[~TEST_MASK], Y[~TEST_MASK]
    )
    assert torch.get_rng_state().equal(state)
    assert model.score(inputs[TEST_MASK], Y[TEST_MASK]) > 0.75
    expected = model.predict_proba(inputs)
    assert_allclose(model.predict_proba(inputs[:1]), expected[:1], atol=1e-5)
    saved = skops.io.dumps(model.set_params(techniques=None))
    types = skops.io.get_untrusted_types(data=saved)
    assert not [kind for kind in types if "._" in kind or "torch" in kind]
    assert_array_equal(skops.io.loads(saved, types).predict_proba(inputs), expected)


@pytest.mark.parametrize(
    "pair", [*combinations(TECHNIQUES, 2)], ids=lambda p: f"{p[0].name}+{p[1].name}"
)
@pytest.mark.slow
def test_technique_pair_is_reproducible_or_raises_for_equal_roles(pair):
    for order in (pair, pair[::-1]):
        model = make_classifier(list(order), hidden_layer_sizes=8)
        if pair[0].role and pair[0].role == pair[1].role:
            with pytest.raises(ValueError, match="do not combine: each sets the"):
                model.fit(IMAGES[:40], Y[:40])
        else:
            probabilities = model.fit(IMAGES[:40], Y[:40]).predict_proba(IMAGES[:3])
            assert_array_equal(
                probabilities,
                clone(model).fit(IMAGES[:40], Y[:40]).predict_proba(IMAGES[:3]),
            )
            assert probabilities.shape == (3, 10)


@pytest.mark.parametrize(
    "technique",
    [neural.Augmentation(["erase", "flip", "colour_noise"]), *TECHNIQUES[1:]],
    ids=lambda t: t.name,
)
@pytest.mark.slow
def test_training_step_does_not_synchronize_device(technique):
    counts = []
    for size in (200, 20):
        with DeviceReadCounter() as reads:
            make_classifier(technique, batch_size=size).fit(IMAGES[:400], Y[:400])
        counts.append(reads.count)
    assert counts[1] - counts[0] < 16


def test_grid_search_selects_and_tunes_techniques():
    grid = [
        {"techniques": [None]},
        {"techniques": [[neural.Focal()]], "techniques__focal__gamma": [0, 3]},
    ]
    search = GridSearchCV(
        make_classifier(None, max_iter=3), grid, cv=2, scoring="neg_log_loss"
    ).fit(X, Y)
    baseline, gamma_0, gamma_3 = search.cv_results_["mean_test_score"]
    assert gamma_0 == pytest.approx(baseline, rel=1e-5)
    assert gamma_3 != pytest.approx(baseline, rel=1e-3)
    assert grid[1]["techniques"][0][0].gamma == 2
    assert make_classifier(neural.Focal()).get_params()["techniques__focal__gamma"] == 2
    with pytest.raises(ValueError, match=r"the techniques are \[\]"):
        make_classifier(None).set_params(techniques__focal__gamma=1)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (NeuralRegressor(techniques=neural.Focal()), "Focal needs classes"),
        (make_classifier(neural.CoordConv()), "CoordConv needs images"),
        (
            make_classifier(neural.DropMax(), module=torch.nn.Linear(64, 10)),
            "a built-in network",
        ),
        (make_classifier(neural.Focal(-1)), "'gamma' parameter of Focal"),
        (make_classifier([neural.Pruning(), neural.Pruning()]), "do not combine"),
        (make_classifier(neural.Focal), "'techniques' parameter"),
        (make_classifier(neural.VarianceConstancy(), batch_size=4), "Raise batch_size"),
    ],
)
def test_incompatible_technique_raises_value_error(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, Y)


@pytest.mark.slow
def test_pruning_reaches_target_density_and_shrinks_pickle():
    training_data = (DIGITS.data[::2], DIGITS.target[::2])
    unpruned = make_classifier(None, max_iter=15).fit(*training_data)
    pruned = make_classifier(neural.Pruning(), max_iter=15).fit(*training_data)
    weights = np.concatenate(
        [
            unpack_weight(packed).ravel()
            for name, packed in pruned.weights_.items()
            if name.endswith("weight")
        ]
    )
    assert np.mean(weights != 0) == pytest.approx(0.1, abs=1e-3)
    assert 4 * len(pickle.dumps(pruned)) < len(pickle.dumps(unpruned))
    test_data = (DIGITS.data[1::2], DIGITS.target[1::2])
    assert pruned.score(*test_data) > unpruned.score(*test_data) - 0.04 > 0.85


@pytest.mark.slow
def test_variational_dropout_drops_noise_features_and_has_nominal_coverage():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(4000, 6))
    y = 100 * rng.normal(np.sin(2 * rows[:, 0]) + rows[:, 1], 0.3)
    model = NeuralRegressor(
        32,
        techniques=neural.VariationalDropout(),
        learning_rate=0.02,
        max_iter=60,
        early_stopping=False,  # it can stop on the plateau before the rates separate
        random_state=0,
    ).fit(rows[:2000], y[:2000])
    rates = model.dropout_rates_["hidden1"]
    assert 5 * rates[:2].max() < rates[2:].min()
    mean, std = model.predict(rows[2000:], return_std=True)
    assert np.mean(np.abs(y[2000:] - mean) < 1.645 * std) == pytest.approx(
        0.9, abs=0.05
    )
    assert_allclose(model.predict(rows[2000:2001], return_std=True)[1], std[:1])
    with pytest.raises(ValueError, match="return_std needs"):
        NeuralRegressor(max_iter=1).fit(rows, y).predict(rows, return_std=True)


@pytest.mark.parametrize(
    ("other_techniques", "options"),
    [
        ([], {"n_members": 1}),
        ([], {"n_members": 3}),
        ([neural.BatchNorm()], {}),
        ([neural.DropMax()], {}),
        ([], {"image_shape": (8, 8)}),
    ],
)
def test_removing_dead_units_preserves_outputs(other_techniques, options):
    techniques = [neural.Pruning(0.03, n_rounds=1), *other_techniques]
    model = make_classifier(techniques, hidden_layer_sizes=[40, 30], **options)
    model.fit(DIGITS.data[:200], DIGITS.target[:200])
    original = model._restore_network()
    reduced = model._network
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(9, *model.input_shape_, generator=generator).to(model._dtype)
    assert torch.allclose(original(x), reduced(x), atol=1e-5)
    assert count_parameters(reduced) < count_parameters(original)
